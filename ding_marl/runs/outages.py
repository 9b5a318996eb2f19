"""Outlasting a disk that is full for a while, or a file that another program holds."""

import time
from collections.abc import Callable
from typing import TypeVar

from ding_marl.errors import RunError, notice

Result = TypeVar("Result")
LEAST_PATIENCE_SECONDS = 30.0
_PAUSES = (0.01, 0.03, 0.1, 0.3, 1.0)


class CannotWrite(RunError):
    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return (
            f"{self.problem} What was saved before is intact. Free some disk space, close any program that "
            "holds the file, or make the folder writable; then try again or resume."
        )


def cannot_write(path: object, error: OSError) -> CannotWrite:
    return CannotWrite(f"Could not write '{path}': {error.strerror or error}.")


def once_released(action: Callable[[], Result]) -> Result:
    """Windows refuses a file that a virus scanner or a reader has open, which seldom lasts a second."""
    for pause in _PAUSES:
        try:
            return action()
        except PermissionError:
            time.sleep(pause)
    return action()


class Outage:
    """For writes that can wait. Says when they begin to fail, and when they work again."""

    def __init__(self, what: str) -> None:
        self._what = what
        self.failures = 0  # in a row

    def attempt(self, write: Callable[[], None]) -> None:
        try:
            write()
        except CannotWrite as error:
            if not self.failures:
                notice(f"{error.problem} Training goes on, and will keep trying to write {self._what}.")
            self.failures += 1
        else:
            if self.failures:
                notice(f"Writing {self._what} works again.")
            self.failures = 0


def insist(write: Callable[[], None], seconds_at_stake: float = 0) -> None:
    """For a write that cannot wait: keep trying for as long as the work that it saves took."""
    patience = max(seconds_at_stake, LEAST_PATIENCE_SECONDS)
    deadline, said = time.monotonic() + patience, False
    while True:
        try:
            return write()
        except CannotWrite as error:
            if time.monotonic() >= deadline:
                raise
            if not said:
                notice(f"{error.problem} Trying again for {patience:,.0f} s: free the disk or the file now.")
            said = True
            time.sleep(1)
