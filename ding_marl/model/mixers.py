"""Mixers: from each agent's Q value to the team's.

A mixer is built as `Mixer(agent_num, state_size, **options)`, and maps `q` [T, B, N] and
`state` [T, B, state_size] to [T, B]. An agent that does not act has a Q value of 0.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ding_marl.config import Component, option
from ding_marl.envs import Group
from ding_marl.model.auxiliary import set_aside_losses
from ding_marl.model.layers import MLP
from ding_marl.model.team import TeamNetwork
from ding_marl.registry import MIXER_REGISTRY
from ding_marl.rl.distributions import chosen_value, greedy, join
from ding_marl.rl.normalizers import ValueNormalizer


class TeamState(NamedTuple):
    """What a mixer may know of the steps [T, B] at which actions are valued."""

    mask: list[Tensor | None]  # per group [T, B, n, A]
    acts: Tensor  # [T, B, N]
    state: list[Tensor] | None  # the global state's parts [T, B, 1, ...]; None if nothing reads it


def best_actions(
    groups: Sequence[Group], q: Sequence[Tensor], masks: Sequence[Tensor | None]
) -> list[Tensor]:
    return [greedy(own.detach(), mask, group.action.branches) for group, own, mask in zip(groups, q, masks)]


def agent_values(
    groups: Sequence[Group], q: Sequence[Tensor], actions: Sequence[Tensor], acts: Tensor
) -> Tensor:
    """[T, B, N] each agent's value of its action, or 0 if it does not act."""
    values = [
        chosen_value(own, action, group.action.branches) for group, own, action in zip(groups, q, actions)
    ]
    return torch.where(acts, join(values, 2), 0.0)


class TeamValue(nn.Module):
    """The agents' networks, the mixer and the value scale: all that has a target copy."""

    def __init__(
        self,
        groups: Sequence[Group],
        agents: TeamNetwork,
        mixer: nn.Module | None,
        state_encoder: nn.Module | None,
        scale: ValueNormalizer,
    ) -> None:
        super().__init__()
        self.groups = groups
        self.agents, self.mixer, self.state_encoder, self.scale = agents, mixer, state_encoder, scale

    def forward(self, q: Sequence[Tensor], actions: Sequence[Tensor], where: TeamState) -> Tensor:
        """[T, B, K] the team's normalised value of `actions`, or with no mixer each agent's."""
        values = agent_values(self.groups, q, actions, where.acts)
        if self.mixer is None:
            return values
        return set_aside_losses(self.mixer, self.mixer(values, self.features(where)))[..., None]

    def features(self, where: TeamState) -> Tensor | None:
        if isinstance(self.mixer, AttentionMixer):
            return torch.cat(self.state_encoder.read(where.state), -1)[:, :, 0]  # type: ignore[union-attr, operator]
        return None if self.state_encoder is None else self.state_encoder(where.state)[:, :, 0]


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
    least_weight: float = option(
        0.0,
        "The least weight of an agent's value. At 0 the mixer can mute an agent, which then stops learning.",
        ge=0,
    )


@MIXER_REGISTRY.register("qmix")
class QMixer(nn.Module):
    """Two layers whose weights come from the state and are never negative, so that the team's value
    never falls when an agent's rises (Rashid et al., 2018).
    """

    Options = QMixerOptions

    def __init__(
        self,
        agent_num: int,
        state_size: int,
        mixing_embed_dim: int = 32,
        hypernet_embed: int = 64,
        least_weight: float = 0.0,
    ) -> None:
        super().__init__()
        self.first_weight = MLP([state_size, hypernet_embed], agent_num * mixing_embed_dim)
        self.first_bias = MLP([state_size], mixing_embed_dim)
        self.second_weight = MLP([state_size, hypernet_embed], mixing_embed_dim)
        self.second_bias = MLP([state_size, mixing_embed_dim], 1)
        self.least_weight: Tensor | None
        self.register_buffer("least_weight", torch.tensor(least_weight) if least_weight else None)
        self.fused: Callable[..., Tensor] | None = None

    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        return self.mix(q, self.first_weight(state), state)

    def mix(self, q: Tensor, first_weight: Tensor, state: Tensor) -> Tensor:
        weights = first_weight, self.first_bias(state), self.second_weight(state)
        value = (self.fused or monotonic_mix)(q, *weights) + self.second_bias(state).squeeze(-1)
        return value if self.least_weight is None else value + self.least_weight * q.sum(-1)

    @torch.no_grad()
    def rescale(self, factor: Tensor, shift: Tensor) -> None:
        """Make the output `factor` times what it is now, plus `shift`. The factor is positive."""
        weight, bias = self.second_weight[-1], self.second_bias[-1]
        for each in (*weight.parameters(), *bias.parameters()):
            each.mul_(factor)
        bias.get_parameter("bias").add_(shift)
        if self.least_weight is not None:
            self.least_weight.mul_(factor.squeeze())


@MIXER_REGISTRY.register("attention")
class AttentionMixer(QMixer):
    """QMIX's mixer, with each agent's weights made from that agent's token, so that it fits a team of any
    size. Its `state` is the summary of the state's sets, and then the agents' tokens.
    """

    def __init__(self, agent_num: int, state_size: int, token_size: int, **options: Any) -> None:
        super().__init__(1, state_size, **options)
        self._state_size = state_size
        hidden, last = self.first_weight[0].out_features, self.first_weight.output_size
        self.first_weight = MLP([token_size, hidden], last)  # type: ignore[list-item]

    def forward(self, q: Tensor, state: Tensor) -> Tensor:
        summary, tokens = state.split([self._state_size, state.shape[-1] - self._state_size], -1)
        return self.mix(q, self.first_weight(tokens.unflatten(-1, (q.shape[-1], -1))).flatten(-2), summary)


def monotonic_mix(q: Tensor, first: Tensor, bias: Tensor, second: Tensor) -> Tensor:
    """[...] from `q` [..., N], the first layer's weight [..., N * E] and bias [..., E], and the second's."""
    weight = first.abs().unflatten(-1, (q.shape[-1], -1))
    return (nn.functional.elu((q[..., None] * weight).sum(-2) + bias) * second.abs()).sum(-1)
