"""How actions are chosen from a network's output while collecting."""

from ding_marl.exploration.base import Exploration, GaussianNoise, Sampling, SquashedSampling
from ding_marl.exploration.epsilon import EpsilonGreedy, EpsilonOptions
from ding_marl.exploration.soft_q import SoftQ

__all__ = [
    "EpsilonGreedy",
    "EpsilonOptions",
    "Exploration",
    "GaussianNoise",
    "Sampling",
    "SoftQ",
    "SquashedSampling",
]
