"""Showing how the run is going."""

import sys
from datetime import timedelta
from typing import TYPE_CHECKING

from ding_marl.errors import say
from ding_marl.middleware.context import Context

if TYPE_CHECKING:
    from rich.progress import Progress

_SECONDS_BETWEEN_LINES = 10
_ACTIVITIES = {"collector": "simulator and acting", "learner": "learning", "evaluator": "evaluation"}


class ProgressDisplay:
    """Reads the counters and returns. On a terminal it draws a bar; elsewhere it prints plain lines."""

    def __init__(self, max_env_step: int) -> None:
        self._total = max_env_step
        self._bar: Progress | None = None
        self._train_return: float | None = None

    def start(self, ctx: Context) -> None:
        self._first_step, self._began = ctx.env_step, ctx.wall_seconds
        self._shown_at = ctx.wall_seconds
        if sys.stderr is not None and sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TextColumn

            self._bar = Progress(
                BarColumn(bar_width=None),
                TextColumn("{task.description}", markup=False),
                console=Console(stderr=True),
                refresh_per_second=2,
            )
            self._task = self._bar.add_task("", total=self._total)
            self._bar.start()

    def __call__(self, ctx: Context) -> None:
        if ctx.episodes is not None:
            self._train_return = float(ctx.episodes.returns.mean())
        due = ctx.wall_seconds - self._shown_at >= (_SECONDS_BETWEEN_LINES if self._bar is None else 0.2)
        if ctx.stop_reason is None and (due or ctx.evaluation is not None):
            self._show(ctx)

    def finish(self, ctx: Context) -> None:
        self._show(ctx)
        self.close()
        if ctx.env_step > self._first_step:
            compiling = (
                f", after {ctx.compile_seconds:.0f} s of compiling" if ctx.compile_seconds >= 1 else ""
            )
            say(where_time_went(ctx.stage_seconds) + compiling)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()

    def _show(self, ctx: Context) -> None:
        self._shown_at = ctx.wall_seconds
        rate = (ctx.env_step - self._first_step) / max(ctx.wall_seconds - self._began, 1e-9)
        left = 0 if ctx.stop_reason or not rate else max(self._total - ctx.env_step, 0) / rate
        train, greedy = (
            "-" if value is None else f"{value:.4g}" for value in (self._train_return, ctx.last_eval_return)
        )
        status = (
            f"step {ctx.env_step:,}/{self._total:,}  return {train}  eval {greedy}  {rate:,.0f} steps/s  "
            f"{timedelta(seconds=round(left))} left"
        )
        if self._bar is None:
            say(status)
        else:
            done = min(ctx.env_step / self._total, 1)
            self._bar.update(self._task, completed=ctx.env_step, description=f"{done:.0%}  {status}")


def where_time_went(stage_seconds: dict[str, float]) -> str:
    """Names the three activities, and any other stage that took a hundredth of the time."""
    total = max(sum(stage_seconds.values()), 1e-9)
    shares = [
        f"{_ACTIVITIES.get(name, name)} {seconds / total:.0%}"
        for name, seconds in sorted(stage_seconds.items(), key=lambda each: -each[1])
        if name in _ACTIVITIES or seconds >= total / 100
    ]
    return f"time {timedelta(seconds=round(total))}: {', '.join(shares)}"
