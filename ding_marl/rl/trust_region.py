"""The natural gradient step of TRPO (Schulman et al., 2015), on flat vectors."""

from collections.abc import Callable

import torch
from torch import Tensor

# a symmetric positive definite matrix, known by what it does to a vector
Product = Callable[[Tensor], Tensor]

_SOLVED = 1e-12  # of the first squared residual; below this, float32 has only rounding left to fit


def conjugate_gradient(product: Product, target: Tensor, iterations: int) -> Tensor:
    """An x with `product(x)` near `target`; exact after as many iterations as it has entries."""
    x, residual, direction = torch.zeros_like(target), target, target
    error = first_error = residual.dot(residual)
    for _ in range(iterations):
        if error <= _SOLVED * first_error:
            break
        image = product(direction)
        length = error / direction.dot(image)
        x, residual = x + length * direction, residual - length * image
        error, previous = residual.dot(residual), error
        direction = residual + error / previous * direction
    return x


def natural_step(gradient: Tensor, product: Product, limit: float, iterations: int) -> Tensor:
    """The s that maximises g.s subject to s.Hs / 2 <= `limit`: x sqrt(2 limit / x.Hx), where Hx = g."""
    if not gradient.any():
        return gradient
    # The step does not depend on the gradient's size, and its square could leave float32's range.
    gradient = gradient / gradient.abs().max()
    x = conjugate_gradient(product, gradient, iterations)
    return x * torch.sqrt(2 * limit / x.dot(gradient))  # conjugate gradient keeps x.Hx equal to x.g
