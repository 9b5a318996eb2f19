"""simple_spread: N agents must cover N landmarks without touching. Follows mpe2's `simple_spread_v4`."""

import functools
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from ding_marl.envs.compiled import check_range, compiled
from dizoo.mpe.envs.particles import Body, ParticleTask

RADIUS = 0.15


class SimpleSpread(ParticleTask):
    """The arguments have mpe2's names. With `report_collisions`, `info` counts the pairs that touch."""

    metadata: ClassVar[dict[str, Any]] = {
        "entities": {
            "landmarks": {"start": 4, "width": 2, "count": "agents"},
            "others": {"width": 2, "count": "others"},
            "messages": {"width": 2, "extends": "others"},
        }
    }

    def __init__(
        self,
        num_envs: int,
        N: int = 3,
        local_ratio: float = 0.5,
        max_cycles: int = 25,
        continuous_actions: bool = False,
        report_collisions: bool = False,
    ) -> None:
        check_range("N", N, 1, 1000)
        check_range("local_ratio", local_ratio, 0, 1, whole=False)
        bodies = {f"agent_{i}": Body(6 * N, RADIUS) for i in range(N)}
        super().__init__(num_envs, bodies, N, max_cycles, continuous_actions)
        self._local_ratio, self._reports = float(local_ratio), report_collisions

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> Any:
        super().step(actions, active)
        if not self._reports:
            return None
        gaps = np.linalg.norm(self.position[:, :, None] - self.position[:, None], axis=-1)
        return {"collisions": np.triu(gaps < 2 * RADIUS, 1).sum((1, 2))}

    def step_calls(self, actions: Sequence[np.ndarray], active: np.ndarray) -> list[functools.partial] | None:
        if self._reports or (moving := self.moving_calls(actions, active)) is None:
            return None
        position, landmarks = self.position, self.landmarks
        return [
            *moving,
            functools.partial(_pay, active, position, landmarks, self._local_ratio, self.outcome.reward),
            functools.partial(_observe, active, position, self.velocity, landmarks, self.observed.obs[0][0]),
        ]

    def observe(self, active: np.ndarray) -> None:
        _observe(active, self.position, self.velocity, self.landmarks, self.observed.obs[0][0])

    def pay(self, active: np.ndarray) -> None:
        _pay(active, self.position, self.landmarks, self._local_ratio, self.outcome.reward)


@compiled
def _observe(
    active: np.ndarray, position: np.ndarray, velocity: np.ndarray, landmarks: np.ndarray, obs: np.ndarray
) -> None:
    """Velocity, position, landmarks and other agents relative to itself, then messages, which stay 0."""
    n = position.shape[1]
    for b in range(len(position)):
        for i in range(n if active[b] else 0):
            x, y = position[b, i, 0], position[b, i, 1]
            obs[b, i, 0], obs[b, i, 1] = velocity[b, i, 0], velocity[b, i, 1]
            obs[b, i, 2], obs[b, i, 3] = x, y
            other = 4 + 2 * n
            for j in range(n):
                obs[b, i, 4 + 2 * j], obs[b, i, 5 + 2 * j] = landmarks[b, j, 0] - x, landmarks[b, j, 1] - y
                if j != i:
                    obs[b, i, other], obs[b, i, other + 1] = position[b, j, 0] - x, position[b, j, 1] - y
                    other += 2


@compiled
def _pay(
    active: np.ndarray, position: np.ndarray, landmarks: np.ndarray, local_ratio: float, reward: np.ndarray
) -> None:
    n = position.shape[1]
    for b in range(len(position)):
        if not active[b]:
            continue
        uncovered = 0.0
        for j in range(n):
            nearest = np.inf
            for i in range(n):
                dx, dy = position[b, i, 0] - landmarks[b, j, 0], position[b, i, 1] - landmarks[b, j, 1]
                nearest = min(nearest, dx * dx + dy * dy)
            uncovered += math.sqrt(nearest)
        for i in range(n):
            touching = 0
            for j in range(n):
                dx, dy = position[b, i, 0] - position[b, j, 0], position[b, i, 1] - position[b, j, 1]
                touching += (j != i) & (dx * dx + dy * dy < (2 * RADIUS) ** 2)
            reward[b, i] = -(1 - local_ratio) * uncovered - local_ratio * touching
