"""What weighted QMIX and QTRAN share: an unrestricted joint value, from which the targets come."""

import copy

import torch
from torch import Tensor

from ding_marl.config import option
from ding_marl.model.options import Sizes
from ding_marl.model.team_value import JointValue, TeamValue, best_actions
from ding_marl.policy.q_options import QOptions
from ding_marl.policy.qmix import QLearning, Unrolled, late


class JointQOptions(QOptions):
    joint_hidden_size_list: Sizes = option(
        [64, 64], "Widths of the hidden layers of the unrestricted joint value.", min_length=1
    )


class JointQLearning(QLearning):
    """The agents choose the next action, and the target's joint value judges it."""

    def with_joint(self, value: TeamValue) -> TeamValue:
        sizes = self.options.joint_hidden_size_list
        value.joint = JointValue(
            self.spec.groups, copy.deepcopy(value.agents), self.state.shape, sizes, value.scale
        )
        return value

    def next_value(self, seen: Unrolled) -> Tensor:
        judge = seen.q if self.options.learn.double_q else self.target.agents(seen.inputs, seen.hidden)[0]
        best = best_actions(self.spec.groups, late(judge), seen.then.mask)
        return self.target.joint(late(utilities(self.target.joint, seen)), best, seen.then)


def utilities(joint: JointValue, seen: Unrolled) -> list[Tensor]:
    """The replay holds only the acting networks' memory, so these start each chunk with none."""
    return joint.agents(seen.inputs, torch.zeros_like(seen.hidden))[0]
