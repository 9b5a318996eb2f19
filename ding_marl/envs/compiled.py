"""Helpers for batched tasks written with numba."""

from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np

from ding_marl.errors import ConfigError, EnvError


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first call, and cache on disk if there is anywhere to write.

    The cache does not notice a change in another file, so keep a kernel and its helpers together.
    """
    try:
        return numba.njit(cache=True, error_model="numpy")(function)
    except RuntimeError:
        return numba.njit(error_model="numpy")(function)


@compiled
def uniform(seed: int, draw: int) -> float:
    """Draw number `draw` in [0, 1) of the stream `seed`, by the SplitMix64 hash.

    A copy's random state is thus two integers. Cached callers hold this code, so it must never change.
    """
    z = ((np.uint64(seed) << np.uint64(32)) + np.uint64(draw + 1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((z ^ (z >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def check_actions(actions: Sequence[np.ndarray], shape: tuple[int, ...], choices: int) -> np.ndarray:
    """The first group's discrete actions, verified: compiled code checks no bounds."""
    chosen = np.asarray(actions[0])
    if chosen.shape != shape or chosen.dtype.kind not in "iu":
        raise EnvError(
            f"Expected integer actions of shape {shape}, got {chosen.dtype} of shape {chosen.shape}."
        )
    if chosen.min() < 0 or chosen.max() >= choices:
        raise EnvError(f"Actions must be from 0 to {choices - 1}; got {chosen.min()} to {chosen.max()}.")
    return chosen


def check_range(name: str, value: Any, low: float, high: float, whole: bool = True) -> None:
    kinds = (int, np.integer) if whole else (int, float, np.number)
    if isinstance(value, bool) or not isinstance(value, kinds) or not low <= value <= high:
        raise ConfigError(
            f"env.kwargs.{name} must be a {'whole ' * whole}number from {low} to {high}, got {value!r}."
        )
