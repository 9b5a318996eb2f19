"""The layout for replaying single steps, each with the steps that its n-step return needs."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ding_marl.data import tree
from ding_marl.data.record import Batch
from ding_marl.data.store import Store


class TransitionSpec(NamedTuple):
    """What a policy wants drawn. A decision is a step on which some agent acts."""

    nstep: int = 1  # decisions in a return
    unroll_len: int | None = None  # for recurrent networks: draw chunks of so many steps, with burn-in


class TransitionStore(Store):
    """Each step is stored once, linked to the rows before and after it in its episode.

    A row with no step is an episode's final observation, or the newest of one that is still running,
    whose step the next rollout fills in. A sample follows the links as far as its returns reach.
    """

    def __init__(self, template: Batch, capacity: int, wanted: TransitionSpec, burn_in: int) -> None:
        self._nstep, self._length = wanted.nstep, wanted.unroll_len or 1
        self._burn_in = burn_in if wanted.unroll_len else 0
        copies = template.memory.shape[1]
        # The spare rows keep an item of each copy however small the capacity is.
        super().__init__(template, capacity + copies * (self._length + 2))
        # 32: the two links, an item's start and its priority.
        self.nbytes = self.size * (self.row_bytes + template.memory[0, 0].nbytes + 32)
        unit = f"chunks of {self._length} steps" if wanted.unroll_len else "transitions"
        self.description = f"{unit} with {wanted.nstep}-step returns"
        self.counts["decisions"] = 0
        self._open = np.full(copies, -1)  # each copy's newest row, if its episode is running

    def allocate(self) -> None:
        super().allocate()
        memory = self._like[2]
        self.memories = np.zeros((self.size, *memory.shape), memory.dtype)
        # Rows' numbers. At an episode's edge, `next` is the row's own and `previous` is -1.
        self.links = {name: np.zeros(self.size, np.int64) for name in ("next", "previous")}
        self.items = {"start": np.zeros(self.size, np.int64)}
        self._decides = np.zeros(self.size, bool)

    def add(self, rollout: Batch) -> None:
        observed, steps = rollout.observed, rollout.steps
        # A resumed environment may have restarted, and then what was open is abandoned.
        resumes = (self._open >= 0) & (observed.clock[0] > 0) & steps.valid[0]
        running = steps.valid[-1] & ~steps.done[-1]
        # Numbered in order of time, so that links only lead to newer rows: finals, then rows, for each t.
        new = np.zeros((len(observed.clock), 2, len(running)), bool)
        new[1:, 0], new[:-1, 1], new[-1, 1] = steps.done, steps.valid, running
        new[0, 1, resumes] = False
        numbers = np.where(new, self.counts["rows"] + new.cumsum().reshape(new.shape) - 1, -1)
        numbers[0, 1, resumes] = self._open[resumes]
        finals, rows = numbers[1:, 0], numbers[:, 1]
        self._advance(int(new.sum()))
        self._open = rows[-1].copy()

        oldest, decides = self._oldest_row(), observed.acts.any(-1)
        held = rows >= oldest
        self._write(rows[held], tree.index(observed, held), decides[held])
        self.memories[rows[held] % self.size] = rollout.memory[held]
        if rollout.final is not None:
            kept = finals[steps.done] >= oldest
            self._write(finals[steps.done][kept], tree.index(rollout.final, kept), True)
        self.links["previous"][numbers[new & (numbers >= oldest)] % self.size] = -1

        stepped, following = held[:-1], np.where(steps.done, finals, rows[1:])
        here, after = rows[:-1][stepped], following[stepped]
        tree.assign(self.rows[1], *self.place((here % self.size, tree.index(steps, stepped))))
        self.links["next"][here % self.size], self.links["previous"][after % self.size] = after, here

        begins = decides[:-1] if self._length == 1 else observed.clock[:-1] % self._length == 0
        if self._length > 1:  # an imagined episode begins at any clock
            begins[0] |= ~resumes
        self._add_items(start=np.sort(rows[:-1][stepped & begins]))
        self.counts["decisions"] += int((stepped & decides[:-1]).sum())

    def items_for(self, batch_size: int) -> int:
        """As many items as hold `batch_size` decisions on average."""
        return max(round(batch_size * self.counts["items"] / max(self.counts["decisions"], 1)), 1)

    def take(self, slots: np.ndarray) -> Batch:
        return next(self.take_each(slots[None]))

    def take_each(self, slots: np.ndarray) -> Iterator[Batch]:
        """The links are followed for all K batches at once, but each batch is copied only in its turn."""
        row, burn_in = self.items["start"][slots], np.zeros(slots.shape, np.int64)
        for _ in range(self._burn_in):
            before = self.links["previous"][row % self.size]
            held = before >= self._oldest_row()
            row, burn_in = np.where(held, before, row), burn_in + held
        row = row % self.size
        rows, to_see = [row], np.full(slots.shape, self._nstep)  # decisions after the item's own steps
        lengths = np.ones(len(slots), np.int64)
        while True:
            row = self.links["next"][row] % self.size
            if not (goes_on := ((to_see > 0) & (row != rows[-1])).any(1)).any():
                break
            to_see -= self._decides[row] & (len(rows) >= burn_in + self._length)
            rows.append(row)
            lengths += goes_on
        for own, length, burned in zip(np.stack(rows, 1), lengths, burn_in):  # own: [T + 1, B]
            yield self._batch(own[:length], self.memories[own[0]], burned)

    def state_dict(self) -> dict[str, Any]:
        used = min(self.counts["rows"], self.size)
        return super().state_dict() | {
            "beside_rows": [array[:used] for array in self._beside_rows()],
            "open": self._open,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        tree.restore(self._beside_rows(), state["beside_rows"], slice(len(state["rows"][0])))
        self._open = state["open"].copy()

    def _beside_rows(self) -> list[np.ndarray]:
        return [self.memories, self._decides, *self.links.values()]

    def _oldest_row(self) -> int:
        return max(self.counts["rows"] - self.size, 0)

    def _write(self, numbers: np.ndarray, observed: Any, decides: Any) -> None:
        """Rows that have no step yet."""
        slots = numbers % self.size
        self._decides[slots], self.links["next"][slots] = decides, numbers
        slots, observed = self.place((slots, observed))
        tree.assign(self.rows[0], slots, observed)
        tree.assign(self.rows[1], slots, [0] * len(tree.arrays(self.rows[1])))
