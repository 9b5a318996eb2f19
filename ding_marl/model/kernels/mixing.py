"""QMIX's mixing network, given its weights, as one autograd function."""

import functools
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_marl.model.kernels.emitting import Value
from ding_marl.model.kernels.jit import helper, kernel
from ding_marl.model.kernels.rowwise import Vectors, exp, rowwise
from ding_marl.model.kernels.twin import is_covered, twin_gradients
from ding_marl.model.mixers import monotonic_mix
from ding_marl.model.tape import as_array, as_tensor, each_time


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
        rows = [as_array(each).reshape(-1, each.shape[-1]) for each in inputs]
        hidden, value = np.empty_like(rows[2]), np.empty(len(rows[0]), np.float32)
        each_time(functools.partial(_forward, *rows, hidden, value), changes_state=False)
        ctx.rows, ctx.hidden = rows, hidden
        ctx.save_for_backward(*inputs)
        return as_tensor(value.reshape(inputs[0].shape[:-1]))

    @staticmethod
    def backward(ctx: Any, d_value: Tensor) -> Any:
        inputs = ctx.saved_tensors
        if torch.is_grad_enabled():
            return twin_gradients(monotonic_mix(*inputs), inputs, ctx.needs_input_grad, d_value)
        (q, first, _, second), found = ctx.rows, [np.empty_like(each) for each in ctx.rows]
        job = functools.partial(_backward, q, first, second, ctx.hidden, as_array(d_value).ravel(), *found)
        each_time(job, changes_state=False)
        return tuple(as_tensor(each.reshape(like.shape)) for each, like in zip(found, inputs))


@rowwise
def _add_weighted(total: Value, weight: Value, q: Value) -> Vectors:
    return (q.multiply_add(abs(weight), total),)


@rowwise
def _elu(x: Value) -> Vectors:
    return ((x > 0).where(x, exp(x) - 1),)


@rowwise
def _unmix(hidden: Value, second: Value, delta: Value) -> Vectors:
    """The gradients of the first layer's bias and of the second's weight."""
    return delta * abs(second) * (hidden > 0).where(1, hidden + 1), delta * hidden * _sign(second)


@rowwise
def _unweigh(d_bias: Value, weight: Value, q: Value) -> Vectors:
    return (d_bias * q * _sign(weight),)


def _sign(x: Value) -> Value:
    return (x > 0).where(1, (x < 0).where(x.code.constant(-1), 0))


@helper
def _weigh(values: np.ndarray, weights: np.ndarray, first: int, out: np.ndarray) -> None:
    """`out` [R] is the sum of `values` [R, E] times the sizes of `weights`, from its column `first` on."""
    for row in range(len(values)):
        total, own = np.float32(0), weights[row, first:]
        for j in range(values.shape[1]):
            total += values[row, j] * abs(own[j])
        out[row] = total


@kernel
def _forward(
    q: np.ndarray,
    first: np.ndarray,
    bias: np.ndarray,
    second: np.ndarray,
    hidden: np.ndarray,
    value: np.ndarray,
) -> None:
    for i in range(q.shape[1]):
        _add_weighted((hidden,), (hidden if i else bias, first[:, i * bias.shape[1] :], q[:, i]))
    _elu((hidden,), (hidden,))
    _weigh(hidden, second, 0, value)


@kernel
def _backward(
    q: np.ndarray,
    first: np.ndarray,
    second: np.ndarray,
    hidden: np.ndarray,
    d_value: np.ndarray,
    d_q: np.ndarray,
    d_first: np.ndarray,
    d_bias: np.ndarray,
    d_second: np.ndarray,
) -> None:
    size = hidden.shape[1]
    _unmix((d_bias, d_second), (hidden, second, d_value))
    for i in range(q.shape[1]):
        own = slice(i * size, (i + 1) * size)
        _unweigh((d_first[:, own],), (d_bias, first[:, own], q[:, i]))
        _weigh(d_bias, first, i * size, d_q[:, i])
