"""The multi-agent transformer (Wen et al., 2022). Its sequence is the team's agents, within one step."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from pydantic import model_validator
from torch import Tensor, nn
from torch.nn import functional

from ding_marl.config import option
from ding_marl.envs import EnvSpec
from ding_marl.model.layers import (
    MLP,
    ActivationName,
    Encoder,
    GaussianHead,
    Network,
    RNNLayer,
    initialize_orthogonally,
)
from ding_marl.model.options import ModelOptions
from ding_marl.model.role import Role
from ding_marl.model.shapes import InputShape, OutputShape
from ding_marl.model.team import AgentNetworks, AutoregressiveNetwork, TeamInput, acting_or_all
from ding_marl.registry import MODEL_REGISTRY
from ding_marl.rl.distributions import join, one_hot

Past = dict[nn.Module, Tensor]  # each attention's keys and values for the agents so far


class TransformerOptions(ModelOptions):
    roles = ("in_order",)

    # A large step can turn off every ReLU of a head for good, since normalised tokens are much alike.
    activation: ActivationName = option("gelu", "The activation of hidden layers.")
    n_embd: int = option(64, "Width of an agent's token, and of every hidden layer.", ge=2)
    n_block: int = option(1, "Blocks in the encoder, and in the decoder.", ge=1)
    n_head: int = option(1, "Heads of each attention.", ge=1)

    @model_validator(mode="after")
    def _whole_heads(self) -> Self:
        if self.n_embd % self.n_head:
            raise ValueError(
                f"n_head is {self.n_head}, which does not divide n_embd, {self.n_embd}. Change one"
            )
        return self

    def build(self, role: Role) -> nn.Module:
        return MultiAgentTransformer(role.spec, role.state, **self.arguments())

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"agent_id": self.agent_id}

    def mlp(self, input_size: int, output_size: int, gain: float) -> MLP:
        """With one hidden layer. `gain` scales the last layer's initial weights."""
        mlp = MLP([input_size, self.n_embd], output_size, self.activation, self.norm_type)
        initialize_orthogonally(mlp, list(mlp)[-1], gain)
        return mlp


