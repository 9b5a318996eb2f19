"""The program of a worker process: step some copies at each request."""

import mmap
import pickle
import random
import signal
import sys

import numpy as np

from ding_marl.children import Parent
from ding_marl.config.sent_files import load_file_modules
from ding_marl.data import tree
from ding_marl.envs.adapted import AdaptedEnvs
from ding_marl.envs.copy_numbers import keep_to
from ding_marl.envs.managers import shared


def main(parent: Parent) -> None:
    # Ctrl-C reaches every process of the terminal, and a scheduler's SIGTERM all of the job.
    # The training process needs its workers to finish the iteration that it will save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)
    path, modules, pickled_source, numbers = parent.receive()
    memory_file, num_envs, span, seed = parent.receive()
    keep_to(numbers)
    sys.path[:] = path
    load_file_modules(modules)
    source = pickle.loads(pickled_source)
    np.random.seed(seed)  # for environments that draw from the global generators
    random.seed(str(seed))
    envs: AdaptedEnvs = source.make(span.stop - span.start, span.start)
    try:
        record = (envs.observed, envs.outcome, envs.spec.allocate_actions(1), np.zeros(1, bool))
        whole = tree.map_arrays(lambda array: np.broadcast_to(array[0], (num_envs, *array.shape[1:])), record)
        with open(memory_file, "r+b") as memory:  # noqa: PTH123 (a name, or an inherited descriptor)
            observed, outcome, actions, active = tree.index(
                shared.lay_out(whole, mmap.mmap(memory.fileno(), 0)), span
            )
        envs.write_into(observed, outcome)
        parent.send(None)
        for command, *arguments in parent:
            if command == "reset":
                envs.reset(*map(np.array, arguments))
            parent.send(envs.step(actions, active) if command == "step" else None)
    finally:
        envs.close()
