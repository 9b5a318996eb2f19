"""Losses, element by element, and averages that skip what is absent."""

import torch
from torch import Tensor

LARGEST_LOG_RATIO = 20.0  # keeps a probability ratio, and a product of them, finite


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` where `mask` holds, and 0 if it holds nowhere."""
    return torch.where(mask, values, 0.0).sum() / mask.sum().clamp(min=1)


def standardize(values: Tensor, mask: Tensor) -> Tensor:
    """Each column of `values` [T, B, K] with mean 0 and deviation 1 over `mask`; 0 if it is constant."""
    count = mask.sum((0, 1)).clamp(min=1)
    mean = torch.where(mask, values, 0.0).sum((0, 1)) / count
    centred = torch.where(mask, values - mean, 0.0)
    deviation = (centred.square().sum((0, 1)) / count).sqrt()
    return centred / (deviation + 1e-6 * mean.abs() + 1e-12)


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's objective, to be maximised: min(r A, clip(r, 1 - c, 1 + c) A) (Schulman et al., 2017)."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def clipped_value_error(value: Tensor, old_value: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """Half the squared error; with `clip`, the worse of that and the error of a value kept near the old."""
    error = (value - target).square()
    if clip is not None:
        near_old = old_value + (value - old_value).clamp(-clip, clip)
        error = torch.maximum(error, (near_old - target).square())
    return 0.5 * error
