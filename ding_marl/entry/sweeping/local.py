"""Training planned runs in processes on this computer.

Each run gets a new interpreter, so a crash or a leak ends with it. That interpreter never imports the
user's `__main__`: scripts need no main guard, and what they or a notebook define travels by value.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import time
from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cloudpickle

from ding_marl.config.imports import loaded_files
from ding_marl.config.options import flatten
from ding_marl.entry.sweeping.plan import PlannedRun
from ding_marl.entry.sweeping.worker import FAILURE, GRACE_SECONDS, kill_tree, main
from ding_marl.errors import ConfigError, notice
from ding_marl.registry import CONFIG_REGISTRY, REGISTRIES

LOG_NAME = "train.log"
_POLL_SECONDS = 0.05


def pack_job(run: PlannedRun, env_fn: Any, model: Any) -> bytes:
    """All that another process needs to train the run, with any parts that this one registered."""
    values = run.config.as_dict()
    chosen = [value for key, value in flatten(values) if key.endswith(".type")]
    parts = {
        registry.kind: {name: registry.get(name) for name in chosen if name in registry}
        for registry in REGISTRIES
        if registry is not CONFIG_REGISTRY
    }
    try:
        return cloudpickle.dumps((values, run.path.absolute(), env_fn, model, parts))
    except Exception as error:
        raise ConfigError(
            f"`env_fn`, `model` or a registered part cannot be sent to another process: {error}. "
            "Make open files, connections and locks inside the function that needs them."
        ) from error


def train_locally(
    runs: Sequence[PlannedRun],
    env_fn: Any,
    model: Any,
    jobs: int,
    on_end: Callable[[PlannedRun, str | None], None],
) -> None:
    """Calls `on_end` with each run and its error, if any. However this ends, no process is left."""
    waiting = deque(runs)
    running: list[_Process] = []
    try:
        while waiting or running:
            if waiting and len(running) < jobs:
                run = waiting.popleft()
                try:
                    running.append(_Process(run))
                except OSError as error:
                    on_end(run, f"It could not start: {error}")
                else:
                    running[-1].send(pack_job(run, env_fn, model))
                continue
            time.sleep(_POLL_SECONDS)
            for process in [process for process in running if process.has_ended()]:
                running.remove(process)
                process.end()
                on_end(process.run, process.error())
    finally:
        _stop(running)


def _stop(running: list["_Process"]) -> None:
    try:
        for process in running:
            process.ask_to_stop()
        if running:
            notice("Waiting for the runs to save; signal again to quit without saving.")
        deadline = time.monotonic() + GRACE_SECONDS
        while not all(process.has_ended() for process in running) and time.monotonic() < deadline:
            time.sleep(_POLL_SECONDS)
    finally:
        for process in running:
            process.end()


class _Process:
    def __init__(self, run: PlannedRun) -> None:
        self.run, self._log = run, run.path / LOG_NAME
        run.path.mkdir(parents=True, exist_ok=True)
        library = str(Path(__file__).parents[3])
        start = f"import sys; sys.path.append({library!r}); from {main.__module__} import main; main()"
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            self._process: Any = subprocess.Popen(
                # -P, or a user's file called random.py, say, would replace the standard one.
                [sys.executable, "-P", "-u", "-c", start],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                env=os.environ | {"PYTHONIOENCODING": "utf-8"},
            )

    def send(self, job: bytes) -> None:
        with contextlib.suppress(OSError):  # it has died, which `error` reports
            self._process.stdin.write(pickle.dumps((sys.path, loaded_files(), job)))
            self._process.stdin.flush()

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def end(self) -> None:
        if not self.has_ended():
            kill_tree(self._process.pid)
        self._process.wait()
        self.ask_to_stop()

    def error(self) -> str | None:
        status = self._process.returncode
        if status == 0:
            return None
        with contextlib.suppress(OSError), self._log.open("rb") as log:
            log.seek(max(self._log_start, self._log.stat().st_size - 2**16))
            _, found, message = log.read().decode(errors="replace").rpartition(f"\n{FAILURE}")
            if found and status == 1:
                return message.strip()
        ending = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"Its process {ending}: it crashed, ran out of memory or was killed."
