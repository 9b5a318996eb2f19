"""A Standardizer's update in one pass over the rows, where none of them is an outlier."""

import math

import numpy as np
from torch import Tensor

from ding_marl.model.kernels.jit import kernel
from ding_marl.model.kernels.twin import is_covered
from ding_marl.rl.normalizers import CONSTANT_BELOW, Standardizer


def fused_update(standardizer: Standardizer, values: Tensor) -> bool:
    """Gives whether it has done the update."""
    if not is_covered(values) or standardizer.mean.ndim != 1 or values.shape[1:] != standardizer.mean.shape:
        return False
    count, *others = (
        getattr(standardizer, name).numpy()
        for name in ("count", "mean", "variance", "shift", "scale", "recent")
    )
    limit = standardizer.limit if standardizer.robust and standardizer.limit is not None else math.inf
    return _update(values.detach().contiguous().numpy(), count[None], *others, float(limit), *CONSTANT_BELOW)


@kernel
def _update(
    values: np.ndarray,
    count: np.ndarray,
    mean: np.ndarray,
    variance: np.ndarray,
    shift: np.ndarray,
    scale: np.ndarray,
    recent: np.ndarray,
    limit: float,
    relative: float,
    absolute: float,
) -> bool:
    rows, size = values.shape
    # Sums are centred on a sample, so that a constant feature has exactly no variance.
    low, high, sums = values[0].copy(), values[0].copy(), np.zeros((2, size))
    for i in range(rows):
        for j in range(size):
            value = values[i, j]
            low[j], high[j] = value if value < low[j] else low[j], value if value > high[j] else high[j]
            centred = np.float64(value - values[0, j])
            sums[0, j] += centred
            sums[1, j] += centred * centred
    robust, has_recent = limit < math.inf, recent[0, 0] > 0
    for j in range(size if robust else 0):
        if not count[0] or max(shift[j] - low[j], high[j] - shift[j]) * scale[j] > limit:
            return False
    count[0] += rows
    share = rows / count[0]
    for j in range(size):
        offset = sums[0, j] / rows
        own_mean, own_variance = values[0, j] + offset, max(sums[1, j] / rows - offset * offset, 0.0)
        gap = own_mean - mean[j]
        shift[j] = mean[j] = mean[j] + share * gap
        variance[j] = (1 - share) * (variance[j] + share * gap * gap) + share * own_variance
        if math.sqrt(variance[j]) > relative * abs(mean[j]) + absolute:
            scale[j] = 1 / math.sqrt(variance[j])
        if robust:
            recent[0, j] += rows
            recent[1, j] += rows * own_mean
            recent[2, j] += rows * (own_variance + own_mean * own_mean)
            recent[3, j] = min(recent[3, j], low[j]) if has_recent else low[j]
            recent[4, j] = max(recent[4, j], high[j]) if has_recent else high[j]
    return True
