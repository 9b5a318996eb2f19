"""The program of a sweep's process: train one run, and save and stop when asked."""

import pickle
import signal
import sys
import threading
import traceback
from typing import Any

from ding_marl.children import Parent
from ding_marl.errors import DingMarlError
from ding_marl.processes import STOP_SIGNALS

GRACE_SECONDS = 60  # to end the iteration and save it


def main(parent: Parent) -> None:
    """If the run fails, the reply is its message."""
    stop = _StopOnce()
    try:
        sys.path[:], modules, job, path = parent.receive()
        threading.Thread(target=_signal_when_asked, args=(parent,), daemon=True).start()
        _train(modules, job, path, stop)
        return
    except KeyboardInterrupt as error:
        message = str(error) or "Stopped by a signal before it trained."
    except DingMarlError as error:
        if error.__cause__ is not None:
            traceback.print_exception(error.__cause__)
        message = str(error)
    except Exception as error:
        traceback.print_exc()
        message = f"{type(error).__name__}: {error}"
    parent.send(message)
    sys.exit(f"\nerror: {message}")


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


def _signal_when_asked(parent: Parent) -> None:
    parent.asked_to_stop.wait()
    signal.raise_signal(signal.SIGTERM)
