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
