"""Reaching many tensors in one call of a kernel, by their addresses."""

from collections.abc import Sequence
from typing import Any

import numba
import numpy as np
import torch
from numba.core import types
from torch import Tensor

from ding_marl.model.kernels.jit import helper, intrinsic


class Addresses:
    def __init__(self, tensors: Sequence[Tensor]) -> None:
        self.tensors, self._shapes = tensors, [each.shape for each in tensors]
        self.sides = np.array([(shape[:1].numel(), shape[1:].numel()) for shape in self._shapes], np.int64)
        self._known: list[int] = []
        self._held: list[Tensor] = []  # so that the memory of a replaced tensor is not used again
        self._table: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Addresses, (self.tensors,)

    def table(self) -> np.ndarray | None:
        """(address, rows, columns) for each; None unless all are contiguous float32 and on the CPU."""
        if (now := [each.data_ptr() for each in self.tensors]) != self._known:
            self._known, self._held = now, [each.detach() for each in self.tensors]
            fits = [each.shape for each in self._held] == self._shapes and all(
                each.is_cpu and each.dtype == torch.float32 and each.is_contiguous() for each in self._held
            )
            self._table = np.column_stack([np.array(now, np.int64), self.sides]) if fits else None
        return self._table


@intrinsic
def _pointer(_: Any, address: Any, dtype: Any) -> Any:
    kind = types.CPointer(dtype.dtype)
    return kind(address, dtype), lambda context, builder, _, values: builder.inttoptr(
        values[0], context.get_value_type(kind)
    )


@helper
def array_at(address: int, size: int, dtype: Any) -> np.ndarray:
    return numba.carray(_pointer(address, dtype), (size,))


@helper
def floats_at(table: np.ndarray, row: int) -> np.ndarray:
    return array_at(table[row, 0], table[row, 1] * table[row, 2], np.float32)
