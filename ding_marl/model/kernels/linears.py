"""An ensemble's dense layer, forwards and backwards. E is its members, and R the rows."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_marl.model.kernels.jit import kernel
from ding_marl.model.kernels.product import product, transpose
from ding_marl.model.kernels.twin import is_covered


def fused_linears(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor | None:
    return _Linears.apply(rows.contiguous(), weight, bias) if is_covered(rows) and weight.numel() else None


class _Linears(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        result = rows.new_empty(len(weight), rows.shape[1], weight.shape[2])
        _forward(*(each.detach().numpy() for each in (result, rows, weight, bias)))
        return result

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, delta: Tensor) -> Any:
        rows, weight = ctx.saved_tensors
        d_rows = torch.zeros_like(rows if ctx.needs_input_grad[0] else rows[:0])
        gradients = d_rows, torch.empty_like(weight), weight.new_zeros(len(weight), 1, weight.shape[2])
        _backward(*(each.detach().numpy() for each in (*gradients, delta.contiguous(), rows, weight)))
        return d_rows if len(d_rows) else None, *gradients[1:]


@kernel
def _forward(result: np.ndarray, rows: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> None:
    """`rows` is [E, R, I], or [1, R, I] for all the members."""
    for member in range(len(weight)):
        product(result[member], rows[member % len(rows)], weight[member], bias[member], False, None, None)


@kernel
def _backward(
    d_rows: np.ndarray,
    d_weight: np.ndarray,
    d_bias: np.ndarray,
    delta: np.ndarray,
    rows: np.ndarray,
    weight: np.ndarray,
) -> None:
    turned = np.empty((weight.shape[2], weight.shape[1]), np.float32)
    for member in range(len(weight)):
        own = member % len(rows)
        product(d_weight[member], rows[own].T, delta[member], None, False, None, d_bias[member])
        if len(d_rows):
            transpose(turned, weight[member])
            product(d_rows[own], delta[member], turned, d_rows[own], False, None, None)
