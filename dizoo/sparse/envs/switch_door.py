"""Two agents, two rooms and a door that is open only while someone stands on a switch."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.envs.compiled import check_actions, check_range, compiled
from ding_marl.envs.drawing import PALETTE, Canvas


class SwitchDoor(BatchedEnv):
    """Both agents start in a corner of the left room, and the team earns 1 when both are in the right one.

    The grid is `size` square with a wall down the middle and the door in the middle of that. Each room
    has a switch on its bottom row, so one agent holds the door for the other, who then returns the
    favour. Actions: stay, left, right, down, up. Each agent sees its own x and y, then the other's,
    each one-hot, and whether the door is open.
    """

    def __init__(self, num_envs: int, size: int = 9, max_steps: int = 40) -> None:
        check_range("size", size, 5, 1001)
        check_range("max_steps", max_steps, 1, 10**9)
        agents, view = ("agent_0", "agent_1"), spaces.Box(0, 1, (4 * size + 1,))
        super().__init__(
            EnvSpec.from_spaces(
                dict.fromkeys(agents, view),
                dict.fromkeys(agents, spaces.Discrete(5)),
                view,
                time_limit=max_steps,
            ),
            num_envs,
        )
        self.size, self._max_steps = size, max_steps
        self.position = np.zeros((num_envs, 2, 2), np.int64)  # [B, agent, (x, y)]
        self.steps = np.zeros(num_envs, np.int64)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self.position[indices], self.steps[indices] = (0, self.size - 1), 0
        self._look()

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> dict[str, np.ndarray]:
        _move(check_actions(actions, (self.num_envs, 2, 1), 5), active, self.position, self.size)
        self._look()
        self.steps += active
        through = (self.position[..., 0] > self.size // 2).sum(1)
        success, late, outcome = through == 2, self.steps >= self._max_steps, self.outcome
        outcome.reward[:] = outcome.terminated[:] = success[:, None]
        outcome.truncated[:], outcome.done[:], outcome.shared[:] = late[:, None], success | late, True
        return {"agents_through": through}

    def render(self, index: int) -> np.ndarray:
        size, middle = self.size, self.size // 2
        canvas = Canvas(-0.5, size - 0.5)
        for y in range(size):
            if y != middle or not self.observed.obs[0][0][index, 0, -1]:
                canvas.box(middle, y, 0.55, (60, 60, 60) if y != middle else PALETTE[4])
        for x in (middle - 2, middle + 2):
            canvas.box(x, 0, 0.45, PALETTE[4])
        for colour, (x, y) in zip(PALETTE, self.position[index]):
            canvas.disc(x, y, 0.35, colour, 0.7)
        return canvas.image()

    def state_dict(self) -> dict[str, Any]:
        return {"position": self.position, "steps": self.steps}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.position[:], self.steps[:] = state["position"], state["steps"]

    def _look(self) -> None:
        _observe(self.position, self.size, self.observed.obs[0][0])
        self.observed.state[0][:] = self.observed.obs[0][0][:, 0]


@compiled
def _is_open(team: np.ndarray, size: int) -> bool:
    held = False
    for agent in range(2):
        held |= team[agent, 1] == 0 and abs(team[agent, 0] - size // 2) == 2
    return held


@compiled
def _move(moves: np.ndarray, active: np.ndarray, position: np.ndarray, size: int) -> None:
    for b in range(len(position)):
        if active[b]:
            is_open = _is_open(position[b], size)  # as it was before either moved
            for agent in range(2):
                move = moves[b, agent, 0]
                x = position[b, agent, 0] + (move == 2) - (move == 1)
                y = position[b, agent, 1] + (move == 4) - (move == 3)
                blocked = x == size // 2 and not (y == size // 2 and is_open)
                if 0 <= x < size and 0 <= y < size and not blocked:
                    position[b, agent, 0], position[b, agent, 1] = x, y


@compiled
def _observe(position: np.ndarray, size: int, obs: np.ndarray) -> None:
    for b in range(len(position)):
        obs[b] = 0
        for agent in range(2):
            for axis in range(2):
                obs[b, agent, axis * size + position[b, agent, axis]] = 1
                obs[b, 1 - agent, (2 + axis) * size + position[b, agent, axis]] = 1
            obs[b, agent, -1] = _is_open(position[b], size)
