"""From groups of runs to ranked scores and learning curves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ding_marl.errors import ConfigError, suggest
from ding_marl.studies.report.estimates import Estimate, estimate, improvement, interquartile_mean
from ding_marl.studies.report.grouping import SeedGroup, Task
from ding_marl.studies.report.reading import Run, is_number
from ding_marl.studies.report.settings import Settings, printable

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
    by_task: tuple[np.ndarray, ...] = ()  # `finals`, if they are of several tasks

    @property
    def is_range(self) -> bool:
        """Whether the interval only runs from the lowest seed to the highest, as it does with under five."""
        return not self.by_task and 1 < len(self.finals) < 5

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
    scenarios: tuple["Section", ...] = ()  # the same runs, on each named part of the task
    metric: str | None = None  # a scenario's own

    def improvements(self, sign: int) -> list[tuple[Entry, Entry, Estimate]]:
        """The chance that a run of the leading trained config beats one of each other."""
        trained = [entry for entry in self.entries if not entry.reference]
        scores = [[sign * each for each in entry.by_task or [entry.finals]] for entry in trained]
        return [
            (trained[0], entry, improvement(scores[0], own)) for entry, own in zip(trained[1:], scores[1:])
        ]

    def reference_score(self, metric: str, team: str) -> float | None:
        """Of the "random" team or the "teacher", as the runs began; None if not as evaluation plays."""
        runs = [run for entry in self.entries for run in entry.runs if run.summary.get(team)]
        held_out = ("eval_kwargs", "scenarios", "eval_scenarios")
        probes = [run.summary[team] for run in runs if not any(map(run.config["env"].get, held_out))]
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
        of_tasks = [each for section in self.sections for each in (section, *section.scenarios)]
        return of_tasks + ([self.overall] if self.overall else [])

    @property
    def sign(self) -> int:
        return -1 if self.lower_is_better else 1

    @property
    def training_metric(self) -> str | None:
        """The same number in training episodes, if any run logged it."""
        name = self.metric.replace("eval/", "train/", 1)
        return name if name != self.metric and any(len(run.series(name)[0]) for run in self.runs) else None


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
            section = _ranked(task.name, entries, sign)
            sections.append(replace(section, scenarios=tuple(_scenarios(section, metric, sign))))
    return Comparison(metric, lower_is_better, sections, _overall(sections, sign), runs, notes)


def _scenarios(section: Section, metric: str, sign: int) -> Iterator[Section]:
    env = section.entries[0].runs[0].config["env"]
    for name in env.get("eval_scenarios") or env.get("scenarios") or ():
        own = metric.replace("eval/", f"eval/scenario/{name}/", 1)
        entries = [
            _entry(SeedGroup(entry.label, entry.runs), entry.runs, own, sign)
            for entry in section.entries
            if own != metric and all(len(run.series(own)[0]) for run in entry.runs)
        ]
        if entries:
            yield replace(_ranked(f"{section.task}, scenario {printable(name)}", entries, sign), metric=own)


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
    if broken := sum(run.summary.get("keeps_limits") is False for run in counted):
        notes.append(f"In {broken} of the {len(counted)} runs of '{group.label}', no team kept the limits.")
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
                Entry(
                    label,
                    parts[0][0].reference,
                    {},
                    runs,
                    np.concatenate(strata),
                    estimate(strata),
                    None,
                    tuple(strata),
                )
            )
    return _ranked(OVERALL, entries, sign) if len(entries) > 1 else None


def _ranked(task: str, entries: list[Entry], sign: int) -> Section:
    return Section(task, sorted(entries, key=lambda entry: -sign * float(entry.final.value)))
