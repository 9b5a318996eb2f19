"""QTRAN-base: a sum of the agents' values that peaks where an unrestricted Q does (Son et al., 2019).

target  y from the unrestricted Q, at the agents' best actions u*
gap     d(u) = sum_i Q_i(u_i) - Q(s, u) + V(s),  with no gradient into Q
loss    (Q(s, u) - y)^2 + opt_weight * d(u*)^2 + nopt_weight * min(d(u), 0)^2
"""

import torch
from torch import Tensor

from ding_marl.config import Component, option
from ding_marl.data import tree
from ding_marl.model import TeamNetwork
from ding_marl.model.layers import MLP, Embedding, Encoder
from ding_marl.model.mixers import TeamValue, best_actions
from ding_marl.policy.value.base import QLearnOptions, Unrolled
from ding_marl.policy.value.joint_q import JointQLearning, JointQOptions, utilities
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl.normalizers import ValueNormalizer


class QTRANLearnOptions(QLearnOptions):
    opt_weight: float = option(1.0, "Of the constraint at the agents' best actions.", gt=0)
    nopt_weight: float = option(1.0, "Of the constraint at the actions taken.", gt=0)


class QTRANOptions(JointQOptions):
    learn: QTRANLearnOptions = option({}, "")


@POLICY_REGISTRY.register("qtran")
class QTRAN(JointQLearning):
    """Learns any joint value, and constrains the agents' own values to share its best action."""

    Options = QTRANOptions
    options: QTRANOptions

    def build_value(self, agents: TeamNetwork, scale: ValueNormalizer) -> TeamValue:
        value = self.with_joint(self.mixed(Component(type="vdn"), agents, scale))
        encoder = Encoder(self.state.shape, self.options.joint_hidden_size_list)
        value.correction = Embedding(encoder, MLP([encoder.output_size], 1))
        return value

    def loss(self, seen: Unrolled, goal: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        learn, summed, joint = self.options.learn, self.online, self.online.joint
        q, joint_q, taken = seen.q_now, tree.index(utilities(joint, seen), slice(-1)), seen.batch.steps.action
        best = best_actions(self.spec.groups, q, seen.now.mask)
        value = joint(joint_q, taken, seen.now)
        with torch.no_grad():
            best_value = joint(joint_q, best, seen.now)
        correction = summed.correction(seen.now.state)[:, :, 0]
        gap_at_best = summed(q, best, seen.now) - best_value + correction
        gap = summed(q, taken, seen.now) - value.detach() + correction
        return value, {
            "loss": (value - goal).square(),
            "opt_loss": learn.opt_weight * gap_at_best.square(),
            "nopt_loss": learn.nopt_weight * gap.clamp(max=0).square(),
        }
