"""PPO's actor loss for one discrete branch, with its gradient, in one pass."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ding_marl.model.kernels.jit import kernel
from ding_marl.model.kernels.twin import twin_gradients
from ding_marl.rl.distributions import ILLEGAL
from ding_marl.rl.losses import LARGEST_LOG_RATIO


def categorical_ppo_loss(
    logits: Tensor,
    mask: Tensor | None,
    others: tuple[Tensor, ...],
    clip: float,
    entropy_weight: float,
    twin: Callable[[], Tensor],
) -> tuple[Tensor, list[float]]:
    """The loss, and the means of the policy loss, entropy, approximate KL and clipped share.

    `others` are the action, old log-probability, advantage and `counted`, with an entry for each row
    of `logits` [..., A]. `twin` computes the same loss in plain PyTorch, for second derivatives.
    """
    rows = logits.detach().reshape(-1, logits.shape[-1]).contiguous().numpy()
    legal = np.ones(rows.shape, bool) if mask is None else mask.reshape(rows.shape).contiguous().numpy()
    gradient, shifted = np.zeros_like(rows), _below_top(rows, legal)
    means = _loss(
        shifted,
        np.exp(shifted),  # NumPy's vectorises, and numba's does not
        legal,
        *(each.reshape(len(rows)).contiguous().numpy() for each in others),
        clip,
        entropy_weight,
        gradient,
    )
    loss = _KnownGradient.apply(
        logits, means[0] - entropy_weight * means[1], torch.from_numpy(gradient).view_as(logits), twin
    )
    return loss, list(means)


class _KnownGradient(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, loss: float, gradient: Tensor, twin: Callable[[], Tensor]
    ) -> Tensor:
        ctx.gradient, ctx.twin = gradient, twin
        ctx.save_for_backward(logits)
        return torch.tensor(loss)

    @staticmethod
    def backward(ctx: Any, d_loss: Tensor) -> Any:
        if torch.is_grad_enabled():
            return *twin_gradients(ctx.twin(), ctx.saved_tensors, [True], d_loss), None, None, None
        return d_loss * ctx.gradient, None, None, None


@kernel
def _below_top(logits: np.ndarray, legal: np.ndarray) -> np.ndarray:
    shifted = np.empty_like(logits)
    for row in range(len(logits)):
        top = np.float32(ILLEGAL)
        for j in range(logits.shape[1]):
            top = max(top, logits[row, j] if legal[row, j] else top)
        for j in range(logits.shape[1]):
            # exp(-80) is as good as 0, and not a slow denormal number.
            shifted[row, j] = logits[row, j] - top if legal[row, j] else np.float32(-80)
    return shifted


@kernel
def _loss(
    logits: np.ndarray,
    odds: np.ndarray,
    legal: np.ndarray,
    action: np.ndarray,
    old_log_prob: np.ndarray,
    advantage: np.ndarray,
    counted: np.ndarray,
    clip: float,
    entropy_weight: float,
    gradient: np.ndarray,
) -> tuple[float, float, float, float]:
    choices, count = logits.shape[1], 0
    for row in range(len(logits)):
        count += counted[row]
    share = 1 / max(count, 1)
    policy_loss = mean_entropy = divergence = clipped = 0.0
    for row in range(len(logits)):
        if not counted[row]:
            continue
        total = weighted = np.float32(0)
        for j in range(choices):
            total += odds[row, j]
            weighted += odds[row, j] * logits[row, j]
        log_total, mean_logit = math.log(total), weighted / total
        entropy = log_total - mean_logit

        log_ratio = min(
            logits[row, action[row]] - log_total - old_log_prob[row], np.float32(LARGEST_LOG_RATIO)
        )
        ratio = math.exp(log_ratio)
        free, bounded = ratio * advantage[row], min(max(ratio, 1 - clip), 1 + clip) * advantage[row]
        is_clipped = abs(ratio - 1) > clip
        flat = (is_clipped and bounded < free) or log_ratio == LARGEST_LOG_RATIO
        pull = 0.0 if flat else free  # the objective's slope in the action's log-probability
        base, slope = np.float32(share * pull / total), np.float32(share * entropy_weight / total)
        for j in range(choices):
            gradient[row, j] = odds[row, j] * (base + slope * (logits[row, j] - mean_logit)) * legal[row, j]
        gradient[row, action[row]] -= share * pull
        policy_loss -= min(free, bounded)
        mean_entropy += float(entropy)
        divergence += float(ratio - 1 - log_ratio)
        clipped += is_clipped
    return share * policy_loss, share * mean_entropy, share * divergence, share * clipped
