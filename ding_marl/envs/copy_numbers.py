"""The numbers that `env.copy_arg` hands out. One pool serves the process, whoever opens the copies."""

import itertools
import threading
from collections.abc import Sequence

from ding_marl.envs.options import EnvOptions

_lock = threading.Lock()
_taken: set[int] = set()
_granted: Sequence[int] = ()


class Lease:
    """The lowest free numbers, held until `release`. With no `env.copy_arg` they are zeros, and hold none."""

    def __init__(self, options: EnvOptions, count: int) -> None:
        self.numbers = [0] * count
        self._held: list[int] = []
        if options.copy_arg is not None:
            with _lock:
                free = (number for number in _granted or itertools.count() if number not in _taken)
                self.numbers = self._held = list(itertools.islice(free, count))
                _taken.update(self._held)

    def release(self) -> None:
        with _lock:
            _taken.difference_update(self._held)
            self._held = []


def keep_to(numbers: Sequence[int]) -> None:
    """In a worker: use only these, which the process that started it has leased."""
    global _granted
    _granted = numbers
