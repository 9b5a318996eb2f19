"""The stage that moves the environment's arguments along their schedules."""

from typing import TYPE_CHECKING

from ding_marl.envs.variants import is_whole, scheduled
from ding_marl.errors import notice
from ding_marl.middleware.context import Context

if TYPE_CHECKING:
    from ding_marl.training.trainer import Trainer


class Curriculum:
    """Writes the values of `env.schedule` to `ctx.env_kwargs`, and logs those that are numbers."""

    def __init__(self, trainer: "Trainer") -> None:
        self._options, self._budget = trainer.config.env, trainer.config.max_env_step

    def start(self, ctx: Context) -> None:
        for name, points in self._options.schedule.items():
            values = [value for _, value in points]
            if is_whole(points) and max(values) - min(values) == 1:
                notice(
                    f"env.schedule.{name} has whole numbers, so it jumps from one to the other. To move "
                    f"smoothly, write {float(values[0])}."
                )
            if points[-1][0] >= self._budget:
                notice(
                    f"The budget ends before env.schedule.{name} does, at step {points[-1][0]:,.0f}, so the "
                    "team is evaluated on a task that it never trains on."
                )

    def __call__(self, ctx: Context) -> None:
        values = scheduled(self._options, ctx.env_step)
        ctx.env_kwargs.update(values)
        ctx.metrics |= {f"schedule/{key}": each for key, each in values.items() if type(each) in (int, float)}
