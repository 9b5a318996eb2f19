"""Dense layers, and their activations."""

import copy
import itertools
from collections.abc import Callable, Sequence
from typing import Literal

from torch import Tensor, nn

from ding_marl.errors import ConfigError

ActivationName = Literal["relu", "tanh", "elu", "gelu", "silu"]
NormName = Literal["LN"] | None
Activation = str | nn.Module

_ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    "relu": lambda: nn.ReLU(inplace=True),
    "tanh": nn.Tanh,
    "elu": nn.ELU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
}


def make_activation(activation: Activation) -> nn.Module:
    if isinstance(activation, nn.Module):
        return copy.deepcopy(activation)  # one with parameters must not be shared between agents
    if activation.lower() not in _ACTIVATIONS:
        raise ConfigError(f"Unknown activation '{activation}'. Choose from: {', '.join(_ACTIVATIONS)}.")
    return _ACTIVATIONS[activation.lower()]()


class MLP(nn.Sequential):
    """Linear layers of `sizes`, each with its norm and activation, then a plain one to `output_size`."""

    def __init__(
        self,
        sizes: Sequence[int],
        output_size: int | None = None,
        activation: Activation = "relu",
        norm_type: str | None = None,
    ) -> None:
        if norm_type not in (None, "LN"):
            raise ConfigError(
                f"Unknown norm_type '{norm_type}'. Choose LN or none: batch statistics would make "
                "acting and learning disagree."
            )
        layers: list[nn.Module] = []
        for before, after in itertools.pairwise(sizes):
            layers += [
                nn.Linear(before, after),
                *([nn.LayerNorm(after)] if norm_type else []),
                make_activation(activation),
            ]
        if output_size is not None:
            layers.append(nn.Linear(sizes[-1], output_size))
        super().__init__(*layers)
        self.output_size = output_size or sizes[-1]
        self.fused: Callable[[Tensor], Tensor | None] | None = None

    def forward(self, input: Tensor) -> Tensor:
        output = None if self.fused is None else self.fused(input)
        return self.plain(input) if output is None else output

    def plain(self, input: Tensor) -> Tensor:
        # Flat, because an in-place activation on a reshaped result makes autograd copy it.
        rows = input.flatten(0, -2) if input.ndim > 2 else input
        for layer in self:
            rows = layer(rows)
        return rows.view(*input.shape[:-1], self.output_size)
