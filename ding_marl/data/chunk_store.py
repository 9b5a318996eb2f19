"""The layout for replaying whole episodes, or chunks where episodes are long."""

from typing import Any

import numpy as np

from ding_marl.data import tree
from ding_marl.data.chunker import Chunker
from ding_marl.data.record import Batch
from ding_marl.data.store import Store


class ChunkStore(Store):
    """Each sequence lies whole in the ring: its steps, then the row that follows them."""

    def __init__(self, template: Batch, capacity: int, chunk_len: int, burn_in: int) -> None:
        memory = template.memory[0, 0]
        self._chunker = Chunker(chunk_len, burn_in if memory.size else 0)
        # The spare rows let the longest sequence fit however small the capacity is.
        super().__init__(template, capacity + self._chunker.longest + 1)
        # Only a chunk that continues an episode needs a stored memory, and a full chunk precedes each.
        self._memory_slots = self.size // chunk_len + template.memory.shape[1] + 2
        # 20: five 8-byte entries for each sequence, of which there is at most one in two rows.
        self.nbytes = self.size * (self.row_bytes + 20) + self._memory_slots * memory.nbytes
        self.description = f"episodes over {chunk_len} steps in chunks"
        self.counts["memories"] = 0

    def allocate(self) -> None:
        super().allocate()
        memory = self._like[2]
        self.memories = np.zeros((self._memory_slots + 1, *memory.shape), memory.dtype)  # the last stays zero
        self.items = {
            name: np.zeros(self.size // 2 + 1, np.int64) for name in ("start", "length", "burn_in", "memory")
        }

    def add(self, rollout: Batch) -> None:
        counts = self.counts
        for chunks in self._chunker.cut(rollout, most_rows=self.size):
            rows = chunks.length + 1
            starts = counts["rows"] + np.cumsum(rows) - rows
            self._advance(int(rows.sum()))
            first, count = int(starts[0]) % self.size, counts["rows"] - int(starts[0])
            wraps = first + count > self.size
            slots = (
                self.place((first + np.arange(count)) % self.size) if wraps else slice(first, first + count)
            )
            tree.assign(self.rows, slots, self.place(chunks.rows))

            memory_slot = np.full(len(rows), -1)
            continuing = np.flatnonzero(chunks.continues)
            memory_slot[continuing] = (counts["memories"] + np.arange(len(continuing))) % self._memory_slots
            self.memories[memory_slot[continuing]] = chunks.memory[continuing]
            counts["memories"] += len(continuing)
            self._add_items(start=starts, length=chunks.length, burn_in=chunks.burn_in, memory=memory_slot)

    def take(self, slots: np.ndarray) -> Batch:
        start, length, burn_in, memory = (values[slots] for values in self.items.values())
        time = np.arange(length.max() + 1)[:, None]
        rows = (start + np.minimum(time, length)) % self.size  # padding repeats the last row
        return self._batch(rows, self.memories[memory], burn_in)

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"memories": self.memories, "chunker": self._chunker.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        tree.restore(self.memories, [state["memories"]])
        self._chunker.load_state_dict(state["chunker"], self.rows)
