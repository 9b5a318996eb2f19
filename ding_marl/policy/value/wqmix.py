"""Weighted QMIX: QMIX that fits the better joint actions most closely (Rashid et al., 2020).

target  y from the unrestricted Q*, at the agents' best actions u*
loss    w (Q_tot - y)^2 + (Q* - y)^2,  with w = alpha except that it is 1 where
        optimistic:  Q_tot(s, u) < y
        central:     Q*(s, u*) < y, or u = u*
"""

from typing import Literal

import torch
from torch import Tensor

from ding_marl.config import option
from ding_marl.data import tree
from ding_marl.model import TeamNetwork
from ding_marl.model.mixers import TeamValue, best_actions
from ding_marl.policy.value.base import QLearnOptions, Unrolled
from ding_marl.policy.value.joint_q import JointQLearning, JointQOptions, utilities
from ding_marl.policy.value.qmix import QMIXOptions
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.rl.distributions import join
from ding_marl.rl.normalizers import ValueNormalizer


class WQMIXLearnOptions(QLearnOptions):
    weighting: Literal["optimistic", "central"] = option("optimistic", "Which joint actions get full weight.")
    alpha: float = option(0.1, "The weight of the others; 1 gives none a preference.", gt=0, le=1)


class WQMIXOptions(JointQOptions, QMIXOptions):
    learn: WQMIXLearnOptions = option({}, "")


@POLICY_REGISTRY.register("wqmix")
class WQMIX(JointQLearning):
    """QMIX whose loss favours the better joint actions, so that it finds non-monotonic optima."""

    Options = WQMIXOptions
    options: WQMIXOptions

    def build_value(self, agents: TeamNetwork, scale: ValueNormalizer) -> TeamValue:
        return self.with_joint(self.mixed(self.options.mixer, agents, scale))

    def loss(self, seen: Unrolled, goal: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        learn, joint, taken = self.options.learn, self.online.joint, seen.batch.steps.action
        value = self.online(seen.q_now, taken, seen.now)
        joint_q = tree.index(utilities(joint, seen), slice(-1))
        with torch.no_grad():
            if learn.weighting == "optimistic":
                favoured = value < goal
            else:
                best = best_actions(self.spec.groups, seen.q_now, seen.now.mask)
                differs = join([(a != b).any(-1) for a, b in zip(taken, best)], 2) & seen.now.acts
                favoured = (joint(joint_q, best, seen.now) < goal) | ~differs.any(-1, keepdim=True)
        return value, {
            "loss": torch.where(favoured, 1.0, learn.alpha) * (value - goal).square(),
            "joint_loss": (joint(joint_q, taken, seen.now) - goal).square(),
        }
