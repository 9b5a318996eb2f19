"""PPO's actor loss for one discrete branch, with its gradient, in one pass."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_marl.model.kernels.emitting import Value
from ding_marl.model.kernels.jit import kernel
from ding_marl.model.kernels.product import transpose
from ding_marl.model.kernels.rowwise import Vectors, exp, log, rowwise
from ding_marl.model.kernels.twin import twin_gradients
from ding_marl.model.tape import as_array, as_tensor, each_time
from ding_marl.rl.distributions import ILLEGAL
from ding_marl.rl.losses import LARGEST_LOG_RATIO

_BLOCK = 240  # decisions at a time, which then stay in the first-level cache
_ZERO = np.float32(0)


def categorical_ppo_loss(
    logits: Tensor,
    mask: Tensor | None,
    others: tuple[Tensor, ...],
    clip: float,
    entropy_weight: Tensor,
    twin: Callable[[], Tensor],
) -> tuple[Tensor, Tensor]:
    """The loss, and the means of the policy loss, entropy, approximate KL and clipped share.

    `others` are the action, old log-probability, advantage and `counted`, with an entry for each row
    of `logits` [..., A]. `twin` computes the same loss in plain PyTorch, for second derivatives.
    """
    rows = as_array(logits).reshape(-1, logits.shape[-1])
    legal = np.ones((0, 0), bool) if mask is None else as_array(mask).reshape(rows.shape)
    per_row = [as_array(each).reshape(len(rows)) for each in others]
    gradient, means = np.empty_like(rows), np.empty(5, np.float32)
    weight = as_array(entropy_weight).reshape(1)
    each_time(
        functools.partial(_loss, rows, legal, *per_row, clip, weight, gradient, means), changes_state=False
    )
    found = as_tensor(means)
    return _KnownGradient.apply(logits, found[0], as_tensor(gradient.reshape(logits.shape)), twin), found[1:]


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, loss: Tensor, gradient: Tensor, twin: Callable[[], Tensor]
    ) -> Tensor:
        ctx.gradient, ctx.twin = gradient, twin
        ctx.save_for_backward(logits)
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> Any:
        if torch.is_grad_enabled():
            return *twin_gradients(ctx.twin(), ctx.saved_tensors, [True], d_loss), None, None, None
        return d_loss * ctx.gradient, None, None, None


# Choices lie on the first axis below, so that each vector holds one choice of many decisions.


@rowwise
def _higher(top: Value, logit: Value) -> Vectors:
    return ((logit > top).where(logit, top),)


@rowwise
def _add_odds(logit: Value, top: Value, total: Value, weighted: Value) -> Vectors:
    """The logit less the highest, its odds, and the sums of the odds and of their products with it."""
    is_illegal = logit < 0.5 * ILLEGAL
    shifted = is_illegal.where(0, logit - top)
    odds = is_illegal.where(0, exp(shifted))
    return shifted, odds, total + odds, odds.multiply_add(shifted, weighted)


@rowwise
def _ratio(taken: Value, total: Value, weighted: Value, old_log_prob: Value) -> Vectors:
    """The probability ratio, its logarithm, and the entropy."""
    log_total = log(total)
    log_ratio = (taken - log_total - old_log_prob).at_most(LARGEST_LOG_RATIO)
    return exp(log_ratio), log_ratio, log_total - weighted / total


@rowwise
def _slope(logit: Value, odds: Value, total: Value, weighted: Value, pull: Value, spread: Value) -> Vectors:
    """The loss's gradient, apart from the pull on the action that was taken."""
    return ((odds > 0).where(odds / total * (pull + spread * (logit - weighted / total)), 0),)


@kernel
def _loss(
    logits: np.ndarray,
    legal: np.ndarray,
    action: np.ndarray,
    old_log_prob: np.ndarray,
    advantage: np.ndarray,
    counted: np.ndarray,
    clip: float,
    entropy_weight: np.ndarray,
    gradient: np.ndarray,
    means: np.ndarray,
) -> None:
    """Fill `gradient`, and `means` with the loss and its metrics. `legal` is empty if all choices are."""
    choices, count = logits.shape[1], 0
    for row in range(len(counted)):
        count += counted[row]
    share, low, high = np.float32(1 / max(count, 1)), np.float32(1 - clip), np.float32(1 + clip)
    policy_loss = mean_entropy = divergence = clipped = 0.0
    space = np.empty((2 * choices + 10, _BLOCK), np.float32)
    for first in range(0, len(logits), _BLOCK):
        size = min(_BLOCK, len(logits) - first)
        own, rest = slice(first, first + size), space[2 * choices :, :size]
        shifted, odds = space[:choices, :size], space[choices : 2 * choices, :size]
        top, total, weighted, taken, old = rest[:1], rest[1:2], rest[2:3], rest[3:4], rest[4:5]
        ratio, log_ratio, entropy, pull, spread = rest[5:6], rest[6:7], rest[7:8], rest[8:9], rest[9:]
        transpose(shifted, logits[own])
        for i in range(size if len(legal) else 0):
            for j in range(choices):
                shifted[j, i] = shifted[j, i] if legal[first + i, j] else ILLEGAL
        for i in range(size):
            top[0, i], total[0, i], weighted[0, i], old[0, i] = ILLEGAL, 0, 0, old_log_prob[first + i]
        for j in range(choices):
            _higher((top,), (top, shifted[j : j + 1]))
        for j in range(choices):
            _add_odds(
                (shifted[j : j + 1], odds[j : j + 1], total, weighted),
                (shifted[j : j + 1], top, total, weighted),
            )
        for i in range(size):
            taken[0, i] = shifted[action[first + i], i]
        _ratio((ratio, log_ratio, entropy), (taken, total, weighted, old))
        for i in range(size):
            pull[0, i] = spread[0, i] = 0
            if counted[first + i]:
                free, near = ratio[0, i] * advantage[first + i], min(max(ratio[0, i], low), high)
                bounded = near * advantage[first + i]
                flat = (bounded < free) | (log_ratio[0, i] == LARGEST_LOG_RATIO)
                # The objective's slope in the action's log-probability.
                pull[0, i], spread[0, i] = _ZERO if flat else share * free, share * entropy_weight[0]
                policy_loss -= bounded if bounded < free else free
                mean_entropy += entropy[0, i]
                divergence += ratio[0, i] - 1.0 - log_ratio[0, i]
                clipped += near != ratio[0, i]
        _slope((odds,), (shifted, odds, total, weighted, pull, spread))
        for i in range(size):
            odds[action[first + i], i] -= pull[0, i]
        transpose(gradient[own], odds)
    means[0] = share * (policy_loss - entropy_weight[0] * mean_entropy)
    means[1], means[2] = share * policy_loss, share * mean_entropy
    means[3], means[4] = share * divergence, share * clipped
