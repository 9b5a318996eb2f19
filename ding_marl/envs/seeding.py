"""Making an environment's episodes follow from their seeds, or noticing that they do not."""

import contextlib
import random
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ding_marl.envs.notes import Notes

_WATCHED_CALLS = 50
_EFFECT = "Training works, but `ding-marl eval` will play other episodes than those in a run's log."
_ADVICE = "Draw all randomness from a generator that reset(seed=...) seeds"
SEED_IGNORED = (
    f"The seed is ignored: the same seed gave different episodes. {_EFFECT} {_ADVICE}, and carry nothing "
    "over from the last episode."
)
GLOBAL_GENERATOR = (
    f"The environment uses NumPy's or Python's global generator, which its copies share. {_EFFECT} "
    f"{_ADVICE}, or set env.seed_globals=true."
)


class SeedWatch:
    """Looks only at calls that are made anyway, since a simulator may be slow."""

    def __init__(self, notes: Notes, seeds_globals: bool = False) -> None:
        self._notes, self._calls, self._seeds_globals = notes, 0, seeds_globals
        self._first: tuple[int, list[bytes]] | None = None

    @property
    def is_idle(self) -> bool:
        """Whether `call` now does nothing but call."""
        return self._calls == _WATCHED_CALLS and not self._seeds_globals

    def call(self, method: Callable[[Any], Any], argument: Any, seed: int = 0, step: int = 0) -> Any:
        """Call an adapter's `reset` or `step`, for that step of the episode with that seed."""
        if self._seeds_globals:
            seed_globals((seed * 1_000_003 + step) % 2**32)
        if self._seeds_globals or self._calls == _WATCHED_CALLS:
            return method(argument)
        self._calls += 1
        before = _global_streams()
        result = method(argument)
        if _global_streams() != before:
            self._notes.say("seed", GLOBAL_GENERATOR)
        return result

    def borrowing(self) -> contextlib.AbstractContextManager:
        """Around calls, so that the rest of the process draws as if the copies were elsewhere."""
        return global_streams_kept() if self._seeds_globals else contextlib.nullcontext()

    def forget(self) -> None:
        """The task has changed, so a seed may now begin another episode."""
        self._first = None

    def began(self, seed: int, observations: list[list[np.ndarray]], index: int) -> None:
        """Copy `index` was reset. Each evaluation uses the seeds of the last, so the first one recurs."""
        if self._first is None or self._first[0] == seed:
            seen = seed, [part[index].tobytes() for parts in observations for part in parts]
            self._first = self._first or seen
            if seen != self._first:
                self._notes.say("seed", SEED_IGNORED)


@contextlib.contextmanager
def global_streams_kept() -> Iterator[None]:
    """Put the global generators back as they were."""
    before = [(restore, read()) for _, read, restore in global_generators()]
    try:
        yield
    finally:
        for restore, state in before:
            restore(state)


def seed_globals(seed: int) -> None:
    for set_seed, _, _ in global_generators():
        set_seed(seed)


def global_generators() -> list[tuple[Any, Any, Any]]:
    """How to seed, read and restore each. A worker has PyTorch only if its environment imports it."""
    torch = getattr(sys.modules.get("torch"), "default_generator", None)
    return [
        (np.random.seed, np.random.get_state, np.random.set_state),
        (random.seed, random.getstate, random.setstate),
        *([(torch.manual_seed, torch.get_state, torch.set_state)] if torch else []),
    ]


def _global_streams() -> tuple:
    _, key, position, *_ = np.random.get_state()
    return np.asarray(key).tobytes(), position, random.getstate()
