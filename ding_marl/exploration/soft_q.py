"""Boltzmann exploration."""

from ding_marl.config import Component, option
from ding_marl.exploration.base import Sampling
from ding_marl.registry import EXPLORATION_REGISTRY


class SoftQOptions(Component):
    temperature: float = option(
        1.0, "In the Q network's own units: with `value_norm`, deviations of the return.", gt=0
    )


@EXPLORATION_REGISTRY.register("soft_q")
class SoftQ(Sampling):
    """Draws a legal action in proportion to exp(Q / temperature)."""

    Options = SoftQOptions

    def __init__(self, temperature: float = 1.0) -> None:
        self.temperature = temperature
