"""The algorithms, and the actor that they produce."""

from ding_marl.policy.actor import Actor
from ding_marl.policy.base import Policy
from ding_marl.policy.happo import HAPPO
from ding_marl.policy.ppo import IPPO, MAPPO
from ding_marl.policy.qmix import IQL, QMIX, VDN

__all__ = ["HAPPO", "IPPO", "IQL", "MAPPO", "QMIX", "VDN", "Actor", "Policy"]
