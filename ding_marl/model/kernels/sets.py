"""Attention over sets as one autograd function."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_marl.model.kernels import set_kernels
from ding_marl.model.kernels.addresses import Addresses
from ding_marl.model.kernels.stack import pack_weights
from ding_marl.model.kernels.stack_kernels import unpack
from ding_marl.model.kernels.threads import PARTS, run_parts
from ding_marl.model.kernels.twin import is_covered, twin_gradients
from ding_marl.model.sets import SetAttention
from ding_marl.model.tape import as_array, as_tensor, each_time

_WORTH_SPLITTING = 256  # rows
_NO_ROWS, _NO_WEIGHTS = np.empty((0, 0), np.float32), np.empty(0, np.float32)


class FusedSets:
    """Stands in for `SetAttention.plain`."""

    def __init__(self, module: SetAttention) -> None:
        self.module, self.parameters = module, list(module.parameters())
        self._addresses = Addresses(self.parameters)
        self._places = list(itertools.accumulate((each.numel() for each in self.parameters), initial=0))
        self._layers = np.array(
            [(at, *weight.shape[::-1]) for at, weight in zip(self._places[::2], self.parameters[::2])]
        )
        rows, start, column, kept = [], 0, module.own, module.summary_size
        for each in module.sets:
            rows.append((start, each.count, each.width, column, kept if each.kept else -1))
            start, column = start + each.size, column + each.width + 1
            kept += each.kept * each.count * module.style.width
        self._sets, self._size = np.array(rows), start + module.own

    def __call__(self, vector: Tensor) -> Tensor | None:
        if not is_covered(vector) or vector.shape[-1] != self._size:
            return None
        if torch.is_grad_enabled() and any(each.requires_grad for each in (vector, *self.parameters)):
            return _SetFunction.apply(self, vector, *self.parameters)
        return self.run(vector)[0]

    def run(self, vector: Tensor) -> tuple[Tensor, Any]:
        """The output, and what `gradients` needs."""
        x = as_array(vector).reshape(-1, self._size)
        y = np.empty((len(x), self.module.output_size), np.float32)
        packed, turned = np.empty((2, self._places[-1]), np.float32)
        parts, tables = _parts(len(x)), (self._sets, self._layers, self.module.style.heads, turned)
        work = [set_kernels.workspace(*tables[:3]) for _ in parts]

        def run_part(part: int) -> None:
            own = parts[part]
            set_kernels.run(*tables, work[part], x[own], y[own], _NO_WEIGHTS, _NO_ROWS, _NO_WEIGHTS, _NO_ROWS)

        def job() -> None:
            pack_weights(self._addresses, packed, turned)
            run_parts(run_part, len(parts))

        each_time(job, changes_state=False)
        return as_tensor(y.reshape(*vector.shape[:-1], -1)), (tables, work, x, packed)

    def gradients(self, kept: Any, d_y: Tensor, of_input: bool) -> list[Tensor | None]:
        """Of the input, then of each parameter."""
        tables, work, x, packed = kept
        deltas, parts = as_array(d_y).reshape(len(x), -1), _parts(len(x))
        y, d_x = np.empty_like(deltas), np.empty_like(x) if of_input else _NO_ROWS
        d_turned, total = np.empty((len(parts), len(packed)), np.float32), np.empty_like(packed)

        def run_part(part: int) -> None:
            own, d_turned[part] = parts[part], 0
            set_kernels.run(
                *tables, work[part], x[own], y[own], packed, deltas[own], d_turned[part], d_x[own]
            )

        def job() -> None:
            run_parts(run_part, len(parts))
            unpack(self._addresses.sides, d_turned, total)

        each_time(job, changes_state=False)
        by_parameter = [
            as_tensor(total[a:b].reshape(each.shape))
            for (a, b), each in zip(itertools.pairwise(self._places), self.parameters)
        ]
        return [as_tensor(d_x.reshape(*d_y.shape[:-1], -1)) if of_input else None, *by_parameter]


def _parts(rows: int) -> list[slice]:
    count = PARTS if rows >= _WORTH_SPLITTING else 1
    return [slice(rows * part // count, rows * (part + 1) // count) for part in range(count)]


class _SetFunction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, fused: FusedSets, vector: Tensor, *_: Tensor) -> Tensor:
        ctx.fused = fused
        output, ctx.kept = fused.run(vector)
        ctx.save_for_backward(vector)
        return output

    @staticmethod
    def backward(ctx: Any, d_y: Tensor) -> Any:
        fused, wanted = ctx.fused, ctx.needs_input_grad[1:]
        if torch.is_grad_enabled():
            (vector,) = ctx.saved_tensors
            return None, *twin_gradients(fused.module.plain(vector), (vector, *fused.parameters), wanted, d_y)
        return None, *fused.gradients(ctx.kept, d_y, wanted[0])
