"""The mathematics: returns, losses, distributions and normalisers, free of any policy."""

from ding_marl.rl.distributions import chosen_value, greedy
from ding_marl.rl.losses import masked_mean, standardize
from ding_marl.rl.returns import lambda_returns

__all__ = ["chosen_value", "greedy", "lambda_returns", "masked_mean", "standardize"]
