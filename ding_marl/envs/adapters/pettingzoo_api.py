"""PettingZoo's parallel and agent-environment-cycle (AEC) APIs."""

import contextlib
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ding_marl.envs.adapters.base import Adapter, Tick, lineage
from ding_marl.envs.adapters.dict_api import DictAdapter, spaces_by_agent
from ding_marl.envs.adapters.ledger import Ledger
from ding_marl.envs.blame import Unusable, call
from ding_marl.errors import ConfigError
from ding_marl.registry import ENV_REGISTRY

_WATCHED_ROUNDS = 200


def _possible_agents(env: Any) -> list[Any]:
    agents = getattr(env, "possible_agents", None)
    if agents is None:
        raise ConfigError(
            "The environment has no `possible_agents`. Set it to every agent that can ever appear; "
            "they may still join and leave during an episode."
        )
    return list(agents)


def _flagged(flags: Mapping[Any, Any], agents: list[Any]) -> list[Any]:
    return [agent for agent in agents if flags.get(agent)]


@ENV_REGISTRY.register("pettingzoo")
class ParallelAdapter(DictAdapter):
    """`agents` says who is alive. A living agent that is given no observation waits."""

    title = "PettingZoo parallel"
    unflagged_lives = False

    @staticmethod
    def fits(env: Any) -> bool:
        by_method = all(callable(getattr(env, name, None)) for name in ("observation_space", "action_space"))
        return (by_method or "pettingzoo.ParallelEnv" in lineage(env)) and hasattr(env, "step")

    def takes_turns(self, first: Tick) -> bool:
        return False

    def _list_agents(self) -> list[Any]:
        return _possible_agents(self.env)

    def _first_agents(self, observations: Mapping) -> list[Any]:
        alive = list(self._listed(observations))
        if not any(agent in observations for agent in alive):
            raise Unusable(f"reset() must give a dict of observations keyed by `agents`, {alive}")
        return alive

    def _listed(self, observations: Mapping) -> Collection[Any]:
        agents = getattr(self.env, "agents", None)
        if agents is None:
            raise Unusable("the environment has no `agents`. Set it in reset(), to those that are alive")
        return agents


class RoundAdapter(ParallelAdapter):
    """An AEC environment that declares its moves simultaneous. One round of moves is one step."""

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._ledger = Ledger(self)
        self._shown: dict[Any, Any] = {}  # what each agent's action was chosen from
        self.rounds_to_watch = _WATCHED_ROUNDS

    @staticmethod
    def fits(env: Any) -> bool:
        return hasattr(env, "agent_iter") and bool(getattr(env, "metadata", {}).get("is_parallelizable"))

    def _reset(self, seed: int) -> tuple[Mapping, Any]:
        env = self.env
        call(env.reset, seed=seed)
        self._ledger.begin()
        return self._observe([agent for agent in env.agents if not self._is_done(agent)]), dict(env.infos)

    def _step(self, actions: dict[Any, Any]) -> tuple:
        env = self.env
        for turn, agent in enumerate(list(env.agents)):
            if agent != env.agent_selection or agent not in actions or self._is_done(agent):
                raise Unusable(
                    "the metadata says `is_parallelizable`, but the agents do not each move once in a "
                    "round. Set env.type=pettingzoo_aec to play in turns"
                )
            self._watch(agent, call(env.observe, agent), turn)
            if turn:
                self._ledger.settle(agent)
            call(env.step, actions[agent])
            self._ledger.moved(agent, env.agents)
        self.rounds_to_watch = max(self.rounds_to_watch - 1, 0)
        for agent in env.agents:
            self._ledger.settle(agent)
        flags, infos = (dict(env.terminations), dict(env.truncations)), dict(env.infos)
        observations = self._observe(env.agents)
        while env.agents and self._is_done(env.agent_selection):
            call(env.step, None)
        return observations, self._ledger.take(), *flags, infos

    def _is_done(self, agent: Any) -> bool:
        return self.env.terminations[agent] or self.env.truncations[agent]

    def _observe(self, agents: list[Any]) -> dict[Any, Any]:
        observations = {agent: call(self.env.observe, agent) for agent in agents}
        if self.rounds_to_watch:
            self._shown = {agent: _frozen(value) for agent, value in observations.items()}
        return observations

    def _watch(self, agent: Any, observation: Any, turn: int) -> None:
        if self.rounds_to_watch and _frozen(observation) != self._shown[agent]:
            self.rounds_to_watch = 0
            if turn:  # before anyone has moved, a difference is only noise
                self.notes.say(
                    "parallel flag",
                    f"The metadata says `is_parallelizable`, but what agent {agent!r} observes changed "
                    "within a round. All agents act on what they saw as the round began. Set "
                    "env.type=pettingzoo_aec to play in turns, or env.type=pettingzoo to keep this.",
                )


