"""When a team has to search for its first rewards."""

from ding_marl.envs.traits import Traits
from ding_marl.training.plan.planner import Planner

_HARDLY_EVER = 0.002  # of random steps


def must_search(planner: Planner, traits: Traits) -> bool:
    """Whether only chance can lead the team to rewards, and seldom does."""
    return is_hardly_rewarded(traits) and not is_guided(planner)


def is_guided(planner: Planner) -> bool:
    return any(planner[key] for key in ("teacher", "init_from", "env.schedule", "reward_model"))


def is_hardly_rewarded(traits: Traits) -> bool:
    return traits.rewarded_share < _HARDLY_EVER
