"""The tasks in which one agent knows which of three landmarks another must reach, and has to tell it.

They follow mpe2's `simple_speaker_listener_v4` and `simple_reference_v3`, whose arguments they take.
"""

from collections.abc import Sequence

import numpy as np

from ding_marl.envs.compiled import check_range, compiled
from ding_marl.envs.drawing import PALETTE, Colour
from dizoo.mpe.envs.particles import GREY, Body, ParticleTask

_LANDMARKS = 3
_GOAL_AT = 2 + 2 * _LANDMARKS  # in an observation, after the velocity and the landmarks


class SpeakerListener(ParticleTask):
    """The speaker sees only the goal's colour, and cannot move. The listener is silent."""

    agents_collide = False
    landmark_radius = 0.04
    goal_count = 1

    def __init__(self, num_envs: int, max_cycles: int = 25, continuous_actions: bool = False) -> None:
        bodies = {"speaker_0": Body(3, 0.075, push=0.0, words=3), "listener_0": Body(_GOAL_AT + 3, 0.075)}
        super().__init__(num_envs, bodies, _LANDMARKS, max_cycles, continuous_actions)

    def observe(self, active: np.ndarray) -> None:
        (speaker,), (listener,) = self.observed.obs
        _show_goals(active, self.goals, 0.65, 0.15, speaker, 0)
        _look_and_listen(active, self.position, self.velocity, self.landmarks, self.messages, listener, 1)

    def pay(self, active: np.ndarray) -> None:
        missed = _squared_misses(self.position, self.landmarks, self.goals)
        np.negative(missed, out=self.outcome.reward, where=active[:, None])

    def colours(self, index: int) -> tuple[Sequence[Colour], Sequence[Colour]]:
        return [GREY, PALETTE[self.goals[index, 0]]], PALETTE


class SimpleReference(ParticleTask):
    """Each of two agents sees the colour of the other's goal, and both move and speak."""

    agents_collide = False
    goal_count = 2

    def __init__(
        self, num_envs: int, local_ratio: float = 0.5, max_cycles: int = 25, continuous_actions: bool = False
    ) -> None:
        check_range("local_ratio", local_ratio, 0, 1, whole=False)
        bodies = dict.fromkeys(("agent_0", "agent_1"), Body(_GOAL_AT + 3 + 10, 0.05, words=10))
        super().__init__(num_envs, bodies, _LANDMARKS, max_cycles, continuous_actions)
        # [2, 2] from the distance of each agent's partner to its goal, to each agent's reward.
        self._shares = -(local_ratio * np.eye(2) + (1 - local_ratio) / 2)

    def observe(self, active: np.ndarray) -> None:
        obs = self.observed.obs[0][0]
        _show_goals(active, self.goals, 0.75, 0.25, obs, _GOAL_AT)
        _look_and_listen(active, self.position, self.velocity, self.landmarks, self.messages, obs, 0)

    def pay(self, active: np.ndarray) -> None:
        missed = np.sqrt(_squared_misses(self.position, self.landmarks, self.goals))
        np.copyto(self.outcome.reward, missed @ self._shares, where=active[:, None])

    def colours(self, index: int) -> tuple[Sequence[Colour], Sequence[Colour]]:
        return [PALETTE[goal] for goal in self.goals[index, ::-1]], PALETTE


@compiled
def _show_goals(
    active: np.ndarray, goals: np.ndarray, bright: float, dim: float, obs: np.ndarray, at: int
) -> None:
    """Agent i sees the colour of goal i: a channel for each landmark."""
    for b in range(len(goals)):
        for i in range(goals.shape[1] if active[b] else 0):
            for channel in range(_LANDMARKS):
                obs[b, i, at + channel] = bright if channel == goals[b, i] else dim


@compiled
def _look_and_listen(
    active: np.ndarray,
    position: np.ndarray,
    velocity: np.ndarray,
    landmarks: np.ndarray,
    messages: np.ndarray,
    obs: np.ndarray,
    first: int,
) -> None:
    """For the agents from `first` on: velocity, relative landmarks and, last, the partner's message."""
    words = messages.shape[2]
    for b in range(len(position)):
        for member in range(obs.shape[1] if active[b] else 0):
            i = first + member
            for axis in range(2):
                obs[b, member, axis] = velocity[b, i, axis]
                for j in range(_LANDMARKS):
                    obs[b, member, 2 + 2 * j + axis] = landmarks[b, j, axis] - position[b, i, axis]
            for k in range(words):
                obs[b, member, obs.shape[2] - words + k] = messages[b, 1 - i, k]


@compiled
def _squared_misses(position: np.ndarray, landmarks: np.ndarray, goals: np.ndarray) -> np.ndarray:
    """[B, goals] goal i is where agent i wants its partner."""
    missed = np.zeros(goals.shape)
    for b in range(len(goals)):
        for i in range(goals.shape[1]):
            for axis in range(2):
                missed[b, i] += (position[b, 1 - i, axis] - landmarks[b, goals[b, i], axis]) ** 2
    return missed
