"""Settings of the whole process, which a run borrows and gives back."""

import contextlib
import ctypes
import platform
import random
from collections.abc import Iterator

import numpy as np
import torch

from ding_marl.machine import cpu_allowance
from ding_marl.policy import Policy

_MOST_PIXELS_FOR_ONE_THREAD = 3000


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
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def training_threads(count: int | None, policy: Policy) -> Iterator[int]:
    """Give the threads to the kernels or to PyTorch, whichever has the work, since two pools would fight.

    PyTorch's threads spin while idle. On small networks they gain little, and lose much if another
    program wants the cores, so by default it gets more than one only for large images.
    """
    spec = policy.spec
    codecs = [group.observation for group in spec.groups] + ([spec.state] if spec.state else [])
    large = (
        sum(int(np.prod(part.shape)) for codec in codecs for part in codec.parts[1:])
        > _MOST_PIXELS_FOR_ONE_THREAD
    )
    covered = getattr(policy.acting.network, "fused", None) is not None and not large
    count = count or min(cpu_allowance(), 8 if large else 4 if covered else 1)
    with contextlib.ExitStack() as stack:
        if policy.fused:
            from ding_marl.model.kernels.threads import kernel_threads

            stack.enter_context(kernel_threads(count if covered else 1))
        stack.enter_context(torch_threads(1 if covered else count))
        yield count


@contextlib.contextmanager
def fast_arithmetic() -> Iterator[None]:
    """Treat denormal numbers, which are slow, as zero; and stop paying page faults for new tensors."""
    if platform.libc_ver()[0] == "glibc":
        # Freed memory stays in the process for reuse. glibc has no call that reads these back.
        trim_threshold, top_pad, mmap_threshold = -1, -2, -3
        for setting, size in ((trim_threshold, 2**28), (top_pad, 2**22), (mmap_threshold, 2**25)):
            ctypes.CDLL(None).mallopt(setting, size)
    flushing = float(torch.tensor(1e-30) * 1e-10) == 0
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(flushing)
