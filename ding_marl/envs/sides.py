"""The two sides of a game with a pool: the team, and the others."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ding_marl.data import tree
from ding_marl.envs.batched import BatchedEnv, BatchedWrapper
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.spec import EnvSpec
from ding_marl.errors import ConfigError


def other_agents(spec: EnvSpec, options: EnvOptions) -> list[Any]:
    team = spec.subteam(options.team or spec.agents)
    return [agent for agent in spec.agents if agent not in team.places]


def plays_both_sides(spec: EnvSpec, options: EnvOptions) -> bool:
    """Whether the pool holds the team's own copies, and the team takes either side."""
    if options.others != "pool" or options.pool.rival:
        return False
    if not (others := other_agents(spec, options)):
        raise ConfigError("env.others is pool, but env.team holds every agent. Leave some to the pool.")
    alike = all(2 * sum(agent in others for agent in group.agents) == group.size for group in spec.groups)
    if not alike and options.pool.rival is False:
        raise ConfigError(
            f"The team cannot play the side of {others}, which is unlike its own. Remove env.pool.rival."
        )
    return alike


class EitherSide(BatchedWrapper):
    """In episodes with odd seeds, the team's slots hold the other side's agents, and the reverse."""

    def __init__(self, env: BatchedEnv, others: Sequence[Any]) -> None:
        super().__init__(env, env.spec)
        self.observed, self.outcome = env.observed, env.outcome
        self._swapped = np.zeros(env.num_envs, bool)
        self._members = []  # of each group: whose place each takes
        for group in env.spec.groups:
            is_other = np.array([agent in others for agent in group.agents])
            members = np.empty(group.size, int)
            members[is_other], members[~is_other] = np.flatnonzero(~is_other), np.flatnonzero(is_other)
            self._members.append(members)
        self._places = np.concatenate([g.span.start + m for g, m in zip(env.spec.groups, self._members)])

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._swap_arrays()
        self._env.reset(indices, seeds)
        self._swapped[indices] = seeds % 2
        self._swap_arrays()

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> Mapping[str, np.ndarray] | None:
        actions = [each.copy() for each in actions]
        for each, members in zip(actions, self._members):
            self._swap(each, members)
        self._swap_arrays()
        info = self._env.step(actions, active)
        self._swap_arrays()
        self.rebuilt_copies = self._env.rebuilt_copies
        return info

    def native(self, index: int) -> tuple[Any, Any]:
        raise ConfigError(
            "With env.others=pool the team changes sides, which a controller or a trace cannot follow. Set "
            "env.others=random."
        )

    def _swap_arrays(self) -> None:
        """Doing it twice undoes it."""
        observed, outcome = self.observed, self.outcome
        for obs, mask, members in zip(observed.obs, observed.mask, self._members):
            self._swap((obs, mask), members)
        flags = observed.alive, observed.acts, outcome.reward, outcome.terminated, outcome.truncated
        self._swap(flags, self._places)

    def _swap(self, record: Any, order: np.ndarray) -> None:
        for array in tree.arrays(record):
            array[self._swapped] = array[self._swapped][:, order]
