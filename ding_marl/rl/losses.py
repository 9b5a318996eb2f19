"""Losses, element by element, and averages that skip what is absent."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ding_marl.rl.distributions import mask_scores

LARGEST_LOG_RATIO = 20.0  # keeps a probability ratio, and a product of them, finite


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` where `mask` holds, and 0 if it holds nowhere."""
    return torch.where(mask, values, 0.0).sum() / mask.sum().clamp(min=1)


def standardize(values: Tensor, mask: Tensor) -> Tensor:
    """Each column of `values` [T, B, K] with mean 0 and deviation 1 over `mask`; 0 if it is constant."""
    count = mask.sum((0, 1)).clamp(min=1)
    mean = torch.where(mask, values, 0.0).sum((0, 1)) / count
    centred = torch.where(mask, values - mean, 0.0)
    deviation = (centred.square().sum((0, 1)) / count).sqrt()
    return centred / (deviation + 1e-6 * mean.abs() + 1e-12)


def clipped_surrogate(ratio: Tensor, advantage: Tensor, clip: float) -> Tensor:
    """PPO's objective, to be maximised: min(r A, clip(r, 1 - c, 1 + c) A) (Schulman et al., 2017)."""
    return torch.minimum(ratio * advantage, ratio.clamp(1 - clip, 1 + clip) * advantage)


def floor_shortfall(
    output: Tensor, mask: Tensor | None, branches: Sequence[int], floor: Tensor | float
) -> Tensor:
    """[...] the mean over n legal choices of max(log(floor / n) - log pi, 0), summed over the branches.

    It is a hinged log barrier (Agarwal et al., 2021). Unlike entropy, it still pulls on a choice whose
    probability is almost 0.
    """
    terms = []
    for log_p, allowed in branch_log_probs(output, mask, branches):
        count = allowed.sum(0).clamp(min=1)
        terms.append(torch.where(allowed, ((floor / count).log() - log_p).relu(), 0.0).sum(0) / count)
    return sum(terms[1:], terms[0])


def signalling(output: Tensor, mask: Tensor | None, branches: Sequence[int], counted: Tensor) -> Tensor:
    """[n] how much each agent's choice tells of what it sees, over the `counted` [L, M, n] steps.

    It is the mutual information H(mean pi) - mean H(pi), summed over the branches (Eccles et al., 2019).
    """
    share = counted / counted.sum((0, 1)).clamp(min=1)
    terms = []
    for log_p, _ in branch_log_probs(output, mask, branches):
        weighted = log_p.exp() * share  # [choices, L, M, n]
        mean = weighted.sum((1, 2))
        terms.append((weighted * log_p).sum((0, 1, 2)) - (mean * (mean + 1e-12).log()).sum(0))
    return sum(terms[1:], terms[0])


def branch_log_probs(
    output: Tensor, mask: Tensor | None, branches: Sequence[int]
) -> list[tuple[Tensor, Tensor]]:
    """For each branch, the log-probabilities and which choices are legal; both [choices, ...]."""
    if not branches:
        return []
    scores = output[..., : sum(branches)].movedim(-1, 0).contiguous()
    legal = torch.ones_like(scores, dtype=torch.bool) if mask is None else mask.movedim(-1, 0)
    return [
        (mask_scores(logits, allowed).log_softmax(0), allowed)
        for logits, allowed in zip(scores.split(list(branches)), legal.split(list(branches)))
    ]


def clipped_value_error(value: Tensor, old_value: Tensor, target: Tensor, clip: float | None) -> Tensor:
    """Half the squared error; with `clip`, the worse of that and the error of a value kept near the old."""
    error = (value - target).square()
    if clip is not None:
        near_old = old_value + (value - old_value).clamp(-clip, clip)
        error = torch.maximum(error, (near_old - target).square())
    return 0.5 * error


def kl_divergence(old: Tensor, new: Tensor, mask: Tensor | None, branches: Sequence[int]) -> Tensor:
    """[...] KL(old || new) between the distributions of two outputs [..., O]."""
    choices, terms = sum(branches), []
    if branches:
        # Choices go on the leading axis, where PyTorch's softmax is faster.
        scores = (mask_scores(each[..., :choices], mask).movedim(-1, 0).contiguous() for each in (old, new))
        for before, after in zip(*(each.split(list(branches)) for each in scores)):
            log_p = before.log_softmax(0)
            terms.append((log_p.exp() * (log_p - after.log_softmax(0))).sum(0))
    if old.shape[-1] > choices:
        (old_mean, old_log_sigma), (mean, log_sigma) = (
            each[..., choices:].chunk(2, -1) for each in (old, new)
        )
        narrowing, distance = old_log_sigma - log_sigma, (old_mean - mean) * torch.exp(-log_sigma)
        terms.append((0.5 * (torch.expm1(2 * narrowing) + distance.square()) - narrowing).sum(-1))
    return sum(terms[1:], terms[0])


def counterfactual_advantage(q: Tensor, logits: Tensor, mask: Tensor | None, action: Tensor) -> Tensor:
    """[...] Q(a) - sum over legal a' of pi(a') Q(a'), for `action` [..., 1] (Foerster et al., 2018)."""
    baseline = (mask_scores(logits, mask).softmax(-1) * q).sum(-1)
    return q.gather(-1, action).squeeze(-1) - baseline


def explained_variance(value: Tensor, target: Tensor, mask: Tensor) -> Tensor:
    """1 - Var(target - value) / Var(target) where `mask` holds, and at least -1."""
    error, spread = (masked_mean((x - masked_mean(x, mask)).square(), mask) for x in (target - value, target))
    return (1 - error / spread.clamp(min=1e-30)).clamp(min=-1)
