"""A draw from a Gaussian behind tanh, with its entropy, as one autograd function."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_marl.model.kernels.emitting import Value
from ding_marl.model.kernels.jit import kernel
from ding_marl.model.kernels.rowwise import Vectors, exp, log, rowwise, tanh
from ding_marl.model.kernels.twin import is_covered, twin_gradients
from ding_marl.model.tape import as_array, as_tensor, each_time
from ding_marl.rl import distributions as plain

_LOWEST, _HIGHEST = plain.LOG_SIGMA_BOUNDS


def squashed_draw(
    output: Tensor, mask: Tensor | None, branches: Sequence[int], gumbel: Tensor, normal: Tensor
) -> plain.Draw:
    fits = output.shape == (*normal.shape[:-1], 2 * normal.shape[-1]) and not normal.requires_grad
    if branches or not (fits and is_covered(output) and is_covered(normal)):
        return plain.squashed_draw(output, mask, branches, gumbel, normal)
    action, entropy = _Squash.apply(output, normal)
    return plain.Draw(action, entropy, [])


class _Squash(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, output: Tensor, normal: Tensor) -> tuple[Tensor, Tensor]:
        given, noise = (as_array(each).reshape(-1, each.shape[-1]) for each in (output, normal))
        work, entropy = np.empty((5, 1, noise.size), np.float32), np.empty(len(noise), np.float32)
        each_time(functools.partial(_forward, given, noise, work, entropy), changes_state=False)
        ctx.arrays = given, work
        ctx.save_for_backward(output, normal)
        return as_tensor(work[2].reshape(normal.shape)), as_tensor(entropy.reshape(normal.shape[:-1]))

    @staticmethod
    def backward(ctx: Any, d_action: Tensor, d_entropy: Tensor) -> Any:
        output, normal = ctx.saved_tensors
        if torch.is_grad_enabled():
            action, entropy, _ = plain.squashed_draw(output, None, (), normal, normal)
            both = [torch.cat([a, b[..., None]], -1) for a, b in ((action, entropy), (d_action, d_entropy))]
            return twin_gradients(both[0], (output, normal), ctx.needs_input_grad, both[1])
        given, work = ctx.arrays
        deltas, found = (as_array(each).ravel() for each in (d_action, d_entropy)), np.empty_like(given)
        each_time(functools.partial(_backward, given, work, *deltas, found), changes_state=False)
        return as_tensor(found.reshape(output.shape)), None


@rowwise
def _squash(mean: Value, log_sigma: Value, normal: Value) -> Vectors:
    """The action, its distance from the mean before tanh, and minus its log-density."""
    log_sigma = log_sigma.at_most(_HIGHEST).at_least(_LOWEST)
    distance = exp(log_sigma) * normal
    raw = mean + distance
    log_slope = 2 * (math.log(2) - abs(raw) - log(1 + exp(abs(raw), -2)))
    surprise = 0.5 * normal * normal + 0.5 * math.log(2 * math.pi) + log_sigma + log_slope
    return tanh(raw).at_most(1).at_least(-1), distance, surprise


@kernel
def _forward(output: np.ndarray, normal: np.ndarray, work: np.ndarray, entropy: np.ndarray) -> None:
    """`work` [5, 1, R * C] has the means and log deviations, then the results of `_squash`, each as a row."""
    rows, size = normal.shape
    for i in range(rows):
        for j in range(size):
            work[0, 0, i * size + j], work[1, 0, i * size + j] = output[i, j], output[i, size + j]
    _squash((work[2], work[3], work[4]), (work[0], work[1], normal.reshape(1, rows * size)))
    for i in range(rows):
        total = np.float32(0)
        for j in range(size):
            total += work[4, 0, i * size + j]
        entropy[i] = total


@kernel
def _backward(
    output: np.ndarray, work: np.ndarray, d_action: np.ndarray, d_entropy: np.ndarray, d_output: np.ndarray
) -> None:
    size = output.shape[1] // 2
    for i in range(len(output)):
        for j in range(size):
            action, distance = work[2, 0, i * size + j], work[3, 0, i * size + j]
            d_output[i, j] = d_raw = (
                d_action[i * size + j] * (1 - action * action) - 2 * action * d_entropy[i]
            )
            is_free = _LOWEST <= output[i, size + j] <= _HIGHEST
            d_output[i, size + j] = d_raw * distance + d_entropy[i] if is_free else 0
