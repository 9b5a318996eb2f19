"""Feed-forward building blocks."""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor, nn

from ding_marl.errors import ConfigError
from ding_marl.model.shapes import InputShape
from ding_marl.rl.distributions import join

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
_IMAGE_FEATURES = 128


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


class ConvEncoder(nn.Sequential):
    """3x3 convolutions that halve the picture until it is small, then a linear layer."""

    def __init__(self, shape: Sequence[int], activation: Activation) -> None:
        channels, height, width = shape
        layers: list[nn.Module] = []
        while not layers or max(height, width) > 8:
            stride = 2 if max(height, width) > 8 else 1
            after = 32 if layers else 16
            layers += [nn.Conv2d(channels, after, 3, stride, padding=1), make_activation(activation)]
            channels, height, width = after, math.ceil(height / stride), math.ceil(width / stride)
        dense = nn.Linear(channels * height * width, _IMAGE_FEATURES)
        super().__init__(*layers, nn.Flatten(), dense, make_activation(activation))

    def forward(self, input: Tensor) -> Tensor:
        images = input.reshape(-1, *input.shape[-3:]).contiguous(memory_format=torch.channels_last)
        return super().forward(images).view(*input.shape[:-3], _IMAGE_FEATURES)


class Encoder(nn.Module):
    """The parts of an observation as one feature vector: convolutions for images, then an MLP over all."""

    def __init__(
        self,
        shape: InputShape,
        sizes: Sequence[int] = (),
        activation: Activation = "relu",
        norm_type: str | None = None,
    ) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(ConvEncoder(image, activation) for image in shape.images)
        self.mlp = MLP(
            [shape.vector + _IMAGE_FEATURES * len(shape.images), *sizes], None, activation, norm_type
        )
        self.output_size = self.mlp.output_size

    def forward(self, parts: Sequence[Tensor]) -> Tensor:
        return self.mlp(self.features(parts))

    def features(self, parts: Sequence[Tensor]) -> Tensor:
        pictures = [convolution(image) for convolution, image in zip(self.convolutions, parts[1:])]
        return join([parts[0], *pictures] if parts[0].shape[-1] else pictures, -1)


def initialize_orthogonally(network: nn.Module, last: nn.Module, last_gain: float) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv2d | nn.RNNBase):
            gain = last_gain if module is last else 1.0 if isinstance(module, nn.RNNBase) else math.sqrt(2)
            for name, parameter in module.named_parameters():
                if name.startswith("weight"):
                    nn.init.orthogonal_(parameter, gain)
                else:
                    nn.init.zeros_(parameter)
