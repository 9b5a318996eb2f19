"""Settings of the whole process, which a run borrows and gives back."""

import atexit
import contextlib
import ctypes
import os
import platform
import random
import sys
from collections.abc import Callable, Iterator

import numpy as np
import torch

from ding_marl.errors import Forgiving, Interrupted
from ding_marl.model.precision import flush_denormals
from ding_marl.processes import handling_signals


def abandon(resources: contextlib.ExitStack, settings: contextlib.ExitStack) -> None:
    """Release what a run that was never closed holds, but keep `settings` until the program ends. Garbage is
    collected at any moment, and putting those back then would reseed whichever run is going on.
    """
    atexit.register(settings.pop_all().close)
    resources.close()


@contextlib.contextmanager
def seeded_globals(seed: int) -> Iterator[None]:
    """Seed the global generators, for initial weights and for users' environments that draw from them."""
    before = np.random.get_state(), random.getstate()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed % 2**32)
        random.seed(int(seed))
        try:
            yield
        finally:
            np.random.set_state(before[0])
            random.setstate(before[1])


@contextlib.contextmanager
def fast_arithmetic() -> Iterator[None]:
    """Treat denormal numbers, which are slow, as zero; and stop paying page faults for new tensors."""
    if platform.libc_ver()[0] == "glibc":
        # Freed memory stays in the process for reuse. glibc has no call that reads these back.
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for setting, size in ((trim_threshold, 2**28), (top_pad, 2**22), (mmap_threshold, 2**25)):
            ctypes.CDLL(None).mallopt(setting, size)
    flushing = float(torch.tensor(1e-30, dtype=torch.float32) * 1e-10) == 0
    flush_denormals()
    try:
        yield
    finally:
        torch.set_flush_denormal(flushing)


@contextlib.contextmanager
def deferring_signals() -> Iterator[list[int]]:
    """Collect the stop signals, so that the iteration can end and be saved. A second one acts at once."""
    received: list[int] = []
    streams: dict[str, Forgiving] = {}

    def defer(number: int) -> None:
        if received:
            raise Interrupted("Stopped at once. The last checkpoint is intact.", number)
        received.append(number)
        # Ctrl-C also ends a `tee`, and then any `print` in the environment would end the iteration.
        for name in ("stdout", "stderr"):
            setattr(sys, name, streams.setdefault(name, Forgiving(getattr(sys, name))))
        with contextlib.suppress(OSError):  # not print, which the handler may have interrupted
            os.write(2, b"\nStopping after this iteration; signal again to quit without saving.\n")

    try:
        with handling_signals(defer):
            yield received
    finally:
        for name, forgiving in streams.items():
            if getattr(sys, name) is forgiving:
                setattr(sys, name, forgiving.stream)


@contextlib.contextmanager
def timing_compilation() -> Iterator[Callable[[], float]]:
    """Gives a function that tells how many seconds numba has since spent compiling, or loading its cache."""
    if "numba" not in sys.modules:
        yield lambda: 0.0
        return
    from numba.core import event

    timer = event.TimingListener()
    with event.install_listener("numba:compiler_lock", timer):
        yield lambda: timer.duration if timer.done else 0.0
