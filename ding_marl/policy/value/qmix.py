"""QMIX, VDN and IQL: the agents' values are joined by a mixer, by a sum, or not at all.

QMIX  Q_tot = mixer(Q_1, ..., Q_N; s),  which never falls when a Q_i rises
VDN   Q_tot = sum_i Q_i
IQL   each Q_i has its own target, from that agent's reward
"""

from ding_marl.config import Component, choice, option
from ding_marl.model import TeamNetwork
from ding_marl.model.mixers import TeamValue
from ding_marl.policy.value.base import QLearning, QOptions
from ding_marl.registry import MIXER_REGISTRY, POLICY_REGISTRY
from ding_marl.rl.normalizers import ValueNormalizer


class QMIXOptions(QOptions):
    mixer: Component = choice(MIXER_REGISTRY, "qmix")


@POLICY_REGISTRY.register("qmix")
class QMIX(QLearning):
    """Q-learning on the team's reward, through a monotonic mixer of the agents' values."""

    Options = QMIXOptions
    options: QMIXOptions

    def build_value(self, agents: TeamNetwork, scale: ValueNormalizer) -> TeamValue:
        return self.mixed(self.options.mixer, agents, scale)


@POLICY_REGISTRY.register("vdn")
class VDN(QLearning):
    """Q-learning on the team's reward, with the team's value the sum of the agents'."""

    def build_value(self, agents: TeamNetwork, scale: ValueNormalizer) -> TeamValue:
        return self.mixed(Component(type="vdn"), agents, scale)


class IQLOptions(QOptions):
    share_params: bool = option(False, "Agents with equal spaces use one network.")


@POLICY_REGISTRY.register("iql")
class IQL(QLearning):
    """Independent Q-learning: each agent on its own reward."""

    Options = IQLOptions
    own_rewards = True
