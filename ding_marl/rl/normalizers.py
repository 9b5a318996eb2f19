"""Running statistics that make learning independent of the scale of observations and rewards."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

_NARROW = 20  # a feature whose whole range is this many times under its deviation is lost to a network
CONSTANT_BELOW = 1e-6, 1e-30  # a deviation is rounding, under this share of the mean plus this amount
VALUE_FLOOR = 1e-5, 1e-12  # likewise the least of values, or float32 rounding would be magnified to a signal


class Standardizer(nn.Module):
    """Shifts and scales each feature by the mean and deviation of what it has been shown.

    If it is `robust` and has a `limit`, an outlier counts as a value `limit` deviations away, and
    `follow_scale` can replace statistics that no longer fit.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor
    recent: Tensor

    def __init__(
        self, shape: tuple[int, ...], initial_scale: float = 1.0, limit: float | None = 10.0
    ) -> None:
        """Axes of size 1 in `shape` are pooled: (C, 1, 1) keeps statistics for each channel of an image."""
        super().__init__()
        self.limit, self.robust = limit, True
        self.fused: Callable[[Standardizer, Tensor], bool] | None = None
        self.fused_forward: Callable[[Standardizer, Tensor], Tensor | None] | None = None
        self._axes = [0, *(axis + 1 for axis, size in enumerate(shape) if size == 1)]
        self.register_buffer("count", torch.zeros((), dtype=torch.float64))
        self.register_buffer("mean", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("variance", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(shape))
        self.register_buffer("scale", torch.full(shape, initial_scale))
        # Since `follow_scale`: the moments of order 0, 1 and 2, the lowest value and the highest.
        self.register_buffer("recent", torch.zeros(5, *shape, dtype=torch.float64), persistent=False)

    def forward(self, values: Tensor) -> Tensor:
        if self.fused_forward is not None and (fast := self.fused_forward(self, values)) is not None:
            return fast
        scaled = (values - self.shift).mul_(self.scale)
        return scaled if self.limit is None else scaled.clamp_(-self.limit, self.limit)

    @torch.no_grad()
    def update(self, values: Tensor) -> None:
        """Include `values` [rows, ...]."""
        if values.numel() == 0 or (self.fused is not None and self.fused(self, values)):
            return
        values, extremes = values.float(), None
        if self.robust and self.limit is not None:
            values, extremes = self._winsorized(values, self.limit)
        # Centred on a sample, so that a constant feature has exactly no variance in float32.
        origin = values[(slice(1), *(slice(size) for size in self.mean.shape))]
        centred = values - origin
        offset = centred.mean(self._axes, keepdim=True)
        variance = centred.sub_(offset).square_().mean(self._axes, keepdim=True)[0].double()
        mean = origin[0].double() + offset[0]
        self.count += len(values)
        share, gap = len(values) / self.count, mean - self.mean
        self.mean += share * gap
        self.variance.copy_((1 - share) * (self.variance + share * gap.square()) + share * variance)
        self._apply_statistics()
        if extremes is not None:
            self._note_recent(len(values), mean, variance, *extremes)

    def follow_scale(self) -> Tensor:
        """Restart the features that have shrunk since the last call, from that time alone. Gives which."""
        rows, total, squares, low, high = self.recent
        mean = total / rows
        shrunk = (high - low > 1e-5 * mean.abs()) & (_NARROW * (high - low) < self.variance.sqrt())
        if shrunk.any():
            self.variance[shrunk] = (squares / rows - mean.square()).clamp(min=0)[shrunk]
            self.mean[shrunk] = mean[shrunk]
            self._apply_statistics()
        self.recent.zero_()
        return shrunk

    def restart(self) -> None:
        """The next update replaces the statistics."""
        self.count.zero_()

    def _apply_statistics(self) -> None:
        self.shift.copy_(self.mean)
        # A feature that has never varied keeps its scale, so that its first change is not blown up.
        deviation, (relative, absolute) = self.variance.sqrt(), CONSTANT_BELOW
        self.scale.copy_(
            torch.where(deviation > relative * self.mean.abs() + absolute, 1 / deviation, self.scale)
        )

    def _winsorized(self, values: Tensor, limit: float) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        """`values` kept within `limit` deviations of the mean or of their own bulk, and their extremes."""
        low, high = values.amin(self._axes, keepdim=True)[0], values.amax(self._axes, keepdim=True)[0]
        floor, ceiling = self.shift - limit / self.scale, self.shift + limit / self.scale
        if not self.count:  # no deviation is known yet
            floor, ceiling = torch.full_like(floor, torch.inf), torch.full_like(floor, -torch.inf)
        beyond = ((low < floor) | (high > ceiling)).flatten()
        if not beyond.any():
            return values, (low, high)
        centre, spread = _bulk(values.transpose(0, 1)[beyond].flatten(1))
        if not self.count:
            spread = torch.where(spread > 0, spread, 1 / self.scale.flatten()[beyond])
        floor.view(-1)[beyond] = floor.view(-1)[beyond].minimum(centre - limit * spread)
        ceiling.view(-1)[beyond] = ceiling.view(-1)[beyond].maximum(centre + limit * spread)
        return values.clamp(floor, ceiling), (low.maximum(floor), high.minimum(ceiling))

    def _note_recent(self, rows: int, mean: Tensor, variance: Tensor, low: Tensor, high: Tensor) -> None:
        if self.recent[0].any():
            low, high = self.recent[3].minimum(low), self.recent[4].maximum(high)
        self.recent[:3] += rows * torch.stack([torch.ones_like(mean), mean, variance + mean.square()])
        self.recent[3], self.recent[4] = low, high


def _bulk(values: Tensor) -> tuple[Tensor, Tensor]:
    """[F] the median of `values` [F, rows], and the usual distance from it of those that differ.

    Leaving out the equal ones gives a feature that is mostly 0 the size of its events. One alone sets none.
    """
    centre = values.median(1).values
    distance = (values - centre[:, None]).abs_()
    differs = distance > 0
    usual = distance.masked_fill_(~differs, torch.nan).nanmedian(1).values
    return centre, torch.where(differs.sum(1) > 1, usual, 0.0)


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
        self.fused: Callable[[ValueNormalizer, Tensor, Tensor], bool] | None = None
        self.register_buffer("moments", torch.zeros(3, width, dtype=torch.float64))  # of order 0, 1 and 2
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("deviation", torch.full((width,), 1e-12 if enabled else 1.0))

    def restart(self) -> None:
        """As if it had seen no target. The network keeps its predictions, in the units that come next."""
        if self.enabled:
            self.moments.zero_()
            self.mean.zero_()
            self.deviation.fill_(1e-12)

    def normalize(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.deviation

    def denormalize(self, values: Tensor) -> Tensor:
        return torch.addcmul(self.mean, values, self.deviation)

    @torch.no_grad()
    def update(self, targets: Tensor, mask: Tensor) -> None:
        """Include `targets` [T, B, width] where `mask` holds."""
        if not self.enabled or (self.fused is not None and self.fused(self, targets, mask)):
            return
        kept = torch.where(mask, targets, 0.0).double()
        sums = torch.stack([mask.sum((0, 1)), kept.sum((0, 1)), kept.square().sum((0, 1))])
        self.moments.mul_(self.momentum).add_(sums)
        mean, square = self.moments[1:] / self.moments[0].clamp(min=1e-30)
        self.mean.copy_(mean)
        floor = VALUE_FLOOR[0] * mean.abs() + VALUE_FLOOR[1]
        self.deviation.copy_((square - mean.square()).clamp(min=0).sqrt().maximum(floor))

    def update_keeping_values(self, targets: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """As `update`. Gives the factor and the shift that take a normalised value from the old units to
        the new; 1 and 0 the first time, when there are no old ones.
        """
        known, mean, deviation = self.moments[0] > 0, self.mean.clone(), self.deviation.clone()
        self.update(targets, mask)
        # Targets that had not varied gave the network no unit, and rescaling from it would wipe its weights.
        known &= deviation > 1e-3 * self.deviation
        return torch.where(known, deviation / self.deviation, 1.0), torch.where(
            known, self.normalize(mean), 0.0
        )
