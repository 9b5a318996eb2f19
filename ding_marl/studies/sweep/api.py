"""`sweep()`, and what it returns."""

import contextlib
import itertools
import numbers
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ding_marl.errors import ConfigError, Interrupted, import_extra, notice, say
from ding_marl.machine import cpu_allowance
from ding_marl.model.build import UserModel
from ding_marl.processes import handling_signals
from ding_marl.runs.folder import PathLike, RunFolder
from ding_marl.studies.report import Report, report
from ding_marl.studies.report.reading import read_summary, run_folders
from ding_marl.studies.report.settings import show_value
from ding_marl.studies.report.tables import show_number
from ding_marl.studies.sweep.existing import is_finished, require_agreement
from ding_marl.studies.sweep.local import pack_job, train_locally
from ding_marl.studies.sweep.plan import PlannedRun, check_runs, plan_runs
from ding_marl.studies.sweep.process import LOG_NAME, notes_in
from ding_marl.studies.sweep.search import Search, refuse_ranges
from ding_marl.training.config import ConfigSource
from ding_marl.training.trainer import EnvFn


@dataclass(frozen=True)
class SweepRun:
    name: str  # the config and its point of the grid
    seed: int
    run_dir: Path
    error: str | None  # None if it finished, or a search stopped it
    stopped_early: bool = False


@dataclass(frozen=True, repr=False)
class Sweep:
    """Printed, it is the ranked table and any failures."""

    runs: list[SweepRun]
    report: Report | None  # None if no run finished
    page: Path | None  # report.html, if it was written
    best: dict[str, Any] | None = None  # of a search: the values of its best finished point

    @property
    def failed(self) -> list[SweepRun]:
        return [run for run in self.runs if run.error is not None]

    def __repr__(self) -> str:
        lines = [str(self.report)] if self.report else []
        lines += [f"Failed: {run.run_dir}" for run in self.failed]
        if self.best:
            lines.append(
                "Best: " + " ".join(f"{key}={show_value(value)}" for key, value in self.best.items())
            )
        return "\n".join(lines + ([f"Report: {self.page}"] if self.page else []))


def sweep(
    configs: ConfigSource | Iterable[ConfigSource],
    grid: Mapping[str, Any] | None = None,
    seeds: Iterable[int] | None = None,
    *,
    out_dir: PathLike,
    jobs: int | None = None,
    max_env_step: int | None = None,
    env_fn: EnvFn | None = None,
    model: UserModel | None = None,
    ray: bool = False,
    trials: int | None = None,
) -> Sweep:
    """Train each config at each point of the grid with each seed, `jobs` at a time, and compare them.

    `configs` is one config as `serial_pipeline` takes it, or a list of them; the pair (main_config,
    create_config) must be a tuple. `grid` maps dotted keys to lists of values. `seeds` defaults to each
    config's own. The same call again trains only what is unfinished. A run that fails raises nothing:
    see the result's `failed`.

    With `ray` the runs are Ray Tune trials, and `jobs` defaults to all that fit, not to 1. With `trials`
    too, Optuna chooses that many points, and a key's value may be a range: "1..8" or "log:1e-4..1e-2".
    """
    with handling_signals(_interrupt), contextlib.ExitStack() as stack:
        out, grid = _out_dir(out_dir), _with_budget(grid, max_env_step)
        _check_options(jobs, ray, trials)
        if trials is not None:
            return _search(Search(configs, grid, seeds, out, trials), out, jobs, env_fn, model)
        refuse_ranges(grid)
        runs = plan_runs(configs, grid, seeds, out)
        for run in runs:
            require_agreement(run, {"env_fn": env_fn, "model": model})
        left = [run for run in runs if not is_finished(run)]
        _check_runs(left, env_fn, model)
        on_ray = _ray_trainer(left, env_fn, model, jobs) if ray and left else None
        if on_ray is not None:
            stack.enter_context(on_ray.connected(len(left)))
        elif min(jobs or 1, len(left)) > cpu_allowance():
            notice(
                f"{jobs} jobs share {cpu_allowance()} CPUs, so each run's time will look longer than it is."
            )

        with RunFolder(out).locked():
            progress = _Progress(len(runs), len(left))
            if on_ray is not None:
                on_ray.train(iter(left), progress.record)
            else:
                train_locally(left, env_fn, model, jobs or 1, progress.record)
            ended = [SweepRun(r.name, r.config.seed, r.path, progress.errors.get(r)) for r in runs]
            return Sweep(ended, *_report(ended, out))


