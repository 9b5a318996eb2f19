"""`sweep()`, and what it returns."""

import contextlib
import numbers
import os
import signal
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from ding_marl.entry.config import ConfigSource
from ding_marl.entry.sweeping.existing import is_finished, require_agreement
from ding_marl.entry.sweeping.local import LOG_NAME, pack_job, train_locally
from ding_marl.entry.sweeping.plan import PlannedRun, check_runs, plan_runs
from ding_marl.entry.training import EnvFn
from ding_marl.errors import ConfigError, Interrupted, notice
from ding_marl.machine import cpu_allowance
from ding_marl.model.build import UserModel
from ding_marl.runs.folder import PathLike, RunFolder
from ding_marl.runs.report import Report, report
from ding_marl.runs.report.reading import read_summary, run_folders
from ding_marl.runs.report.tables import show_number


@dataclass(frozen=True)
class SweepRun:
    name: str  # the config and its point of the grid
    seed: int
    run_dir: Path
    error: str | None  # None if it finished


@dataclass(frozen=True, repr=False)
class Sweep:
    """Printed, it is the ranked table and any failures."""

    runs: list[SweepRun]
    report: Report | None  # None if no run finished
    page: Path | None  # report.html, if it was written

    @property
    def failed(self) -> list[SweepRun]:
        return [run for run in self.runs if run.error is not None]

    def __repr__(self) -> str:
        lines = [str(self.report)] if self.report else []
        lines += [f"Failed: {run.run_dir}" for run in self.failed]
        return "\n".join(lines + ([f"Report: {self.page}"] if self.page else []))


def sweep(
    configs: ConfigSource | Iterable[ConfigSource],
    grid: Mapping[str, Any] | None = None,
    seeds: Iterable[int] | None = None,
    *,
    out_dir: PathLike,
    jobs: int = 1,
    max_env_step: int | None = None,
    env_fn: EnvFn | None = None,
    model: UserModel | None = None,
) -> Sweep:
    """Train each config at each point of the grid with each seed, `jobs` at a time, and compare them.

    `configs` is one config as `serial_pipeline` takes it, or a list of them; the pair (main_config,
    create_config) must be a tuple. `grid` maps dotted keys to lists of values. `seeds` defaults to each
    config's own. The same call again trains only what is unfinished. A run that fails raises nothing:
    see the result's `failed`.
    """
    with _raising_on_signals():
        out = _out_dir(out_dir)
        if not isinstance(jobs, numbers.Integral) or jobs < 1:
            raise ConfigError(f"`jobs` is how many runs train at once, 1 or more; got {jobs!r}.")
        runs = plan_runs(configs, _with_budget(grid, max_env_step), seeds, out)
        for run in runs:
            require_agreement(run, {"env_fn": env_fn, "model": model})
        left = [run for run in runs if not is_finished(run)]
        for run in {run.path.parent: run for run in left}.values():
            pack_job(run, env_fn, model)
        check_runs(left, env_fn, model)
        if min(jobs, len(left)) > cpu_allowance():
            notice(
                f"{jobs} jobs share {cpu_allowance()} CPUs, so each run's time will look longer than it is."
            )
        if isinstance(model, torch.nn.Module) and left:
            notice(
                "Every run starts from this model's weights. Give a function, for new weights with each seed."
            )

        with RunFolder(out).locked():
            progress = _Progress(len(runs), len(left))
            train_locally(left, env_fn, model, jobs, progress.record)
            ended = [SweepRun(r.name, r.config.seed, r.path, progress.errors.get(r)) for r in runs]
            return Sweep(ended, *_report(ended, out))


class _Progress:
    def __init__(self, total: int, left: int) -> None:
        self.errors: dict[PlannedRun, str] = {}
        self._total, self._ended = total, total - left
        print(
            f"Runs: {total}. Finished before: {self._ended}. To train: {left}.", file=sys.stderr, flush=True
        )

    def record(self, run: PlannedRun, error: str | None) -> None:
        self._ended += 1
        if error is None and not is_finished(run):
            error = "Its process exited before the run finished. Does the environment call exit()?"
        if error is None:
            outcome = f"return {show_number(read_summary(RunFolder(run.path))['final_eval_return'])}"
        else:
            self.errors[run] = error
            outcome = f"failed; see {run.path / LOG_NAME}\n{error}"
        line = f"[{self._ended}/{self._total}] {run.name}, seed {run.config.seed}: {outcome}"
        print(line, file=sys.stderr, flush=True)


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


@contextlib.contextmanager
def _raising_on_signals() -> Iterator[None]:
    """Left alone, SIGTERM would end this process without waiting for the runs to save."""

    def interrupt(number: int, _: object) -> None:
        raise Interrupted("The sweep was stopped. Run it again to continue.", number)

    on_main = threading.current_thread() is threading.main_thread()
    previous = {n: signal.signal(n, interrupt) for n in (signal.SIGINT, signal.SIGTERM) if on_main}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
