"""The algorithms, and the actor that they produce."""

from ding_marl.policy.actor import Actor
from ding_marl.policy.base import Policy
from ding_marl.policy.coma import COMA
from ding_marl.policy.happo import HAPPO
from ding_marl.policy.hasac import HASAC
from ding_marl.policy.hatrpo import HATRPO
from ding_marl.policy.maddpg import MADDPG, MATD3
from ding_marl.policy.masac import MASAC
from ding_marl.policy.mat import MAT
from ding_marl.policy.ppo import IPPO, MAPPO
from ding_marl.policy.pqn import PQN
from ding_marl.policy.qmix import IQL, QMIX, VDN
from ding_marl.policy.qplex import QPLEX
from ding_marl.policy.qtran import QTRAN
from ding_marl.policy.wqmix import WQMIX

__all__ = [
    "COMA",
    "HAPPO",
    "HASAC",
    "HATRPO",
    "IPPO",
    "IQL",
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
    "Policy",
]
