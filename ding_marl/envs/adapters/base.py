"""The common form into which every environment API is translated."""

import functools
import inspect
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ding_marl.envs.blame import Unusable, call
from ding_marl.envs.notes import Notes
from ding_marl.envs.spaces import kind_of


class Tick(NamedTuple):
    """One environment after a reset or a step. Values are the environment's own, keyed by agent."""

    observations: Mapping[Any, Any]  # for at least those in `acting`
    infos: Mapping[Any, Any]
    alive: Collection[Any]  # at a truncation, `alive` and `acting` are as if the episode went on
    acting: Collection[Any]
    rewards: Mapping[Any, Any] | float = 0.0  # a bare number is the whole team's
    terminated: Collection[Any] = ()  # an agent that is also in `alive` has respawned at once
    truncated: Collection[Any] = ()
    done: bool = False
    team_info: Mapping[str, Any] | None = None


class Adapter(ABC):
    """Wraps one environment."""

    title: str
    language = "dict"
    turn_based = False
    stacks_actions = False  # a tuple of actions is sent as one array
    cut_at: int | None = None  # `env.time_limit`
    respawn: bool | None = None  # `env.respawn`
    observation_spaces: dict[Any, Any]
    action_spaces: dict[Any, Any]

    def __init__(self, env: Any) -> None:
        self.env = env
        self.inner = getattr(env, "unwrapped", env)
        self.notes = Notes()

    @staticmethod
    @abstractmethod
    def fits(env: Any) -> bool:
        """Whether `env` has this API."""

    @abstractmethod
    def reset(self, seed: int) -> Tick: ...

    @abstractmethod
    def step(self, actions: dict[Any, Any]) -> Tick:
        """`actions` has an entry for each agent that was acting."""

    def takes_turns(self, first: Tick) -> bool:
        """`first` is the tick of a reset."""
        return self.turn_based

    def advice(self, error: Exception) -> str:
        """What may lie behind an exception of the environment, if the adapter can tell."""
        return ""

    def state(self) -> Any:
        """The global state now. May raise, or give None, if there is none."""
        return call(self.find("state"))

    def state_space(self) -> Any:
        space = self.find("state_space")
        return (
            space
            if kind_of(space)
            in ("Box", "Discrete", "MultiDiscrete", "MultiBinary", "Dict", "Tuple", "Sequence", "Graph")
            else None
        )

    def time_limit(self) -> int | None:
        """The limit that the environment declares. A hint only: nothing is cut by it."""
        declared = [getattr(getattr(self.env, "spec", None), "max_episode_steps", None)]
        declared += [
            self.find(name) for name in ("max_cycles", "episode_limit", "max_steps", "_max_episode_steps")
        ]
        return next((limit for limit in declared if isinstance(limit, int) and limit > 0), None)

    def find(self, name: str) -> Any:
        """An attribute of the environment, through Gymnasium's wrappers, or None."""
        return getattr(self.env, name, getattr(self.inner, name, None))

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()


def accepts(function: Any, name: str) -> bool:
    if inspect.ismethod(function) and inspect.isfunction(function.__func__):  # asked at every reset
        return _accepts_remembered(function.__func__, name)
    return _accepts(function, name)


def _accepts(function: Any, name: str) -> bool:
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


_accepts_remembered = functools.lru_cache(maxsize=64)(_accepts)


def lineage(env: Any) -> set[str]:
    """The classes of `env`, each as `package.Class`, so that no package need be imported to know one."""
    return {f"{each.__module__.partition('.')[0]}.{each.__name__}" for each in type(env).__mro__}


def reward_of(agent: Any, reward: Any) -> float:
    try:
        return float(reward if type(reward) is float or not hasattr(reward, "item") else reward.item())
    except (TypeError, ValueError, RuntimeError):
        raise Unusable(f"agent {agent!r}: reward is {reward!r}, not one number") from None
