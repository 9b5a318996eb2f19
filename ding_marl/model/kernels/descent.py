"""An optimiser's step in one call: the gradient's norm, its clipping, and Adam on the weights in place."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from ding_marl.model.kernels.addresses import Addresses, floats_at
from ding_marl.model.kernels.jit import kernel
from ding_marl.model.tape import as_array
from ding_marl.model.torch_private import ADAM_BETAS, ADAM_EPSILON


class FusedAdam:
    """`mean` and `square` are flat."""

    def __init__(self, parameters: Sequence[Tensor], mean: Tensor, square: Tensor, steps: Tensor) -> None:
        self._parameters, self._weights, self._state = (
            parameters,
            Addresses(parameters),
            (mean, square, steps[None]),
        )

    def __call__(self, gradients: Sequence[Tensor], clip: float | None) -> Callable[[float], float | None]:
        """A function of the learning rate that steps along `gradients`, unless their norm is not finite.

        It gives that norm, or None if the kernel does not cover the weights.
        """
        given = Addresses([each.contiguous() for each in gradients])
        state = functools.cache(lambda: list(map(as_array, self._state)))  # once for all plays of a tape

        def step(rate: float) -> float | None:
            weights, slopes = self._weights.table(), given.table()
            if weights is None or slopes is None:
                return None
            torch.autograd.graph.increment_version(self._parameters)
            mean, square, steps = state()
            return _adam(
                weights, slopes, mean, square, steps, rate, clip or math.inf, *ADAM_BETAS, ADAM_EPSILON
            )

        return step


@kernel
def _adam(
    weights: np.ndarray,
    gradients: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    steps: np.ndarray,
    rate: float,
    clip: float,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> float:
    total = np.float32(0)
    for row in range(len(gradients)):
        gradient = floats_at(gradients, row)
        for j in range(len(gradient)):
            total += gradient[j] * gradient[j]
    norm = math.sqrt(total)
    if not math.isfinite(norm):
        return norm
    steps[0] += 1
    shrink, floor = np.float32(clip / norm if norm > clip else 1), np.float32(epsilon)
    length, unbias = np.float32(rate / (1 - beta1 ** steps[0])), np.float32(1 / (1 - beta2 ** steps[0]))
    mean_share, square_share, at = np.float32(1 - beta1), np.float32(1 - beta2), 0
    for row in range(len(weights)):
        weight, gradient = floats_at(weights, row), floats_at(gradients, row)
        mean, square = means[at : at + len(weight)], squares[at : at + len(weight)]
        at += len(weight)
        for j in range(len(weight)):
            slope = shrink * gradient[j]
            mean[j] += mean_share * (slope - mean[j])
            square[j] += square_share * (slope * slope - square[j])
            weight[j] -= length * mean[j] / (np.sqrt(square[j] * unbias) + floor)
    return norm
