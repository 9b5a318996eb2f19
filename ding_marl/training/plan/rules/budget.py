"""How a setting grows or shrinks with the budget."""

import math

from ding_marl.training.plan.planner import Planner

FEW_STEPS = 100_000  # up to here, steps are dearer than updates


def plenty(planner: Planner) -> float:
    """1 for a budget of few steps, and growing with the root of a larger one."""
    return math.sqrt(max(planner["max_env_step"] / FEW_STEPS, 1))


def scarcity(planner: Planner) -> float:
    """1 for a budget of few steps, and growing with the root of how far a smaller one falls short."""
    return math.sqrt(max(FEW_STEPS / planner["max_env_step"], 1))


def power_of_two(wanted: float, least: int, most: int) -> int:
    return min(max(2 ** round(math.log2(wanted)), least), most)
