"""Networks: the built-in models and mixers, and what a model of your own is made from."""

from ding_marl.model import coma, mat  # noqa: F401  they register their models
from ding_marl.model.auxiliary import WithLosses
from ding_marl.model.havac import HAVAC, HAVACAgent
from ding_marl.model.mixers import QMixer, VDNMixer
from ding_marl.model.q_agent import QAgent
from ding_marl.model.rnn import RNNLayer
from ding_marl.model.team import ActorCritic, TeamInput, TeamNetwork

__all__ = [
    "HAVAC",
    "ActorCritic",
    "HAVACAgent",
    "QAgent",
    "QMixer",
    "RNNLayer",
    "TeamInput",
    "TeamNetwork",
    "VDNMixer",
    "WithLosses",
]
