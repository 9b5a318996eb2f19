"""The program of a worker process: step some copies at each request."""

import contextlib
import random
import signal
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ding_marl.children import Parent
from ding_marl.data import tree
from ding_marl.envs.managers import bell, shared
from ding_marl.envs.managers.sending import Parcel, unpack
from ding_marl.envs.restarts import ADVICE, Crash
from ding_marl.envs.variants import Mixture
from ding_marl.processes import stop_signals


def main(parent: Parent) -> None:
    # On Windows Ctrl-C reaches every process of the terminal, and a scheduler's SIGTERM all of the job.
    # The training process needs its workers to finish the iteration that it will save.
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN if number == signal.SIGINT else lambda *_: None)
    descriptor, *arguments = parent.receive()
    with contextlib.closing(bell.Bell(descriptor)) as own:
        _serve(_Line(parent, own), *arguments)


class _Line:
    """A step and its reply need only the bell, unless there is something to report."""

    def __init__(self, parent: Parent, own: bell.Bell) -> None:
        self._parent, self._bell = parent, own

    def __iter__(self) -> Iterator[tuple]:
        messages = iter(self._parent)
        while (rung := self._bell.wait()) != bell.GONE:
            if rung != bell.MESSAGE:
                yield "step", rung == bell.STEP_AND_SURVIVE
            elif (request := next(messages, None)) is None:
                return
            else:
                yield request

    def reply(self, found: Any, crashes: Sequence[Crash]) -> None:
        if found or crashes or not self._bell.is_wired:
            self._parent.send((found, crashes))
            self._bell.ring(bell.MESSAGE)
        else:
            self._bell.ring(bell.DONE)


def _serve(
    line: _Line,
    parcel: Parcel,
    numbers: Sequence[int],
    memory: int | str,
    num_envs: int,
    span: slice,
    seed: list[int],
) -> None:
    source = unpack(parcel, numbers)
    np.random.seed(seed)  # for environments that draw from the global generators
    random.seed(str(seed))
    envs: Any = source.make(span.stop - span.start, span.start)
    envs.crash_advice = ADVICE
    try:
        record = (envs.observed, envs.outcome, envs.spec.allocate_actions(1), *np.zeros((2, 1), bool))
        whole = tree.map_arrays(lambda array: np.broadcast_to(array[0], (num_envs, *array.shape[1:])), record)
        observed, outcome, actions, active, envs.busy = tree.index(shared.attach(memory, whole), span)
        envs.write_into(observed, outcome)
        line.reply({}, ())
        player = None
        for command, survives, *arguments in line:
            info: Any = {}
            envs.crashes = [] if survives else None
            if command == "step":
                info = envs.step(actions, active)
            elif command == "reset":
                envs.set_variants(Mixture(*arguments[0]))
                envs.reset(*map(np.array, arguments[1:]))
            elif command == "control":
                controller, seeds, acts = arguments
                player = player or envs.controlled_by(*controller)
                begun = np.flatnonzero(np.array(seeds) >= 0)
                player.reset(begun, np.array(seeds)[begun])
                info = player.act(observed._replace(acts=np.array(acts)))
            else:
                envs.rebuild(*arguments)
            line.reply(info, envs.crashes or ())
    finally:
        envs.close()
