"""Runs as Ray Tune trials. Tune places them and starts lost ones again; the caller says which are wanted."""

import contextlib
import functools
import os
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol
from unittest import mock

import ray
from ray import tune
from ray.tune.search import Searcher

from ding_marl.distributed.archive import Archive, WorkingCopy
from ding_marl.errors import Interrupted, notice
from ding_marl.processes import handling_signals

_POLL_SECONDS = 0.25
_MOST_LOSSES = 3  # of one trial's process or node
_ENVIRONMENT = {
    "TUNE_DISABLE_AUTO_INIT": "1",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "TUNE_MAX_PENDING_TRIALS_PG": "200",
    "TUNE_GLOBAL_CHECKPOINT_S": "86400",  # the run folders are the record, so Tune's own is never read
}


class Process(Protocol):
    def has_ended(self) -> bool: ...
    def ask_to_stop(self) -> None: ...
    def end(self) -> None: ...
    def error(self) -> str | None: ...


Start = Callable[[bytes, Path, Path], Process]  # from a job, its run folder, and a folder for anything else


class Study(Protocol):
    """Runs are known by their folders on the driver's disk."""

    def next_job(self, running: int) -> tuple[Path, bytes] | None:
        """Another run to start beside `running` others. None when there are no others ends the study."""

    def on_change(self, folder: Path) -> Iterable[Path]:
        """New files have come back. Gives the runs that should now save and stop."""

    def on_end(self, folder: Path, error: str | None) -> None: ...


def run_trials(study: Study, start: Start, resources: Mapping[str, float], grace_seconds: float) -> None:
    """After a signal, runs have `grace_seconds` to save and come back, and then this raises Interrupted."""
    archive = Archive.beside_driver()
    signals: list[int] = []
    try:
        with (
            handling_signals(signals.append),
            tempfile.TemporaryDirectory(prefix="ding-marl-") as storage,
            mock.patch.dict(os.environ, _ENVIRONMENT),
            contextlib.suppress(_Finished),
        ):
            driver = _Driver(study, archive, signals, grace_seconds)
            trial = functools.partial(_trial, archive=archive, start=start)
            tune.run(
                trial,
                name="sweep",
                search_alg=_Suggestions(driver.suggest),
                num_samples=-1,
                callbacks=[driver],
                resources_per_trial=tune.PlacementGroupFactory([dict(resources)]),
                max_failures=_MOST_LOSSES,
                raise_on_failed_trial=False,
                reuse_actors=True,
                storage_path=storage,
                trial_dirname_creator=lambda each: each.trial_id,
                verbose=0,
            )
    finally:
        ray.kill(archive)
    if signals:
        raise Interrupted("The sweep was stopped. Run it again to continue.", signals[0])


def _trial(config: dict[str, Any], archive: Any, start: Start) -> None:
    """A run that fails is a result. Only losing the trial itself makes Tune try again."""
    folder = config["folder"]
    tune.report({"ended": False})
    # Tune's folder for the trial, which is under Ray's own.
    with tempfile.TemporaryDirectory(dir=Path.cwd(), ignore_cleanup_errors=True) as scratch:
        copy = WorkingCopy(archive, folder, Path(scratch, "run"))
        process = start(copy.fetch(), Path(scratch, "run"), Path(scratch, "files"))
        try:
            while not process.has_ended():
                if ray.get(archive.must_stop.remote(folder)):
                    process.ask_to_stop()
                if copy.send_changes():
                    tune.report({"ended": False})
                time.sleep(_POLL_SECONDS)
        finally:
            process.end()
        copy.send_changes()
        error = process.error()
    tune.report({"ended": True, "failure": error or ""})


class _Finished(Exception):
    """Ends Tune's loop, with any trials that are still waiting for a place."""


class _Driver(tune.Callback):
    def __init__(self, study: Study, archive: Any, signals: list[int], grace_seconds: float) -> None:
        self._study, self._archive, self._signals = study, archive, signals
        self._grace_seconds = grace_seconds
        self._open: set[str] = set()  # handed to Tune, and not yet ended
        self._placed: set[str] = set()  # those of them that have a process
        self._deadline: float | None = None

    def suggest(self) -> Any:
        if self._signals or (job := self._study.next_job(len(self._open))) is None:
            return None if self._open else Searcher.FINISHED
        folder = str(job[0])
        ray.get(self._archive.offer.remote(folder, job[1]))
        self._open.add(folder)
        return {"folder": folder}

    def on_trial_result(self, iteration: int, trials: Any, trial: Any, result: Any, **_: Any) -> None:
        folder = trial.config["folder"]
        if folder not in self._open:
            return
        self._placed.add(folder)
        if result["ended"]:
            self._end(folder, result["failure"] or None)
        else:
            for pruned in self._study.on_change(Path(folder)):
                self._archive.ask_to_stop.remote(str(pruned))

    def on_trial_recover(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._placed.discard(folder := trial.config["folder"])
        notice(f"The trial of '{folder}' lost its process or node, and goes on from its last checkpoint.")

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        if trial.config["folder"] in self._open:
            self._end(trial.config["folder"], f"Ray could not run its trial. {trial.get_error()}")

    def on_step_end(self, iteration: int, trials: Any, **_: Any) -> None:
        if not self._signals:
            return
        if self._deadline is None:
            notice("Waiting for the runs to save; signal again to quit without saving.")
            self._deadline = time.monotonic() + self._grace_seconds
            for folder in self._open:
                self._archive.ask_to_stop.remote(folder)
        if not self._placed or len(self._signals) > 1 or time.monotonic() > self._deadline:
            raise _Finished

    def _end(self, folder: str, error: str | None) -> None:
        self._open.remove(folder)
        self._placed.discard(folder)
        self._archive.forget.remote(folder)
        if error is None or not self._signals:
            self._study.on_end(Path(folder), error)


class _Suggestions(Searcher):
    def __init__(self, suggest: Callable[[], Any]) -> None:
        super().__init__()
        self._suggest = suggest

    def suggest(self, trial_id: str) -> Any:
        return self._suggest()

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """`_Driver` hears of it."""

    def save(self, checkpoint_path: str) -> None:
        Path(checkpoint_path).touch()
