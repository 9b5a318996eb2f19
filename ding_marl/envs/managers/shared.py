"""The block of memory that the training process and its workers share."""

import mmap
from typing import Any

import numpy as np

from ding_marl.data import tree

_ALIGNMENT = 64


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
