"""The two-step game of the QMIX paper (Rashid et al., 2018)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.envs.compiled import check_actions

CHOOSING, GAME_A, GAME_B = range(3)
_PAYOFF = np.array(
    [[[0, 0], [0, 0]], [[7, 7], [7, 7]], [[0, 1], [1, 8]]]
)  # [stage, first's action, second's]


class TwoStepGame(BatchedEnv):
    """The first agent's first action picks game A or B. Both agents see the stage, one-hot."""

    def __init__(self, num_envs: int) -> None:
        agents, stage = ("agent_0", "agent_1"), spaces.Box(0, 1, (3,))
        super().__init__(
            EnvSpec.from_spaces(
                dict.fromkeys(agents, stage), dict.fromkeys(agents, spaces.Discrete(2)), stage, time_limit=2
            ),
            num_envs,
        )
        self.stage = np.zeros(num_envs, np.int64)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self.stage[indices] = CHOOSING
        self._observe()

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        first, second = check_actions(actions, (self.num_envs, 2, 1), 2)[..., 0].T
        self.outcome.reward[:] = _PAYOFF[self.stage, first, second][:, None]
        self.outcome.shared[:] = True
        self.outcome.done[:] = self.stage != CHOOSING
        self.stage[:] = np.where(active & (self.stage == CHOOSING), GAME_A + first, self.stage)
        self._observe()

    def render(self, index: int) -> np.ndarray:
        """The payoffs of the current stage, as shades."""
        shade = (255 - 25 * _PAYOFF[self.stage[index]]).astype(np.uint8)
        return np.kron(shade, np.ones((64, 64), np.uint8))[..., None].repeat(3, -1)

    def state_dict(self) -> dict[str, Any]:
        return {"stage": self.stage}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.stage[:] = state["stage"]

    def _observe(self) -> None:
        self.observed.state[0][:] = np.eye(3)[self.stage]
        self.observed.obs[0][0][:] = self.observed.state[0][:, None]
