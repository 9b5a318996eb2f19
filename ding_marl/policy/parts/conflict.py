"""Noticing that what agents learn for themselves costs the others."""

import math

import torch
from torch import Tensor

_MEMORY = 0.8  # of the sums, from one rollout to the next
_SIGNIFICANT, _SHARE_OF_GAIN = 3.5, 0.5


class ConflictTest:
    """log pi(a) + H is the score of making a policy more decided. Its products with an agent's advantage
    and with the others' are therefore what it gains by that, and what they do.
    """

    def __init__(self) -> None:
        self.sums = [0.0, 0.0, 0.0]  # the agents' own gain, the others', and the variance of that
        self.found = False

    def __call__(self, score: Tensor, own: Tensor, others: Tensor) -> bool:
        """Whether the others have, at any time so far, clearly lost much of what agents gained."""
        if not self.found and len(score):
            for_others = score * (others - others.mean())
            now = torch.stack([score @ (own - own.mean()), for_others.sum(), for_others.square().sum()])
            decay = (_MEMORY, _MEMORY, _MEMORY**2)
            self.sums = [share * old + new for share, old, new in zip(decay, self.sums, now.tolist())]
            gain, theirs, variance = self.sums
            self.found = -theirs > max(_SIGNIFICANT * math.sqrt(variance), _SHARE_OF_GAIN * gain)
        return self.found
