"""Ending processes, and hearing when this one is asked to stop."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable, Iterator

import psutil

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_DYING_SECONDS = 5


@contextlib.contextmanager
def keeping_signal_handlers() -> Iterator[list[int]]:
    """Put the stop signals' handlers back afterwards. Gives those signals; none off the main thread."""
    on_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in STOP_SIGNALS if on_main}
    try:
        yield list(handlers)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextlib.contextmanager
def handling_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Meanwhile `handler` is called with each stop signal, if this is the main thread."""
    with keeping_signal_handlers() as numbers:
        for number in numbers:
            signal.signal(number, lambda received, _: handler(received))
        yield


def kill_tree(pid: int, spare_root: bool = False) -> None:
    """Kill a process and all its descendants, and wait until they are gone."""
    with contextlib.suppress(psutil.Error):
        root = psutil.Process(pid)
        doomed = root.children(recursive=True) + ([] if spare_root else [root])
        for process in doomed:
            with contextlib.suppress(psutil.Error):
                process.kill()
        deadline = time.monotonic() + _DYING_SECONDS
        while any(map(_is_alive, doomed)) and time.monotonic() < deadline:
            time.sleep(0.01)


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
