"""What weighted QMIX and QTRAN share: an unrestricted joint value, from which the targets come."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ding_marl.config import option
from ding_marl.data import tree
from ding_marl.envs import Group
from ding_marl.model.layers import MLP, Encoder
from ding_marl.model.mixers import TeamState, TeamValue, agent_values, best_actions
from ding_marl.model.options import Sizes
from ding_marl.model.shapes import InputShape
from ding_marl.model.team import TeamNetwork, joint_action, joint_action_size
from ding_marl.policy.value.base import QLearning, QOptions, Unrolled
from ding_marl.rl.normalizers import ValueNormalizer


class JointQOptions(QOptions):
    joint_hidden_size_list: Sizes = option(
        [64, 64], "Widths of the hidden layers of the unrestricted joint value.", min_length=1
    )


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

    def forward(self, q: Sequence[Tensor], actions: Sequence[Tensor], where: TeamState) -> Tensor:
        values = agent_values(self.groups, q, actions, where.acts)
        inputs: list[Any] = [values, joint_action(self.groups, actions, where.acts), self.features(where)]
        # The sum gives the agents' networks a gradient from the first update.
        return values.sum(-1, keepdim=True) + self.mixer(torch.cat(inputs, -1))


class JointQLearning(QLearning):
    """The agents choose the next action, and the target's joint value values it."""

    options: JointQOptions

    def with_joint(self, value: TeamValue) -> TeamValue:
        sizes = self.options.joint_hidden_size_list
        value.joint = JointValue(
            self.spec.groups, copy.deepcopy(value.agents), self.state.shape, sizes, value.scale
        )
        return value

    def next_value(self, seen: Unrolled) -> Tensor:
        q = seen.q if self.options.learn.double_q else self.target.agents(seen.inputs, seen.hidden)[0]
        best = best_actions(self.spec.groups, tree.index(q, slice(1, None)), seen.next.mask)
        return self.target.joint(
            tree.index(utilities(self.target.joint, seen), slice(1, None)), best, seen.next
        )


def utilities(joint: JointValue, seen: Unrolled) -> list[Tensor]:
    """The replay holds only the acting networks' memory, so these start each chunk with none."""
    return joint.agents(seen.inputs, torch.zeros_like(seen.hidden))[0]
