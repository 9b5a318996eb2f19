"""The acting step without PyTorch, whose cost for each call is most of a step on a few copies."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from ding_marl.model.kernels.attach import FusedTeam


class Stepper:
    """Holds a copy of the weights and normalisers as they are now, so make a new one after each update."""

    def __init__(self, team: FusedTeam, normalizers: Sequence[Any], copies: int) -> None:
        self._groups = []
        for group, normalizer in zip(team.groups, normalizers):
            standardizer, agents = normalizer.parts[0], group.span.stop - group.span.start
            x = np.empty((copies, agents, group.stack.layers[0, 0]), np.float32)
            if group.seats[0].with_id:
                x[..., -agents:] = np.eye(agents)
            statistics = (
                standardizer.shift.numpy().copy(),
                standardizer.scale.numpy().copy(),
                standardizer.limit or np.inf,
            )
            self._groups.append((group, group.stack.turned(group.stack.packed()), x, *statistics))

    def __call__(
        self, obs: Sequence[Sequence[np.ndarray]], acts: np.ndarray, memory: np.ndarray
    ) -> list[np.ndarray]:
        """Each group's output [B, n, O]. Advances `memory` [B, N, H] in place where `acts` holds."""
        outputs = []
        for (group, turned, x, shift, scale, limit), (vector,) in zip(self._groups, obs):
            scaled = (vector - shift) * scale
            np.maximum(np.minimum(scaled, limit, out=scaled), -limit, out=x[..., : len(shift)])
            rows, own = x.shape[0] * x.shape[1], memory[:, group.span]
            hidden = np.ascontiguousarray(own).reshape(1, rows, own.shape[2])
            y, states, _ = group.stack.run(turned, x.reshape(1, rows, -1), hidden, None, keep=False)
            if own.size:
                np.copyto(own, states.reshape(own.shape), where=acts[:, group.span, None])
            y = y.reshape(*x.shape[:2], -1)
            if group.endings[0] is not None:
                with torch.no_grad():
                    y = group.finish(torch.from_numpy(y)).numpy()
            outputs.append(y)
        return outputs
