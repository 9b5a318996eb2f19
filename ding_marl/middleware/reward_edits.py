"""Noticing that a stage has changed rewards which nothing learns from."""

import numpy as np

from ding_marl.errors import notice
from ding_marl.middleware.context import Context


class RewardEdits:
    """Speaks once at most."""

    def __init__(self) -> None:
        self._seen: dict[str, bytes] = {}  # when the collector, and then the learner, had run
        self._learned, self._told = False, False

    def after(self, stage: str, ctx: Context) -> None:
        if ctx.rollout is None or self._told:
            return
        now = {
            name: np.asarray(getattr(ctx.rollout.steps, name)).tobytes() for name in ("reward", "team_reward")
        }
        if stage != "collector" and (stage == "learner") != self._learned:
            self._check([name for name, was in self._seen.items() if now[name] != was], ctx)
        if stage in ("collector", "learner"):
            self._seen = now
            self._learned = stage == "learner"

    def _check(self, changed: list[str], ctx: Context) -> None:
        read = "reward" if ctx.policy.own_rewards else "team_reward"
        self._told = bool(changed) and (self._learned or read not in changed)
        if self._told and self._learned:
            notice(
                "A stage changed the rollout's rewards after the learner had run, so nothing learns from "
                "the change. Give it `before: learner`, or use trainer.stages.insert_before."
            )
        elif self._told:
            notice(
                f"A stage changed the rollout's `{changed[0]}`, but this policy learns from `{read}`, which "
                "is as it was. Change that too; ctx.rollout.with_bonus() changes both."
            )
