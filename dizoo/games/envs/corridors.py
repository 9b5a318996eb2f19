"""A task that only a team with memory can solve."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.envs.compiled import check_actions, check_range

_DOORS = 3


class Corridors(BatchedEnv):
    """Two agents each see a sign, walk a corridor of `length` steps, and then choose among three doors.

    The sign names the agent's door, and is shown on the first step only. Later steps show a random sign
    that means nothing. The team earns 1 if both doors are right, so 1/9 without memory. An agent sees
    the sign, one-hot, whether this is the first step, and whether it is the last.
    """

    def __init__(self, num_envs: int, length: int = 8) -> None:
        check_range("length", length, 2, 1000)
        agents = ("agent_0", "agent_1")
        seen, doors = spaces.Box(0, 1, (_DOORS + 2,)), spaces.Discrete(_DOORS)
        spec = EnvSpec.from_spaces(
            dict.fromkeys(agents, seen), dict.fromkeys(agents, doors), time_limit=length
        )
        super().__init__(spec, num_envs)
        self.signs, self.steps = np.zeros((num_envs, length + 1, 2), np.int64), np.zeros(num_envs, np.int64)
        self._length = length

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        for index, seed in zip(indices, seeds):
            self.signs[index] = np.random.default_rng(seed).integers(_DOORS, size=self.signs.shape[1:])
        self.steps[indices] = 0
        self._look()

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        doors = check_actions(actions, (self.num_envs, 2, 1), _DOORS)[..., 0]
        self.steps += active
        self.outcome.done[:] = done = self.steps == self._length
        self.outcome.reward[:] = (done & (doors == self.signs[:, 0]).all(1))[:, None]
        self.outcome.shared[:] = True
        self._look()

    def state_dict(self) -> dict[str, Any]:
        return {"signs": self.signs, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.signs[:], self.steps[:] = state["signs"], state["steps"]

    def _look(self) -> None:
        seen = self.observed.obs[0][0]
        seen[..., :_DOORS] = np.eye(_DOORS)[self.signs[np.arange(self.num_envs), self.steps]]
        seen[..., _DOORS:] = (self.steps[:, None] == [0, self._length - 1])[:, None]
