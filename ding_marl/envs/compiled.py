"""Helpers for batched tasks written with numba."""

import functools
import zlib
from collections.abc import Callable, Sequence
from typing import Any

import numba
import numpy as np
from llvmlite import binding

from ding_marl.envs.jit_cache import load_lightly
from ding_marl.errors import ConfigError, EnvError, notice


def compiled(function: Callable[..., Any]) -> Any:
    """Compile on first call, and cache on disk if there is anywhere to write.

    The cache does not notice a change in another file, so keep a kernel and its helpers together.
    """
    return cached_jit(function, error_model="numpy")


def cached_jit(function: Callable[..., Any], **flags: Any) -> Any:
    """`numba.njit`, with cache files for this kind of processor alone.

    numba names the files after the function and numbers them without a lock, so two kinds of processor
    that share a disk could load each other's code.
    """
    name = function.__qualname__
    function.__qualname__ = f"{name}.{_processor()}"
    try:
        jitted = numba.njit(cache=True, **flags)(function)
        load_lightly(jitted)
    except RuntimeError:
        _note_no_cache()
        jitted = numba.njit(**flags)(function)
    finally:
        function.__qualname__ = name
    jitted.__qualname__ = name
    return jitted


@functools.cache
def _processor() -> str:
    config: Any = numba.config
    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system, and then numba uses none
        features = ""
    kind = binding.get_host_cpu_name(), features, config.CPU_NAME, config.CPU_FEATURES, config.ENABLE_AVX
    return f"{zlib.crc32(repr(kind).encode()):08x}"


@functools.cache
def _note_no_cache() -> None:
    notice("numba has nowhere to cache, so every start compiles. Set NUMBA_CACHE_DIR to a writable folder.")


@compiled
def uniform(seed: int, draw: int) -> float:
    """Draw number `draw` in [0, 1) of the stream `seed`, by the SplitMix64 hash.

    A copy's random state is thus two integers. Cached callers hold this code, so it must never change.
    """
    z = ((np.uint64(seed) << np.uint64(32)) + np.uint64(draw + 1)) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return float((z ^ (z >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


@compiled
def _are_within(actions: np.ndarray, choices: int) -> bool:
    within = True
    for action in actions.flat:
        within &= 0 <= action < choices
    return within


def check_actions(actions: Sequence[np.ndarray], shape: tuple[int, ...], choices: int) -> np.ndarray:
    """The first group's discrete actions, verified: compiled code checks no bounds."""
    chosen = np.asarray(actions[0])
    if chosen.shape != shape or chosen.dtype.kind not in "iu":
        raise EnvError(
            f"Expected integer actions of shape {shape}, got {chosen.dtype} of shape {chosen.shape}."
        )
    if not _are_within(chosen, choices):
        raise EnvError(f"Actions must be from 0 to {choices - 1}; got {chosen.min()} to {chosen.max()}.")
    return chosen


def check_range(name: str, value: Any, low: float, high: float, whole: bool = True) -> None:
    kinds = (int, np.integer) if whole else (int, float, np.number)
    if isinstance(value, bool) or not isinstance(value, kinds) or not low <= value <= high:
        raise ConfigError(
            f"env.kwargs.{name} must be a {'whole ' * whole}number from {low} to {high}, got {value!r}."
        )
