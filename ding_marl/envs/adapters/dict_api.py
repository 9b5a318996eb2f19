"""Environments that speak in dicts by agent: RLlib's MultiAgentEnv, and Gymnasium's with Dict spaces."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ding_marl.envs.adapters.base import Adapter, Tick, accepts, lineage
from ding_marl.envs.adapters.gym_api import call_reset, step_gym
from ding_marl.envs.adapters.lives import Fates, Lives
from ding_marl.envs.blame import Unusable, call
from ding_marl.envs.masks import infos_by_agent
from ding_marl.envs.spaces import children, kind_of
from ding_marl.errors import ConfigError, suggest
from ding_marl.registry import ENV_REGISTRY

_ALL = "__all__"


@ENV_REGISTRY.register("rllib")
class DictAdapter(Adapter):
    """An agent joins with its first observation, acts whenever it is given one, and otherwise waits."""

    title = "dicts by agent"
    unflagged_lives = True

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self._agents = self._list_agents()
        self.observation_spaces = spaces_by_agent(self, "observation", self._agents)
        self.action_spaces = spaces_by_agent(self, "action", self._agents)
        self._alive: list[Any] = []
        self._lives = Lives(self, self.unflagged_lives)

    @staticmethod
    def fits(env: Any) -> bool:
        return all(hasattr(env, name) for name in ("reset", "step")) and any(
            getattr(env, name, None) is not None for name in ("action_space", "action_spaces")
        )

    @staticmethod
    def is_certain(env: Any) -> bool:
        """Whether `env` shows this API without being played."""
        if "ray.MultiAgentEnv" in lineage(env):
            return True
        space = getattr(env, "action_space", None)
        by_agent = getattr(env, "action_spaces", None) if space is None else space
        return DictAdapter.fits(env) and isinstance(by_agent, Mapping) and not hasattr(space, "spaces")

    def reset(self, seed: int) -> Tick:
        observations, infos = self._reset(seed)
        self._lives.begin()
        self._alive = self._first_agents(observations)
        acting = [agent for agent in self._alive if agent in observations]
        return Tick(observations, self._infos(infos), self._alive, acting)

    def step(self, actions: dict[Any, Any]) -> Tick:
        observations, rewards, terminations, truncations, infos = self._step(actions)
        if not isinstance(observations, Mapping):
            raise Unusable(f"observations must be a dict by agent, not a {type(observations).__name__}")
        if not isinstance(rewards, Mapping):
            rewards = _team_reward(rewards)
        terminations = self._flags(terminations, "terminations")
        truncations = self._flags(truncations, "truncations")
        listed = self._listed(observations)
        terminated, truncated, self._alive = self._end_all(
            self._lives.after_step(self._alive, listed, observations, terminations, truncations),
            terminations,
            truncations,
        )
        done = not self._alive
        alive = truncated if done else self._alive
        acting = [agent for agent in alive if agent in observations]
        if done and not acting and truncated:
            self.notes.say(
                "final observation",
                "The last step of a truncated episode has no observations, so values bootstrap from those "
                "of the step before.",
            )
        return Tick(observations, self._infos(infos), alive, acting, rewards, terminated, truncated, done)

    def takes_turns(self, first: Tick) -> bool:
        return len(first.acting) == 1 < len(self._agents)

    def advice(self, error: Exception) -> str:
        if isinstance(error, KeyError) and error.args and error.args[0] in list(self._lives.gone):
            return (
                f"\nAgent {error.args[0]!r} was flagged as done, so it got no action. If it plays on at "
                "once, set env.respawn=true."
            )
        return ""

    def _list_agents(self) -> list[Any]:
        if agents := self.find("possible_agents"):
            return list(agents)
        for spaces in (self.find("action_spaces"), self.find("action_space")):
            if isinstance(spaces, Mapping) and not hasattr(spaces, "spaces"):
                return list(spaces)
        # A Dict space may be by agent, or one agent's. What is observed tells which.
        seen = list(self._reset(0)[0])
        space = self.find("action_space")
        if kind_of(space) == "Dict" and set(seen) <= set(children(space)):
            return list(children(space))
        for name in ("_agent_ids", "agents"):
            named = self.find(name)
            if isinstance(named, Collection) and all(agent in named for agent in seen):
                return sorted(named, key=str) if isinstance(named, set) else list(named)
        return sorted(seen, key=str)

    def _reset(self, seed: int) -> tuple[Mapping, Any]:
        seeded = accepts(self.env.reset, "seed") and "gym.Env" not in lineage(self.inner)
        result = call(self.env.reset, seed=seed) if seeded else call_reset(self, seed)
        observations, infos = result if isinstance(result, tuple) and len(result) == 2 else (result, {})
        if not isinstance(observations, Mapping) or not observations:
            raise Unusable("reset() must return (observations, infos), two dicts by agent")
        return observations, infos

    def _step(self, actions: dict[Any, Any]) -> tuple:
        return step_gym(self.env, actions)

    def _first_agents(self, observations: Mapping) -> list[Any]:
        return self._observed(observations)

    def _listed(self, observations: Mapping) -> Collection[Any]:
        """Who would be in PettingZoo's `agents`. A flagged agent leaves by no longer being observed."""
        return dict.fromkeys([*self._observed(observations), *self._alive])

    def _observed(self, observations: Mapping) -> list[Any]:
        for key in observations:
            if key not in self.action_spaces and not str(key).startswith("__"):
                raise Unusable(
                    f"there is an observation for {key!r}, which is not among the agents {self._agents}."
                    f"{suggest(str(key), map(str, self._agents))} List them all in `possible_agents`"
                )
        return [agent for agent in self._agents if agent in observations]

    def _flags(self, flags: Any, what: str) -> Mapping:
        if isinstance(flags, dict | Mapping):
            return flags
        if np.size(flags) != 1:
            raise Unusable(f"{what} must be a dict by agent, or one flag for the team; got {flags!r}")
        return dict.fromkeys(self._alive, True) if flags else {}

    def _end_all(self, fates: Fates, terminations: Mapping, truncations: Mapping) -> Fates:
        """`__all__` ends those that have no flag of their own."""
        if not (terminations.get(_ALL) or truncations.get(_ALL)):
            return fates
        rest = [agent for agent in self._alive if agent not in fates.terminated + fates.truncated]
        if terminations.get(_ALL):
            return Fates(fates.terminated + rest, fates.truncated, [])
        return Fates(fates.terminated, fates.truncated + rest, [])

    def _infos(self, infos: Any) -> Mapping:
        if not isinstance(infos, dict | Mapping):
            if infos:
                raise Unusable(f"infos must be a dict by agent, not a {type(infos).__name__}")
            return {}
        try:
            return infos_by_agent(infos, self._agents)
        except ValueError as error:
            raise Unusable(str(error)) from None


def spaces_by_agent(adapter: Adapter, what: str, agents: list[Any]) -> dict[Any, Any]:
    """From a method, a dict or Dict by agent, or one space for all. `what` is observation or action."""
    single = getattr(adapter.env, f"{what}_space", None)
    if callable(single):
        return {agent: call(single, agent) for agent in agents}
    for spaces in (adapter.find(f"{what}_spaces"), single):
        members = children(spaces)
        if isinstance(members, Mapping) and all(agent in members for agent in agents):
            return {agent: members[agent] for agent in agents}
    if single is None or (isinstance(single, Mapping) and not hasattr(single, "spaces")):
        raise ConfigError(
            f"Not each of the agents {agents} has an {what} space. Set `{what}_spaces` to a dict by agent, "
            f"or `{what}_space` to one space for all."
        )
    return dict.fromkeys(agents, single)


def _team_reward(reward: Any) -> float:
    try:
        return float(np.asarray(reward).item())
    except (TypeError, ValueError):
        raise Unusable(
            f"rewards must be a dict by agent, or one number for the team; got {reward!r}"
        ) from None
