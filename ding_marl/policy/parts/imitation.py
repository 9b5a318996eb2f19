"""The loss by which any acting network learns a teacher's actions.

discrete    cross-entropy of softmax(scores / unit), with a little of the target spread over all legal choices
continuous  (mean - a)^2, and the likelihood that brings the deviation to the size of that error
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ding_marl.data import Batch
from ding_marl.policy.acting import ActingNetwork
from ding_marl.rl.distributions import join
from ding_marl.rl.losses import branch_log_probs, masked_mean

_SMOOTHING, _LEAST_SIGMA = 0.1, 0.2  # so that a pupil goes on trying what its teacher never does


def imitation_loss(
    acting: ActingNetwork, batch: Batch, advice: Sequence[Tensor], unit: float
) -> tuple[Tensor, Tensor]:
    """Over a replayed batch: the loss, and the share of decisions in which the pupil's best is the teacher's.

    A continuous value counts as the same within `_LEAST_SIGMA`.
    """
    observed, valid = batch.observed, batch.steps.valid
    outputs, _ = acting.network(*acting.replayed_inputs(batch, acting.normalize(observed.obs)))
    judged = [
        _judge(output[:-1], None if mask is None else mask[:-1], action, group.action.branches, unit)
        for group, output, mask, action in zip(acting.spec.groups, outputs, observed.mask, advice)
    ]
    past_burn_in = torch.arange(len(valid), device=valid.device)[:, None] >= batch.burn_in
    counted = observed.acts[:-1] & (valid & past_burn_in)[..., None]
    loss, agrees = (masked_mean(join(each, 2), counted) for each in zip(*judged))
    return loss, agrees


def _judge(
    output: Tensor, mask: Tensor | None, action: Tensor, branches: Sequence[int], unit: float
) -> tuple[Tensor, Tensor]:
    """[...] the loss of each decision, and 1 where it agrees."""
    choices, losses, agreed = sum(branches), [], []
    for branch, (log_p, allowed) in enumerate(branch_log_probs(output / unit, mask, branches)):
        taken = log_p.gather(0, action[None, ..., branch].long())[0]
        spread = torch.where(allowed, log_p, 0.0).sum(0) / allowed.sum(0).clamp(min=1)
        losses.append(-torch.lerp(taken, spread, _SMOOTHING))
        agreed.append(taken >= log_p.amax(0))
    if output.shape[-1] > choices:
        mean, log_sigma = output[..., choices:].chunk(2, -1)
        error = (mean - action[..., len(branches) :]).square()
        variance = error.detach() + _LEAST_SIGMA**2
        losses.append(
            (error / (2 * _LEAST_SIGMA**2) + log_sigma + variance / 2 * torch.exp(-2 * log_sigma)).mean(-1)
        )
        agreed.append((error < _LEAST_SIGMA**2).all(-1))
    return sum(losses[1:], losses[0]), torch.stack(agreed).all(0).float()
