"""PettingZoo's parallel and agent-environment-cycle (AEC) APIs."""

import contextlib
from collections.abc import Mapping
from typing import Any

from ding_marl.envs.adapters.base import Adapter, Tick
from ding_marl.errors import ConfigError
from ding_marl.registry import ENV_REGISTRY


def _spaces(env: Any) -> tuple[dict[Any, Any], dict[Any, Any]]:
    agents = getattr(env, "possible_agents", None)
    if agents is None:
        raise ConfigError(
            "The environment has no `possible_agents`. Set it to every agent that can ever appear; "
            "they may still join and leave during an episode."
        )
    observations = {agent: env.observation_space(agent) for agent in agents}
    return observations, {agent: env.action_space(agent) for agent in agents}


def _flagged(flags: Mapping[Any, Any], agents: list[Any]) -> list[Any]:
    return [agent for agent in agents if flags.get(agent)]


@ENV_REGISTRY.register("pettingzoo")
class ParallelAdapter(Adapter):
    """A living agent that is given no observation waits."""

    title = "PettingZoo parallel"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_spaces, self.action_spaces = _spaces(env)
        self._alive: list[Any] = []
        self._gone: set[Any] = set()

    @staticmethod
    def fits(env: Any) -> bool:
        by_method = callable(getattr(env, "observation_space", None)) and callable(
            getattr(env, "action_space", None)
        )
        return by_method and hasattr(env, "step")

    def reset(self, seed: int) -> Tick:
        result = self.env.reset(seed=seed)
        if not isinstance(result, tuple) or len(result) != 2:
            raise ValueError("reset() must return (observations, infos), two dicts by agent")
        self._alive, self._gone = list(self.env.agents), set()
        observations, infos = result
        if not isinstance(observations, Mapping) or not any(agent in observations for agent in self._alive):
            raise ValueError(f"reset() must give a dict of observations keyed by `agents`, {self._alive}")
        return Tick(observations, infos or {}, self._alive, [a for a in self._alive if a in observations])

    def step(self, actions: dict[Any, Any]) -> Tick:
        result = self.env.step(actions)
        if len(result) != 5:
            raise ValueError(
                "step() must return five dicts: observations, rewards, terminations, truncations, infos"
            )
        observations, rewards, terminations, truncations, infos = result
        listed = self.env.agents
        terminated = _flagged(terminations, self._alive)
        truncated = [agent for agent in _flagged(truncations, self._alive) if agent not in terminated]
        self._gone.update(terminated, truncated)  # not every environment takes these out of `agents`
        if self._gone:
            self._gone.intersection_update(listed)  # one that is taken out and put back has respawned
        self._alive = [agent for agent in listed if agent not in self._gone]
        alive = self._alive or truncated
        acting = [agent for agent in alive if agent in observations]
        return Tick(observations, infos or {}, alive, acting, rewards, terminated, truncated, not self._alive)


@ENV_REGISTRY.register("pettingzoo_aec")
class AECAdapter(Adapter):
    """One move is one step. A waiting agent keeps the observation of its last turn."""

    title = "PettingZoo AEC"
    turn_based = True

    def __init__(self, env: Any) -> None:
        super().__init__(env.aec_env if _is_turn_wrapper(env) else env)
        self.observation_spaces, self.action_spaces = _spaces(self.env)
        self._gone: set[Any] = set()
        self._moves = 0

    @staticmethod
    def fits(env: Any) -> bool:
        return hasattr(env, "agent_iter") or _is_turn_wrapper(env)

    def reset(self, seed: int) -> Tick:
        self.env.reset(seed=seed)
        self._gone, self._moves = set(), 0
        mover = self.env.agent_selection
        return Tick({mover: self.env.observe(mover)}, dict(self.env.infos), list(self.env.agents), [mover])

    def step(self, actions: dict[Any, Any]) -> Tick:
        env = self.env
        env.step(actions[env.agent_selection])
        present = [agent for agent in env.agents if agent not in self._gone]
        rewards, infos = {agent: env.rewards.get(agent, 0.0) for agent in present}, dict(env.infos)
        terminated = _flagged(env.terminations, present)
        truncated = [agent for agent in _flagged(env.truncations, present) if agent not in terminated]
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
            return Tick(observations, infos, truncated, acting, rewards, terminated, truncated, True)
        for _ in range(len(self._gone)):  # a finished agent gets one more turn, in which it leaves
            if env.agent_selection in self._gone:
                env.step(None)
        mover = env.agent_selection
        observations[mover] = env.observe(mover)
        return Tick(observations, infos | dict(env.infos), alive, [mover], rewards, terminated, truncated)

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


def simultaneous(env: Any) -> Any:
    """An AEC environment that declares its moves simultaneous, as a parallel one; any other unchanged."""
    if hasattr(env, "agent_iter") and getattr(env, "metadata", {}).get("is_parallelizable"):
        from pettingzoo.utils.conversions import aec_to_parallel

        return aec_to_parallel(env)
    return env


def _is_turn_wrapper(env: Any) -> bool:
    return type(env).__name__ == "turn_based_aec_to_parallel_wrapper"
