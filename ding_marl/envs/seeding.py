"""Noticing that an environment's episodes do not follow from their seeds."""

import contextlib
import random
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
    f"The environment uses NumPy's or Python's global generator, which its copies share. {_EFFECT} {_ADVICE}."
)


class SeedWatch:
    """Looks only at calls that are made anyway, since a simulator may be slow."""

    def __init__(self, notes: Notes) -> None:
        self._notes, self._calls = notes, 0
        self._first: tuple[int, list[bytes]] | None = None

    def call(self, method: Callable[[Any], Any], argument: Any) -> Any:
        """Call an adapter's `reset` or `step`."""
        if self._calls == _WATCHED_CALLS:
            return method(argument)
        self._calls += 1
        before = _global_streams()
        result = method(argument)
        if _global_streams() != before:
            self._notes.say("seed", GLOBAL_GENERATOR)
        return result

    def began(self, seed: int, observations: list[list[np.ndarray]], index: int) -> None:
        """Copy `index` was reset. Each evaluation uses the seeds of the last, so the first one recurs."""
        if self._first is None or self._first[0] == seed:
            seen = seed, [part[index].tobytes() for parts in observations for part in parts]
            self._first = self._first or seen
            if seen != self._first:
                self._notes.say("seed", SEED_IGNORED)


@contextlib.contextmanager
def global_streams_kept() -> Iterator[None]:
    """For a probe, which must not shift what a seeded run draws."""
    before = np.random.get_state(), random.getstate()
    try:
        yield
    finally:
        np.random.set_state(before[0])
        random.setstate(before[1])


def _global_streams() -> tuple:
    _, key, position, *_ = np.random.get_state()
    return np.asarray(key).tobytes(), position, random.getstate()
