"""Deciding which processes hold an environment's copies."""

import math
from typing import NamedTuple

from ding_marl.envs import clashes
from ding_marl.envs.controllers import names_a_controller
from ding_marl.envs.managers import AutoOptions
from ding_marl.envs.managers.options import ManagerOptions
from ding_marl.envs.managers.subprocess import SubprocessOptions
from ding_marl.envs.source import EnvSource
from ding_marl.errors import ConfigError, notice
from ding_marl.machine import cpu_allowance
from ding_marl.training.schema import Config

_ROUND_TRIP_SECONDS, _START_SECONDS = 4e-4, 3  # what workers cost: for each step of all copies, and once


class Placement(NamedTuple):
    config: Config  # with what was decided
    step_seconds: float | None = None  # of one copy, if it was timed
    reason: str | None = None  # for the number of workers, if that was chosen

    def step_in_words(self) -> str:
        return _in_words(self.step_seconds or 0)


def place_copies(config: Config, source: EnvSource) -> Placement:
    """Give each copy a process if they cannot share one, and let `auto` choose its workers."""
    manager, env = config.env_manager, config.env
    if not isinstance(manager, ManagerOptions):
        return Placement(config)
    choosing = isinstance(manager, AutoOptions) and manager.worker_num is None
    copies = env.collector_env_num, env.evaluation_copies()
    apart = sum(copies) == 1 or (
        isinstance(manager, SubprocessOptions) and (manager.worker_num or 1) >= max(copies)
    )
    may_clash, found = manager.process_per_copy is None and not apart, clashes.Probed()
    if not source.batched and (may_clash or (choosing and not manager.process_per_copy)):
        try:
            found = clashes.probe(source, only_time=not may_clash)
        except clashes.Unsure as doubt:
            if may_clash:
                notice(str(doubt))
    if (clash := found.clash) is not None:
        if clash.between_processes:
            raise ConfigError(
                f"{clash.in_words()} To go on regardless, set env_manager.process_per_copy=false."
            )
        notice(
            f"{clash.in_words()} Each of the {sum(copies):,} gets a process of its own. For fewer, lower "
            "env.collector_env_num and env.evaluator_env_num."
        )
        config = config.changed({"env_manager.process_per_copy": True})
    if not choosing or clash or manager.process_per_copy:
        return Placement(config, found.step_seconds)
    workers, reason = (0, "it is batched") if source.batched else choose_workers(config, found.step_seconds)
    return Placement(config.changed({"env_manager.worker_num": workers}), found.step_seconds, reason)


def choose_workers(config: Config, step_seconds: float | None) -> tuple[int, str]:
    """How many, and why."""
    copies = config.env.collector_env_num
    # The fewest that are as quick as one for each CPU: a step waits for the worker with the most copies.
    most = math.ceil(copies / cpu_allowance())
    workers = math.ceil(copies / most)
    if step_seconds is None:
        return 0, "it could not be timed in another process"
    if config.collector.type == "ray" or names_a_controller(config.env.others):
        return 0, "Ray has the workers" if config.collector.type == "ray" else "env.others needs it here"
    if getattr(config.env_manager, "max_restarts", 0):
        return workers, "a crash must not end the run"
    saved = ((copies - most) * step_seconds - _ROUND_TRIP_SECONDS) * config.max_env_step / copies
    if saved > _START_SECONDS or (config.collector.overlap and step_seconds * copies > _ROUND_TRIP_SECONDS):
        return workers, _in_words(step_seconds)
    return 0, f"{_in_words(step_seconds)}, and workers would save no time"


def processes(config: Config) -> int:
    """That step the training copies side by side; 0 if the training process steps them itself."""
    manager, copies = config.env_manager, config.env.collector_env_num
    if getattr(manager, "process_per_copy", None):
        return copies
    if isinstance(manager, SubprocessOptions):
        return min(manager.worker_num or cpu_allowance(), copies)
    return min(manager.worker_num or 0, copies) if isinstance(manager, AutoOptions) else 0


def _in_words(step_seconds: float) -> str:
    return f"a step takes {1000 * step_seconds:,.{2 if step_seconds < 0.01 else 0}f} ms"
