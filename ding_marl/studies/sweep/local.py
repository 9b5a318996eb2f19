"""Training planned runs in processes on this computer."""

import sys
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from typing import Any

import cloudpickle

from ding_marl.config.imports import file_modules
from ding_marl.config.options import flatten
from ding_marl.errors import ConfigError, notice
from ding_marl.registry import CONFIG_REGISTRY, REGISTRIES
from ding_marl.studies.sweep.plan import PlannedRun
from ding_marl.studies.sweep.process import RunProcess
from ding_marl.studies.sweep.worker import GRACE_SECONDS

_POLL_SECONDS = 0.05


def pack_job(run: PlannedRun, env_fn: Any, model: Any) -> bytes:
    """All that another process needs to train the run, with any parts that this one registered."""
    values = run.config.as_given() | {"max_env_step": run.config.max_env_step}
    chosen = [value for key, value in flatten(run.config.as_dict()) if key.endswith(".type")]
    parts = {
        registry.kind: {name: registry.get(name) for name in chosen if name in registry}
        for registry in REGISTRIES
        if registry is not CONFIG_REGISTRY
    }
    try:
        return cloudpickle.dumps((values, env_fn, model, parts))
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
    running: dict[PlannedRun, RunProcess] = {}
    try:
        while waiting or running:
            if waiting and len(running) < jobs:
                run = waiting.popleft()
                try:
                    running[run] = RunProcess(run.path)
                except OSError as error:
                    on_end(run, f"It could not start: {error}")
                else:
                    running[run].train(sys.path, file_modules(), pack_job(run, env_fn, model))
                continue
            time.sleep(_POLL_SECONDS)
            for run in [run for run, process in running.items() if process.has_ended()]:
                process = running.pop(run)
                process.end()
                on_end(run, process.error())
    finally:
        _stop(running.values())


def _stop(running: Collection[RunProcess]) -> None:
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
