"""The training loop.

A stage is any callable on the Context. It may also have `start(ctx)` and `finish(ctx)`, called once
around the loop, and `state_dict()` and `load_state_dict(state)` if it has state to resume.
"""

import contextlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ding_marl.errors import Interrupted
from ding_marl.middleware.context import Context
from ding_marl.processes import handling_signals

Stage = Callable[[Context], Any]


def run_pipeline(stages: Sequence[Stage], ctx: Context) -> None:
    began = time.perf_counter() - ctx.wall_seconds

    def call(step: Stage | None) -> None:
        if step is not None:
            ctx.wall_seconds = time.perf_counter() - began
            step(ctx)

    with _deferring_signals() as signals:
        for stage in stages:
            call(getattr(stage, "start", None))
        while ctx.stop_reason is None and not signals:
            ctx.previous_env_step, ctx.episodes, ctx.evaluation, ctx.metrics = ctx.env_step, None, None, {}
            ctx.iteration += 1
            for stage in stages:
                call(stage)
        ctx.interrupted = ctx.stop_reason is None
        for stage in stages:
            call(getattr(stage, "finish", None))
    if signals:
        run = ctx.policy.run_dir
        raise Interrupted(
            f"Stopped and saved at step {ctx.env_step:,}. Continue with: ding-marl resume {run}", signals[0]
        )


def stateful(stages: Sequence[Stage]) -> dict[str, Any]:
    """The stages that have state, by the names that it is saved under."""
    named: dict[str, Any] = {}
    for stage in stages:
        if hasattr(stage, "state_dict"):
            name = type(stage).__name__
            while name in named:
                name += "+"
            named[name] = stage
    return named


class Budget:
    """Reads the counters, and stops the run at either limit."""

    def __init__(self, max_env_step: int, max_train_iter: int | None) -> None:
        self._max_env_step, self._max_train_iter = max_env_step, max_train_iter

    def __call__(self, ctx: Context) -> None:
        if ctx.env_step >= self._max_env_step:
            ctx.stop("max_env_step")
        if self._max_train_iter is not None and ctx.train_iter >= self._max_train_iter:
            ctx.stop("max_train_iter")

    start = __call__


@contextlib.contextmanager
def _deferring_signals() -> Iterator[list[int]]:
    """Collect SIGINT and SIGTERM, so that the iteration can end and be saved. A second one acts at once."""
    received: list[int] = []

    def defer(number: int) -> None:
        if received:
            raise Interrupted("Stopped at once. The last checkpoint is intact.", number)
        received.append(number)
        with contextlib.suppress(OSError):  # not print, which the handler may have interrupted
            os.write(2, b"\nStopping after this iteration; signal again to quit without saving.\n")

    with handling_signals(defer):
        yield received
