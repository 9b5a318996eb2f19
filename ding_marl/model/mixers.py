"""Mixers: from each agent's Q value to the team's.

A mixer is built as `Mixer(agent_num, state_size, **options)`, and maps `q` [T, B, N] and
`state` [T, B, state_size] to [T, B]. An agent that does not act has a Q value of 0.
"""

from collections.abc import Callable

from torch import Tensor, nn

from ding_marl.config import Component, option
from ding_marl.model.layers import MLP
from ding_marl.registry import MIXER_REGISTRY


@MIXER_REGISTRY.register("vdn")
class VDNMixer(nn.Module):
    """The sum (Sunehag et al., 2018)."""

    Options = Component
    uses_state = False

    def __init__(self, agent_num: int, state_size: int) -> None:
        super().__init__()

    def forward(self, q: Tensor, state: Tensor | None) -> Tensor:
        return q.sum(-1)


class QMixerOptions(Component):
    mixing_embed_dim: int = option(32, "Width of the mixing network.", ge=1)
    hypernet_embed: int = option(64, "Width of the hypernetworks' hidden layer.", ge=1)


@MIXER_REGISTRY.register("qmix")
class QMixer(nn.Module):
    """Two layers whose weights come from the state and are never negative, so that the team's value
    never falls when an agent's rises (Rashid et al., 2018).
    """

    Options = QMixerOptions

    def __init__(
        self, agent_num: int, state_size: int, mixing_embed_dim: int = 32, hypernet_embed: int = 64
    ) -> None:
        super().__init__()
        self.first_weight = MLP([state_size, hypernet_embed], agent_num * mixing_embed_dim)
        self.first_bias = MLP([state_size], mixing_embed_dim)
        self.second_weight = MLP([state_size, hypernet_embed], mixing_embed_dim)
        self.second_bias = MLP([state_size, mixing_embed_dim], 1)
        self.fused: Callable[..., Tensor] | None = None

    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        weights = self.first_weight(state), self.first_bias(state), self.second_weight(state)
        return (self.fused or monotonic_mix)(q, *weights) + self.second_bias(state).squeeze(-1)


def monotonic_mix(q: Tensor, first: Tensor, bias: Tensor, second: Tensor) -> Tensor:
    """[...] from `q` [..., N], the first layer's weight [..., N * E] and bias [..., E], and the second's."""
    weight = first.abs().unflatten(-1, (q.shape[-1], -1))
    return (nn.functional.elu((q[..., None] * weight).sum(-2) + bias) * second.abs()).sum(-1)
