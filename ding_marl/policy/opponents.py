"""Playing the other side with earlier copies of a team, one for each episode."""

import copy
from typing import NamedTuple

import numpy as np

from ding_marl.data import Observed
from ding_marl.envs import EnvSpec
from ding_marl.envs.players import RandomPlayer
from ding_marl.envs.subteam import View
from ding_marl.exploration import Exploration
from ding_marl.model.backend import Backend
from ding_marl.policy.acting import ActingNetwork, NetworkPlayer

RANDOM = 0  # the number of the member that plays at random
OPPONENT = "pool/opponent"  # in `info`: the number of the episode's member


class Member(NamedTuple):
    network: ActingNetwork
    exploration: Exploration
    env_step: int


class Lineup(NamedTuple):
    """By number. `chances` also has RANDOM."""

    members: dict[int, Member]
    chances: dict[int, float]
    fused: bool


class PoolPlayer:
    """Plays at random until it is given a `lineup`, and so always in evaluation."""

    def __init__(self, whole: EnvSpec, others: EnvSpec, num_envs: int) -> None:
        self.lineup: Lineup | None = None
        self._view, self._random = View(whole, others), RandomPlayer(whole, num_envs)
        self._drawn = np.full(num_envs, RANDOM)
        self._players: dict[int, NetworkPlayer] = {}

    @property
    def info(self) -> dict[str, np.ndarray]:
        return {} if self.lineup is None else {OPPONENT: self._drawn}

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._random.reset(indices, seeds)
        if (lineup := self.lineup) is None:
            self._drawn[indices] = RANDOM
            return
        rng = np.random.default_rng([*seeds.tolist(), 0x9001])
        self._drawn[indices] = rng.choice(list(lineup.chances), len(indices), p=list(lineup.chances.values()))
        for number in sorted({*self._drawn[indices].tolist()} - {RANDOM}):
            if number not in self._players:
                member = copy.deepcopy(lineup.members[number])
                Backend(False, lineup.fused).accelerate(member.network)
                self._players[number] = NetworkPlayer(member.network, len(self._drawn), member.exploration)
                self._players[number].env_step = member.env_step
            self._players[number].reset(indices)
            self._players[number].rng = rng
        for number in self._players.keys() - lineup.members.keys() - {*self._drawn.tolist()}:
            del self._players[number]

    def forget(self, agents: np.ndarray) -> None:
        for player in self._players.values():
            player.forget(agents[:, self._view.places])

    def act(self, observed: Observed) -> list[np.ndarray]:
        everyone, seen = self._random.act(observed), self._view.observed(observed)
        actions = self._view.take_actions(everyone)
        for number in sorted({*self._drawn[seen.acts.any(1)].tolist()} - {RANDOM}):
            rows = self._drawn == number
            chosen = self._players[number].act(seen._replace(acts=seen.acts & rows[:, None]))
            for action, own in zip(actions, chosen):
                action[rows] = own[rows]
        self._view.put_actions(everyone, actions)
        return everyone
