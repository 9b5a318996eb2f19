"""The targets of `ding_marl.rl.returns`, each as one loop in place of dozens of small operations."""

import functools

import numpy as np
import torch
from torch import Tensor

from ding_marl.model.kernels.jit import kernel
from ding_marl.model.kernels.twin import is_covered
from ding_marl.model.tape import as_array, as_tensor, each_time
from ding_marl.rl import returns as plain


def lambda_returns(
    reward: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    next_decides: Tensor,
    discount: float,
    trace: float,
) -> plain.Returns:
    tensors = reward, next_value, terminated, truncated, next_decides
    if not _are_constants(reward, next_value) or any(each.shape != reward.shape for each in tensors):
        return plain.lambda_returns(*tensors, discount, trace)
    value, known = np.empty(reward.shape, np.float32), np.empty(reward.shape, bool)
    columns = [each.reshape(len(value), -1) for each in (*map(as_array, tensors), value, known)]
    factors = np.float32(discount), np.float32(discount * trace)
    each_time(functools.partial(_lambda_returns, *columns, *factors), changes_state=False)
    return plain.Returns(as_tensor(value), as_tensor(known))


def n_step_returns(
    reward: Tensor,
    terminated: Tensor,
    valid: Tensor,
    decides: Tensor,
    start: Tensor,
    discount: float,
    nstep: int,
) -> plain.NStep:
    tensors, shape = (reward, terminated, valid, decides, start), (len(reward), len(start))
    shapes = reward.shape, terminated.shape, valid.shape, decides[1:].shape
    if not _are_constants(reward) or any(each != shape for each in shapes):
        return plain.n_step_returns(*tensors, discount, nstep)
    found = [np.empty(len(start), kind) for kind in (np.float32, np.float32, np.int64, bool)]
    job = functools.partial(_n_step_returns, *map(as_array, tensors), float(discount), nstep, *found)
    each_time(job, changes_state=False)
    return plain.NStep(*map(as_tensor, found))


def _are_constants(*tensors: Tensor) -> bool:
    return all(is_covered(each) and not (each.requires_grad and torch.is_grad_enabled()) for each in tensors)


@kernel
def _lambda_returns(
    reward: np.ndarray,
    next_value: np.ndarray,
    terminated: np.ndarray,
    truncated: np.ndarray,
    next_decides: np.ndarray,
    value: np.ndarray,
    known: np.ndarray,
    discount: float,
    traced: float,
) -> None:
    for t in range(len(reward) - 1, -1, -1):
        for i in range(reward.shape[1]):
            is_last, ends = t + 1 == len(reward), terminated[t, i] or truncated[t, i]
            follows = not is_last and known[t + 1, i]
            closes = ends or next_decides[t, i]
            known[t, i], value[t, i] = closes or follows, reward[t, i]
            if not closes:
                value[t, i] += 0 if is_last else value[t + 1, i]
            elif follows and not ends:
                value[t, i] += (discount - traced) * next_value[t, i] + traced * value[t + 1, i]
            elif not terminated[t, i]:
                value[t, i] += discount * next_value[t, i]


@kernel
def _n_step_returns(
    reward: np.ndarray,
    terminated: np.ndarray,
    valid: np.ndarray,
    decides: np.ndarray,
    start: np.ndarray,
    discount: float,
    nstep: int,
    total: np.ndarray,
    left: np.ndarray,
    row: np.ndarray,
    known: np.ndarray,
) -> None:
    for i in range(len(start)):
        t, decisions, weight, paid, ended = start[i], 1, 1.0, 0.0, False
        while 0 <= t < len(reward) and valid[t, i]:
            if t > start[i] and decides[t, i]:
                if decisions == nstep:
                    break
                decisions, weight = decisions + 1, weight * discount
            paid, ended, t = paid + weight * reward[t, i], terminated[t, i], t + 1
        total[i], left[i], row[i] = paid, 0 if ended else discount * weight, t
        known[i] = ended or (0 <= t <= len(reward) and decides[t, i])
