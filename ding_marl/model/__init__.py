"""Networks: the built-in models and mixers, and what a model of your own is made from."""

from ding_marl.model import coma, maqac, mat  # noqa: F401  they register their models
from ding_marl.model.auxiliary import WithLosses
from ding_marl.model.havac import HAVAC, HAVACAgent
from ding_marl.model.layers import RNNLayer
from ding_marl.model.mixers import QMixer, VDNMixer
from ding_marl.model.q_agent import QAgent
from ding_marl.model.role import Role
from ding_marl.model.team import ActorCritic, CriticInput, TeamInput, TeamNetwork

__all__ = [
    "HAVAC",
    "ActorCritic",
    "CriticInput",
    "HAVACAgent",
    "QAgent",
    "QMixer",
    "RNNLayer",
    "Role",
    "TeamInput",
    "TeamNetwork",
    "VDNMixer",
    "WithLosses",
]
