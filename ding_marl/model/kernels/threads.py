"""The threads that kernels share their blocks among. They sleep when idle, so they fight with nothing."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import threadpoolctl
import torch

# Work is always summed in this many parts, so that results do not depend on the number of threads.
PARTS = 4
_current = threading.local()
_ALONE = (None, 1)


@contextlib.contextmanager
def kernel_threads(count: int) -> Iterator[None]:
    count = min(count, PARTS)
    with (
        threadpoolctl.threadpool_limits(1, "blas"),
        ThreadPoolExecutor(max(count - 1, 1), initializer=torch.set_flush_denormal, initargs=(True,)) as pool,
    ):
        before, _current.pool = getattr(_current, "pool", _ALONE), (pool, count)
        try:
            yield
        finally:
            _current.pool = before


def run_parts(run: Callable[[int], None], parts: int) -> None:
    """Call `run` with each part's number. Any free thread takes the next, so a late one delays nothing."""
    pool, count = getattr(_current, "pool", _ALONE)
    if pool is None or min(count, parts) == 1:
        for part in range(parts):
            run(part)
        return
    waiting = iter(range(parts))

    def work() -> None:
        for part in waiting:
            run(part)

    others = [pool.submit(work) for _ in range(1, min(count, parts))]
    work()
    for other in others:
        if not other.cancel():
            other.result()
