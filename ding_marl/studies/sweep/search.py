"""A sweep whose points Optuna chooses, and whose poor points it prunes: stops early."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from ding_marl.envs.options import ARGUMENT_KEYS
from ding_marl.errors import ConfigError, import_extra, notice
from ding_marl.runs.folder import RunFolder
from ding_marl.runs.metrics import load_metrics
from ding_marl.studies.report.reading import read_summary
from ding_marl.studies.report.settings import show_value
from ding_marl.studies.sweep.existing import is_finished
from ding_marl.studies.sweep.plan import Base, PlannedRun, list_axes, list_sources, plan_point

JOURNAL_NAME = "optuna.log"
_NUMBER = r"[+-]?(?:\d[\d_]*(?:\.\d+)?|\.\d+)(?:[eE][+-]?\d+)?"
_RANGE = re.compile(rf"(log:)?({_NUMBER})\.\.({_NUMBER})")
_STAGES = 20  # points are compared at each twentieth of the budget
_FIRST_STAGE_TO_STOP = 5
_FINISHED_BEFORE_STOPPING = 3
_RANDOM_POINTS = 5


class Range(NamedTuple):
    low: Any
    high: Any
    log: bool

    @classmethod
    def read(cls, key: str, values: list[Any]) -> "Range | None":
        matches = [_RANGE.fullmatch(value) if isinstance(value, str) else None for value in values]
        if not any(matches):
            return None
        if len(values) > 1 or (match := matches[0]) is None:
            raise ConfigError(f"'{key}' has a range among other values. Give one range, or a list.")
        whole = not set(".eE") & set(match[2] + match[3])
        try:
            low, high = map(int if whole else float, match.group(2, 3))
        except ValueError:
            low = high = 0
        if not (0 if match[1] else -1e300) < low < high < 1e300:
            raise ConfigError(
                f"'{key}={match[0]}' is not a range. Write the lower end first; a log: range is above 0."
            )
        return cls(low, high, bool(match[1]))

    def draw(self, trial: Any, key: str) -> Any:
        if isinstance(self.low, int):
            return trial.suggest_int(key, self.low, self.high, log=self.log)
        value = trial.suggest_float(key, self.low, self.high, log=self.log)
        # To about a thousandth of the range, for short names.
        short = value if self.log else value - self.low
        rounded = float(f"{float(f'{short:.3g}') + (0 if self.log else self.low):.12g}")
        return min(max(rounded, self.low), self.high)


def refuse_ranges(grid: Mapping[str, Any] | None) -> None:
    for key, values in list_axes(grid).items():
        if not key.startswith(ARGUMENT_KEYS) and Range.read(key, values):
            raise ConfigError(f"'{key}' is given a range. To search it, add --ray --trials N.")


class Search:
    """A point is an Optuna trial. It has a run for each seed, and their mean return is its score."""

    def __init__(
        self, configs: Any, grid: Mapping[str, Any] | None, seeds: Iterable[int] | None, out: Path, count: int
    ) -> None:
        self._optuna: Any = import_extra("optuna", "ray")
        sources, self._axes = list_sources(configs), list_axes(grid)
        if len(sources) > 1:
            raise ConfigError("A search takes one config. To search among algorithms, list policy.type.")
        self._ranges = {key: found for key, v in self._axes.items() if (found := Range.read(key, v))}
        self._varied = [key for key, values in self._axes.items() if len(values) > 1 or key in self._ranges]
        if not self._varied:
            raise ConfigError(
                "There is nothing to search. Give a range, as in policy.learn.learning_rate=log:1e-4..1e-2."
            )
        if "max_env_step" in self._varied:
            raise ConfigError("A search compares its points at equal steps, so max_env_step cannot vary.")
        self._base, self._out, self._count = Base.read(sources[0]), out, count
        self._seeds = list(seeds) if isinstance(seeds, Iterable) else seeds
        self.runs: list[PlannedRun] = []  # of every point so far
        self.stopped_early: set[PlannedRun] = set()
        self._points: dict[int, dict[str, Any]] = {}
        self._open: dict[PlannedRun, tuple[Any, list[PlannedRun]]] = {}  # each with its trial and siblings
        self._reported: set[tuple[int, int]] = set()

        ends = {key: self._ranges[key][:2] if key in self._ranges else v for key, v in self._axes.items()}
        first = {key: values[0] for key, values in ends.items()}
        points = [first] + [first | {key: value} for key in self._varied for value in ends[key][1:]]
        # Each end of each range, and each choice: what can be checked before any point is drawn.
        planned = [self._plan(point, f"check-{number}") for number, point in enumerate(points)]
        self.extremes = [runs[0] for runs in planned]
        if any(run.config.constraints or run.config.policy.eval.best_by for run in self.extremes):
            raise ConfigError(
                "A search ranks its points by return alone, which would overlook constraints and "
                "policy.eval.best_by. Remove --trials, and sweep a grid."
            )
        self.total = count * len(planned[0])
        self._description: dict[str, Any] = {
            "values": {key: show_value(self._axes[key]) for key in self._varied},
            "seeds": [run.config.seed for run in planned[0]],
            "max_env_step": self.extremes[0].config.max_env_step,
        }

    def load(self) -> list[PlannedRun]:
        """Take up what an earlier call left in the folder, and give its unfinished runs."""
        optuna, journal = self._optuna, self._optuna.storages.journal
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        file = self._out / JOURNAL_NAME
        if not file.exists() and any(self._out.glob("trial-*")):
            raise ConfigError(
                f"'{self._out}' holds a search's runs, but not its {JOURNAL_NAME}. Restore that, or choose "
                "another output folder."
            )
        storage = journal.JournalStorage(journal.JournalFileBackend(str(file), lock_obj=_NoLock()))
        self._study = study = optuna.create_study(
            storage=storage,
            study_name="sweep",
            direction="maximize",
            load_if_exists=True,
            pruner=optuna.pruners.MedianPruner(_FINISHED_BEFORE_STOPPING, _FIRST_STAGE_TO_STOP),
        )
        # Seeded by its place in the search, or a continued one would draw its first points again.
        study.sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_POINTS, seed=len(study.trials))
        for key, now in self._description.items():
            if study.trials and (then := study.user_attrs[key]) != now:
                raise ConfigError(
                    f"The search in '{self._out}' has {key} {json.dumps(then)}, but this one asks for "
                    f"{json.dumps(now)}. Put that back, or choose another output folder."
                )
            study.set_user_attr(key, now)
        study_id = storage.get_study_id_from_name(study.study_name)
        for past in study.trials:
            if past.state == optuna.trial.TrialState.RUNNING:
                trial_id = storage.get_trial_id_from_study_id_trial_number(study_id, past.number)
                self._reported |= {(past.number, stage) for stage in past.intermediate_values}
                self._settle(self._begin(optuna.trial.Trial(study, trial_id)))
            elif past.state != optuna.trial.TrialState.FAIL:
                runs = self._runs_of(past)
                if past.state == optuna.trial.TrialState.PRUNED:
                    self.stopped_early |= {run for run in runs if not is_finished(run)}
        self.total = len(self.runs) + max(self._count - len(study.trials), 0) * len(
            self._description["seeds"]
        )
        return [run for run in self._open if not is_finished(run)]

    def new_runs(self) -> Iterator[PlannedRun]:
        """Each point is drawn as late as it can be, when most is known."""
        while len(self._study.trials) < self._count:
            yield from self._begin(self._study.ask())

    def runs_to_prune(self, run: PlannedRun) -> list[PlannedRun]:
        """Take note of the run's new evaluations. Gives its point's unfinished runs if they should stop."""
        if run not in self._open:
            return []
        trial, siblings = self._open[run]
        if not self._report(trial, siblings) or all(map(is_finished, siblings)) or not trial.should_prune():
            return []
        self._close(siblings, state=self._optuna.trial.TrialState.PRUNED)
        stopping = [each for each in siblings if not is_finished(each)]
        self.stopped_early.update(stopping)
        return stopping

    def ended(self, run: PlannedRun) -> None:
        """A point with a failed run stays open, so that the same command tries it again."""
        if is_finished(run):
            self.stopped_early.discard(run)
        if run in self._open:
            self._settle(self._open[run][1])

    def best(self) -> dict[str, Any] | None:
        finished = self._study.get_trials(states=[self._optuna.trial.TrialState.COMPLETE])
        return self._points[self._study.best_trial.number] if finished else None

    def _begin(self, trial: Any) -> list[PlannedRun]:
        try:
            runs = self._runs_of(trial)
        except ConfigError as error:  # values that are allowed apart may not be together
            notice(f"Point {trial.number} is skipped: {error}")
            self._study.tell(trial, state=self._optuna.trial.TrialState.FAIL)
            return []
        self._open |= dict.fromkeys(runs, (trial, runs))
        return runs

    def _runs_of(self, trial: Any) -> list[PlannedRun]:
        """A trial that has drawn its values gives the same ones again."""
        point = {key: values[0] for key, values in self._axes.items()}
        for key in self._varied:
            if key in self._ranges:
                point[key] = self._ranges[key].draw(trial, key)
            else:
                choices = {show_value(value): value for value in self._axes[key]}
                point[key] = choices[trial.suggest_categorical(key, list(choices))]
        runs = self._plan(point, f"trial-{trial.number}")
        self._points[trial.number] = {key: point[key] for key in self._varied}
        self.runs += runs
        return runs

    def _plan(self, point: dict[str, Any], folder: str) -> list[PlannedRun]:
        return plan_point(self._base, point, self._varied, self._seeds, self._out / folder)

    def _report(self, trial: Any, siblings: list[PlannedRun]) -> bool:
        """Tell Optuna of each stage that every seed has now reached. Gives whether there was a new one."""
        curves = [_curve(run) for run in siblings]
        stages = [
            s for s in curves[0] if all(s in c for c in curves) and (trial.number, s) not in self._reported
        ]
        for stage in stages:
            trial.report(fmean(curve[stage] for curve in curves), stage)
            self._reported.add((trial.number, stage))
        return bool(stages)

    def _settle(self, siblings: list[PlannedRun]) -> None:
        if siblings and all(map(is_finished, siblings)):
            self._report(self._open[siblings[0]][0], siblings)
            scores = [read_summary(RunFolder(run.path))["final_eval_return"] for run in siblings]
            self._close(siblings, values=fmean(scores))

    def _close(self, siblings: list[PlannedRun], **outcome: Any) -> None:
        self._study.tell(self._open[siblings[0]][0], **outcome)
        for run in siblings:
            del self._open[run]


class _NoLock:
    """The sweep has locked the folder, and Optuna's own lock would outlive a killed process."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        """There is nothing to release."""


def _curve(run: PlannedRun) -> dict[int, float]:
    """The first evaluation in each stage of the budget."""
    curve: dict[int, float] = {}
    for row in load_metrics(run.path) if RunFolder(run.path).holds_a_run() else []:
        if "eval/mean_return" in row:
            curve.setdefault(_STAGES * row["env_step"] // run.config.max_env_step, row["eval/mean_return"])
    return curve
