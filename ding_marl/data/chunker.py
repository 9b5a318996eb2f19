"""Cutting a stream of rollouts into the sequences that a replay stores."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ding_marl.data import tree
from ding_marl.data.record import Batch, Observed, Steps


class Chunks(NamedTuple):
    """K sequences, laid end to end. Each has `length` steps and then the row that follows them."""

    rows: tuple[Observed, Steps]  # [sum(length + 1)]
    length: np.ndarray  # [K], burn-in included
    burn_in: np.ndarray  # [K]
    continues: np.ndarray  # [K] it does not begin at its episode's first step
    memory: np.ndarray  # [K, N, M] the recurrent state at its first row


class _Span(NamedTuple):
    env: int
    first: int  # where the burn-in begins
    start: int
    end: int


class Chunker:
    """Holds each environment's unfinished chunk until its episode ends or it is `chunk_len` long."""

    def __init__(self, chunk_len: int, burn_in: int) -> None:
        self._chunk_len, self._burn_in = chunk_len, burn_in
        # The overlap also reaches back to the last decision of a waiting agent, within this bound.
        self._most_overlap = max(burn_in, 4 * chunk_len)
        self.longest = chunk_len + self._most_overlap
        self._held: tuple[Observed, Steps, np.ndarray] | None = None  # [t, B] rows not yet stored
        self._open: list[list[int]] = []  # per environment, `first` and `start` of its unfinished chunk

    def cut(self, rollout: Batch, most_rows: int) -> Iterator[Chunks]:
        """The chunks that `rollout` completes, in portions of at most `most_rows` rows."""
        observed, steps, memory = rollout.observed, rollout.steps, rollout.memory
        if self._held is None:
            self._open = [[0, 0] for _ in range(steps.done.shape[1])]
        elif len(self._held[2]):
            observed, steps, memory = tree.map_arrays(
                lambda old, new: np.concatenate([old, new]), self._held, (observed, steps, memory)
            )
        total, copies = steps.done.shape
        held = total - len(rollout.steps.done)
        spans = sorted(self._find_spans(observed, steps, held), key=lambda span: span.end)
        final_index = np.full(steps.done.shape, -1)  # where each episode's end is in `rollout.final`
        final_index[held:][rollout.steps.done] = np.arange(rollout.steps.done.sum())
        portion = max(most_rows // (max((span.end - span.first for span in spans), default=0) + 1), 1)
        for begin in range(0, len(spans), portion):
            env, first, start, end = np.array(spans[begin : begin + portion]).T
            count = end - first + 1
            last = np.cumsum(count) - 1
            time, column = np.arange(last[-1] + 1) + (end - last).repeat(count), env.repeat(count)
            rows = _take(observed, time * copies + column)
            ending = final_index[end - 1, env]
            if rollout.final is not None:
                at, ended = last[ending >= 0], ending[ending >= 0]
                for array, final in zip(tree.arrays(rows), tree.arrays(rollout.final), strict=True):
                    array[at] = final.take(ended, 0)
            row_steps = _take(steps, np.minimum(time, total - 1) * copies + column)
            for array in tree.arrays(row_steps):
                array[last] = 0
            continues = observed.clock[first, env] > 0
            yield Chunks((rows, row_steps), end - first, start - first, continues, memory[first, env])
        keep = min(first for first, _ in self._open)
        self._open = [[first - keep, start - keep] for first, start in self._open]
        if self._held is None or held or keep < total:
            self._held = tree.map_arrays(lambda x: x[keep:total].copy(), (observed, steps, memory))

    def state_dict(self) -> dict[str, Any]:
        return {"held": tree.arrays(self._held), "open": self._open}

    def load_state_dict(self, state: dict[str, Any], like: tuple[Observed, Steps]) -> None:
        self._held = tree.refill((*like, np.zeros(0)), state["held"]) if state["held"] else None
        self._open = state["open"]

    def _find_spans(self, observed: Observed, steps: Steps, held: int) -> Iterator[_Span]:
        total, clocks = len(steps.done), observed.clock[held].tolist()
        ends_of: list[list[int]] = [[] for _ in self._open]
        for time, env in zip(*(each.tolist() for each in steps.done.nonzero())):
            ends_of[env].append(time + 1)
        for env, (first, start) in enumerate(self._open):
            if clocks[env] == 0:
                first = start = held  # anything still open was abandoned: a resumed environment restarted
            ends = [end for end in ends_of[env] if end > start]
            for end in [*ends, None]:
                if end is None and start < total and not steps.valid[start, env]:
                    first = start = total  # the environment idled after its last episode
                while start + self._chunk_len < (total + 1 if end is None else end):
                    cut = start + self._chunk_len
                    yield _Span(env, first, start, cut)
                    first, start = self._overlap(observed, env, first, cut), cut
                if end is not None:
                    yield _Span(env, first, start, end)
                    first = start = end
            self._open[env] = [first, start]

    def _overlap(self, observed: Observed, env: int, earliest: int, cut: int) -> int:
        """Where the chunk that starts at `cut` begins its burn-in."""
        acts = observed.acts[earliest:cut, env]
        waiting = observed.alive[cut, env] & ~observed.acts[cut, env] & acts.any(0)
        back = max(self._burn_in, 1 + int(acts[::-1].argmax(0)[waiting].max(initial=-1)))
        return max(cut - min(back, self._most_overlap), earliest)


def _take(record: tree.Tree, places: np.ndarray) -> tree.Tree:
    """Rows of a record [T, B], by their `places` in row-major order. Several times faster than indexing."""
    return tree.map_arrays(lambda x: x.reshape(len(x) * x.shape[1], *x.shape[2:]).take(places, 0), record)
