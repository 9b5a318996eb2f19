"""Working out the spec of an ordinary environment from its spaces and its first reset."""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np

from ding_marl.config.imports import describe_failure
from ding_marl.envs.adapted import AdaptedEnvs
from ding_marl.envs.adapters.base import Adapter, Tick
from ding_marl.envs.adapters.mask_method import METHODS, MaskMethod, find_method
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.spaces import kind_of
from ding_marl.envs.spec import EnvSpec
from ding_marl.errors import ConfigError, notice

# Often lists of actions, which for few actions cannot be told from masks.
_SUSPECT_NAMES = ("legal_actions", "legal_moves", "valid_actions", "get_legal_actions", "mask", "masks")


def spec_of_spaces(adapter: Adapter, options: EnvOptions, state_space: Any = None) -> EnvSpec:
    return EnvSpec.from_spaces(
        adapter.observation_spaces,
        adapter.action_spaces,
        state_space,
        masked=True,  # a mask may first turn up in the middle of an episode
        time_limit=adapter.time_limit(),
        language=adapter.language,
        **options.reading_of_spaces(),
    )


def infer_spec(adapter: Adapter, first: Tick, options: EnvOptions, with_state: bool) -> EnvSpec:
    """`first` is the tick of the reset that `adapter` has just made."""
    spec = spec_of_spaces(adapter, options, _state_space(adapter) if with_state else None)
    spec = spec.changed(
        turn_based=adapter.takes_turns(first), stacks_actions=adapter.stacks_actions, respawns=True
    )
    if misfit := AdaptedEnvs(spec, [adapter]).first_misfit(first):
        raise ConfigError(f"The environment's first reset does not fit its spaces: {misfit}.")
    if not spec.mask_readers or _has_masks(spec, first):
        return spec.changed(masks_in_info=_has_masks(spec, first, in_info=True))
    method = _find_mask_method(spec, adapter, first)
    if method is None:
        _name_suspects(adapter, first)
    return spec.changed(masks_in_info=method is not None, mask_method=method)


def _has_masks(spec: EnvSpec, tick: Tick, in_info: bool = False) -> bool:
    def has_mask(agent: Any) -> bool:
        out = np.ones(spec.groups[spec.places[agent][0]].action.choices, bool)
        read, seen = spec.mask_readers[agent].read, tick.observations[agent]
        found = read(seen, tick.infos.get(agent), out, lambda *_: None)
        return found and not (in_info and read(seen, None, out, lambda *_: None))

    return any(has_mask(agent) for agent in tick.acting if agent in spec.mask_readers)


def _find_mask_method(spec: EnvSpec, adapter: Adapter, first: Tick) -> str | None:
    for name in METHODS:
        if find_method(adapter, name) is None:
            continue
        try:
            tick = MaskMethod(adapter, name).add_to(first)
            if _has_masks(spec, tick):
                adapter.notes.say(f"mask {name}", f"Action masks are read from the environment's {name}().")
                return name
            problem = "it gives none"
        except NotImplementedError:
            continue
        except Exception as error:
            problem = describe_failure(error)
        adapter.notes.say(
            f"no mask {name}",
            f"The environment's {name}() is not used as a mask: {problem}. If it says what is legal, give "
            "that as `action_mask` in the observation or in `info`.",
        )
    return None


def _name_suspects(adapter: Adapter, first: Tick) -> None:
    holders = [first.team_info, first.infos, *first.infos.values(), *first.observations.values()]
    for name in _SUSPECT_NAMES:
        given = any(isinstance(holder, Mapping) and name in holder for holder in holders)
        if given or (name.endswith(("actions", "moves")) and find_method(adapter, name)):
            adapter.notes.say(
                "no mask",
                f"No action mask was found, and `{name}` is not read as one. If it says what is legal, give "
                "that as `action_mask` in the observation or in `info`: 1 for legal, 0 for illegal.",
            )


def _state_space(adapter: Adapter) -> Any:
    """The space of the state that the environment really gives, or None."""
    try:
        state = adapter.state()
    except Exception as error:
        # PettingZoo's placeholder raises AttributeError if the environment has no `metadata`.
        placeholder = (
            getattr(getattr(adapter.inner, "state", None), "__module__", "") == "pettingzoo.utils.env"
        )
        if callable(adapter.find("state")) and not placeholder and not isinstance(error, NotImplementedError):
            notice(f"state() raised {describe_failure(error)}; using the observations as the global state.")
        return None
    if state is None:
        return None
    declared = adapter.state_space()
    if kind_of(declared) in ("Sequence", "Graph"):
        return declared
    if kind_of(declared) in ("Dict", "Tuple"):
        fits = isinstance(state, Mapping | tuple | list)
    else:
        fits = declared is not None and declared.shape == (
            () if np.isscalar(state) else getattr(state, "shape", None)
        )
    return declared if fits else _space_like(state)


def _space_like(value: Any) -> Any:
    if isinstance(value, Mapping):
        return gymnasium.spaces.Dict({key: _space_like(member) for key, member in value.items()})
    if isinstance(value, tuple | list) and len({np.shape(member) for member in value}) > 1:
        return gymnasium.spaces.Tuple([_space_like(member) for member in value])
    array = np.asarray(value)
    if array.dtype.kind not in "biuf":
        raise ConfigError(
            f"state() gives a {type(value).__name__}, not numbers. "
            "Return an array, or set env.global_state=observations."
        )
    if array.dtype == np.uint8:
        return gymnasium.spaces.Box(0, 255, array.shape, np.uint8)
    return gymnasium.spaces.Box(-np.inf, np.inf, array.shape)
