"""Running statistics that make learning independent of the scale of observations and rewards."""

import torch
from torch import Tensor, nn


class Standardizer(nn.Module):
    """Shifts and scales each feature by the mean and deviation of all that it has been shown."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(
        self, shape: tuple[int, ...], initial_scale: float = 1.0, limit: float | None = 10.0
    ) -> None:
        """Axes of size 1 in `shape` are pooled: (C, 1, 1) keeps statistics for each channel of an image."""
        super().__init__()
        self.limit = limit
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("scale", torch.full(shape, initial_scale))

    def forward(self, values: Tensor) -> Tensor:
        scaled = (values - self.shift).mul_(self.scale)
        return scaled if self.limit is None else scaled.clamp_(-self.limit, self.limit)

    @torch.no_grad()
    def update(self, values: Tensor) -> None:
        """Include `values` [rows, ...]."""
        if values.numel() == 0:
            return
        axes = [0, *(axis + 1 for axis, size in enumerate(self.mean.shape) if size == 1)]
        values = values.float()
        # Centred on a sample, so that a constant feature has exactly no variance in float32.
        origin = values[(slice(1), *(slice(size) for size in self.mean.shape))]
        centred = values - origin
        offset = centred.mean(axes, keepdim=True)
        variance = centred.sub_(offset).square_().mean(axes, keepdim=True)[0].double()
        self.count += len(values)
        share = len(values) / self.count
        gap = origin[0].double() + offset[0] - self.mean
        self.mean += share * gap
        self.variance.copy_((1 - share) * (self.variance + share * gap.square()) + share * variance)
        self.shift.copy_(self.mean)
        # A feature that has never varied keeps its scale, so that its first change is not blown up.
        deviation = self.variance.sqrt()
        self.scale.copy_(torch.where(deviation > 1e-6 * self.mean.abs() + 1e-30, 1 / deviation, self.scale))


class ValueNormalizer(nn.Module):
    """Lets a network predict values in units of their recent mean and deviation (Yu et al., 2022).

    Until it has seen a target every value reads as 0, so the first targets are rewards alone,
    however small, and not the noise of an untrained network.
    """

    moments: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self, width: int, momentum: float, enabled: bool = True) -> None:
        super().__init__()
        self.momentum, self.enabled = momentum, enabled
        self.register_buffer("moments", torch.zeros(3, width, dtype=torch.float64))  # of order 0, 1 and 2
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.full((width,), 1e-12 if enabled else 1.0))

    def normalize(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.deviation

    def denormalize(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.mean, values, self.deviation)

    @torch.no_grad()
    def update(self, targets: Tensor, mask: Tensor) -> None:
        """Include `targets` [T, B, width] where `mask` holds."""
        if not self.enabled:
            return
        kept = torch.where(mask, targets, 0.0).double()
        sums = torch.stack([mask.sum((0, 1)), kept.sum((0, 1)), kept.square().sum((0, 1))])
        self.moments.mul_(self.momentum).add_(sums)
        mean, square = self.moments[1:] / self.moments[0].clamp(min=1e-30)
        self.mean.copy_(mean)
        # The floor keeps float32 rounding from being magnified into a signal.
        self.deviation.copy_((square - mean.square()).clamp(min=0).sqrt().maximum(1e-5 * mean.abs() + 1e-12))
