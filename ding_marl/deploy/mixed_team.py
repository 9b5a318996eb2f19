"""A team whose agents come from two trained teams."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ding_marl.data import Observed
from ding_marl.envs import BatchedEnv
from ding_marl.envs.subteam import View
from ding_marl.policy import Actor
from ding_marl.training.environments import actor_player


class Mixed(NamedTuple):
    first: Actor
    second: Actor
    agents_of_first: Sequence[Any]

    def player(self, env: BatchedEnv) -> "_MixedPlayer":
        return _MixedPlayer(self, env)


class _MixedPlayer:
    """Each side acts as if the other's agents were absent, so that no messages pass between them."""

    def __init__(self, team: Mixed, env: BatchedEnv) -> None:
        env.spec.require_agents_of(team.first.spec, "the environment", "the trained team")
        self._players = [actor_player(actor, env) for actor in (team.first, team.second)]
        self._view = View(env.spec, env.spec.subteam(team.agents_of_first))
        self._of_first = np.isin(np.arange(env.spec.agent_num), self._view.places)

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        for player in self._players:
            player.reset(indices, seeds)

    def forget(self, agents: np.ndarray) -> None:
        for player in self._players:
            player.forget(agents)

    def act(self, observed: Observed) -> list[np.ndarray]:
        first, second = (
            player.act(observed._replace(acts=observed.acts & own))
            for player, own in zip(self._players, (self._of_first, ~self._of_first))
        )
        self._view.put_actions(second, self._view.take_actions(first))
        return second
