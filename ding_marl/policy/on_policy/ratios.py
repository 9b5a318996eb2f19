"""What actors learn from: their samples, the probability ratios on those, and PPO's clipped loss."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ding_marl.envs import Group
from ding_marl.model import TeamInput
from ding_marl.rl.distributions import join, log_prob_and_entropy
from ding_marl.rl.losses import (
    LARGEST_LOG_RATIO,
    clipped_surrogate,
    masked_mean,
)

ACTOR_METRICS = ("policy_loss", "entropy", "approx_kl", "clip_fraction")


class ActorSamples(NamedTuple):
    """M chunks of L steps."""

    inputs: TeamInput
    hidden: Tensor  # [1, M, N, H] before each chunk
    mask: list[Tensor | None]
    action: list[Tensor]
    log_prob: Tensor  # [L, M, N] when acting
    advantage: Tensor  # [L, M, N]
    counted: Tensor  # [L, M, N] a real decision whose outcome is known


def log_probs(
    outputs: Sequence[Tensor],
    masks: Sequence[Tensor | None],
    actions: Sequence[Tensor],
    groups: Sequence[Group],
) -> tuple[Tensor, Tensor]:
    """The log-probability of each agent's action, and its entropy; both [T, B, N]."""
    pairs = list(
        map(log_prob_and_entropy, outputs, masks, actions, [group.action.branches for group in groups])
    )
    return join([pair[0] for pair in pairs], 2), join([pair[1] for pair in pairs], 2)


def log_ratios(
    outputs: Sequence[Tensor], samples: ActorSamples, groups: Sequence[Group]
) -> tuple[Tensor, Tensor]:
    """[L, M, N] log(pi / pi_old), which is 0 where an agent made no decision, and the entropy."""
    log_prob, entropy = log_probs(outputs, samples.mask, samples.action, groups)
    return torch.where(samples.counted, log_prob - samples.log_prob, 0.0).clamp(
        max=LARGEST_LOG_RATIO
    ), entropy


def ppo_loss(
    outputs: Sequence[Tensor],
    samples: ActorSamples,
    groups: Sequence[Group],
    clip: float,
    entropy_weight: Tensor | float,
) -> tuple[Tensor, Tensor]:
    """The loss, and the values of `ACTOR_METRICS`."""
    log_ratio, entropy = log_ratios(outputs, samples, groups)
    ratio = log_ratio.exp()
    policy_loss = -masked_mean(clipped_surrogate(ratio, samples.advantage, clip), samples.counted)
    entropy = masked_mean(entropy, samples.counted)
    with torch.no_grad():
        divergence = masked_mean(ratio - 1 - log_ratio, samples.counted)
        clipped = masked_mean(((ratio - 1).abs() > clip).float(), samples.counted)
        metrics = torch.stack([policy_loss, entropy, divergence, clipped])
    return policy_loss - entropy_weight * entropy, metrics
