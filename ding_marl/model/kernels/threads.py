"""The threads that kernels share their blocks among. They sleep when idle, so they fight with nothing."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import scipy.linalg.cython_blas  # noqa: F401  the BLAS that numba calls, which must be loaded to be limited
import threadpoolctl
import torch

# Work is always summed in this many parts, so that results do not depend on the number of threads.
PARTS = 4
_current = threading.local()


@contextlib.contextmanager
def kernel_threads(count: int) -> Iterator[None]:
    count = max(divisor for divisor in (1, 2, 4) if divisor <= count)
    with (
        threadpoolctl.threadpool_limits(1, "blas"),
        ThreadPoolExecutor(max(count - 1, 1), initializer=torch.set_flush_denormal, initargs=(True,)) as pool,
    ):
        _current.pool = (pool, count)
        try:
            yield
        finally:
            del _current.pool


def run_parts(run: Callable[[int], None], parts: int) -> None:
    pool, count = getattr(_current, "pool", (None, 1))

    def run_share(share: int) -> None:
        for part in range(share, parts, count):
            run(part)

    others = [pool.submit(run_share, share) for share in range(1, min(count, parts))] if pool else []
    run_share(0)
    for other in others:
        other.result()
