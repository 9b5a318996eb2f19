"""simple_spread: N agents must cover N landmarks without touching. Follows mpe2's `simple_spread_v4`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from ding_marl.envs import BatchedEnv, EnvSpec
from ding_marl.envs.compiled import check_actions, check_range, compiled, uniform
from ding_marl.envs.drawing import PALETTE, Canvas

RADIUS = 0.15
_DT = 0.1
_DAMPING = 0.25
_PUSH = 5.0
_CONTACT_FORCE = 100.0
_CONTACT_MARGIN = 0.001


class SimpleSpread(BatchedEnv):
    """The arguments have mpe2's names. As there, the state is the observations concatenated."""

    def __init__(self, num_envs: int, N: int = 3, local_ratio: float = 0.5, max_cycles: int = 25) -> None:
        check_range("N", N, 1, 1000)
        check_range("local_ratio", local_ratio, 0, 1, whole=False)
        check_range("max_cycles", max_cycles, 1, 10**9)
        agents = [f"agent_{i}" for i in range(N)]
        observation = spaces.Box(-np.inf, np.inf, (6 * N,))
        super().__init__(
            EnvSpec.from_spaces(
                dict.fromkeys(agents, observation),
                dict.fromkeys(agents, spaces.Discrete(5)),
                time_limit=max_cycles,
            ),
            num_envs,
        )
        self._local_ratio, self._max_cycles = float(local_ratio), max_cycles
        self.position, self.velocity, self.landmarks = np.zeros((3, num_envs, N, 2))
        self.steps = np.zeros(num_envs, np.int64)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self.steps[indices] = 0  # also refuses an index out of range
        _reset(indices, seeds, self.position, self.velocity, self.landmarks, self.observed.obs[0][0])

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> None:
        moves, outcome = check_actions(actions, (*self.position.shape[:2], 1), 5), self.outcome
        self.steps += active  # also refuses a wrong length
        _step(
            moves,
            active,
            self.position,
            self.velocity,
            self.landmarks,
            self._local_ratio,
            self.observed.obs[0][0],
            outcome.reward,
        )
        np.greater_equal(self.steps, self._max_cycles, out=outcome.done)
        outcome.truncated[:] = outcome.done[:, None]

    def render(self, index: int) -> np.ndarray:
        reach = max(1.4, np.abs(self.position[index]).max() + 2 * RADIUS)  # nobody leaves the picture
        canvas = Canvas(-reach, reach)
        for x, y in self.landmarks[index]:
            canvas.disc(x, y, 0.05, (60, 60, 60))
        for agent, (x, y) in enumerate(self.position[index]):
            canvas.disc(x, y, RADIUS, PALETTE[agent % len(PALETTE)], 0.7)
        return canvas.image()

    def state_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("position", "velocity", "landmarks", "steps")}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, array in self.state_dict().items():
            array[:] = state[name]


@compiled
def _reset(
    indices: np.ndarray,
    seeds: np.ndarray,
    position: np.ndarray,
    velocity: np.ndarray,
    landmarks: np.ndarray,
    obs: np.ndarray,
) -> None:
    for b, seed in zip(indices, seeds):
        for i in range(position.shape[1]):
            for axis in range(2):
                position[b, i, axis] = 2 * uniform(seed, 4 * i + axis) - 1
                landmarks[b, i, axis] = 2 * uniform(seed, 4 * i + 2 + axis) - 1
                velocity[b, i, axis] = 0.0
        _observe(b, position, velocity, landmarks, obs)


@compiled
def _observe(
    b: int, position: np.ndarray, velocity: np.ndarray, landmarks: np.ndarray, obs: np.ndarray
) -> None:
    """Velocity, position, landmarks and other agents relative to itself, then messages, which stay 0."""
    n = position.shape[1]
    for i in range(n):
        for axis in range(2):
            own = position[b, i, axis]
            obs[b, i, axis] = velocity[b, i, axis]
            obs[b, i, 2 + axis] = own
            for j in range(n):
                obs[b, i, 4 + 2 * j + axis] = landmarks[b, j, axis] - own
                if j != i:
                    obs[b, i, 4 + 2 * (n + j - (j > i)) + axis] = position[b, j, axis] - own


@compiled
def _step(
    moves: np.ndarray,
    active: np.ndarray,
    position: np.ndarray,
    velocity: np.ndarray,
    landmarks: np.ndarray,
    local_ratio: float,
    obs: np.ndarray,
    reward: np.ndarray,
) -> None:
    n = position.shape[1]
    force = np.empty((n, 2))
    for b in range(len(position)):
        if not active[b]:
            continue
        for i in range(n):
            move = moves[b, i, 0]
            force[i, 0] = _PUSH * ((move == 2) - (move == 1))
            force[i, 1] = _PUSH * ((move == 4) - (move == 3))
        for i in range(n):
            for j in range(i + 1, n):
                dx, dy = position[b, i, 0] - position[b, j, 0], position[b, i, 1] - position[b, j, 1]
                distance = math.sqrt(dx * dx + dy * dy)
                overlap = (2 * RADIUS - distance) / _CONTACT_MARGIN
                # Past 40 margins the soft contact is below float64's precision.
                # Coincident agents have no direction to be pushed in.
                if overlap > -40 and distance > 0:
                    softplus = max(overlap, 0.0) + math.log1p(math.exp(-abs(overlap)))
                    push = _CONTACT_FORCE * _CONTACT_MARGIN * softplus / distance
                    force[i, 0] += push * dx
                    force[i, 1] += push * dy
                    force[j, 0] -= push * dx
                    force[j, 1] -= push * dy
        for i in range(n):
            for axis in range(2):
                position[b, i, axis] += _DT * velocity[b, i, axis]  # with the old velocity, as in mpe2
                velocity[b, i, axis] = (1 - _DAMPING) * velocity[b, i, axis] + _DT * force[i, axis]

        uncovered = 0.0
        for j in range(n):
            nearest = np.inf
            for i in range(n):
                nearest = min(
                    nearest,
                    (position[b, i, 0] - landmarks[b, j, 0]) ** 2
                    + (position[b, i, 1] - landmarks[b, j, 1]) ** 2,
                )
            uncovered += math.sqrt(nearest)
        for i in range(n):
            touching = 0
            for j in range(n):
                gap = (position[b, i, 0] - position[b, j, 0]) ** 2 + (
                    position[b, i, 1] - position[b, j, 1]
                ) ** 2
                touching += j != i and gap < (2 * RADIUS) ** 2
            reward[b, i] = -(1 - local_ratio) * uncovered - local_ratio * touching
        _observe(b, position, velocity, landmarks, obs)
