"""The networks of an ensemble. E is its members, which lie on the first axis of every weight."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ding_marl.model.members import Linears

_TOKEN = 32


class EntitySet(NamedTuple):
    """Places among an agent's inputs."""

    rows: np.ndarray  # [count, width]
    own: np.ndarray  # what is in no set, with the agent's action


class SetNetwork(nn.Module):
    """One network for every entity of a set, which reads it and, if it `predicts`, gives its outputs."""

    def __init__(self, members: int, places: EntitySet, width: int, last_width: int, predicts: bool) -> None:
        super().__init__()
        self.places, size = places, places.rows.shape[1]
        self.entity, self.agent = Linears(members, size, _TOKEN), Linears(members, len(places.own), _TOKEN)
        self.token, self.summary = Linears(members, _TOKEN, _TOKEN), Linears(members, 2 * _TOKEN, width)
        if predicts:
            self.context, self.output = (
                Linears(members, last_width, _TOKEN),
                Linears(members, _TOKEN, 2 * size, 0.1),
            )

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The tokens [E, R, n, count, T], and their summary [E, R, n, W]."""
        mixed = (
            self.entity(inputs[..., self.places.rows])
            + self.agent(inputs[..., self.places.own])[..., None, :]
        )
        tokens = self.token(functional.silu(mixed))
        return tokens, self.summary(torch.cat([tokens.mean(-2), tokens.amax(-2)], -1))

    def outputs(self, tokens: Tensor, hidden: Tensor) -> Tensor:
        """[E, R, n, count * width, 2]"""
        each = self.output(functional.silu(tokens + self.context(hidden)[..., None, :]))
        return each.reshape(*hidden.shape[:-1], -1, 2)


class AgentNetwork(nn.Module):
    """An MLP beside a linear map, which n like agents share. It gives two numbers for each output."""

    places: Tensor

    def __init__(
        self,
        members: int,
        places: np.ndarray,
        sizes: Sequence[int],
        outputs: int,
        sets: Sequence[EntitySet],
        of_observations: bool,
    ) -> None:
        """`places` [n, I] are each agent's inputs, in the table that `forward` is given.

        Unless it is `of_observations`, it predicts rewards. Those are mostly made of a few distances and
        magnitudes, so its units are absolute values, and their weights start small.
        """
        super().__init__()
        self.register_buffer("places", torch.from_numpy(places), persistent=False)
        agents, inputs = places.shape
        self.layers = nn.ModuleList(
            Linears(members, *pair, 1.0 if of_observations else 0.3) for pair in zip([inputs, *sizes], sizes)
        )
        self.identity = nn.Parameter(torch.zeros(members, 1, agents, sizes[0]))
        self.output, self.linear = (Linears(members, each, 2 * outputs, 0.1) for each in (sizes[-1], inputs))
        self.sets: Any = nn.ModuleList(
            SetNetwork(members, each, sizes[0], sizes[-1], of_observations) for each in sets
        )
        self._of_observations = of_observations
        self._activation: Any = functional.silu if of_observations else torch.abs

    def forward(self, table: Tensor, agents: Tensor | slice = slice(None)) -> Tensor:
        """[E, R, n, O, 2] for those `agents`, from `table` [R, ...]."""
        places = self.places[agents]
        inputs = table.index_select(1, places.flatten()).view(1, -1, *places.shape)
        first, *others = self.layers
        read = [each(inputs) for each in self.sets]
        hidden = self._activation(
            sum((summary for _, summary in read), first(inputs) + self.identity[:, :, agents])
        )
        for layer in others:
            hidden = self._activation(layer(hidden))
        output = (self.output(hidden) + self.linear(inputs)).unflatten(-1, (-1, 2))
        for network, (tokens, _) in zip(self.sets, read) if self._of_observations else ():
            rows = self.places.new_tensor(network.places.rows.flatten())  # an agent's own features come first
            output = output.index_add(-2, rows, network.outputs(tokens, hidden))
        return output

    def lasso(self) -> Tensor:
        """A penalty under which each first unit reads few inputs, and so cannot learn episodes by heart."""
        first: Any = self.layers[0]
        return first.weight.abs().sum() / len(first.weight)
