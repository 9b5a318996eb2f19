"""Replay of whole episodes, or of chunks where episodes are long."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ding_marl.config import Component, option
from ding_marl.data import tree
from ding_marl.data.chunker import Chunker
from ding_marl.data.record import Batch, Observed, Steps
from ding_marl.errors import ConfigError
from ding_marl.machine import format_bytes, free_memory
from ding_marl.registry import BUFFER_REGISTRY

_DEFAULT_STEPS = 100_000
_DEFAULT_BYTES = 2 * 2**30


class ReplayOptions(Component):
    replay_buffer_size: int | None = option(
        None, "Capacity in steps. Default: 100,000, or fewer if they would take over 2 GiB.", ge=1
    )
    burn_in: int = option(8, "Steps replayed before a chunk to refresh the recurrent state.", ge=0)


@BUFFER_REGISTRY.register("uniform")
class Replay:
    """A ring of rows in which each sequence lies whole: its steps, then the row that follows them."""

    Options: type[ReplayOptions] = ReplayOptions

    def __init__(self, options: Any, template: Batch, chunk_len: int, seed: np.random.SeedSequence) -> None:
        """`template` is any rollout of this team; only its shapes and dtypes are read."""
        self.options = options
        row = tree.index((template.observed, template.steps), (0, 0))
        memory = template.memory[0, 0]
        row_bytes = sum(array.nbytes for array in tree.arrays(row))
        self.capacity = options.replay_buffer_size or max(min(_DEFAULT_STEPS, _DEFAULT_BYTES // row_bytes), 1)
        self._chunker = Chunker(chunk_len, options.burn_in if memory.size else 0)
        # The spare rows let the longest sequence fit however small the capacity is.
        self._size = self.capacity + self._chunker.longest + 1
        # Only a chunk that continues an episode needs a stored memory, and a full chunk precedes each.
        memory_slots = self._size // chunk_len + template.memory.shape[1] + 2
        # 20: five 8-byte entries for each sequence, of which there is at most one in two rows.
        self.nbytes = self._size * (row_bytes + 20) + memory_slots * memory.nbytes
        self._check_fits()
        self._rows: tuple[Observed, Steps] = tree.map_arrays(
            lambda array: np.zeros((self._size, *array.shape), array.dtype), row
        )
        self._memories = np.zeros((memory_slots + 1, *memory.shape), memory.dtype)  # the last stays zero
        # One entry a sequence, in a ring of its own; each takes two rows at least.
        self._items = {
            name: np.zeros(self._size // 2 + 1, np.int64) for name in ("start", "length", "burn_in", "memory")
        }
        self._counts = {"rows": 0, "items": 0, "oldest": 0, "memories": 0}
        self._rng = np.random.default_rng(seed)
        self._place: Callable[[Any], Any] = lambda record: record

    def keep_on(self, place: Callable[[Any], Any]) -> None:
        """Keep the rows where `place` puts a record of NumPy arrays, such as on a GPU."""
        self._place, self._rows = place, place(self._rows)

    def __len__(self) -> int:
        """Sequences held."""
        return self._counts["items"] - self._counts["oldest"]

    def add(self, rollout: Batch) -> None:
        for chunks in self._chunker.cut(rollout, most_rows=self._size):
            counts, items = self._counts, self._items
            rows = chunks.length + 1
            starts = counts["rows"] + np.cumsum(rows) - rows
            counts["rows"] += int(rows.sum())
            self._forget_before(counts["rows"] - self._size)
            tree.assign(
                self._rows, *self._place((np.arange(starts[0], counts["rows"]) % self._size, chunks.rows))
            )

            memory_slot = np.full(len(rows), -1)
            continuing = np.flatnonzero(chunks.continues)
            memory_slot[continuing] = (counts["memories"] + np.arange(len(continuing))) % (
                len(self._memories) - 1
            )
            self._memories[memory_slot[continuing]] = chunks.memory[continuing]
            counts["memories"] += len(continuing)

            slots = self._slots(counts["items"], counts["items"] + len(rows))
            items["start"][slots], items["length"][slots] = starts, chunks.length
            items["burn_in"][slots], items["memory"][slots] = chunks.burn_in, memory_slot
            counts["items"] += len(rows)
            self._added(slots)

    def sample(self, size: int, env_step: int) -> Batch:
        """`size` sequences, drawn with replacement and padded to the longest."""
        self._sampled, weight = self._draw(size, env_step)
        start, length, burn_in, memory = (values[self._sampled] for values in self._items.values())
        time = np.arange(length.max() + 1)[:, None]
        rows = (start + np.minimum(time, length)) % self._size  # [T + 1, B]; padding repeats the last row
        rows, memory, weight, burn_in = self._place((rows, self._memories[memory][None], weight, burn_in))
        observed, steps = _take(self._rows[0], rows), _take(self._rows[1], rows[:-1])
        return Batch(observed, steps, memory, weight=weight, burn_in=burn_in)

    def report(self, errors: Any) -> None:
        """Take note of the mean absolute TD error of each sequence of the last sample."""

    def state_dict(self) -> dict[str, Any]:
        used = min(self._counts["rows"], self._size)
        return {
            "rows": [array[:used] for array in tree.arrays(self._rows)],
            "memories": self._memories,
            "items": self._items,
            "counts": self._counts,
            "rng": self._rng.bit_generator.state,
            "chunker": self._chunker.state_dict(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        used = len(state["rows"][0])
        for start in range(0, used, 1024):  # in pieces, so that a GPU never holds two copies
            rows = slice(start, min(start + 1024, used))
            tree.assign(self._rows, rows, self._place(tree.index(state["rows"], rows)))
        self._memories[:] = state["memories"]
        for name, values in self._items.items():
            values[:] = state["items"][name]
        self._counts = dict(state["counts"])
        self._rng.bit_generator.state = state["rng"]
        self._chunker.load_state_dict(state["chunker"], self._rows)

    def _draw(self, size: int, env_step: int) -> tuple[np.ndarray, np.ndarray]:
        numbers = self._rng.integers(self._counts["oldest"], self._counts["items"], size)
        return numbers % len(self._items["start"]), np.ones(size, np.float32)

    def _added(self, slots: np.ndarray) -> None:
        """Take note of new sequences."""

    def _slots(self, first: int, end: int) -> np.ndarray:
        return np.arange(first, end) % len(self._items["start"])

    def _forget_before(self, row: int) -> None:
        starts, counts = self._items["start"], self._counts
        while counts["oldest"] < counts["items"] and starts[counts["oldest"] % len(starts)] < row:
            counts["oldest"] += 1

    def _check_fits(self) -> None:
        available = free_memory()
        if self.nbytes > 0.9 * available:
            raise ConfigError(
                f"A replay of {self.capacity:,} steps needs {self.nbytes:,} bytes "
                f"({format_bytes(self.nbytes)}), "
                f"but only {format_bytes(available)} of memory is free. Lower "
                "policy.other.replay_buffer.replay_buffer_size to "
                f"{int(self.capacity * 0.5 * available / self.nbytes):,} or less."
            )


def _take(record: tree.Tree, rows: Any) -> tree.Tree:
    if isinstance(rows, np.ndarray):  # several times faster than indexing
        return tree.map_arrays(lambda array: array.take(rows, axis=0), record)
    return tree.index(record, rows)


class PrioritizedOptions(ReplayOptions):
    alpha: float = option(0.6, "How strongly priority follows the TD error; 0 is uniform.", ge=0, le=1)
    beta: float = option(0.4, "Exponent of the importance weights at the start.", ge=0, le=1)
    anneal_step: int = option(100_000, "Steps over which `beta` rises to 1.", ge=1)


@BUFFER_REGISTRY.register("prioritized")
class PrioritizedReplay(Replay):
    """Draws a sequence in proportion to its TD error to the power alpha (Schaul et al., 2016)."""

    Options = PrioritizedOptions

    def __init__(self, options: Any, template: Batch, chunk_len: int, seed: np.random.SeedSequence) -> None:
        super().__init__(options, template, chunk_len, seed)
        self._priority = np.zeros(len(self._items["start"]))

    def report(self, errors: Any) -> None:
        self._priority[self._sampled] = (np.array(errors.tolist()) + 1e-3) ** self.options.alpha

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"priority": self._priority}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._priority[:] = state["priority"]

    def _added(self, slots: np.ndarray) -> None:
        self._priority[slots] = self._priority.max() or 1.0  # so that each is soon seen once

    def _draw(self, size: int, env_step: int) -> tuple[np.ndarray, np.ndarray]:
        held = self._slots(self._counts["oldest"], self._counts["items"])
        priority = self._priority[held]
        drawn = self._rng.choice(len(held), size, p=priority / priority.sum())
        beta = np.interp(env_step, [0, self.options.anneal_step], [self.options.beta, 1.0])
        weight = priority[drawn] ** -beta
        return held[drawn], (weight / weight.max()).astype(np.float32)
