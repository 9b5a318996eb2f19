"""Dense layers for all the members of an ensemble at once."""

from collections.abc import Callable

import torch
from torch import Tensor, nn


class Linears(nn.Module):
    def __init__(self, members: int, inputs: int, outputs: int, gain: float = 1.0) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(members, inputs, outputs) * gain / max(inputs, 1) ** 0.5)
        self.bias = nn.Parameter(torch.zeros(members, 1, outputs))
        self.fused: Callable[[Tensor, Tensor, Tensor], Tensor | None] | None = None

    def forward(self, inputs: Tensor) -> Tensor:
        """From [members or 1, ..., I] to [members, ..., O]."""
        rows = inputs.flatten(1, -2)
        if self.fused is None or (result := self.fused(rows, self.weight, self.bias)) is None:
            result = torch.baddbmm(self.bias, rows.expand(len(self.weight), -1, -1), self.weight)
        return result.unflatten(1, inputs.shape[1:-1])
