"""The algorithms, and the actor that they produce."""

from ding_marl.policy.actor import Actor
from ding_marl.policy.actor_critic.hasac import HASAC
from ding_marl.policy.actor_critic.isac import ISAC
from ding_marl.policy.actor_critic.maddpg import MADDPG, MATD3
from ding_marl.policy.actor_critic.masac import MASAC
from ding_marl.policy.base import Behavior, Policy, Update
from ding_marl.policy.bc import BC
from ding_marl.policy.on_policy.base import ActorSamples, log_probs, log_ratios
from ding_marl.policy.on_policy.coma import COMA
from ding_marl.policy.on_policy.happo import HAPPO
from ding_marl.policy.on_policy.hatrpo import HATRPO
from ding_marl.policy.on_policy.mat import MAT
from ding_marl.policy.on_policy.ppo import IPPO, MAPPO
from ding_marl.policy.options import LearnOptions, PolicyOptions
from ding_marl.policy.parts.chunks import actor_chunks, minibatches
from ding_marl.policy.parts.replay import OffPolicyLearnOptions, OffPolicyOptions, TransitionOptions
from ding_marl.policy.value.base import Unrolled
from ding_marl.policy.value.pqn import PQN
from ding_marl.policy.value.qmix import IQL, QMIX, VDN
from ding_marl.policy.value.qplex import QPLEX
from ding_marl.policy.value.qtran import QTRAN
from ding_marl.policy.value.wqmix import WQMIX

__all__ = [
    "BC",
    "COMA",
    "HAPPO",
    "HASAC",
    "HATRPO",
    "IPPO",
    "IQL",
    "ISAC",
    "MADDPG",
    "MAPPO",
    "MASAC",
    "MAT",
    "MATD3",
    "PQN",
    "QMIX",
    "QPLEX",
    "QTRAN",
    "VDN",
    "WQMIX",
    "Actor",
    "ActorSamples",
    "Behavior",
    "LearnOptions",
    "OffPolicyLearnOptions",
    "OffPolicyOptions",
    "Policy",
    "PolicyOptions",
    "TransitionOptions",
    "Unrolled",
    "Update",
    "actor_chunks",
    "log_probs",
    "log_ratios",
    "minibatches",
]