def _frozen(value: Any) -> Any:
    """An observation, in a form that compares by value and that the environment cannot overwrite."""
    if isinstance(value, Mapping):
        return {key: _frozen(member) for key, member in value.items()}
    if isinstance(value, tuple | list):
        return [_frozen(member) for member in value]
    return np.asarray(value).tobytes()


@ENV_REGISTRY.register("pettingzoo_aec")
class AECAdapter(Adapter):
    """One move is one step. A waiting agent keeps the observation of its last turn."""

    title = "PettingZoo AEC"
    turn_based = True

    def __init__(self, env: Any) -> None:
        super().__init__(env.aec_env if _is_turn_wrapper(env) else env)
        agents = _possible_agents(self.env)
        self.observation_spaces = spaces_by_agent(self, "observation", agents)
        self.action_spaces = spaces_by_agent(self, "action", agents)
        self._ledger = Ledger(self)
        self._gone: set[Any] = set()
        self._moves = 0

    @staticmethod
    def fits(env: Any) -> bool:
        return hasattr(env, "agent_iter") or _is_turn_wrapper(env)

    def reset(self, seed: int) -> Tick:
        call(self.env.reset, seed=seed)
        self._gone, self._moves = set(), 0
        self._ledger.begin()
        mover = self.env.agent_selection
        return Tick({mover: self.env.observe(mover)}, dict(self.env.infos), list(self.env.agents), [mover])

    def step(self, actions: dict[Any, Any]) -> Tick:
        env, ledger, mover = self.env, self._ledger, self.env.agent_selection
        call(env.step, actions[mover])
        ledger.reborn.discard(mover)
        self._readmit()
        present = [agent for agent in env.agents if agent not in self._gone]
        ledger.moved(mover, present)
        infos = dict(env.infos)
        terminated = _flagged(env.terminations, present)
        truncated = [agent for agent in _flagged(env.truncations, present) if agent not in terminated]
        for agent in terminated + truncated:
            ledger.settle(agent)
        observations = {agent: env.observe(agent) for agent in truncated}
        self._gone.update(terminated, truncated)
        alive = [agent for agent in present if agent not in self._gone]
        self._moves += 1
        if self._moves == self.cut_at:  # those that wait bootstrap from what they would see now
            observations |= {agent: env.observe(agent) for agent in alive}
        if not alive:
            for agent in terminated:
                with contextlib.suppress(Exception):  # for curiosity only; a finished game may have no view
                    observations[agent] = env.observe(agent)
            following = self._take_postponed_turn()
            acting = [following] if following in truncated else truncated
            return Tick(observations, infos, truncated, acting, ledger.take(), terminated, truncated, True)
        for _ in range(len(self._gone)):  # a finished agent gets one more turn, in which it leaves
            if env.agent_selection in self._gone:
                call(env.step, None)
                alive += self._readmit()
        mover = env.agent_selection
        # Once last() is known to pay, do not wait for an agent's turn, which a time limit may forestall.
        for agent in alive if ledger.last_differs else [mover]:
            ledger.settle(agent)
        observations[mover] = env.observe(mover)
        infos |= dict(env.infos)
        return Tick(observations, infos, alive, [mover], ledger.take(), terminated, truncated)

    def _readmit(self) -> list[Any]:
        """Those that had left, and are listed again with no flag set."""
        env = self.env
        if not self._gone or self.respawn is False:
            return []
        back = [
            agent
            for agent in env.agents
            if agent in self._gone and not (env.terminations.get(agent) or env.truncations.get(agent))
        ]
        self._gone.difference_update(back)
        self._ledger.reborn.update(back)
        return back

    def _take_postponed_turn(self) -> Any:
        """Who would move next, had the game gone on.

        PettingZoo sets that agent aside while finished ones leave. Their last turns are not played
        here, so it must be cleared, or a death in the next episode would hand it the turn.
        """
        postponed = getattr(self.inner, "_skip_agent_selection", None)
        if postponed is None:
            return self.env.agent_selection
        self.inner._skip_agent_selection = None
        return postponed


def _is_turn_wrapper(env: Any) -> bool:
    return type(env).__name__ == "turn_based_aec_to_parallel_wrapper"
