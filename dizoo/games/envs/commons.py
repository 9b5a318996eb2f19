"""A social dilemma: what pays each agent ruins the team."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.envs.compiled import check_actions

_AGENTS, _STEPS, _GROWTH, _BITE = 4, 30, 0.5, 0.05


class Commons(BatchedEnv):
    """Four agents fish a pond for 30 steps. Each takes 0%, 5%, 10% or 15% of the stock as reward.

    The stock, at most 1, regrows by half of `stock * (1 - stock)` a step. It dies out if all take 10%.
    Nobody's catch changes another's on the same step. Each agent sees the stock.
    """

    def __init__(self, num_envs: int) -> None:
        agents = [f"agent_{number}" for number in range(_AGENTS)]
        seen, catches = (
            dict.fromkeys(agents, spaces.Box(0, 1, (1,))),
            dict.fromkeys(agents, spaces.Discrete(4)),
        )
        super().__init__(EnvSpec.from_spaces(seen, catches, time_limit=_STEPS), num_envs)
        self.stock, self.steps = np.zeros(num_envs), np.zeros(num_envs, np.int64)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self.stock[indices], self.steps[indices] = 0.2 + 0.4 * (seeds % 1000) / 1000, 0
        self.observed.obs[0][0][:] = self.stock[:, None, None]

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        catch = _BITE * check_actions(actions, (self.num_envs, _AGENTS, 1), 4)[..., 0] * self.stock[:, None]
        left = self.stock - catch.sum(1)
        self.stock[active] = (left + _GROWTH * left * (1 - left))[active]
        self.steps += active
        self.outcome.reward[:], self.outcome.done[:] = catch, self.steps == _STEPS
        self.outcome.truncated[:] = self.outcome.done[:, None]
        self.observed.obs[0][0][:] = self.stock[:, None, None]

    def state_dict(self) -> dict[str, Any]:
        return {"stock": self.stock, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.stock[:], self.steps[:] = state["stock"], state["steps"]
