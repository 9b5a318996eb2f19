"""QPLEX: Q-learning through a duplex dueling mixer (Wang et al., 2021). Its loss and target are QMIX's.

Q_tot = sum_i (w_i Q_i + b_i) + sum_i (lambda_i - 1) A_i,   A_i = w_i (Q_i - max Q_i), with no gradient

w > 0 and b come from the state, and lambda > 0 from the state and the joint action. Every A_i is 0 at the
agents' best actions and at most 0 elsewhere, so those actions are the team's best too.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ding_marl.config import option
from ding_marl.envs import Group
from ding_marl.model import TeamNetwork
from ding_marl.model.layers import MLP, Encoder
from ding_marl.model.mixers import TeamState, TeamValue, agent_values, best_actions
from ding_marl.model.shapes import InputShape
from ding_marl.model.team import joint_action, joint_action_size
from ding_marl.policy.value.base import QLearning, QOptions
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl.normalizers import ValueNormalizer

_POSITIVE = 1e-10


class QPLEXOptions(QOptions):
    head_num: int = option(10, "Attention heads that weigh the agents' advantages.", ge=1)
    hypernet_embed: int = option(64, "Width of the hidden layers that give the mixer's weights.", ge=1)
    least_lambda: float = option(
        0.0,
        "Added to each lambda. Where one falls to 0, the team's value ignores that agent's choice.",
        ge=0,
    )


class DuplexValue(TeamValue):
    def __init__(
        self,
        groups: Sequence[Group],
        agents: TeamNetwork,
        state: InputShape,
        options: QPLEXOptions,
        scale: ValueNormalizer,
    ) -> None:
        encoder = Encoder(state)
        super().__init__(groups, agents, None, encoder, scale)
        size, width, heads = encoder.output_size, options.hypernet_embed, options.head_num
        self.agent_num = agent_num = sum(group.size for group in groups)
        self.least_lambda = options.least_lambda
        self.transformation = MLP([size, width], 2 * agent_num)
        self.by_state = MLP([size, width], (1 + agent_num) * heads)
        self.by_action = MLP([size + joint_action_size(groups), width, width], agent_num * heads)

    def forward(self, q: Sequence[Tensor], actions: Sequence[Tensor], where: TeamState) -> Tensor:
        groups, acts, state = self.groups, where.acts, self.state_encoder(where.state)[:, :, 0]  # type: ignore[misc]
        weight, bias = self.transformation(state).chunk(2, -1)
        weight, taken = weight.abs() + _POSITIVE, agent_values(groups, q, actions, acts)
        with torch.no_grad():
            advantage = weight * (taken - agent_values(groups, q, best_actions(groups, q, where.mask), acts))
        by_state = self.by_state(state).unflatten(-1, (1 + self.agent_num, -1))  # [T, B, 1 + N, heads]
        by_action = self.by_action(torch.cat([state, joint_action(groups, actions, acts)], -1))
        key, by_agent = by_state.sigmoid().split([1, self.agent_num], 2)
        importance = (key * by_agent * by_action.sigmoid().view_as(by_agent)).sum(-1) + self.least_lambda
        # A penalty that lambda explains pushes the agents' values less. At full strength it would keep
        # the best joint action from ever overtaking a safe one. The value is unchanged.
        with torch.no_grad():
            share = 1 / torch.where(advantage < 0, importance, 1.0).amax(-1, keepdim=True).clamp(min=1)
        own = weight * taken
        own = own.detach().lerp(own, share)
        return (own + bias + (importance - 1) * advantage).sum(-1, keepdim=True)


@POLICY_REGISTRY.register("qplex")
class QPLEX(QLearning):
    """Q-learning through a mixer that can represent every joint value whose best action is the agents'."""

    Options = QPLEXOptions
    options: QPLEXOptions

    def build_value(self, agents: TeamNetwork, scale: ValueNormalizer) -> TeamValue:
        return DuplexValue(self.spec.groups, agents, self.state.shape, self.options, scale)
