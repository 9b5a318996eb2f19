"""Placing and ending processes, and hearing when this one is asked to stop."""

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence

import psutil

_HANG_UP = getattr(signal, "SIGHUP", None)
_DYING_SECONDS = 5


def stop_signals() -> list[int]:
    """Ctrl-C, a scheduler's request, a closed terminal unless under `nohup`, and Windows' Ctrl-Break."""
    names = ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK")
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    return [each for each in numbers if each != _HANG_UP or signal.getsignal(each) != signal.SIG_IGN]


@contextlib.contextmanager
def keeping_signal_handlers() -> Iterator[list[int]]:
    """Put the stop signals' handlers back afterwards. Gives those signals; none off the main thread."""
    on_main = threading.current_thread() is threading.main_thread()
    handlers = {number: signal.getsignal(number) for number in stop_signals() if on_main}
    try:
        yield list(handlers)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextlib.contextmanager
def handling_signals(handler: Callable[[int], None]) -> Iterator[None]:
    """Meanwhile `handler` is called with each stop signal, if this is the main thread."""
    heard: list[int | None] = []

    def hear(number: int, _: object) -> None:
        heard.append(number)
        # A closing terminal sends several hang-ups, perhaps with a SIGTERM, and none of that is impatience.
        if len(heard) == 1 or (number != _HANG_UP and len(heard) - heard.count(_HANG_UP) > 1):
            handler(number)

    with keeping_signal_handlers() as numbers:
        for number in numbers:
            signal.signal(number, hear)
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


def spread_over_cpus(workers: Sequence[int]) -> None:
    """Linux often wakes two workers on one CPU while another idles, or lets the first one that wakes
    displace their parent before it has woken the rest. With a worker for every CPU, binding each to its own
    is even, however many runs share the computer.
    """
    if sys.platform == "linux" and len(cpus := sorted(os.sched_getaffinity(0))) == len(workers) > 1:
        for pid, cpu in zip(workers, cpus):
            with contextlib.suppress(OSError, psutil.Error):
                for thread in psutil.Process(pid).threads():
                    os.sched_setaffinity(thread.id, {cpu})
                    os.sched_setscheduler(thread.id, os.SCHED_BATCH, os.sched_param(0))
