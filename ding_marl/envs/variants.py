"""Variants of a task: the arguments that an episode's copy of the environment is made with."""

import bisect
import json
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ding_marl.config.files import merge
from ding_marl.envs.options import EnvOptions
from ding_marl.errors import ConfigError

# JSON of a scenario's section and name, and of further arguments. As text it compares, travels and is saved
# easily. None stands for the arguments that the copies were first made with.
Variant = str | None

_LEVELS = 100  # between two points of a schedule; each new value makes the copies anew


class Mixture(NamedTuple):
    variants: tuple[Variant, ...] = (None,)
    weights: tuple[float, ...] = (1.0,)

    def draw(self, seed: int) -> Variant:
        """From an episode's seed, so that it does not matter which copy or process plays it."""
        if len(self.variants) == 1:
            return self.variants[0]
        edges = np.cumsum(self.weights)
        return self.variants[bisect.bisect(edges, np.random.default_rng([seed, 0x5CE7]).random() * edges[-1])]


def training_mixture(options: EnvOptions, arguments: Mapping[str, Any]) -> Mixture:
    """Every scenario, under these further `arguments`."""
    if not options.scenarios:
        return Mixture((_variant("scenarios", None, arguments),)) if arguments else Mixture()
    return Mixture(
        tuple(_variant("scenarios", name, arguments) for name in options.scenarios),
        tuple(options.scenario_weights.get(name, 1.0) for name in options.scenarios),
    )


def evaluated_variants(options: EnvOptions) -> list[Variant]:
    section = options.evaluated_section()
    return [_variant(section, name, {}) for name in options.evaluated_scenarios()] or [None]


def configured_variants(options: EnvOptions) -> list[Variant]:
    """Those of training that show every scenario and every point of a schedule."""
    steps = sorted({0, *(step for points in options.schedule.values() for step, _ in points)})
    first, *later = (training_mixture(options, scheduled(options, step)).variants for step in steps)
    return [each for each in (*first, *(variants[0] for variants in later)) if each is not None]


def arguments_of(variant: str, options: EnvOptions) -> dict[str, Any]:
    """To be laid over `kwargs`."""
    section, name, arguments = json.loads(variant)
    return merge({} if name is None else getattr(options, section)[name], arguments)


def in_words(variant: str) -> str:
    section, name, arguments = json.loads(variant)
    words = [f"env.{section}.{name}"] * (name is not None)
    return ", ".join(words + [f"{key}={value!r}" for key, value in arguments.items()])


def scheduled(options: EnvOptions, step: float) -> dict[str, Any]:
    return {name: _value_at(points, step) for name, points in options.schedule.items()}


def is_whole(points: Sequence[Sequence[Any]]) -> bool:
    return all(type(value) is int for _, value in points)


def _value_at(points: Sequence[Sequence[Any]], step: float) -> Any:
    """Whole numbers stay whole, and what is no number changes only at its points."""
    after = bisect.bisect([at for at, _ in points], step)
    (start, first), (end, last) = points[max(after - 1, 0)], points[min(after, len(points) - 1)]
    if start == end or not {type(first), type(last)} <= {int, float}:
        return first
    value = first + (last - first) * math.floor(_LEVELS * (step - start) / (end - start)) / _LEVELS
    return math.floor(value + 0.5) if is_whole(points) else value


def _variant(section: str, name: str | None, arguments: Mapping[str, Any]) -> str:
    def plain(value: Any) -> Any:
        if isinstance(value, np.generic):
            return value.item()
        raise ConfigError(
            f"An argument that changes during a run is a {type(value).__name__}. Give numbers, text, lists "
            "and dicts, from which the factory can build the rest."
        )

    return json.dumps([section, name, arguments], sort_keys=True, default=plain)
