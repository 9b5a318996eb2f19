"""The normalisers' work, in one pass over the rows."""

import functools
import math

import numpy as np
import torch
from torch import Tensor

from ding_marl.model.kernels.emitting import Value
from ding_marl.model.kernels.jit import kernel
from ding_marl.model.kernels.rowwise import Vectors, rowwise
from ding_marl.model.kernels.twin import is_covered
from ding_marl.model.tape import as_array, as_tensor, each_time
from ding_marl.rl.normalizers import CONSTANT_BELOW, VALUE_FLOOR, Standardizer, ValueNormalizer


def fused_update(standardizer: Standardizer, values: Tensor) -> bool:
    """Gives whether it has done the update, which it does if no row is an outlier."""
    if not is_covered(values) or standardizer.mean.ndim != 1 or values.shape[1:] != standardizer.mean.shape:
        return False
    count, *others = (
        getattr(standardizer, name).numpy()
        for name in ("count", "mean", "variance", "shift", "scale", "recent")
    )
    limit = standardizer.limit if standardizer.robust and standardizer.limit is not None else math.inf
    return _update(values.detach().contiguous().numpy(), count[None], *others, float(limit), *CONSTANT_BELOW)


def fused_standardize(standardizer: Standardizer, values: Tensor) -> Tensor | None:
    shift, scale = standardizer.shift, standardizer.scale
    if not is_covered(values) or values.requires_grad or values.shape[-1:] != shift.shape:
        return None
    rows, limit = as_array(values).reshape(-1, len(shift)), np.float32(standardizer.limit or np.inf)
    scaled = np.empty_like(rows)
    job = functools.partial(_standardize, rows, as_array(shift), as_array(scale), limit, scaled)
    each_time(job, changes_state=False)
    return as_tensor(scaled.reshape(values.shape))


def fused_value_update(normalizer: ValueNormalizer, targets: Tensor, mask: Tensor) -> bool:
    """Gives whether it has done the update."""
    fits = targets.shape == mask.shape and targets.shape[2:] == normalizer.mean.shape
    if not (fits and is_covered(targets) and mask.dtype == torch.bool):
        return False
    rows = (as_array(each).reshape(-1, targets.shape[2]) for each in (targets, mask))
    state = map(as_array, (normalizer.moments, normalizer.mean, normalizer.deviation))
    each_time(functools.partial(_update_values, *rows, *state, float(normalizer.momentum), *VALUE_FLOOR))
    return True


@kernel
def _standardize(
    values: np.ndarray, shift: np.ndarray, scale: np.ndarray, limit: float, scaled: np.ndarray
) -> None:
    _scale((scaled,), (values, shift.reshape(1, -1), scale.reshape(1, -1), np.full(1, limit, np.float32)))


@rowwise
def _scale(value: Value, shift: Value, scale: Value, limit: Value) -> Vectors:
    return (((value - shift) * scale).at_most(limit).at_least(0 - limit),)


@kernel
def _update_values(
    targets: np.ndarray,
    mask: np.ndarray,
    moments: np.ndarray,
    mean: np.ndarray,
    deviation: np.ndarray,
    momentum: float,
    relative: float,
    absolute: float,
) -> None:
    for j in range(len(mean)):
        count, total, squares = momentum * moments[0, j], momentum * moments[1, j], momentum * moments[2, j]
        for i in range(len(targets)):
            if mask[i, j]:
                value = np.float64(targets[i, j])
                count, total, squares = count + 1, total + value, squares + value * value
        moments[0, j], moments[1, j], moments[2, j] = count, total, squares
        mean[j] = average = total / max(count, 1e-30)
        spread = math.sqrt(max(squares / max(count, 1e-30) - average * average, 0.0))
        deviation[j] = max(spread, relative * abs(average) + absolute)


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
