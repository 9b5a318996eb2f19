"""Fused CPU paths. Each stands behind an ordinary module or function, whose plain code is its definition.

Importing this package loads numba, so only the Backend and its tapes do, for a policy about to learn.
"""

from typing import Any

from ding_marl.model.kernels import returns, squashing
from ding_marl.model.kernels.attach import fuse
from ding_marl.rl.distributions import squashed_draw
from ding_marl.rl.returns import lambda_returns, n_step_returns

__all__ = ["TWINS", "fuse"]

TWINS: dict[Any, Any] = {
    lambda_returns: returns.lambda_returns,
    n_step_returns: returns.n_step_returns,
    squashed_draw: squashing.squashed_draw,
}
