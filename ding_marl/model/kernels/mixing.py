"""QMIX's mixing network, given its weights, as one autograd function."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_marl.model.kernels.jit import helper, kernel
from ding_marl.model.kernels.twin import is_covered, twin_gradients
from ding_marl.model.mixers import monotonic_mix

_ZERO, _ONE = np.float32(0), np.float32(1)
_SERIES = tuple(np.float32(1 / math.factorial(k)) for k in range(1, 8))
_SATURATED, _HALVINGS = np.float32(-17), 5


def fused_mix(*inputs: Tensor) -> Tensor:
    """Stands in for `monotonic_mix`."""
    q, first, bias, second = inputs
    fits = bias.shape == second.shape and first.shape == (*q.shape[:-1], q.shape[-1] * bias.shape[-1])
    if not (fits and bias.shape[:-1] == q.shape[:-1] and all(map(is_covered, inputs))):
        return monotonic_mix(*inputs)
    return _Mix.apply(*inputs)


class _Mix(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *inputs: Tensor) -> Tensor:
        ctx.rows = [each.detach().contiguous().numpy().reshape(-1, each.shape[-1]) for each in inputs]
        ctx.hidden, value = _forward(*ctx.rows)
        ctx.save_for_backward(*inputs)
        return torch.from_numpy(value.reshape(inputs[0].shape[:-1]))

    @staticmethod
    def backward(ctx: Any, d_value: Tensor) -> Any:
        inputs = ctx.saved_tensors
        if torch.is_grad_enabled():
            return twin_gradients(monotonic_mix(*inputs), inputs, ctx.needs_input_grad, d_value)
        q, first, _, second = ctx.rows
        found = _backward(q, first, second, ctx.hidden, d_value.contiguous().numpy().ravel())
        return tuple(torch.from_numpy(each.reshape(like.shape)) for each, like in zip(found, inputs))


@helper
def _elu(x: np.float32) -> np.float32:
    """Within 1e-6 of the real one, and unlike it vectorises: a series at x / 32, then five doublings."""
    u = (_SATURATED if x < _SATURATED else x) * np.float32(0.5**_HALVINGS)
    c = _SERIES
    e = u * (c[0] + u * (c[1] + u * (c[2] + u * (c[3] + u * (c[4] + u * (c[5] + u * c[6]))))))
    for _ in range(_HALVINGS):
        e *= e + np.float32(2)
    return x if x > _ZERO else e


@helper
def _sign(x: np.float32) -> np.float32:
    return _ONE if x > _ZERO else (-_ONE if x < _ZERO else _ZERO)


@kernel
def _forward(
    q: np.ndarray, first: np.ndarray, bias: np.ndarray, second: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rows, size = bias.shape
    weight, hidden, value = first.reshape(rows, q.shape[1], size), bias.copy(), np.empty(rows, np.float32)
    for row in range(rows):
        for i in range(q.shape[1]):
            own = q[row, i]
            for j in range(size):
                hidden[row, j] += own * abs(weight[row, i, j])
    flat = hidden.reshape(rows * size)
    for j in range(len(flat)):
        flat[j] = _elu(flat[j])
    for row in range(rows):
        total = _ZERO
        for j in range(size):
            total += hidden[row, j] * abs(second[row, j])
        value[row] = total
    return hidden, value


@kernel
def _backward(
    q: np.ndarray, first: np.ndarray, second: np.ndarray, hidden: np.ndarray, d_value: np.ndarray
) -> tuple[np.ndarray, ...]:
    rows, size = hidden.shape
    weight = first.reshape(rows, q.shape[1], size)
    d_q, d_weight = np.empty_like(q), np.empty_like(weight)
    d_bias, d_second = np.empty_like(hidden), np.empty_like(hidden)
    for row in range(rows):
        delta = d_value[row]
        for j in range(size):
            d_second[row, j] = delta * hidden[row, j] * _sign(second[row, j])
        for j in range(size):
            slope = _ONE if hidden[row, j] > _ZERO else hidden[row, j] + _ONE
            d_bias[row, j] = delta * abs(second[row, j]) * slope
        for i in range(q.shape[1]):
            own, total = q[row, i], _ZERO
            for j in range(size):
                total += d_bias[row, j] * abs(weight[row, i, j])
            for j in range(size):
                d_weight[row, i, j] = d_bias[row, j] * own * _sign(weight[row, i, j])
            d_q[row, i] = total
    return d_q, d_weight, d_bias, d_second
