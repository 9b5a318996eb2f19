"""Gymnasium environments whose arrays have a row for each agent."""

from typing import Any

import numpy as np
from gymnasium import spaces

from ding_marl.envs.adapters.gym_api import GymAdapter, GymTeamAdapter, reset_gym
from ding_marl.envs.spaces import children, kind_of
from ding_marl.errors import ConfigError
from ding_marl.registry import ENV_REGISTRY


@ENV_REGISTRY.register("gymnasium_stacked")
class StackedAdapter(GymTeamAdapter):
    """Each space describes either the whole stack, or one agent's row."""

    title = "Gymnasium, a row for each agent"

    @staticmethod
    def fits(env: Any) -> bool:
        return GymAdapter.fits(env)

    def joint(self, actions: dict[Any, Any]) -> Any:
        each = super().joint(actions)
        return np.array(each) if self.stacks_actions else each

    def _team_spaces(self) -> tuple[list[Any], list[Any]]:
        seen, chosen = self.env.observation_space, self.env.action_space
        count = repeats(seen, reset_gym(self, 0)[0])
        if count:
            # Beside one agent's observation space, a MultiDiscrete or a flat Box is one agent's too.
            whole = kind_of(chosen) == "Tuple" or len(chosen.shape or ()) > 1
            split = rows(chosen) if whole else []
            observations, actions = [seen] * count, split if len(split) == count else [chosen] * count
        else:
            observations, actions = rows(seen), rows(chosen)
            if kind_of(chosen) == "Discrete":
                actions = [chosen] * len(observations)
        if not observations or len(observations) != len(actions):
            raise ConfigError(
                f"The spaces {seen} and {chosen} do not have one row for each agent. Give both the same "
                "first axis, or make them Tuples with a space for each agent."
            )
        self.stacks_actions = kind_of(chosen) != "Tuple" and kind_of(actions[0]) not in ("Dict", "Tuple")
        return observations, actions


def rows(space: Any) -> list[Any]:
    """The spaces along the first axis of `space`; none if it has no such axis."""
    kind = kind_of(space)
    if kind == "Tuple":
        return list(children(space))
    if kind == "Box" and space.shape:
        shape = space.shape[1:]
        if space.dtype.kind != "f" and not shape:
            return [spaces.Discrete(int(b) - int(a) + 1, start=int(a)) for a, b in zip(space.low, space.high)]
        return [
            spaces.Box(np.asarray(low), np.asarray(high), shape, space.dtype)
            for low, high in zip(space.low, space.high)
        ]
    if kind == "MultiDiscrete":
        starts = np.broadcast_to(getattr(space, "start", 0), space.shape)
        each = spaces.Discrete if len(space.shape) == 1 else spaces.MultiDiscrete
        return [each(sizes, start=start) for sizes, start in zip(space.nvec, starts)]
    if kind == "MultiBinary":
        count, *rest = space.shape
        return [spaces.MultiBinary(rest) if rest else spaces.Discrete(2)] * count
    return []


def repeats(space: Any, observation: Any) -> int:
    """How many values of `space` the observation is a list or stack of; 0 if it is none."""
    kind = kind_of(space)
    if not isinstance(observation, list | tuple | np.ndarray) or kind == "Tuple":
        return 0
    if kind == "Dict":
        return len(observation)
    try:
        shape = np.shape(observation)
    except ValueError:  # ragged
        return 0
    return shape[0] if shape and shape[0] > 1 and shape[1:] == getattr(space, "shape", None) else 0
