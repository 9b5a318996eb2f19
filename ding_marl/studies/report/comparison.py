"""From groups of runs to ranked scores and learning curves."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ding_marl.errors import ConfigError, suggest
from ding_marl.studies.report.estimates import Estimate, estimate, interquartile_mean
from ding_marl.studies.report.grouping import SeedGroup, Task
from ding_marl.studies.report.reading import Run, is_number
from ding_marl.studies.report.settings import Settings

RETURN = "eval/mean_return"
STEPS, SECONDS = "env_step", "time/wall_seconds"
OVERALL = "all tasks, normalised"
_MOST_POINTS = 100


@dataclass(frozen=True)
class Entry:
    """One config's result: a row of the table, and a curve or a reference line."""

    label: str
    reference: bool
    settings: Settings
    runs: list[Run]  # those that count
    finals: np.ndarray  # each one's last value
    final: Estimate
    best: float | None = None  # the IQM of each run's best value

    def mean_of_last(self, column: str) -> float | None:
        """How far the runs trained, in steps or seconds."""
        ends = [values[-1] for run in self.runs if len(values := run.series(column)[1])]
        return float(np.mean(ends)) if ends and self.best is not None else None

    def curve(self, metric: str, against: str) -> tuple[np.ndarray, Estimate] | None:
        """Seeds are interpolated to common points. One that finished early keeps its last value."""
        series = [run.series(metric, against) for run in self.runs]
        if not all(len(x) for x, _ in series):
            return None
        ends = [x[-1] for x, _ in series]
        end = max(ends) if self.runs[0].finished else min(ends)
        start = min(max(x[0] for x, _ in series), end)
        points = np.unique(np.concatenate([x for x, _ in series]).clip(start, end))
        if len(points) > _MOST_POINTS:
            points = np.linspace(start, end, _MOST_POINTS)
        return points, estimate([np.stack([np.interp(points, x, y) for x, y in series], -1)])


@dataclass(frozen=True)
class Section:
    task: str
    entries: list[Entry]  # best first

    def random_score(self, metric: str) -> float | None:
        """Over the random episodes with which the runs began; None if they played none like evaluation's."""
        runs = [run for entry in self.entries for run in entry.runs if run.summary.get("random")]
        probes = [run.summary["random"] for run in runs if not run.config["env"].get("eval_kwargs")]
        info = metric.removeprefix("eval/info/")
        scores = [each["mean_return"] if metric == RETURN else each["info"].get(info) for each in probes]
        return float(np.mean(scores)) if scores and all(map(is_number, scores)) else None


@dataclass(frozen=True)
class Comparison:
    metric: str
    lower_is_better: bool
    sections: list[Section]
    overall: Section | None
    runs: list[Run]
    notes: list[str]

    @property
    def tables(self) -> list[Section]:
        return self.sections + ([self.overall] if self.overall else [])


def compare(tasks: Sequence[Task], metric: str, lower_is_better: bool, notes: list[str]) -> Comparison:
    runs = [run for task in tasks for group in task.groups for run in group.runs]
    if all(run.crashed for run in runs):
        raise ConfigError("\n".join([*map(_crash_in_words, runs), "No run is left to rank. Resume them."]))
    _require_metric([run for run in runs if not run.crashed], metric)
    sign = -1 if lower_is_better else 1
    sections = []
    for task in tasks:
        counted = [(group, _runs_that_count(group, metric, notes)) for group in task.groups]
        if entries := [_entry(group, members, metric, sign) for group, members in counted if members]:
            sections.append(_ranked(task.name, entries, sign))
    return Comparison(metric, lower_is_better, sections, _overall(sections, sign), runs, notes)


def _require_metric(runs: Sequence[Run], metric: str) -> None:
    known = sorted(
        {
            name
            for run in runs
            for row in run.rows
            for name, value in row.items()
            if is_number(value) and is_number(row.get(STEPS))
        }
    )
    if metric in known:
        return
    if metric == RETURN or not known:
        raise ConfigError("None of these runs has been evaluated yet. Wait for one, or resume them.")
    raise ConfigError(
        f"No run logged '{metric}'.{suggest(str(metric), known)} Choose from: {', '.join(known)}."
    )


def _runs_that_count(group: SeedGroup, metric: str, notes: list[str]) -> list[Run]:
    """Unfinished runs would drag down the finished ones' score, so they count only if there are no others."""
    scored = [run for run in group.runs if len(run.series(metric)[0]) and not run.crashed]
    counted = [run for run in scored if run.finished] or scored
    for run in group.runs:
        if run.crashed:
            notes.append(f"{_crash_in_words(run)} It is left out of '{group.label}'.")
        elif run not in counted:
            reason = "has not finished" if run in scored else f"has no {metric}"
            notes.append(f"'{run.path}' {reason}, and is left out of '{group.label}'.")
    if counted and not counted[0].finished:
        notes.append(f"No run of '{group.label}' has finished; its latest values are shown.")
    return counted


def _crash_in_words(run: Run) -> str:
    return f"'{run.path}' crashed at step {run.summary.get('env_step', 0):,}; its summary.json says why."


def _entry(group: SeedGroup, runs: list[Run], metric: str, sign: int) -> Entry:
    values = [run.series(metric)[1] for run in runs]
    finals, bests = np.array([y[-1] for y in values]), np.array([sign * (sign * y).max() for y in values])
    best = None if group.reference else float(interquartile_mean(bests))
    return Entry(group.label, group.reference, group.settings, runs, finals, estimate([finals]), best)


def _overall(sections: list[Section], sign: int) -> Section | None:
    """The labels that every task has, with each task's final scores scaled from 0 to 1."""
    if len(sections) < 2:
        return None
    scaled: dict[str, list[tuple[Entry, np.ndarray]]] = {}
    for section in sections:
        scores = np.concatenate([entry.finals for entry in section.entries])
        for entry in section.entries:
            finals = (entry.finals - scores.min()) / (np.ptp(scores) or 1)
            scaled.setdefault(entry.label, []).append((entry, finals))
    entries = []
    for label, parts in scaled.items():
        if len(parts) == len(sections):
            runs, strata = [run for entry, _ in parts for run in entry.runs], [finals for _, finals in parts]
            entries.append(
                Entry(label, parts[0][0].reference, {}, runs, np.concatenate(strata), estimate(strata))
            )
    return _ranked(OVERALL, entries, sign) if len(entries) > 1 else None


def _ranked(task: str, entries: list[Entry], sign: int) -> Section:
    return Section(task, sorted(entries, key=lambda entry: -sign * float(entry.final.value)))
