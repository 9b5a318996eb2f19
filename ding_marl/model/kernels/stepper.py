"""The acting step without PyTorch, whose cost for each call is most of a step on a few copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ding_marl.model.kernels.attach import FusedTeam
from ding_marl.model.kernels.jit import kernel


class Stepper:
    """Holds a copy of the weights and normalisers as they are now, so make a new one after each update."""

    def __init__(self, team: FusedTeam, normalizers: Sequence[Any], copies: int) -> None:
        self._groups = []
        for group, normalizer in zip(team.groups, normalizers):
            standardizer, agents = normalizer.parts[0], group.span.stop - group.span.start
            x = np.empty((copies, agents, len(standardizer.shift)), np.float32)
            statistics = (
                standardizer.shift.numpy().copy(),
                standardizer.scale.numpy().copy(),
                np.float32(standardizer.limit or np.inf),
            )
            state = np.empty((copies, agents, group.stack.hidden_size), np.float32)
            flags = np.empty((1, copies * agents), np.uint8)
            step = group.stack.stepper(x.reshape(1, copies * agents, -1))
            self._groups.append(
                (group, step, state, state.reshape(*flags.shape, state.shape[2]), flags, x, statistics)
            )

    def __call__(
        self, obs: Sequence[Sequence[np.ndarray]], acts: np.ndarray, memory: np.ndarray
    ) -> list[np.ndarray]:
        """Each group's output [B, n, O], which the next call overwrites.

        Advances `memory` [B, N, H] in place where `acts` holds.
        """
        outputs = []
        for (group, step, state, state_rows, flags, x, statistics), (vector,) in zip(self._groups, obs):
            if vector.shape != (*x.shape[:2], len(statistics[0])) or acts.shape != memory.shape[:2]:
                raise RuntimeError(f"Observations of shape {vector.shape} do not fit this network.")
            _prepare(vector, *statistics, acts, group.span.start, x, flags)
            if state.size:
                state[:] = memory[:, group.span]
            y = step(state_rows, flags).reshape(*x.shape[:2], -1)
            if state.size:
                memory[:, group.span] = state
            if group.endings[0] is not None:
                with torch.no_grad():
                    y = group.finish(torch.from_numpy(y)).numpy()
            outputs.append(y)
        return outputs


@kernel
def _prepare(
    vector: np.ndarray,
    shift: np.ndarray,
    scale: np.ndarray,
    limit: np.float32,
    acts: np.ndarray,
    first: int,
    x: np.ndarray,
    flags: np.ndarray,
) -> None:
    """Standardise `vector` into `x`, and flag the agents whose state is held."""
    copies, agents, size = vector.shape
    for b in range(copies):
        for i in range(agents):
            flags[0, b * agents + i] = 0 if acts[b, first + i] else 2
            for j in range(size):
                value = (vector[b, i, j] - shift[j]) * scale[j]
                x[b, i, j] = limit if value > limit else (-limit if value < -limit else value)
