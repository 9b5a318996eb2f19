"""What a report's lines, bands and intervals are, in words."""

from collections.abc import Sequence

from ding_marl.studies.report.comparison import Comparison, Entry, Section


def of_curves(comparison: Comparison) -> str:
    entries = _trained(comparison.sections)
    words = f"Each line is the interquartile mean (IQM) of {comparison.metric} over {_seeds(entries)}."
    if comparison.training_metric:
        words += f" Training curves show {comparison.training_metric}, which includes exploration."
    return f"{words} {_spread(entries, 'band')}".strip()


def of_scores(comparison: Comparison, section: Section) -> str:
    entries = _trained([section])
    if section is comparison.overall:
        return (
            "Each task's final scores are scaled so that its lowest run is 0 and its highest 1. A score is "
            f"their interquartile mean (IQM) over {_seeds(entries, 'run')} in {len(comparison.sections)} "
            f"tasks. {_spread(entries, 'interval')}"
        ).strip()
    metric, better = section.metric or comparison.metric, "lower" if comparison.lower_is_better else "higher"
    return (
        f"A score is the interquartile mean (IQM) of the last {metric} over {_seeds(entries)}; {better} is "
        f"better. {_spread(entries, 'interval')}"
    ).strip()


def of_improvements(comparison: Comparison, section: Section) -> list[str]:
    lines = []
    for leader, other, (chance, low, high) in section.improvements(comparison.sign):
        pairs = sum(
            len(a) * len(b) for a, b in zip(*(each.by_task or [each.finals] for each in (leader, other)))
        )
        if low is not None:
            # Where every pair agrees, so does every resample, however few the seeds.
            spread = (
                f"95% interval {low:.2f} to {high:.2f}" if low != high else "no interval, since all agree"
            )
            lines.append(
                f"A run of {leader.label} beats one of {other.label} with probability {chance:.2f} "
                f"({pairs} pairs of runs; {spread})."
            )
    return lines


def _trained(sections: Sequence[Section]) -> list[Entry]:
    return [entry for section in sections for entry in section.entries if not entry.reference]


def _seeds(entries: Sequence[Entry], noun: str = "seed") -> str:
    counts = sorted({len(entry.runs) for entry in entries}) or [1]
    return (
        f"{counts[0]} to {counts[-1]} {noun}s" if counts[1:] else f"{counts[0]} {noun}{'s' * (counts[0] > 1)}"
    )


def _spread(entries: Sequence[Entry], noun: str) -> str:
    ranges = {entry.is_range for entry in entries if entry.final.low is not None}
    if not ranges:
        return f"One seed gives no {noun}." * bool(entries)
    only_range = "only the range from the lowest seed to the highest"
    if ranges == {True}:
        return f"With under five seeds, each {noun} is {only_range}."
    words = f"Each {noun} is a 95% bootstrap {'confidence ' * (noun == 'interval')}interval"
    return words + (f"; with under five seeds it is {only_range}." if True in ranges else ".")
