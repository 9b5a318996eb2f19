"""A process that holds copies for the probe, so that one which hangs or crashes harms nothing."""

import hashlib
import os
import subprocess
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ding_marl.children import Child, ChildExited, ChildFailed, ChildSilent, Parent
from ding_marl.config.imports import describe_failure
from ding_marl.data import tree
from ding_marl.envs.managers.sending import Parcel, unpack
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.players import RandomPlayer
from ding_marl.envs.runner import Runner
from ding_marl.envs.seeding import global_generators, seed_globals
from ding_marl.errors import DingMarlError

_CLOSE_SECONDS = 3
_ONE_COPY = np.arange(1)


class Trouble(Exception):
    """A copy raised, hung or killed its process. The message says which, as a verb's phrase."""


class OutOfTime(Exception):
    """The probe has reached its deadline."""


@dataclass(frozen=True)
class Moment:
    digest: bytes  # of the observations, rewards and flags
    done: bool
    seconds: float = field(default=0.0, compare=False)


class Host(Child):
    def __init__(self, parcel: Parcel, numbers: Sequence[int], deadline: float) -> None:
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
        super().__init__(
            main, _CLOSE_SECONDS, own_group=True, env=threads | os.environ, stderr=subprocess.DEVNULL
        )
        self._deadline = deadline
        self.slowest = 0.0  # seconds that an answer has taken
        self.send((parcel, numbers))

    def ask(self, patience: float, *request: Any) -> Any:
        began = time.monotonic()
        self.send(request)
        try:
            answer = self.receive(max(min(patience, self._deadline - began), 0))
        except ChildSilent:
            self.end()
            if began + patience > self._deadline:
                raise OutOfTime from None
            raise Trouble(f"gave no answer in {patience:.0f} s") from None
        except ChildExited as error:
            raise Trouble(f"ended its process, which {error}") from None
        except ChildFailed as error:
            raise Trouble(f"failed with {str(error).strip().splitlines()[-1]}") from None
        if isinstance(answer, Trouble):
            raise answer
        self.slowest = max(self.slowest, time.monotonic() - began)
        return answer

    def close(self) -> None:
        self.ask_to_stop()
        self.end(_CLOSE_SECONDS)


class _Copy:
    """Plays at random, with global generators of its own: to share those is a flaw, but no clash."""

    def __init__(self, env: Any) -> None:
        self.env, self.inner = env, env.adapters[0].inner
        self._runner, self._player = Runner(env, EnvOptions.parse({})), RandomPlayer(env.spec, 1)
        self._streams: list[Any] = []

    def play(self, seed: int | None) -> Moment:
        """Reset with a seed, or else step."""
        runner = self._runner
        if seed is None:
            for (_, _, restore), state in zip(global_generators(), self._streams):
                restore(state)
            actions, began = self._player.act(runner.observed), time.perf_counter()
            runner.step(actions, np.ones(1, bool))
        else:
            seed_globals(seed)
            began = time.perf_counter()
            runner.reset(_ONE_COPY, np.array([seed]))
            self._player.reset(_ONE_COPY, np.array([seed]))
        seconds = time.perf_counter() - began
        self._streams = [read() for _, read, _ in global_generators()]
        arrays = tree.arrays((runner.observed, runner.outcome if seed is None else None))
        digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays)).digest()
        return Moment(digest, seed is None and bool(runner.outcome.done[0]), seconds)


def main(parent: Parent) -> None:
    parcel, numbers = parent.receive()
    source = unpack(parcel, numbers)
    copies: dict[str, _Copy] = {}
    try:
        for command, name, *seed in parent:
            try:
                if command == "open":
                    copies[name] = _Copy(source.make(1))
                    parent.send(len({id(copy.inner) for copy in copies.values()}) == len(copies))
                else:
                    parent.send(copies[name].play(*seed))
            except DingMarlError as error:
                parent.send(Trouble(f"failed with {describe_failure(error.__cause__ or error)}"))
    finally:
        for copy in copies.values():
            copy.env.close()
