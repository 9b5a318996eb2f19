"""The real steps that a world model is fitted to, and that imagined rollouts start from."""

from typing import Any, NamedTuple

import numpy as np

from ding_marl.data import Batch, tree
from ding_marl.world_model.base import Move, RealSteps
from ding_marl.world_model.layout import Layout

_MOST_BYTES = 2**29  # beyond which the oldest steps are forgotten


class Rows(NamedTuple):
    """The leading axes are [T, B], as in a rollout."""

    steps: RealSteps
    memory: np.ndarray  # the actors', before the step
    valid: np.ndarray
    done: np.ndarray


Places = tuple[np.ndarray, np.ndarray]  # times and copies


class Experience:
    """Steps are `fresh` until the model has been checked on them, and only then `known`."""

    def __init__(self, layout: Layout, template: Batch, per_agent: bool) -> None:
        """`template` is any rollout of this team. Unless rewards are `per_agent`, they sum to the team's."""
        self._layout, self._per_agent = layout, per_agent
        self.known = tree.index(self._rows_of(template), slice(0))
        self._fresh: list[Rows] = []
        self.fresh_steps = 0

    def add(self, rollout: Batch) -> None:
        self._fresh.append(self._rows_of(rollout))
        self.fresh_steps += int(rollout.steps.valid.sum())

    def take_fresh(self) -> Rows:
        """Gives them, and makes them known."""
        fresh, self._fresh, self.fresh_steps = _joined(self._fresh), [], 0
        room = max(_MOST_BYTES // sum(array[0].nbytes for array in tree.arrays(fresh)), len(fresh.done))
        self.known = tree.index(_joined([self.known, fresh]), slice(-room, None))
        return fresh

    def state_dict(self) -> dict[str, Any]:
        return {"known": tree.arrays(self.known), "fresh": list(map(tree.arrays, self._fresh))}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.known, *self._fresh = (
            tree.refill(self.known, [np.array(array) for array in arrays])
            for arrays in (state["known"], *state["fresh"])
        )
        self.fresh_steps = sum(int(rows.valid.sum()) for rows in self._fresh)

    def _rows_of(self, rollout: Batch) -> Rows:
        now, steps, pack = tree.index(rollout.observed, slice(-1)), rollout.steps, self._layout.pack
        before = Move(pack(now), steps.action, now.alive, now.clock)
        reward = steps.reward * now.alive
        if not self._per_agent:  # the team's may be shared, a mean, or shaped by a stage
            missing = (steps.team_reward - reward.sum(-1)) / now.alive.sum(-1, np.float32).clip(1)
            reward += missing[..., None] * now.alive
        real = RealSteps(before, pack(rollout.next_observed()), reward, steps.terminated)
        return tree.map_arrays(np.copy, Rows(real, rollout.memory[:-1], steps.valid, steps.done))


def draw(rows: Rows, count: int, rng: np.random.Generator) -> Places:
    """Of valid steps, with replacement."""
    valid = np.flatnonzero(rows.valid)
    return np.divmod(valid[rng.integers(len(valid), size=count)], rows.valid.shape[1])


def neighbours(rows: Rows, places: Places, offset: int) -> tuple[Places, np.ndarray]:
    """The steps `offset` later, and whether each is held and of the same episode."""
    (time, copy), clock = places, rows.steps.before.clock
    other = (time + offset).clip(0, len(clock) - 1), copy
    same = (other[0] == time + offset) & rows.valid[other] & (clock[other] == clock[places] + offset)
    return other, same


def _joined(parts: list[Rows]) -> Rows:
    return tree.map_arrays(lambda *arrays: np.concatenate(arrays), *parts)
