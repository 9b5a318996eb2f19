"""Some of an environment's agents as the team, while a fixed player moves the others."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ding_marl.data import tree
from ding_marl.data.record import Observed
from ding_marl.envs.batched import BatchedEnv, BatchedWrapper
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.players import Player
from ding_marl.envs.runner import Runner
from ding_marl.envs.spec import EnvSpec


class View:
    """Where the agents of `part` are among those of `whole`."""

    def __init__(self, whole: EnvSpec, part: EnvSpec) -> None:
        self.places = [whole.places[agent][2] for agent in part.agents]
        self._groups = [
            (whole.places[group.agents[0]][0], [whole.places[agent][1] for agent in group.agents])
            for group in part.groups
        ]

    def observed(self, whole: Observed) -> Observed:
        return whole._replace(
            obs=[tree.index(whole.obs[number], (slice(None), members)) for number, members in self._groups],
            mask=[tree.index(whole.mask[number], (slice(None), members)) for number, members in self._groups],
            alive=whole.alive[:, self.places],
            acts=whole.acts[:, self.places],
        )

    def embedded(self, whole: Observed, part: Observed) -> Observed:
        """`whole` with the agents of `part` filled in, and no others acting."""
        whole.acts[:] = False
        whole.acts[:, self.places] = part.acts
        whole.clock[:] = part.clock
        for (number, members), obs, mask in zip(self._groups, part.obs, part.mask):
            tree.assign(whole.obs[number], (slice(None), members), obs)
            if mask is not None:
                whole.mask[number][:, members] = mask  # type: ignore[index]
        return whole

    def take_actions(self, whole: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [whole[number][:, members] for number, members in self._groups]

    def put_actions(self, whole: Sequence[np.ndarray], part: Sequence[np.ndarray]) -> None:
        for (number, members), actions in zip(self._groups, part):
            whole[number][:, members] = actions


class PartialPlayer:
    """`player`, which knows the agents of `part`, over `fallback`, which knows them all."""

    def __init__(self, view: View, player: Player, fallback: Player) -> None:
        self._view, self._player, self._fallback = view, player, fallback

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._player.reset(indices, seeds)
        self._fallback.reset(indices, seeds)

    def forget(self, agents: np.ndarray) -> None:
        self._player.forget(agents[:, self._view.places])
        self._fallback.forget(agents)

    def act(self, observed: Observed) -> list[np.ndarray]:
        actions = self._fallback.act(observed)
        self._view.put_actions(actions, self._player.act(self._view.observed(observed)))
        return actions


class NarrowedPlayer:
    """`player`, which knows the agents of `whole`, playing only those of `part`."""

    def __init__(self, whole: EnvSpec, part: EnvSpec, player: Player, num_envs: int) -> None:
        self._view, self._player = View(whole, part), player
        masks = [np.ones((num_envs, group.size, group.action.choices), bool) for group in whole.groups]
        self._whole = whole.allocate(num_envs)._replace(mask=list(masks))

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._player.reset(indices, seeds)

    def forget(self, agents: np.ndarray) -> None:
        whole = np.zeros_like(self._whole.alive)
        whole[:, self._view.places] = agents
        self._player.forget(whole)

    def act(self, observed: Observed) -> list[np.ndarray]:
        return self._view.take_actions(self._player.act(self._view.embedded(self._whole, observed)))


class Subteam(BatchedWrapper):
    """The others' rewards do not count. Their moves are steps like any other."""

    def __init__(self, env: BatchedEnv, spec: EnvSpec, others: Player) -> None:
        super().__init__(env, spec)
        self.others, self._view = others, View(env.spec, spec)
        # The others' flags and observations need its care too.
        self._whole = Runner(env, EnvOptions.parse({}), watchdog=contextlib.nullcontext())

    def reset(self, indices: np.ndarray, seeds: np.ndarray) -> None:
        self._whole.reset(indices, seeds)
        self.others.reset(indices, seeds)
        self._observe(indices)

    def step(self, actions: Sequence[np.ndarray], active: np.ndarray) -> Mapping[str, np.ndarray] | None:
        seen = self._env.observed
        # An idle copy may be in mid-episode, so its memory must stay; or over, so no controller may be asked.
        everyone = self.others.act(seen._replace(acts=seen.acts & active[:, None]))
        self._view.put_actions(everyone, actions)
        self._whole.step(everyone, active)
        self.rebuilt_copies = self._env.rebuilt_copies
        if self._whole.joined is not None:
            self.others.forget(self._whole.joined)
        for ours, theirs in zip(self.outcome, self._env.outcome):
            ours[:] = theirs if theirs.ndim == 1 else theirs[:, self._view.places]
        self._observe(active)
        return {**self._whole.step_info, **getattr(self.others, "info", {})}

    def set_opponents(self, lineup: Any) -> None:
        if hasattr(self.others, "lineup"):
            self.others.lineup = lineup

    def controlled_by(self, name: str, agents: Sequence[Any]) -> Player:
        return NarrowedPlayer(self._env.spec, self.spec, self._env.controlled_by(name, agents), self.num_envs)

    def native(self, index: int) -> tuple[Any, Any]:
        observations, infos = self._env.native(index)
        if self.spec.language == "dict":
            observations = {
                agent: value for agent, value in observations.items() if agent in self.spec.places
            }
        return observations, infos

    def _observe(self, copies: np.ndarray) -> None:
        seen = self._view.observed(self._env.observed)._replace(clock=self.observed.clock)
        seen = seen if self.spec.state else seen._replace(state=[])
        tree.assign(self.observed, copies, tree.index(seen, copies))
