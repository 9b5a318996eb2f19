"""One agent's network: encoder, optional recurrent layer, head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ding_marl.errors import ConfigError
from ding_marl.model.auxiliary import set_aside_losses
from ding_marl.model.rnn import RNNLayer
from ding_marl.model.shapes import OutputShape

_LOG_SIGMA_BOUNDS = (-10.0, 0.0)  # actions are bounded at 1, so a wider spread explores nothing more


class Network(nn.Module):
    def __init__(self, encoder: nn.Module, rnn: RNNLayer | None, head: nn.Module) -> None:
        super().__init__()
        self.encoder, self.rnn, self.head = encoder, rnn, head
        self.hidden_size = 0 if rnn is None else rnn.state_size

    def forward(
        self,
        parts: Sequence[Tensor],
        hidden: Tensor | None,
        reset: Tensor | None = None,
        hold: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The output [T, ..., O], and the recurrent state after each step [T, ..., hidden_size]."""
        features = self.encoder(parts)
        if self.rnn is None:
            return self.head(features), features.new_empty(*features.shape[:-1], 0)
        features, states = self.rnn(features, hidden, reset, hold)
        return self.head(features), states


class Spread(nn.Module):
    """Completes an actor's scores and means with a learned log deviation for each continuous dimension."""

    def __init__(
        self, shape: OutputShape, sigma_type: str = "independent", bound_type: str | None = None
    ) -> None:
        super().__init__()
        if sigma_type not in ("independent", "happo"):
            raise ConfigError(f"Unknown sigma_type '{sigma_type}'. Choose independent or happo.")
        if bound_type not in (None, "tanh"):
            raise ConfigError(f"Unknown bound_type '{bound_type}'. Choose tanh or none.")
        self.choices, self.is_sigmoid, self.is_bounded = (
            sum(shape.branches),
            sigma_type == "happo",
            bound_type == "tanh",
        )
        self.raw_sigma = nn.Parameter(torch.full((shape.continuous,), 1.0 if self.is_sigmoid else -0.5))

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


class PlainModule(nn.Module):
    """Runs a user's module, which knows nothing of time or teams, on rows: one argument for each part."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, parts: Sequence[Tensor]) -> Tensor:
        leading = parts[0].shape[:-1]
        rows = [part.flatten(0, len(leading) - 1) for part in parts if part.shape[-1]]
        return set_aside_losses(self.module, self.module(*rows)).reshape(*leading, -1)
