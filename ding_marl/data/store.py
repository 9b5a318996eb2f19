"""What the two layouts of a replay share: a ring of rows, and a ring of the items that can be drawn."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ding_marl.data import tree
from ding_marl.data.record import Batch, Observed, Steps


class Store(ABC):
    """Rows and items are numbered from the start of the run; a number modulo its ring's size is its slot.

    An item uses no row older than its `start`, and is forgotten when that row is overwritten.
    """

    nbytes: int  # known before `allocate`
    description: str  # of an item, for people
    items: dict[str, np.ndarray]
    place: Callable[[Any], Any]

    def __init__(self, template: Batch, size: int) -> None:
        self.size, self.row_bytes = size, row_bytes(template)
        self.counts = {"rows": 0, "items": 0, "oldest": 0}
        self.place = lambda record: record
        self._like = tree.index((template.observed, template.steps, template.memory), (0, 0))

    def allocate(self) -> None:
        self.rows: tuple[Observed, Steps] = tree.map_arrays(
            lambda array: np.zeros((self.size, *array.shape), array.dtype), self._like[:2]
        )

    @abstractmethod
    def add(self, rollout: Batch) -> None: ...

    @abstractmethod
    def take(self, slots: np.ndarray) -> Batch:
        """The items in `slots`, as sequences padded to the longest."""

    def take_each(self, slots: np.ndarray) -> Iterator[Batch]:
        """As `take`, for each row of `slots` [K, B]. The store must not change meanwhile."""
        return map(self.take, slots)

    def items_for(self, batch_size: int) -> int:
        return batch_size

    def slots(self, first: int, end: int) -> np.ndarray:
        return np.arange(first, end) % len(self.items["start"])

    def state_dict(self) -> dict[str, Any]:
        used = min(self.counts["rows"], self.size)
        rows = [array[:used] for array in tree.arrays(self.rows)]
        return {"rows": rows, "items": self.items, "counts": self.counts}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        used = len(state["rows"][0])
        for start in range(0, used, 1024):  # in pieces, so that a GPU never holds two copies
            rows = slice(start, min(start + 1024, used))
            tree.restore(self.rows, self.place(tree.index(state["rows"], rows)), rows)
        tree.restore(self.items, [state["items"][name] for name in self.items])
        self.counts = dict(state["counts"])

    def _advance(self, rows: int) -> None:
        """Count `rows` new rows, and forget the items whose rows they replace."""
        starts, counts = self.items["start"], self.counts
        counts["rows"] += rows
        # Starts rise, and each item has its own, so no more than `rows` can go.
        oldest = self.slots(counts["oldest"], min(counts["oldest"] + rows, counts["items"]))
        counts["oldest"] += int((starts[oldest] < counts["rows"] - self.size).sum())

    def _add_items(self, **values: np.ndarray) -> None:
        first = self.counts["items"]
        self.counts["items"] += len(values["start"])
        slots = self.slots(first, self.counts["items"])
        for name, column in values.items():
            self.items[name][slots] = column

    def _batch(self, rows: np.ndarray, memory: np.ndarray, burn_in: np.ndarray) -> Batch:
        """`rows` [T + 1, B] are slots, and `memory` is [B, N, M]."""
        rows, memory, burn_in = self.place((rows, memory[None], burn_in))
        return Batch(_take(self.rows[0], rows), _take(self.rows[1], rows[:-1]), memory, burn_in=burn_in)


def row_bytes(template: Batch) -> int:
    return sum(array[0, 0].nbytes for array in tree.arrays((template.observed, template.steps)))


def _take(record: tree.Tree, rows: Any) -> tree.Tree:
    if isinstance(rows, np.ndarray):  # several times faster than indexing
        return tree.map_arrays(lambda array: array.take(rows, axis=0), record)
    return tree.index(record, rows)
