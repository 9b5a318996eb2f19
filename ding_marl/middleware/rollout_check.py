"""Noticing rewards that the team's sum misrepresents, and `env.info_keys` that never come."""

import numpy as np

from ding_marl.envs.runner import sum_to_zero
from ding_marl.errors import notice, suggest
from ding_marl.middleware.context import Context

_ENOUGH_STEPS = 200


class RolloutCheck:
    """Reads the first rewarded steps and the first episodes, and speaks of each once at most."""

    def __init__(self) -> None:
        self._seen = 0
        self._copies = self._zero_sum = self._first_episodes = True

    def __call__(self, ctx: Context) -> None:
        if self._first_episodes and ctx.episodes is not None:
            self._first_episodes, reported = False, ctx.episodes.info
            for key in (key for key in ctx.policy.env_options.info_keys if key not in reported):
                notice(
                    f"env.info_keys names '{key}', which no step's info has held so far; until one does, it "
                    f"is 0 in the batch.{suggest(key, reported)}"
                )
        if ctx.rollout is None or not (self._copies or self._zero_sum):
            return
        steps, alive = ctx.rollout.steps, ctx.rollout.observed.alive[:-1]
        rewarded = steps.valid & steps.reward.any(-1) & (alive.sum(-1) > 1)
        reward, team, alive = steps.reward[rewarded], steps.team_reward[rewarded], alive[rewarded]
        self._copies &= bool(np.allclose(reward, (team / alive.sum(-1))[:, None] * alive, rtol=1e-5, atol=0))
        self._zero_sum &= sum_to_zero(team, reward)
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
