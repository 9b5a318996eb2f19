"""Shapes typed in a config are never needed, but one that is wrong is a sign of the wrong environment."""

from typing import Any

from ding_marl.config import Component
from ding_marl.envs import EnvSpec
from ding_marl.envs.codec import ObservationCodec
from ding_marl.errors import ConfigError


def check_typed_shapes(options: Component, spec: EnvSpec) -> None:
    groups = [
        spec.groups[spec.places[agent][0]] for agent in spec.description["env_agents"] if agent in spec.places
    ]
    observations = [_shape(group.observation) for group in groups]
    state = _shape(spec.state) if spec.state else [sum(group.observation.size for group in groups)]
    actual: dict[str, list[Any]] = {
        "agent_num": [[spec.agent_num]],
        "agent_obs_shape": observations,
        "obs_shape": observations,
        "global_obs_shape": [state] * len(groups),
        "action_shape": [list(group.action.branches) or [group.action.continuous] for group in groups],
        "action_space": [["continuous" if group.action.continuous else "discrete"] for group in groups],
    }
    for key, real in actual.items():
        typed = getattr(options, key, None)
        if (
            typed is None
            or all(_listed(typed) == each for each in real)
            or list(map(_listed, _listed(typed))) == real
        ):
            continue
        plain = [each[0] if len(each) == 1 else each for each in real]
        shown = plain[0] if all(each == plain[0] for each in plain) else plain
        raise ConfigError(
            f"policy.model.{key} is {typed}, but the environment's is {shown}. Remove the key: sizes come "
            "from the environment."
        )


def _shape(codec: ObservationCodec) -> list[int]:
    return [codec.size] if codec.size else list(codec.parts[1].shape)


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]
