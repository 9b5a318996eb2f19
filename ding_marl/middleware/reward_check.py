"""The stage that notices rewards which the team's sum misrepresents."""

import numpy as np

from ding_marl.errors import notice
from ding_marl.middleware.context import Context

_ENOUGH_STEPS = 200


class RewardCheck:
    """Reads the first rewarded steps of `ctx.rollout`, and speaks once at most."""

    def __init__(self) -> None:
        self._seen = 0
        self._copies = self._zero_sum = True

    def __call__(self, ctx: Context) -> None:
        if ctx.rollout is None or not (self._copies or self._zero_sum):
            return
        steps, alive = ctx.rollout.steps, ctx.rollout.observed.alive[:-1]
        rewarded = steps.valid & steps.reward.any(-1) & (alive.sum(-1) > 1)
        reward, team, alive = steps.reward[rewarded], steps.team_reward[rewarded], alive[rewarded]
        self._copies &= bool(np.allclose(reward, (team / alive.sum(-1))[:, None] * alive, rtol=1e-5, atol=0))
        self._zero_sum &= bool((np.abs(team) <= 1e-5 * np.abs(reward).sum(-1)).all())
        self._seen += len(reward)
        if self._seen >= _ENOUGH_STEPS:
            self.finish(ctx)

    def finish(self, ctx: Context) -> None:
        if self._seen and self._copies:
            notice(
                "Every agent has had the same reward on every step, so their sum multiplies it by the "
                "number of agents. If it is one team reward, set env.team_reward=mean."
            )
        elif self._seen and self._zero_sum and not ctx.policy.own_rewards:
            notice(
                "The agents' rewards sum to zero, so this policy's team reward teaches nothing. "
                "Use ippo or iql, or name one side with env.team."
            )
        self._copies = self._zero_sum = False
