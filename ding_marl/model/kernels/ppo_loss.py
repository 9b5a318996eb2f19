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
    gradient = np.zeros_like(rows)
    means = _loss(
        rows,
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
def _loss(
    logits: np.ndarray,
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
    log_p, p = np.empty(choices, np.float32), np.empty(choices, np.float32)
    policy_loss = mean_entropy = divergence = clipped = 0.0
    for row in range(len(logits)):
        if not counted[row]:
            continue
        top, total, entropy = np.float32(ILLEGAL), np.float32(0), np.float32(0)
        for j in range(choices):
            log_p[j] = logits[row, j] if legal[row, j] else np.float32(ILLEGAL)
            top = max(top, log_p[j])
        for j in range(choices):
            log_p[j] -= top
            p[j] = math.exp(log_p[j])
            total += p[j]
        log_total = math.log(total)
        for j in range(choices):
            log_p[j] -= log_total
            p[j] /= total
            entropy -= p[j] * log_p[j]

        log_ratio = min(log_p[action[row]] - old_log_prob[row], np.float32(LARGEST_LOG_RATIO))
        ratio = math.exp(log_ratio)
        free, bounded = ratio * advantage[row], min(max(ratio, 1 - clip), 1 + clip) * advantage[row]
        is_clipped = abs(ratio - 1) > clip
        flat = (is_clipped and bounded < free) or log_ratio == LARGEST_LOG_RATIO
        pull = 0.0 if flat else free  # the objective's slope in the action's log-probability
        for j in range(choices):
            if legal[row, j]:
                gradient[row, j] = share * (
                    pull * (p[j] - (j == action[row])) + entropy_weight * p[j] * (log_p[j] + entropy)
                )
        policy_loss -= min(free, bounded)
        mean_entropy += float(entropy)
        divergence += float(ratio - 1 - log_ratio)
        clipped += is_clipped
    return share * policy_loss, share * mean_entropy, share * divergence, share * clipped
