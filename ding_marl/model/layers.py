"""One agent's network, and the layers that it is made of."""

import copy
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn

from ding_marl.errors import ConfigError
from ding_marl.model.di_engine_calls import OutputAndStates, call_as_di_engine
from ding_marl.model.sets import Pointer, SetEncoder
from ding_marl.model.shapes import InputShape, OutputShape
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
_LOG_SIGMA_BOUNDS = (-10.0, 0.0)  # actions are bounded at 1, so a wider spread explores nothing more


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
    """The parts of an observation as one feature vector: attention for sets, convolutions for images, then an
    MLP over all.
    """

    def __init__(
        self,
        shape: InputShape,
        sizes: Sequence[int] = (),
        activation: Activation = "relu",
        norm_type: str | None = None,
    ) -> None:
        super().__init__()
        self.convolutions = nn.ModuleList(
            ConvEncoder(image, activation) if shape.convolutions else nn.Flatten(-3) for image in shape.images
        )
        pictures = sum(_IMAGE_FEATURES if shape.convolutions else math.prod(image) for image in shape.images)
        self.sets, self.pointer = SetEncoder(shape) if shape.sets else None, Pointer.of(shape)
        vector = shape.vector if self.sets is None else self.sets.output_size
        self.mlp = MLP([vector + pictures, *sizes], None, activation, norm_type)
        self.output_size = self.mlp.output_size

    def forward(self, parts: Sequence[Tensor]) -> Tensor:
        return self.mlp(self.features(parts))

    def features(self, parts: Sequence[Tensor]) -> Tensor:
        return self.read(parts)[0]

    def read(self, parts: Sequence[Tensor]) -> tuple[Tensor, Any]:
        """What the MLP takes, and the tokens of any entities that are kept."""
        vector, kept = (parts[0], None) if self.sets is None else self.sets(parts[0])
        pictures = [convolution(image) for convolution, image in zip(self.convolutions, parts[1:])]
        return join([vector, *pictures] if vector.shape[-1] else pictures, -1), kept


class Embedding(nn.Sequential):
    """An encoder, then an MLP as its head."""

    fused: Callable[[Sequence[Tensor]], Tensor] | None = None

    def forward(self, input: Sequence[Tensor]) -> Tensor:
        return super().forward(input) if self.fused is None else self.fused(input)


