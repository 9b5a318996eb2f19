"""From the agents' Q values and their actions to the team's value."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ding_marl.envs import Group
from ding_marl.model.auxiliary import set_aside_losses
from ding_marl.model.layers import MLP, Encoder
from ding_marl.model.shapes import InputShape
from ding_marl.model.team import TeamNetwork
from ding_marl.rl.distributions import chosen_value, greedy, join, one_hot
from ding_marl.rl.normalizers import ValueNormalizer


class Situation(NamedTuple):
    """The steps [T, B] at which actions are valued."""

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


def joint_action(groups: Sequence[Group], actions: Sequence[Tensor], acts: Tensor) -> Tensor:
    """[T, B, joint_action_size] every agent's action one-hot, or zeros if it does not act."""
    hot = [
        one_hot(a, group.action.branches) * acts[:, :, group.span, None] for group, a in zip(groups, actions)
    ]
    return join([each.flatten(2) for each in hot], 2)


def joint_action_size(groups: Sequence[Group]) -> int:
    return sum(group.size * group.action.choices for group in groups)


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

    def forward(self, q: Sequence[Tensor], actions: Sequence[Tensor], where: Situation) -> Tensor:
        """[T, B, K] the team's normalised value of `actions`, or with no mixer each agent's."""
        values = agent_values(self.groups, q, actions, where.acts)
        if self.mixer is None:
            return values
        return set_aside_losses(self.mixer, self.mixer(values, self.features(where)))[..., None]

    def features(self, where: Situation) -> Tensor | None:
        return None if self.state_encoder is None else self.state_encoder(where.state)[:, :, 0]


class JointValue(TeamValue):
    """Any function of the agents' values, the joint action and the state. Nothing keeps it monotonic."""

    mixer: MLP

    def __init__(
        self,
        groups: Sequence[Group],
        agents: TeamNetwork,
        state: InputShape,
        sizes: Sequence[int],
        scale: ValueNormalizer,
    ) -> None:
        encoder = Encoder(state)
        inputs = sum(group.size for group in groups) + joint_action_size(groups) + encoder.output_size
        super().__init__(groups, agents, MLP([inputs, *sizes], 1), encoder, scale)

    def forward(self, q: Sequence[Tensor], actions: Sequence[Tensor], where: Situation) -> Tensor:
        values = agent_values(self.groups, q, actions, where.acts)
        inputs: list[Any] = [values, joint_action(self.groups, actions, where.acts), self.features(where)]
        # The sum gives the agents' networks a gradient from the first update.
        return values.sum(-1, keepdim=True) + self.mixer(torch.cat(inputs, -1))
