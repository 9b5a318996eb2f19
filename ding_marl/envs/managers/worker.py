"""The program of a worker process: step some copies whenever standard input says so."""

import mmap
import os
import pickle
import queue
import random
import signal
import sys
import threading
import time
import traceback
from typing import IO, Any

import numpy as np

from ding_marl.config.imports import describe_with_traceback
from ding_marl.config.sent_files import load_file_modules
from ding_marl.data import tree
from ding_marl.envs.adapted import AdaptedEnvs
from ding_marl.envs.managers import shared

_GRACE_SECONDS = 5


def main() -> None:
    # Ctrl-C reaches every process of the terminal, and a scheduler's SIGTERM all of the job.
    # The training process needs its workers to finish the iteration that it will save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: None)
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what an environment prints must not land among the replies
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    pipe = os.fdopen(os.dup(0), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # nor may it, or a program that it starts, read the requests
    threading.Thread(target=_listen, args=(pipe, requests, replies), daemon=True).start()
    try:
        _serve(requests, replies)
    except Exception as error:
        shared.send(replies, ("raised", describe_with_traceback(error)))


def _serve(requests: queue.SimpleQueue, replies: IO[bytes]) -> None:
    path, modules, pickled_source, memory_file, num_envs, span, seed = requests.get()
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
        shared.send(replies, ("ok", None))
        for command, *arguments in iter(requests.get, None):
            if command == "reset":
                envs.reset(*map(np.array, arguments))
            shared.send(replies, ("ok", envs.step(actions, active) if command == "step" else None))
    finally:
        envs.close()


def _listen(pipe: IO[bytes], requests: queue.SimpleQueue, replies: IO[bytes]) -> None:
    """Runs beside the environments, so that a stuck one can be located and cannot outlive the run."""
    try:
        while True:
            request = pickle.load(pipe)
            if request == ("where",):
                frame = sys._current_frames()[threading.main_thread().ident or 0]
                shared.send(replies, ("stuck", "".join(traceback.format_stack(frame, limit=4))))
            else:
                requests.put(request)
    except (EOFError, OSError, pickle.UnpicklingError):
        requests.put(None)
        time.sleep(_GRACE_SECONDS)
        os._exit(1)
