"""Targets for value learning."""

from typing import NamedTuple

import torch
from torch import Tensor


class Returns(NamedTuple):
    value: Tensor  # [T, ...]
    known: Tensor  # [T, ...] False where the sequence ends before the next decision or the episode's end


def lambda_returns(
    reward: Tensor,
    next_value: Tensor,
    terminated: Tensor,
    truncated: Tensor,
    next_decides: Tensor,
    discount: float,
    trace: float,
) -> Returns:
    """TD(lambda) returns from one decision to the next. All tensors are [T, ...].

        G = r + discount * ((1 - trace) * V' + trace * G')

    where r sums the rewards until the next decision, and V' and G' are that decision's. Termination
    drops the second term; truncation and the sequence's end keep V' alone. `next_value[t]` is the
    value of what step t truly led to, and `next_decides[t]` says that there is a decision to make there.
    G - V is the generalised advantage estimate (Schulman et al., 2016).
    """
    ends = terminated | truncated
    closes = ends | next_decides
    known = closes.flip(0).cumsum(0).flip(0) > 0
    follows = torch.cat([known[1:], torch.zeros_like(known[:1])]) & ~ends
    carry = torch.where(closes, follows * (discount * trace), 1.0)
    value = reward + torch.where(closes & ~terminated, (discount - carry) * next_value, 0.0)
    if trace > 0 or not closes.all():
        rows, carries = value.unbind(0), carry.unbind(0)
        for t in range(len(rows) - 2, -1, -1):
            rows[t].addcmul_(carries[t], rows[t + 1])
    return Returns(value, known)


def closes_after(closes: Tensor, row: Tensor) -> Tensor:
    """[T, B, K] whether the first True of `closes` from each step on comes at or after `row` [B]."""
    time = torch.arange(len(closes), device=closes.device)[:, None, None]
    early = closes & (time < row[:, None])
    return early.flip(0).cumsum(0).flip(0) == 0


class NStep(NamedTuple):
    """The target of each of R decisions is `reward + discount * V(row)`."""

    reward: Tensor
    discount: Tensor  # 0 after termination
    row: Tensor  # in 1..T
    known: Tensor  # False where the sequence ends before the next decision or the episode's end


def n_step_returns(
    reward: Tensor,
    terminated: Tensor,
    valid: Tensor,
    decides: Tensor,
    start: Tensor,
    discount: float,
    nstep: int,
) -> NStep:
    """The rewards of `nstep` decisions from the row `start` [R] of each column, and where to bootstrap.

        G = r_0 + discount * r_1 + ... + discount^k * V(s_k)

    where r_i sums the rewards from one decision to the next, and k is `nstep`, or less if the valid steps
    end sooner. Each column [T, R] is part of one episode. `decides` [T + 1, R] marks the rows that have
    a value: decisions, and the final observation of a truncated episode.
    """
    time = torch.arange(len(reward), device=reward.device)[:, None]
    later = (decides[:-1] & (time > start)).cumsum(0)  # decisions since the first
    inside = valid & (time >= start) & (later < nstep)
    weight = discount**later
    last = (start + inside.sum(0) - 1)[None]
    ended = terminated.gather(0, last)[0]
    return NStep(
        torch.where(inside, weight * reward, 0.0).sum(0),
        torch.where(ended, 0.0, discount * weight.gather(0, last)[0]),
        last[0] + 1,
        ended | decides.gather(0, last + 1)[0],
    )
