"""The block of memory that the training process and its workers share."""

import contextlib
import mmap
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ding_marl.data import tree

_ALIGNMENT = 64


@contextlib.contextmanager
def block(record: Any) -> Iterator[tuple[int | str, Any]]:
    """What a worker opens, which is a descriptor to inherit or else a name, and a shared copy of `record`."""
    # A mapped file, since multiprocessing's shared memory starts a helper process that outlives the run.
    handle, name = tempfile.mkstemp(
        prefix="ding-marl-", dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    )
    # Where workers can inherit the open file it needs no name, so even a killed run leaves nothing.
    inherited = os.name == "posix"
    try:
        if inherited:
            Path(name).unlink()
        with os.fdopen(handle, "r+b", closefd=False) as file:
            file.write(bytes(size_of(record)))  # written, so that a full device fails here
            file.flush()
            views = lay_out(record, mmap.mmap(file.fileno(), 0))
        tree.assign(views, ..., record)
        yield handle if inherited else name, views
    finally:
        os.close(handle)
        if not inherited:
            with contextlib.suppress(OSError):  # Windows refuses while it is mapped
                Path(name).unlink()


def size_of(record: Any) -> int:
    return sum(_padded(array.nbytes) for array in tree.arrays(record))


def lay_out(record: Any, memory: mmap.mmap) -> Any:
    """A record like `record` whose arrays lie in `memory`."""
    views, offset = [], 0
    for array in tree.arrays(record):
        views.append(np.ndarray(array.shape, array.dtype, memory, offset))
        offset += _padded(array.nbytes)
    return tree.refill(record, views)


def _padded(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT
