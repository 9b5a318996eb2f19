"""The program of a worker process: step some copies at each request."""

import random
import signal
from typing import Any

import numpy as np

from ding_marl.children import Parent
from ding_marl.data import tree
from ding_marl.envs.managers import shared
from ding_marl.envs.managers.sending import unpack
from ding_marl.envs.restarts import ADVICE
from ding_marl.envs.variants import Mixture
from ding_marl.processes import stop_signals


def main(parent: Parent) -> None:
    # On Windows Ctrl-C reaches every process of the terminal, and a scheduler's SIGTERM all of the job.
    # The training process needs its workers to finish the iteration that it will save.
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN if number == signal.SIGINT else lambda *_: None)
    parcel, numbers, memory, num_envs, span, seed = parent.receive()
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
        parent.send(None)
        player = None
        for command, survives, *arguments in parent:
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
            parent.send((info, envs.crashes or ()))
    finally:
        envs.close()
