"""Gymnasium and the old gym API, with one agent or a tuple of agents."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ding_marl.envs.adapters.base import Adapter, Tick, accepts, reward_of
from ding_marl.envs.adapters.lives import Lives
from ding_marl.envs.blame import Unusable, call
from ding_marl.envs.masks import masks_by_agent
from ding_marl.envs.spaces import children, kind_of
from ding_marl.registry import ENV_REGISTRY

_SCALARS = (float, int, np.generic)


def call_reset(adapter: Adapter, seed: int) -> Any:
    """What `reset` returns, after seeding under either API."""
    env = adapter.env
    if accepts(env.reset, "seed") and accepts(adapter.inner.reset, "seed"):
        return call(env.reset, seed=seed)
    if callable(getattr(env, "seed", None)):
        call(env.seed, seed)
    return call(env.reset)


def reset_gym(adapter: Adapter, seed: int) -> tuple[Any, Any]:
    """The observation and info of a new episode, under either API."""
    env, result = adapter.env, call_reset(adapter, seed)
    if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping | list | tuple)):
        return result, {}
    members: Any = children(env.observation_space) if kind_of(env.observation_space) == "Tuple" else ()
    infos = [result[1]] if isinstance(result[1], Mapping) else result[1]
    # Under the old API, a pair can also be the observations of two agents.
    keys = set(children(members[1])) if len(members) == 2 and kind_of(members[1]) == "Dict" else None
    is_info = len(infos) and all(isinstance(info, Mapping) and set(info) != keys for info in infos)
    if len(members) == 2 and kind_of(members[1]) == "Tuple" and not isinstance(result[1], Mapping):
        is_info = False
    return result if is_info else (result, {})


def step_gym(env: Any, action: Any) -> tuple[Any, Any, Any, Any, Any]:
    """Gymnasium's five values, under either API."""
    return _five_values(call(env.step, action))


def _five_values(result: Any) -> tuple[Any, Any, Any, Any, Any]:
    count = len(result) if isinstance(result, (tuple, list)) else 0
    if count == 5:
        return result
    if count != 4:
        raise Unusable("step() must return (observation, reward, terminated, truncated, info)")
    observation, reward, done, info = result
    if isinstance(info, Mapping) and info.get("TimeLimit.truncated"):
        return observation, reward, False, done, info
    return observation, reward, done, False, info


@ENV_REGISTRY.register("gymnasium")
class GymAdapter(Adapter):
    """A single agent, as a team of one."""

    title = "Gymnasium, one agent"
    language = "single"
    _team = ("agent",)

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_spaces = {"agent": env.observation_space}
        self.action_spaces = {"agent": env.action_space}

    @staticmethod
    def fits(env: Any) -> bool:
        return all(hasattr(env, name) for name in ("observation_space", "action_space", "reset", "step"))

    def reset(self, seed: int) -> Tick:
        observation, info = reset_gym(self, seed)
        return Tick({"agent": observation}, {"agent": info}, self._team, self._team)

    def joint(self, actions: dict[Any, Any]) -> Any:
        """What the environment's `step` is given."""
        return actions["agent"]

    def step(self, actions: dict[Any, Any]) -> Tick:
        observation, reward, terminated, truncated, info = step_gym(self.env, self.joint(actions))
        for what, value in (("reward", reward), ("terminated", terminated)):
            if not isinstance(value, _SCALARS) and (isinstance(value, Mapping) or np.size(value) > 1):
                raise Unusable(
                    f"{what} is {value!r}, but the environment is read as one agent. For a team, set "
                    "env.type=rllib (dicts by agent) or env.type=gymnasium_stacked (a row for each)"
                )
        team = self._team
        ended, cut = (team, ()) if terminated else ((), team if truncated else ())
        return Tick(
            {"agent": observation},
            {"agent": info},
            team,
            team,
            {"agent": reward},
            ended,
            cut,
            bool(ended or cut),
        )