def _search(search: Search, out: Path, jobs: int | None, env_fn: Any, model: Any) -> Sweep:
    _check_runs(search.extremes, env_fn, model)
    on_ray = _ray_trainer(search.extremes, env_fn, model, jobs)
    with on_ray.connected(search.total), RunFolder(out).locked():
        left, earlier = search.load(), len(search.runs)
        for run in search.runs:
            require_agreement(run, {"env_fn": env_fn, "model": model})
        progress = _Progress(search.total, search.total - earlier + len(left))

        def on_end(run: PlannedRun, error: str | None) -> None:
            search.ended(run)
            progress.record(run, error, run in search.stopped_early)

        waiting = (run for run in itertools.chain(left, search.new_runs()) if run not in search.stopped_early)
        on_ray.train(waiting, on_end, search.runs_to_prune)
        ended = [
            SweepRun(r.name, r.config.seed, r.path, progress.errors.get(r), r in search.stopped_early)
            for r in search.runs
        ]
        return Sweep(ended, *_report(ended, out), search.best())


def _check_options(jobs: Any, ray: bool, trials: Any) -> None:
    for name, value, meaning in (
        ("jobs", jobs, "how many runs train at once"),
        ("trials", trials, "how many points a search tries"),
    ):
        if value is not None and (not isinstance(value, numbers.Integral) or value < 1):
            raise ConfigError(f"`{name}` is {meaning}, 1 or more; got {value!r}.")
    if ray:
        import_extra("ray.tune", "ray")
    elif trials is not None:
        raise ConfigError("A search runs on Ray Tune. Add --ray, or ray=True from Python.")


def _check_runs(runs: list[PlannedRun], env_fn: Any, model: Any) -> None:
    for run in {run.path.parent: run for run in runs}.values():
        pack_job(run, env_fn, model)
    check_runs(runs, env_fn, model)
    if isinstance(model, torch.nn.Module) and runs:
        notice("Every run starts from this model's weights. Give a function, for new weights with each seed.")


def _ray_trainer(runs: list[PlannedRun], env_fn: Any, model: Any, jobs: int | None) -> Any:
    from ding_marl.studies.sweep.on_ray import RayTrainer

    return RayTrainer([run.config for run in runs], env_fn, model, jobs)


class _Progress:
    def __init__(self, total: int, left: int) -> None:
        self.errors: dict[PlannedRun, str] = {}
        self._total, self._ended = total, total - left
        self._noted: set[str] = set()
        say(f"Runs: {total}. Finished before: {self._ended}. To train: {left}.")

    def record(self, run: PlannedRun, error: str | None, stopped_early: bool = False) -> None:
        self._ended += 1
        if error is None and not is_finished(run):
            error = "Its process exited before the run finished. Does the environment call exit()?"
        if stopped_early:
            outcome = "stopped early"
        elif error is None:
            outcome = f"return {show_number(read_summary(RunFolder(run.path))['final_eval_return'])}"
        else:
            self.errors[run] = error
            outcome = f"failed; see {run.path / LOG_NAME}\n{error}"
        say(f"[{self._ended}/{self._total}] {run.name}, seed {run.config.seed}: {outcome}")
        for note in notes_in(run.path):
            if note not in self._noted:  # most are the same for every seed
                self._noted.add(note)
                notice(note)


def _out_dir(out_dir: PathLike) -> Path:
    if not isinstance(out_dir, str | os.PathLike):
        raise ConfigError(f"`out_dir` is the path of the sweep's folder; got {out_dir!r}.")
    if RunFolder(out_dir).holds_a_run():
        raise ConfigError(
            f"'{out_dir}' holds a run, or a file that a run would write. Give the sweep its own folder."
        )
    return Path(out_dir).expanduser()


def _with_budget(grid: Any, max_env_step: int | None) -> Any:
    if max_env_step is None or not isinstance(grid, Mapping | None):
        return grid
    if "max_env_step" in (grid or {}):
        raise ConfigError("max_env_step is given both in the grid and as an option. Keep one.")
    return {**(grid or {}), "max_env_step": [max_env_step]}


def _report(runs: list[SweepRun], out: Path) -> tuple[Report | None, Path | None]:
    """Of this sweep's runs, and of any scored reference that is kept in its folder."""
    if all(run.error is not None for run in runs):
        return None, None
    planned = {run.run_dir for run in runs}
    result = report(
        path for path in run_folders(out) if path in planned or read_summary(RunFolder(path)).get("reference")
    )
    page = out / "report.html"
    try:
        result.save(page)
    except ConfigError as error:
        notice(f"The report's page was not written. {error} Then: ding-marl report {out} --out {page}")
        return result, None
    return result, page


def _interrupt(number: int) -> None:
    """Left alone, SIGTERM would end this process without waiting for the runs to save."""
    raise Interrupted("The sweep was stopped. Run it again to continue.", number)
