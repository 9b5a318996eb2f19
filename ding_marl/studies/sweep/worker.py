"""The program of a sweep's process: train one run, and save and stop if standard input closes."""

import os
import pickle
import signal
import sys
import threading
import time
import traceback
from typing import Any

from ding_marl.errors import DingMarlError
from ding_marl.processes import STOP_SIGNALS, kill_tree

GRACE_SECONDS = 60  # to end the iteration and save it
FAILURE = "error: "


def main() -> None:
    # Moved aside, so that neither the environment nor a program that it starts reads from the sweep.
    pipe = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    stop = _StopOnce()
    try:
        with os.fdopen(pipe, "rb", closefd=False) as orders:
            sys.path[:], modules, job, path = pickle.load(orders)
        threading.Thread(target=_stop_when_closed, args=(pipe,), daemon=True).start()
        _train(modules, job, path, stop)
    except KeyboardInterrupt as error:
        _fail(str(error) or "Stopped by a signal before it trained.")
    except DingMarlError as error:
        if error.__cause__ is not None:
            traceback.print_exception(error.__cause__)
        _fail(str(error))
    except Exception as error:
        traceback.print_exc()
        _fail(f"{type(error).__name__}: {error}")


class _StopOnce:
    """Passes on only the first request to stop.

    Ctrl-C reaches this process from the terminal and again from the sweep, and the training
    loop would take the second as an order to quit without saving.
    """

    def __init__(self) -> None:
        self._asked = False
        self._handler: Any = signal.default_int_handler
        self._listen()

    def start(self, _: object) -> None:
        """As a stage, it is started once the training loop has put in its own handler."""
        self._handler = signal.getsignal(signal.SIGTERM)
        self._listen()
        if self._asked:  # the environment swallowed an earlier interruption
            self._handler(signal.SIGTERM, None)

    def __call__(self, _: object) -> None:
        """Nothing is needed between iterations."""

    def _listen(self) -> None:
        for number in STOP_SIGNALS:
            signal.signal(number, self._pass_on)

    def _pass_on(self, number: int, frame: object) -> None:
        if not self._asked:
            self._asked = True
            self._handler(number, frame)


def _train(modules: dict[str, str], job: bytes, path: str, stop: _StopOnce) -> None:
    from ding_marl.config.sent_files import load_file_modules
    from ding_marl.registry import REGISTRIES
    from ding_marl.runs.folder import RunFolder
    from ding_marl.training.trainer import resume, serial_pipeline

    load_file_modules(modules)
    values, env_fn, model, parts = pickle.loads(job)
    for registry in REGISTRIES:
        for name, part in parts.get(registry.kind, {}).items():
            if name not in registry:
                registry.register(name)(part)
    if RunFolder(path).holds_a_run():
        resume(path, values["max_env_step"], model, env_fn, stages=[stop])
    else:
        serial_pipeline(values, model=model, env_fn=env_fn, stages=[stop], out_dir=path)


def _stop_when_closed(pipe: int) -> None:
    """The sweep closes the pipe to ask for a stop, and the system closes it if the sweep dies."""
    os.read(pipe, 1)
    signal.raise_signal(signal.SIGTERM)
    time.sleep(GRACE_SECONDS)
    kill_tree(os.getpid())


def _fail(message: str) -> None:
    sys.exit(f"\n{FAILURE}{message}")
