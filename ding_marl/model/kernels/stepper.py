"""The acting step without PyTorch, whose cost for each call is most of a step on a few copies."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ding_marl.model.kernels import stack_kernels
from ding_marl.model.kernels.attach import FusedGroup, FusedTeam
from ding_marl.model.kernels.jit import kernel
from ding_marl.rl.normalizers import Standardizer


class Stepper:
    """Acts with a copy of the weights and normalisers, which `refresh` renews."""

    def __init__(self, team: FusedTeam, normalizers: Sequence[Any], memory: np.ndarray, squash: Any) -> None:
        """It advances `memory` [B, N, H] in place. Its outputs go through `squash`, unless that is None."""
        self._squash = squash
        self._groups = [
            _GroupStepper(group, normalizer.parts[0], normalizer.features, memory)
            for group, normalizer in zip(team.groups, normalizers)
        ]

    def refresh(self) -> None:
        for group in self._groups:
            group.refresh()

    def __call__(self, obs: Sequence[Sequence[np.ndarray]], acts: np.ndarray) -> list[np.ndarray]:
        """Each group's output [B, n, O], which the next call overwrites."""
        outputs = [group.step(vector, acts) for group, (vector,) in zip(self._groups, obs)]
        if self._squash is None:
            return outputs
        return [each.numpy() for each in self._squash(list(map(torch.from_numpy, outputs)))]

    @property
    def outputs(self) -> list[np.ndarray]:
        """What `calls` write."""
        return [group.y for group in self._groups]

    def calls(self, obs: Sequence[Sequence[np.ndarray]], acts: np.ndarray) -> list[functools.partial] | None:
        """A step on these arrays, for a `Chain`. None if it is more than calls of kernels."""
        if self._squash is not None or len(self._groups) > 1:
            return None
        return self._groups[0].calls(obs[0][0], acts)


class _GroupStepper:
    def __init__(
        self, group: FusedGroup, standardizer: Standardizer, features: int, memory: np.ndarray
    ) -> None:
        self._group, self._standardizer, self._team = group, standardizer, memory.shape[:2]
        self._memory = memory[:, group.span]
        self._state = np.ascontiguousarray(self._memory)  # the same memory, if the group is the whole team
        self._is_apart = bool(self._state.size) and not np.shares_memory(self._state, memory)
        self._x, self.y = (
            np.empty((*self._memory.shape[:2], size), np.float32)
            for size in (features, group.stack.output_size)
        )
        self._flags = np.empty((1, math.prod(self._x.shape[:2])), np.uint8)
        self._statistics = np.empty((2, self._x.shape[2]), np.float32)
        x, state, y = (
            each.reshape(*self._flags.shape, each.shape[2]) for each in (self._x, self._state, self.y)
        )
        self._copy_weights, self._advance = group.stack.stepper(x, state, self._flags, y)

    def refresh(self) -> None:
        self._copy_weights()
        self._statistics[:] = np.stack([self._standardizer.shift.numpy(), self._standardizer.scale.numpy()])
        self._limit = float(self._standardizer.limit or np.inf)

    def calls(self, vector: np.ndarray, acts: np.ndarray) -> list[functools.partial] | None:
        advance: Any = self._advance
        fits = vector.shape == self._x.shape and acts.shape == self._team and not self._is_apart
        if not fits or advance.func is not stack_kernels.forward or self._group.endings[0] is not None:
            return None
        arguments = vector, self._statistics, self._limit, acts, self._group.span.start, self._x, self._flags
        return [functools.partial(_prepare, *arguments), advance]

    def step(self, vector: np.ndarray, acts: np.ndarray) -> np.ndarray:
        if vector.shape != self._x.shape or acts.shape != self._team:
            raise RuntimeError(f"Observations of shape {vector.shape} do not fit this network.")
        _prepare(vector, self._statistics, self._limit, acts, self._group.span.start, self._x, self._flags)
        if self._is_apart:
            self._state[:] = self._memory
        self._advance()
        if self._is_apart:
            self._memory[:] = self._state
        if self._group.endings[0] is None:
            return self.y
        with torch.no_grad():
            return self._group.finish(torch.from_numpy(self.y)).numpy()


@kernel
def _prepare(
    vector: np.ndarray,
    statistics: np.ndarray,
    limit: float,
    acts: np.ndarray,
    first: int,
    x: np.ndarray,
    flags: np.ndarray,
) -> None:
    """Standardise `vector` into `x`, and flag the agents whose state is held."""
    copies, agents, size = vector.shape
    shift, scale, bound = statistics[0], statistics[1], np.float32(limit)
    for b in range(copies):
        for i in range(agents):
            flags[0, b * agents + i] = 0 if acts[b, first + i] else 2
            for j in range(size):
                value = (vector[b, i, j] - shift[j]) * scale[j]
                x[b, i, j] = bound if value > bound else (-bound if value < -bound else value)
