"""simple_tag: slow predators chase fast prey around obstacles. Follows mpe2's `simple_tag_v4`."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ding_marl.envs.compiled import check_range, compiled
from ding_marl.envs.drawing import PALETTE, Colour
from dizoo.mpe.envs.particles import GREY, Body, ParticleTask

_PREDATOR_RADIUS, _PREY_RADIUS = 0.075, 0.05
_CATCH = 10.0


class SimpleTag(ParticleTask):
    """The arguments have mpe2's names: adversaries are the predators, and good agents the prey."""

    landmarks_collide = True
    landmark_radius = 0.2
    landmark_reach = 0.9

    def __init__(
        self,
        num_envs: int,
        num_good: int = 1,
        num_adversaries: int = 3,
        num_obstacles: int = 2,
        max_cycles: int = 25,
        continuous_actions: bool = False,
    ) -> None:
        check_range("num_good", num_good, 1, 1000)
        check_range("num_adversaries", num_adversaries, 1, 1000)
        check_range("num_obstacles", num_obstacles, 0, 1000)
        size = 2 + 2 * (num_obstacles + num_adversaries) + 4 * num_good
        predator, prey = Body(size, _PREDATOR_RADIUS, 3.0, 1.0), Body(size - 2, _PREY_RADIUS, 4.0, 1.3)
        bodies = {f"adversary_{i}": predator for i in range(num_adversaries)}
        bodies |= {f"agent_{i}": prey for i in range(num_good)}
        super().__init__(num_envs, bodies, num_obstacles, max_cycles, continuous_actions)
        self._predators = int(num_adversaries)
        sets: dict[str, Any] = {"obstacles": {"start": 4, "width": 2, "count": num_obstacles}}
        for agents, is_prey in (("adversary_*", False), ("agent_*", True)):
            predators, hunted = num_adversaries - (not is_prey), num_good - is_prey
            own, side = {"width": 2, "agents": agents}, "prey" if is_prey else "predator"
            sets |= {
                f"predators_of_{side}": own | {"count": predators},
                f"prey_of_{side}": own | {"count": hunted},
                f"velocities_of_{side}": own | {"extends": f"prey_of_{side}"},
            }
        self.metadata = {"entities": sets}

    def observe(self, active: np.ndarray) -> None:
        for (obs,), first in zip(self.observed.obs, (0, self._predators)):
            _observe(active, self.position, self.velocity, self.landmarks, self._predators, obs, first)

    def pay(self, active: np.ndarray) -> None:
        _pay(active, self.position, self._predators, self.outcome.reward)

    def colours(self, index: int) -> tuple[Sequence[Colour], Sequence[Colour]]:
        agents = [PALETTE[1 if agent < self._predators else 2] for agent in range(self.spec.agent_num)]
        return agents, [GREY] * self.landmarks.shape[1]


@compiled
def _observe(
    active: np.ndarray,
    position: np.ndarray,
    velocity: np.ndarray,
    landmarks: np.ndarray,
    predators: int,
    obs: np.ndarray,
    first: int,
) -> None:
    """Velocity, position, obstacles and other agents relative to itself, then the other prey's velocities."""
    for b in range(len(position)):
        for member in range(obs.shape[1] if active[b] else 0):
            i = first + member
            for axis in range(2):
                own, at = position[b, i, axis], 4 + axis
                obs[b, member, axis], obs[b, member, 2 + axis] = velocity[b, i, axis], own
                for j in range(landmarks.shape[1]):
                    obs[b, member, at], at = landmarks[b, j, axis] - own, at + 2
                for j in range(position.shape[1]):
                    if j != i:
                        obs[b, member, at], at = position[b, j, axis] - own, at + 2
                for j in range(predators, position.shape[1]):
                    if j != i:
                        obs[b, member, at], at = velocity[b, j, axis], at + 2


@compiled
def _straying(distance: float) -> float:
    """What a prey pays for being this far from the centre on one axis."""
    if distance < 1:
        return 10 * max(distance - 0.9, 0.0)
    return min(math.exp(2 * distance - 2), 10.0)


@compiled
def _pay(active: np.ndarray, position: np.ndarray, predators: int, reward: np.ndarray) -> None:
    """Every predator earns from every contact; a prey pays for its own."""
    for b in range(len(position)):
        if not active[b]:
            continue
        contacts = 0
        for prey in range(predators, position.shape[1]):
            x, y, caught = position[b, prey, 0], position[b, prey, 1], 0
            for i in range(predators):
                dx, dy = position[b, i, 0] - x, position[b, i, 1] - y
                caught += dx * dx + dy * dy < (_PREDATOR_RADIUS + _PREY_RADIUS) ** 2
            reward[b, prey] = -_CATCH * caught - _straying(abs(x)) - _straying(abs(y))
            contacts += caught
        for i in range(predators):
            reward[b, i] = _CATCH * contacts
