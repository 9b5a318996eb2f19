"""The work around each step of the copies, in a few calls. On small arrays, calls are all of NumPy's cost.

Each class keeps the arrays whose addresses it uses.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ding_marl.data import tree
from ding_marl.envs import BatchedEnv
from ding_marl.model.kernels.addresses import array_at
from ding_marl.model.kernels.chain import STEP, Chain, Row
from ding_marl.model.kernels.jit import exact_kernel, kernel

_NO_MASK, _NO_NOISE = np.empty((0, 0, 0), bool), np.empty((0, 0, 0), np.float32)
_OUTCOME, _ALIVE, _CLOCK, _RETURNS, _FIRST_CHECKED = 0, 5, 6, 7, 10  # rows in the table of `CalmSteps`


def best(
    scores: np.ndarray, mask: np.ndarray | None, noise: np.ndarray = _NO_NOISE, epsilon: float = 0.0
) -> np.ndarray:
    """[B, n, 1] the legal choice with the highest of `scores` [B, n, A].

    Where the first of `noise` [B, n, 1 + A] is under `epsilon`, the rest of it stands in for the scores.
    """
    if mask is not None and mask.shape != scores.shape:
        raise RuntimeError(f"A mask of shape {mask.shape} does not fit scores of shape {scores.shape}.")
    action = np.empty((len(scores), scores.shape[1], 1), np.int64)
    _best(scores, _NO_MASK if mask is None else mask, noise, epsilon, action)
    return action


def best_into(scores: np.ndarray, chosen: np.ndarray) -> Callable[[], None]:
    """What fills `chosen` [...] with the place of the highest of `scores` [..., A]. Both are contiguous."""
    rows = scores.reshape(1, chosen.size, scores.shape[-1])
    return functools.partial(_best, rows, _NO_MASK, _NO_NOISE, 0.0, chosen.reshape(1, chosen.size, 1))


def choosing(
    scores: np.ndarray,
    mask: np.ndarray | None,
    noise: np.ndarray,
    epsilon: np.ndarray | None,
    action: np.ndarray,
) -> list[functools.partial]:
    """For a `Chain`: `best`, with a row of `noise` and of `epsilon` for each step.

    Without `epsilon`, the noise is taken from the scores.
    """
    legal = _NO_MASK if mask is None else mask
    if epsilon is not None:
        return [functools.partial(_best, scores, legal, Row(noise), Row(epsilon), action)]
    return [
        functools.partial(_take_from, scores.reshape(-1), Row(noise.reshape(len(noise), -1))),
        functools.partial(_best, Row(noise), legal, _NO_NOISE, 0.0, action),
    ]


class RowWriter:
    """Does `stored[t] = now` for each pair (stored, now)."""

    def __init__(self, pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        self._pairs, self._others, rows = pairs, [], []
        self._length = min(len(stored) for stored, _ in pairs)
        for stored, now in pairs:
            narrows = stored.dtype == np.float32 and now.dtype == np.float64
            if _is_dense(stored, stored.dtype, (len(stored), *now.shape)) and _is_dense(
                now, now.dtype if narrows else stored.dtype, now.shape
            ):
                rows.append((stored.ctypes.data, now.ctypes.data, stored[:1].nbytes, narrows))
            else:
                self._others.append((stored, now))
        self._table = np.array(rows, np.int64).reshape(-1, 4)

    def __reduce__(self) -> tuple[type, tuple]:
        return RowWriter, (self._pairs,)

    def __call__(self, t: int) -> None:
        if not 0 <= t < self._length:
            raise IndexError(f"There is no row {t}.")
        _write_row(self._table, t)
        for stored, now in self._others:
            stored[t] = now

    def call(self) -> functools.partial | None:
        """For a `Chain`, unless a pair needs NumPy."""
        return None if self._others else functools.partial(_write_row, self._table, STEP)


class CalmSteps:
    """A `Runner`'s work for a step in which nobody is absent, nothing ends and no number is at fault."""

    def __init__(self, env: BatchedEnv, sums: Sequence[np.ndarray]) -> None:
        """`sums` are the team's reward [B] and return [B], and the agents' returns [B, N]."""
        self._env, self._sums, observed = env, sums, env.observed
        reals = [part for part in tree.arrays((observed.obs, observed.state)) if part.dtype.kind == "f"]
        self._arrays = [*env.outcome, observed.alive, observed.clock, *sums, *reals]
        rows = [(array.ctypes.data, array.size, 0, 0) for array in self._arrays]
        for group, mask in zip(env.spec.groups, observed.mask):
            if mask is not None:
                self._arrays.append(mask)
                choices, branches = mask.shape[-1], group.action.branches
                rows += [
                    (mask.ctypes.data + sum(branches[:number]), mask.size // choices, choices, size)
                    for number, size in enumerate(branches)
                ]
        self._table = np.array(rows, np.int64)

    def __reduce__(self) -> tuple[type, tuple]:
        return CalmSteps, (self._env, self._sums)

    @staticmethod
    def covers(env: BatchedEnv) -> bool:
        """Whether it has kept the arrays that it was made with, or put the like in their place."""
        usual, copies, team = env.spec.allocate(0), (env.num_envs,), (env.num_envs, env.spec.agent_num)
        kinds = [(each.dtype, copies + each.shape[1:]) for each in tree.arrays(usual)]
        kinds += [(np.float64, team), (bool, copies), (bool, team), (bool, team), (bool, copies)]
        arrays = tree.arrays((env.observed, env.outcome))
        if any(each.dtype.kind == "f" and each.dtype != np.float32 for each in tree.arrays(usual)):
            return False
        return len(arrays) == len(kinds) and all(_is_dense(each, *kind) for each, kind in zip(arrays, kinds))

    def begin(self) -> bool:
        """Zero the outcome. Gives whether everyone is alive."""
        return _begin(self._table)

    def end(self, limit: int, takes_mean: bool) -> bool:
        """Advance the clocks and the sums, or else change nothing and give False. `limit` ends an episode."""
        return _end(self._table, limit, takes_mean)

    def around(
        self, calls: Sequence[functools.partial], limit: int, takes_mean: bool
    ) -> list[functools.partial]:
        """For a `Chain`: `begin`, `calls` and `end`."""
        return [
            functools.partial(_begin, self._table),
            *calls,
            functools.partial(_end, self._table, limit, takes_mean),
        ]


class Kernels(NamedTuple):
    best: Callable[..., np.ndarray] = best
    row_writer: type[RowWriter] = RowWriter
    calm_steps: type[CalmSteps] = CalmSteps
    choosing: Callable[..., list[functools.partial]] = choosing
    chain: Callable[..., Chain] = Chain


def _is_dense(array: np.ndarray, dtype: object, shape: tuple[int, ...]) -> bool:
    return array.dtype == dtype and array.shape == shape and array.flags.carray


@kernel
def _best(
    scores: np.ndarray, mask: np.ndarray, noise: np.ndarray, epsilon: float, action: np.ndarray
) -> None:
    copies, agents, choices = scores.shape
    is_masked = len(mask) > 0
    for b in range(copies):
        for i in range(agents):
            explores = len(noise) > 0 and noise[b, i, 0] < np.float32(epsilon)
            chosen, highest = 0, np.float32(-np.inf)
            for j in range(choices):
                score = noise[b, i, 1 + j] if explores else scores[b, i, j]
                if is_masked:
                    score = score if mask[b, i, j] else np.float32(-np.inf)
                # As in NumPy, the first NaN is the highest. Arithmetic, since a branch would be mispredicted.
                chosen += (j - chosen) * ((not score <= highest) & (highest == highest))
                highest = np.maximum(highest, score)
            action[b, i, 0] = chosen


@kernel
def _take_from(scores: np.ndarray, noise: np.ndarray) -> None:
    for i in range(len(scores)):
        noise[i] = scores[i] - noise[i]


@kernel
def _write_row(table: np.ndarray, t: int) -> None:
    for row in range(len(table)):
        source, size = table[row, 1], table[row, 2]
        target = table[row, 0] + t * size
        if table[row, 3]:
            wide, narrow = array_at(source, size // 4, np.float64), array_at(target, size // 4, np.float32)
            for i in range(len(wide)):
                narrow[i] = wide[i]
        else:
            now, stored = array_at(source, size, np.uint8), array_at(target, size, np.uint8)
            for i in range(len(now)):
                stored[i] = now[i]


@kernel
def _begin(table: np.ndarray) -> bool:
    reward = array_at(table[_OUTCOME, 0], table[_OUTCOME, 1], np.float64)
    for i in range(len(reward)):
        reward[i] = 0
    for row in range(_OUTCOME + 1, _ALIVE):
        for i in range(table[row, 1]):
            array_at(table[row, 0], table[row, 1], np.uint8)[i] = 0
    everyone = True
    for alive in array_at(table[_ALIVE, 0], table[_ALIVE, 1], np.uint8):
        everyone &= alive != 0
    return everyone


@exact_kernel
def _end(table: np.ndarray, limit: int, takes_mean: bool) -> bool:
    copies, places = table[_CLOCK, 1], table[_ALIVE, 1]
    reward, clock = (
        array_at(table[_OUTCOME, 0], places, np.float64),
        array_at(table[_CLOCK, 0], copies, np.int32),
    )
    is_calm = True
    for row in range(_OUTCOME + 2, _ALIVE + 1):  # the three kinds of end, and then who is alive
        flags = array_at(table[row, 0], table[row, 1], np.uint8)
        for i in range(len(flags)):
            is_calm &= (flags[i] != 0) == (row == _ALIVE)
    for b in range(copies):
        is_calm &= clock[b] + 1 < limit
    for i in range(places):
        is_calm &= abs(reward[i]) < 3e38
    for row in range(_FIRST_CHECKED, len(table) if is_calm else 0):
        address, count, stride, size = table[row, 0], table[row, 1], table[row, 2], table[row, 3]
        if stride == 0:
            reals = array_at(address, count, np.float32)
            for i in range(len(reals)):
                is_calm &= abs(reals[i]) < np.float32(np.inf)
        for i in range(count if stride else 0):  # one branch of a mask
            has_choice = False
            for legal in array_at(address + i * stride, size, np.uint8):
                has_choice |= legal != 0
            is_calm &= has_choice
    if not is_calm:
        return False

    shared, agents = array_at(table[_OUTCOME + 1, 0], copies, np.uint8), places // copies
    team_reward = array_at(table[_RETURNS, 0], copies, np.float64)
    returns = array_at(table[_RETURNS + 1, 0], copies, np.float64)
    agent_returns = array_at(table[_RETURNS + 2, 0], places, np.float64)
    for b in range(copies):
        total = 0.0
        for i in range(b * agents, (b + 1) * agents):
            total += reward[i]
            agent_returns[i] += reward[i]
        team_reward[b] = total / agents if takes_mean or shared[b] else total
        returns[b] += team_reward[b]
        clock[b] += 1
    return True
