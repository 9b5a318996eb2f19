"""QMIX, VDN and IQL: the agents' values are joined by a mixer, by a sum, or not at all.

QMIX  Q_tot = mixer(Q_1, ..., Q_N; s),  which never falls when a Q_i rises
VDN   Q_tot = sum_i Q_i
IQL   each Q_i has its own target, from that agent's reward
"""

from torch import Tensor

from ding_marl.config import Component, choice, option
from ding_marl.errors import ConfigError
from ding_marl.model import TeamNetwork
from ding_marl.model.mixers import TeamValue
from ding_marl.policy.value.base import QLearning, QOptions
from ding_marl.registry import MIXER_REGISTRY, POLICY_REGISTRY
from ding_marl.rl.normalizers import ValueNormalizer


class QMIXOptions(QOptions):
    mixer: Component = choice(MIXER_REGISTRY, "qmix")


class PopArtOptions(QMIXOptions):
    pop_art: bool = option(
        False,
        "When the statistics of values move, rescale the mixer so that its predictions stay as they were.",
    )


@POLICY_REGISTRY.register("qmix")
class QMIX(QLearning):
    """Q-learning on the team's reward, through a monotonic mixer of the agents' values."""

    Options = PopArtOptions
    options: PopArtOptions

    def build_value(self, agents: TeamNetwork, scale: ValueNormalizer) -> TeamValue:
        value = self.mixed(self.options.mixer, agents, scale)
        if self.options.pop_art and not (scale.enabled and hasattr(value.mixer, "rescale")):
            raise ConfigError(
                "policy.pop_art needs policy.learn.value_norm, and a mixer with a rescale(factor, shift) "
                "method, such as qmix. Remove it, or use those."
            )
        return value

    def update_scale(self, target: Tensor, counted: Tensor) -> None:
        if self.options.pop_art:  # van Hasselt et al., 2016
            self.online.mixer.rescale(*self.online.scale.update_keeping_values(target, counted))
        else:
            super().update_scale(target, counted)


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
