"""Turning a budget in minutes into one in steps, which schedules and the run's record need."""

import contextlib
import io
import tempfile
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from ding_marl.errors import ConfigError, Interrupted, notice
from ding_marl.training.plan.rules.budget import FEW_STEPS
from ding_marl.training.schema import EVALUATION_SHARE, Config

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer

_TRIAL_SHARE, _LONGEST_TRIAL_SECONDS = 0.03, 20.0
_PATIENCE = 0.15  # of the time, for a trial that is still waiting for its first updates
_MARGIN = 0.95


class Pace(NamedTuple):
    """Seconds for each step."""

    collecting: float
    whole: float


def with_budget_in_steps(config: Config, open_trial: Callable[[Config, str], "Trainer"]) -> Config:
    """With `max_env_step` set from a short trial, if the config has only `max_minutes`."""
    if config.max_minutes is None or not config.lacks_step_budget():
        return config
    if config.takes_no_steps:
        return config.changed({"max_env_step": config.max_env_step})
    if config.world_model is not None:
        raise ConfigError(
            "A short trial cannot time a world model. Set max_env_step too, as --max-env-step does."
        )
    seconds, began = 60 * config.max_minutes, time.perf_counter()
    notice(f"Timing a short trial, to find how many steps fit into {config.max_minutes:g} minutes.")
    planned_for = FEW_STEPS if config.plan else 10**9
    # A plan for many steps makes fewer updates for each, so it needs a trial of its own.
    for _ in range(2):
        pace, manager = _try(config.changed({"max_env_step": planned_for}), open_trial, seconds)
        steps = steps_within(seconds - (time.perf_counter() - began), pace, config.policy.eval.share)
        if steps < 3 * planned_for:
            break
        planned_for = steps
    notice(f"The trial ran at {1 / pace.whole:,.0f} steps/s, so the budget is max_env_step={steps}.")
    # The run keeps the trial's processes, or its pace would be another.
    return config.changed({"max_env_step": steps, "env_manager": manager})


def _try(
    config: Config, open_trial: Callable[[Config, str], "Trainer"], seconds: float
) -> tuple[Pace, dict[str, Any]]:
    """The pace, and the `env_manager` section that it had."""
    trial: dict[str, Any] = {"max_minutes": None, "max_train_iter": None, "log.quiet": True, "log.to": []}
    # The run itself repeats any notice, or its banner shows the outcome.
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.redirect_stderr(io.StringIO()),
        open_trial(config.changed(trial), folder) as trainer,
    ):
        try:
            return _measure(trainer, seconds), dict(trainer.config.env_manager)
        except Interrupted as error:  # whose message names the trial's folder
            raise Interrupted("Stopped before the run began.", error.signal_number) from None


def steps_within(seconds: float, pace: Pace, evaluation_share: float | None) -> int:
    """To two significant figures. A step of evaluation is taken to cost what one of collecting does."""
    each = pace.whole + (evaluation_share or EVALUATION_SHARE) * pace.collecting
    return max(int(float(f"{_MARGIN * seconds / each:.2g}")), 1)


def _measure(trainer: "Trainer", seconds: float) -> Pace:
    for name in ("evaluator", "logger", "checkpointer"):
        trainer.stages.remove(name)
    ctx = trainer.ctx
    # Iterations up to the first update pay for compiling, so they count only if there is no time for more.
    since = (0, 0.0, 0.0)
    trainer.step()
    while not (ctx.train_iter or ctx.stop_reason) and ctx.wall_seconds < _PATIENCE * seconds:
        trainer.step()
    if ctx.stop_reason is None and ctx.wall_seconds < seconds / 2:
        since = ctx.env_step, ctx.stage_seconds["collector"], ctx.wall_seconds
        until = ctx.wall_seconds + min(_TRIAL_SHARE * seconds, _LONGEST_TRIAL_SECONDS)
        while trainer.step().stop_reason is None and ctx.wall_seconds < until:
            pass
    steps = max(ctx.env_step - since[0], 1)
    return Pace((ctx.stage_seconds["collector"] - since[1]) / steps, (ctx.wall_seconds - since[2]) / steps)