@ENV_REGISTRY.register("gymnasium_team")
class GymTeamAdapter(Adapter):
    """Tuple spaces with an entry for each agent. One that finishes early is sent its last action again."""

    title = "Gymnasium, a tuple of agents"
    language = "tuple"

    def __init__(self, env: Any) -> None:
        super().__init__(env)
        self.observation_spaces, self.action_spaces = (dict(enumerate(each)) for each in self._team_spaces())
        self._agents = list(self.action_spaces)
        self._alive, self._lives = self._agents, Lives(self)
        self._packages = {ancestor.__module__.partition(".")[0] for ancestor in type(self.inner).__mro__}
        self._last_actions: dict[Any, Any] = {}
        self._observations: Any = None
        # RLlib's grouped form repeats the global state inside each observation; actors must not see it.
        first = self.observation_spaces[0]
        keys = set(children(first)) if kind_of(first) == "Dict" else set()
        self._grouped_state_space = first["state"] if keys - {"action_mask"} == {"obs", "state"} else None
        if self._grouped_state_space is not None:
            self.observation_spaces = {
                agent: type(space)({key: space[key] for key in keys - {"state"}})
                for agent, space in self.observation_spaces.items()
            }

    @staticmethod
    def fits(env: Any) -> bool:
        return (
            GymAdapter.fits(env)
            and kind_of(env.observation_space) == kind_of(env.action_space) == "Tuple"
            and len(env.observation_space) == len(env.action_space)
        )

    def reset(self, seed: int) -> Tick:
        if "lbforaging" in self._packages:  # old positions block spawning, so a seed would not fix the layout
            for player in self.inner.players:
                player.position = None
        self._observations, info = reset_gym(self, seed)
        self._alive = self._agents
        self._lives.begin()
        observations = self._by_agent(self._observations, "observations")
        team_info = info if isinstance(info, Mapping) else None
        return Tick(observations, self._infos(info), self._alive, self._alive, team_info=team_info)

    def joint(self, actions: dict[Any, Any]) -> Any:
        """What the environment's `step` is given."""
        self._last_actions.update(actions)
        return tuple(map(self._last_actions.__getitem__, self._agents))

    def step(self, actions: dict[Any, Any]) -> Tick:
        return self.read(self.play(self.joint(actions)))

    def play(self, joint: Any) -> Any:
        return call(self.env.step, joint)

    def read(self, result: Any) -> Tick:
        """The tick for what `play` has just given."""
        self._observations, reward, terminations, truncations, info = _five_values(result)
        if terminations is not False and np.all(terminations) and self._is_timeout():
            terminations, truncations = False, True
        observations = self._by_agent(self._observations, "observations")
        terminated, truncated, self._alive = self._lives.after_step(
            self._alive, self._agents, observations, self._flags(terminations), self._flags(truncations)
        )
        team_info = info if isinstance(info, (dict, Mapping)) else None  # dict first, for speed
        reward = (team_info or {}).get("_group_rewards", reward)
        is_each = type(reward) is list or np.ndim(reward)
        rewards = self._by_agent(reward, "rewards") if is_each else reward_of("all", reward)
        alive = self._alive or truncated
        return Tick(
            observations,
            self._infos(info),
            alive,
            alive,
            rewards,
            terminated,
            truncated,
            not self._alive,
            team_info,
        )

    def state(self) -> Any:
        return super().state() if self._grouped_state_space is None else self._observations[0]["state"]

    def state_space(self) -> Any:
        return super().state_space() if self._grouped_state_space is None else self._grouped_state_space

    def _team_spaces(self) -> tuple[list[Any], list[Any]]:
        return list(children(self.env.observation_space)), list(children(self.env.action_space))

    def _is_timeout(self) -> bool:
        """lbforaging and rware report their time limits as termination."""
        return "rware" in self._packages or ("lbforaging" in self._packages and self.inner.field.sum() > 0)

    def _flags(self, flags: Any) -> dict[Any, Any]:
        if type(flags) is bool or (np.ndim(flags) == 0 and not isinstance(flags, Mapping)):
            return dict.fromkeys(self._agents, True) if flags else {}
        return self._by_agent(flags, "flags")

    def _by_agent(self, values: Any, what: str) -> dict[Any, Any]:
        if type(values) in (list, tuple) and len(values) == len(self._agents):
            return dict(enumerate(values))
        if isinstance(values, Mapping) and values.keys() >= set(self._agents):
            return {agent: values[agent] for agent in self._agents}
        if isinstance(values, Mapping) or not hasattr(values, "__len__"):
            raise Unusable(f"{what} must be a list with one for each agent, not a {type(values).__name__}")
        if len(values) != len(self._agents):
            raise Unusable(f"there are {len(values)} {what} for {len(self._agents)} agents")
        return dict(enumerate(values))

    def _infos(self, info: Any) -> dict[Any, Any]:
        if isinstance(info, (list, tuple)):
            return self._by_agent(info, "infos")
        try:
            return masks_by_agent(info, self._agents) if info else {}
        except ValueError as error:
            raise Unusable(str(error)) from None