class Attention(nn.Module):
    """norm(x + what x reads from `source`), over tokens [R, N, E]."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query, self.key_value = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.output, self.norm = nn.Linear(width, width), nn.LayerNorm(width)
        initialize_orthogonally(self.output, self.output, 0.1)  # at first a token is mostly its own agent's

    def forward(self, x: Tensor, source: Tensor, visible: Tensor | None, past: Past | None = None) -> Tensor:
        """`visible` [..., N, N] says which tokens each may read. `source` is added to `past`, if given."""
        key_value = self.key_value(source)
        if past is not None:
            key_value = past[self] = torch.cat([past[self], key_value], 1) if self in past else key_value
        query, key, value = (
            each.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for each in (self.query(x), *key_value.chunk(2, -1))
        )
        read = functional.scaled_dot_product_attention(query, key, value, visible)
        return self.norm(x + self.output(read.transpose(1, 2).flatten(2)))


class Block(nn.Module):
    """Self-attention, then an MLP. In the decoder, the encoded observations read the actions in between."""

    def __init__(self, options: TransformerOptions, decodes: bool) -> None:
        super().__init__()
        width = options.n_embd
        self.attention = Attention(width, options.n_head)
        self.cross_attention = Attention(width, options.n_head) if decodes else None
        self.mlp, self.norm = options.mlp(width, width, 0.1), nn.LayerNorm(width)

    def forward(
        self, x: Tensor, visible: Tensor | None, encoded: Tensor | None = None, past: Past | None = None
    ) -> Tensor:
        x = self.attention(x, x, visible, past)
        if self.cross_attention is not None:
            x = self.cross_attention(encoded, x, visible, past)
        return self.norm(x + self.mlp(x))


@MODEL_REGISTRY.register("mat")
class MultiAgentTransformer(AutoregressiveNetwork):
    """An encoder of all observations, and a decoder of each agent's action given those before it.

    Each group has its own embeddings and head, so agents may differ. The keywords are the config's keys.
    """

    Options = TransformerOptions

    def __init__(self, spec: EnvSpec, like: InputShape | None = None, /, **keys: Any) -> None:
        """Sets and images are read as they are for `like`."""
        super().__init__()
        self.options = options = TransformerOptions.parse(keys)
        self._groups, width = spec.groups, options.n_embd
        role = Role("in_order", spec, like or InputShape(0), share_params=True)
        slices = role.slices(options.agent_id)
        inputs, outputs = zip(*map(role.shapes, slices))
        self.embed_obs = AgentNetworks([_embedding(shape, options) for shape in inputs], slices)
        self.hidden_size = self.embed_obs.hidden_size
        self.embed_action = nn.ModuleList(
            nn.Linear(sum(shape.branches) + shape.continuous, width, bias=False) for shape in outputs
        )
        self.position = nn.Parameter(0.1 * torch.randn(spec.agent_num, width))
        self.obs_norm, self.action_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.encoder = nn.ModuleList(Block(options, False) for _ in range(options.n_block))
        self.decoder = nn.ModuleList(Block(options, True) for _ in range(options.n_block))
        self.heads = nn.ModuleList(_head(shape, options) for shape in outputs)

    def encode(self, inputs: TeamInput, hidden: Tensor) -> tuple[Tensor, Tensor | None]:
        """Each agent's token [T, B, N, E], and the recurrent states.

        Only agents that act are read, since an actor is not shown the others. Their tokens are zero.
        """
        embedded, states = self.embed_obs(inputs, hidden)
        seen = acting_or_all(inputs.acts).flatten(0, 1)
        x = self.obs_norm(join(embedded, 2).flatten(0, 1))
        for block in self.encoder:
            x = block(x, seen[:, None, None])
        return torch.where(seen[..., None], x, 0.0).view(*inputs.acts.shape, -1), states

    def decode(self, encoded: Tensor, actions: Sequence[Tensor], acts: Tensor) -> list[Tensor]:
        """Each group's output [T, B, n, O] in one pass, from the actions that were taken."""
        taken = [
            self._embed_action(number, action, acts[:, :, group.span])
            for number, (group, action) in enumerate(zip(self._groups, actions))
        ]
        before = functional.pad(join(taken, 2)[:, :, :-1], (0, 0, 1, 0))  # the previous agent's
        earlier = torch.ones(acts.shape[2], acts.shape[2], dtype=torch.bool, device=acts.device).tril()
        x = self._decode(before + self.position, encoded, earlier, None)
        return [head(x[:, :, group.span]) for group, head in zip(self._groups, self.heads)]

    def choose_in_order(
        self, inputs: TeamInput, hidden: Tensor, choose: Callable[[int, Tensor], Tensor]
    ) -> Tensor | None:
        encoded, states = self.encode(inputs, hidden)
        before = torch.zeros_like(encoded[:, :, :1])
        past: Past = {}
        for number, (group, head) in enumerate(zip(self._groups, self.heads)):
            for place in range(group.span.start, group.span.stop):
                own = slice(place, place + 1)
                output = head(self._decode(before + self.position[own], encoded[:, :, own], None, past))
                before = self._embed_action(number, choose(place, output), inputs.acts[:, :, own])
        return states

    def _embed_action(self, number: int, action: Tensor, acts: Tensor) -> Tensor:
        hot = one_hot(action, self._groups[number].action.branches)
        return self.embed_action[number](torch.where(acts[..., None], hot, 0.0))

    def _decode(self, tokens: Tensor, encoded: Tensor, visible: Tensor | None, past: Past | None) -> Tensor:
        x = self.action_norm(tokens.flatten(0, 1))
        for block in self.decoder:
            x = block(x, visible, encoded.flatten(0, 1), past)
        return x.view_as(tokens)


def _embedding(shape: InputShape, options: TransformerOptions) -> Network:
    width = options.n_embd
    head = MLP([width], width)
    network = Network(
        Encoder(shape, [width], options.activation, options.norm_type),
        RNNLayer(options.lstm_type, width, width, options.res_link) if options.use_lstm else None,
        head,
    )
    initialize_orthogonally(network, list(head)[-1], 1.0)
    return network


def _head(shape: OutputShape, options: TransformerOptions) -> nn.Module:
    head = options.mlp(options.n_embd, sum(shape.branches) + shape.continuous, 0.01)
    return nn.Sequential(head, GaussianHead(shape)) if shape.continuous else head
