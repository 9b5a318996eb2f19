"""From a network's output to actions, their probabilities and their values.

An output holds a score (logit or Q value) for each choice of each discrete branch, then the mean
and the log deviation of each continuous dimension. An action holds an index for each branch,
then the continuous values. `branches` gives the number of choices in each branch.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

# Finite, so that a mask of all zeros gives a uniform distribution and no NaN.
ILLEGAL = -1e30
LOG_SIGMA_BOUNDS = (-20.0, 2.0)  # of a Gaussian that tanh then squashes


def mask_scores(scores: Tensor, mask: Tensor | None) -> Tensor:
    return scores if mask is None else torch.where(mask, scores, ILLEGAL)


def log_prob_and_entropy(
    output: Tensor, mask: Tensor | None, action: Tensor, branches: Sequence[int]
) -> tuple[Tensor, Tensor]:
    """The log-probability of `action` [..., K] under `output` [..., O], and the entropy; both [...]."""
    choices = sum(branches)
    log_probs, entropies = [], []
    if branches:
        # Choices go on the leading axis: PyTorch's softmax is several times slower over a short last one.
        scores = mask_scores(output[..., :choices], mask).movedim(-1, 0).contiguous()
        for branch, logits in enumerate(_split(scores, branches, 0)):
            log_p = logits.log_softmax(0)
            log_probs.append(log_p.gather(0, action[None, ..., branch].long())[0])
            entropies.append(-(log_p.exp() * log_p).sum(0))
    if output.shape[-1] > choices:
        mean, log_sigma = output[..., choices:].chunk(2, -1)
        distance = (action[..., len(branches) :] - mean) * torch.exp(-log_sigma)
        log_probs.append((-0.5 * distance.square() - log_sigma - 0.5 * math.log(2 * math.pi)).sum(-1))
        entropies.append((log_sigma + 0.5 * math.log(2 * math.pi * math.e)).sum(-1))
    return sum(log_probs[1:], log_probs[0]), sum(entropies[1:], entropies[0])


class Draw(NamedTuple):
    action: Tensor  # [..., A] as `one_hot` encodes it; gradients reach its continuous values
    entropy: Tensor  # [...] exact for the branches, less the log-density of the continuous values drawn
    probabilities: list[Tensor]  # [choices, ...] for each branch


def squashed_draw(
    output: Tensor, mask: Tensor | None, branches: Sequence[int], gumbel: Tensor, normal: Tensor
) -> Draw:
    """Draw each branch from its softmax, and each continuous value as tanh(mean + deviation * normal).

    `gumbel` [choices, ...] and `normal` [..., continuous] are standard noise (Haarnoja et al., 2018).
    """
    choices = sum(branches)
    actions, entropies, probabilities = [], [], []
    if branches:
        scores = mask_scores(output[..., :choices], mask).movedim(-1, 0).contiguous()
        for logits, noise in zip(_split(scores, branches, 0), _split(gumbel, branches, 0)):
            log_p = logits.log_softmax(0)
            probabilities.append(log_p.exp())
            entropies.append(-(probabilities[-1] * log_p).sum(0))
            chosen = (log_p.detach() + noise).max(0).indices
            actions.append(_hot(chosen, len(logits)))
    if output.shape[-1] > choices:
        mean, log_sigma = output[..., choices:].chunk(2, -1)
        log_sigma = log_sigma.clamp(*LOG_SIGMA_BOUNDS)
        raw = torch.addcmul(mean, log_sigma.exp(), normal)
        actions.append(raw.tanh())
        # log(1 - tanh(x)^2) = 2 (log 2 + x - softplus(2 x)), which stays finite where tanh rounds to 1.
        constant = 0.5 * normal.square() + (0.5 * math.log(2 * math.pi) + 2 * math.log(2))
        entropies.append((constant + log_sigma + 2 * (raw - functional.softplus(2 * raw))).sum(-1))
    return Draw(join(actions, -1), sum(entropies[1:], entropies[0]), probabilities)


def greedy(output: Tensor, mask: Tensor | None, branches: Sequence[int]) -> Tensor:
    """[..., K] the best legal choice of each branch, then the continuous means."""
    choices = sum(branches)
    scores = mask_scores(output[..., :choices], mask)
    best = [branch.argmax(-1, keepdim=True) for branch in _split(scores, branches, -1)]
    if output.shape[-1] > choices:
        best = [*(index.to(output.dtype) for index in best), output[..., choices:].chunk(2, -1)[0]]
    return join(best, -1)


def chosen_value(q: Tensor, action: Tensor, branches: Sequence[int]) -> Tensor:
    """[...] the Q value of `action`: the mean over its branches."""
    if len(branches) == 1:
        return q.gather(-1, action).squeeze(-1)
    chosen = [own.gather(-1, action[..., i, None]) for i, own in enumerate(_split(q, branches, -1))]
    return torch.cat(chosen, -1).mean(-1)


def one_hot(action: Tensor, branches: Sequence[int]) -> Tensor:
    """`action` as a network's input: each branch one-hot, then the continuous values within [-1, 1]."""
    parts = [_hot(action[..., i].long(), size) for i, size in enumerate(branches)]
    if action.shape[-1] > len(branches):
        parts.append(action[..., len(branches) :].clamp(-1, 1))
    return join(parts, -1)


def join(tensors: Sequence[Tensor], dim: int) -> Tensor:
    """`torch.cat` without its copy when there is one tensor, which is the common case."""
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), dim)


def _hot(index: Tensor, size: int) -> Tensor:
    """PyTorch's `one_hot` first reads the indices back to check them."""
    return (index[..., None] == torch.arange(size, device=index.device)).float()


def _split(scores: Tensor, branches: Sequence[int], dim: int) -> Sequence[Tensor]:
    if len(branches) <= 1:
        return [scores] * len(branches)
    return scores.split(list(branches), dim)
