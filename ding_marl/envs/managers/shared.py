"""The block of memory that the training process and its workers share."""

import contextlib
import mmap
import os
import sys
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any

import numpy as np

from ding_marl.data import tree

_ALIGNMENT = 64
_NAMED = sys.platform == "win32"


@contextlib.contextmanager
def block(record: Any) -> Iterator[tuple[int | str, Any]]:
    """What a worker attaches to, and a shared copy of `record`. Even a killed run leaves nothing behind.

    That is a descriptor to inherit, of a file with no name. Windows cannot remove a file that is mapped, so
    there it is the name of memory with no file. multiprocessing's own would start a process that outlives
    the run.
    """
    with contextlib.ExitStack() as stack:
        memory: int | str = f"ding-marl-{uuid.uuid4().hex}"
        if not _NAMED:
            folder = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
            file = stack.enter_context(tempfile.TemporaryFile(prefix="ding-marl-", dir=folder))
            file.write(bytes(size_of(record)))  # written, so that a full device fails here
            file.flush()
            memory = file.fileno()
        views = attach(memory, record)
        tree.assign(views, ..., record)
        yield memory, views


def attach(memory: int | str, record: Any) -> Any:
    """A record like `record` whose arrays lie in the block."""
    if isinstance(memory, str):
        named: dict[str, Any] = {"tagname": memory}
        return lay_out(record, mmap.mmap(-1, size_of(record), **named))
    return lay_out(record, mmap.mmap(memory, 0))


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
