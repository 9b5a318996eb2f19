"""Things that choose actions for a whole batch of environments."""

from typing import Protocol

import numpy as np

from ding_marl.data.record import Observed
from ding_marl.envs.spec import EnvSpec


class Player(Protocol):
    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        """Episodes with these seeds begin in these copies."""

    def forget(self, agents: np.ndarray) -> None:
        """The agents where this [B, N] holds begin a new life."""

    def act(self, observed: Observed) -> list[np.ndarray]:
        """One [B, n, K] array for each group."""


class RandomPlayer:
    """Uniform over legal actions. A choice depends only on the episode's seed, the clock and the agent."""

    def __init__(self, spec: EnvSpec, num_envs: int) -> None:
        self._spec = spec
        self._seeds = np.zeros(num_envs, np.uint64)
        # Numbered among all of the environment's agents, so that a random team never mirrors random others.
        numbers = {agent: number for number, agent in enumerate(spec.description["env_agents"])}
        self._slots = [
            np.array([numbers[agent] << 32 for agent in group.agents], np.uint64)[:, None]
            + np.arange(group.action.choices + group.action.continuous, dtype=np.uint64)
            for group in spec.groups
        ]

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._seeds[indices] = seeds

    def forget(self, agents: np.ndarray) -> None:
        pass

    def act(self, observed: Observed) -> list[np.ndarray]:
        stream = _scramble(self._seeds << np.uint64(32) | observed.clock.astype(np.uint64))
        actions = self._spec.allocate_actions(len(stream))
        for group, slots, mask, action in zip(self._spec.groups, self._slots, observed.mask, actions):
            codec = group.action
            noise = _scramble(stream[:, None, None] + slots) / 2.0**64  # [B, n, A + continuous]
            scores = noise[..., : codec.choices] + (0 if mask is None else mask)
            for branch, (end, size) in enumerate(zip(np.cumsum(codec.branches), codec.branches)):
                action[..., branch] = scores[..., end - size : end].argmax(-1)
            action[..., len(codec.branches) :] = 2 * noise[..., codec.choices :] - 1
        return actions


def _scramble(values: np.ndarray) -> np.ndarray:
    """The SplitMix64 hash (Steele et al., 2014)."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ values >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ values >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return values ^ values >> np.uint64(31)