class RNNLayer(nn.Module):
    """A GRU or LSTM over [T, ..., D] that can restart and pause inside a sequence.

    Its state is one tensor [..., state_size]; an LSTM's is h and c side by side.
    """

    def __init__(self, lstm_type: str, input_size: int, hidden_size: int, res_link: bool = False) -> None:
        super().__init__()
        if lstm_type not in ("gru", "lstm"):
            raise ConfigError(f"Unknown lstm_type '{lstm_type}'. Choose gru or lstm.")
        if res_link and input_size != hidden_size:
            raise ConfigError(
                f"res_link adds the input to the output, so their sizes must agree; got {input_size} and "
                f"{hidden_size}."
            )
        self.rnn = (nn.GRU if lstm_type == "gru" else nn.LSTM)(input_size, hidden_size)
        self.is_gru = lstm_type == "gru"
        self.res_link = res_link
        self.hidden_size = hidden_size
        self.state_size = hidden_size if self.is_gru else 2 * hidden_size

    def forward(
        self,
        x: Tensor,
        prev_state: Any = None,
        reset: Tensor | None = None,
        hold: Tensor | None = None,
        inference: bool | None = None,
    ) -> Any:
        """The pair of the output [T, ..., H] and the state after each step [T, ..., state_size].

        Where `reset` [T, ...] holds, the state is zero before the step. Where `hold` [T, ...] holds,
        the output is computed as usual but the state stays as it was. With `inference`, or a list as
        `prev_state`, the call and its result are DI-engine's.
        """
        if inference is None and not isinstance(reset, bool) and not isinstance(prev_state, list | tuple):
            return OutputAndStates(self._unroll(x, prev_state, reset, hold))
        if isinstance(reset, bool):  # DI-engine's third argument
            reset, inference = None, reset
        return call_as_di_engine(self._unroll, self, x, prev_state, reset, hold, bool(inference))

    def _unroll(
        self, x: Tensor, prev_state: Tensor | None, reset: Tensor | None, hold: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        leading = x.shape[:-1]
        flat = x.flatten(1, -2)
        state = (
            flat.new_zeros(flat.shape[1], self.state_size)
            if prev_state is None
            else prev_state.flatten(0, -2)
        )
        reset, hold = (
            None if flag is None else flag.expand(leading).flatten(1)[..., None] for flag in (reset, hold)
        )
        unbroken = self.is_gru and reset is None and hold is None
        if unbroken and len(flat) > 1:
            output = states = self.rnn(flat, state[None].contiguous())[0]
        elif unbroken and torch.is_inference_mode_enabled():  # acting, where each call's overhead counts
            output = states = torch.gru_cell(flat[0], state, *self.rnn.all_weights[0])[None]
        else:
            output, states = self._scan(flat, state, reset, hold)
        output = output.view(*leading, -1)
        return output + x if self.res_link else output, states.view(*leading, -1)

    def _scan(
        self, x: Tensor, state: Tensor, reset: Tensor | None, hold: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        rnn = self.rnn
        outputs, states = [], []
        for t, from_input in enumerate(nn.functional.linear(x, rnn.weight_ih_l0, rnn.bias_ih_l0).unbind(0)):  # type: ignore[arg-type]
            if reset is not None:
                state = torch.where(reset[t], 0.0, state)
            output = state if self.is_gru else state[:, : rnn.hidden_size]
            from_state = nn.functional.linear(output, rnn.weight_hh_l0, rnn.bias_hh_l0)  # type: ignore[arg-type]
            if self.is_gru:
                output = advanced = _gru_step(from_input, from_state, state)
            else:
                output, advanced = _lstm_step(from_input + from_state, state[:, rnn.hidden_size :])
            state = advanced if hold is None else torch.where(hold[t], state, advanced)
            outputs.append(output)
            states.append(state)
        stacked = torch.stack(outputs)
        return stacked, stacked if self.is_gru and hold is None else torch.stack(states)


def _gru_step(from_input: Tensor, from_state: Tensor, state: Tensor) -> Tensor:
    sizes = [2 * state.shape[1], state.shape[1]]
    (input_gates, input_new) = from_input.split(sizes, 1)
    (state_gates, state_new) = from_state.split(sizes, 1)
    forget, keep = torch.sigmoid(input_gates + state_gates).chunk(2, 1)
    return torch.lerp(torch.tanh(torch.addcmul(input_new, forget, state_new)), state, keep)


def _lstm_step(gates: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
    let_in, keep, new, let_out = gates.chunk(4, 1)
    cell = torch.sigmoid(keep) * cell + torch.sigmoid(let_in) * torch.tanh(new)
    output = torch.sigmoid(let_out) * torch.tanh(cell)
    return output, torch.cat([output, cell], 1)


class Network(nn.Module):
    """One agent's network: an encoder, an optional recurrent layer, and a head."""

    def __init__(self, encoder: nn.Module, rnn: RNNLayer | None, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.rnn, self.head = encoder, rnn, head
        self.hidden_size = 0 if rnn is None else rnn.state_size
        self.pointer: Any = encoder.pointer if isinstance(encoder, Encoder) else None

    def forward(
        self,
        parts: Sequence[Tensor],
        hidden: Tensor | None,
        reset: Tensor | None = None,
        hold: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The output [T, ..., O], and the recurrent state after each step [T, ..., hidden_size]."""
        if self.pointer is None:
            features = self.encoder(parts)
        else:
            features, kept = self.encoder.read(parts)  # type: ignore[operator]
            features = self.encoder.mlp(features)  # type: ignore[operator]
        states = features.new_empty(*features.shape[:-1], 0)
        if self.rnn is not None:
            features, states = self.rnn(features, hidden, reset, hold)
        output = self.head(features)
        return output if self.pointer is None else self.pointer(output, kept), states


class GaussianHead(nn.Module):
    """Completes an actor's scores and means with a learned log deviation for each continuous dimension."""

    def __init__(
        self,
        shape: OutputShape,
        sigma_type: str = "independent",
        bound_type: str | None = None,
        initial_sigma: float | None = None,
    ) -> None:
        super().__init__()
        if sigma_type not in ("independent", "happo"):
            raise ConfigError(f"Unknown sigma_type '{sigma_type}'. Choose independent or happo.")
        if bound_type not in (None, "tanh"):
            raise ConfigError(f"Unknown bound_type '{bound_type}'. Choose tanh or none.")
        self.choices = sum(shape.branches)
        self.is_sigmoid = sigma_type == "happo"
        self.is_bounded = bound_type == "tanh"
        log_sigma = -0.5 if initial_sigma is None else math.log(initial_sigma)
        self.raw_sigma = nn.Parameter(torch.full((shape.continuous,), 1.0 if self.is_sigmoid else log_sigma))

    def forward(self, x: Tensor) -> Tensor:
        scores, mean = x[..., : self.choices], x[..., self.choices :]
        if self.is_sigmoid:
            log_sigma = torch.log(0.5 * torch.sigmoid(self.raw_sigma))
        else:
            # Past a bound it would get no gradient, and never come back. A trace must not see this write.
            if torch.is_grad_enabled() and not torch.compiler.is_compiling():
                self.raw_sigma.data.clamp_(*_LOG_SIGMA_BOUNDS)
            log_sigma = self.raw_sigma.clamp(*_LOG_SIGMA_BOUNDS)
        return torch.cat(
            [scores, torch.tanh(mean) if self.is_bounded else mean, log_sigma.expand_as(mean)], -1
        )

    def blocks(self, direction: Tensor) -> Tensor:
        """Where a bound keeps `raw_sigma` from moving in `direction`."""
        low, high = _LOG_SIGMA_BOUNDS
        pressed = torch.where(direction > 0, self.raw_sigma >= high, self.raw_sigma <= low)
        return pressed & (not self.is_sigmoid)


def initialize_orthogonally(network: nn.Module, last: nn.Module, last_gain: float) -> None:
    for module in network.modules():
        if isinstance(module, nn.Linear | nn.Conv2d | nn.RNNBase):
            gain = last_gain if module is last else 1.0 if isinstance(module, nn.RNNBase) else math.sqrt(2)
            for name, parameter in module.named_parameters():
                if name.startswith("weight"):
                    nn.init.orthogonal_(parameter, gain)
                else:
                    nn.init.zeros_(parameter)
