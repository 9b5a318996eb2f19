"""The game that QMIX cannot represent, under uniform exploration, with the actions in each order."""

import numpy as np
import pytest

from ding_marl import load_metrics, serial_pipeline
from tests.helpers import config

PAYOFF = np.array([[8, -12, -12], [-12, 0, 0], [-12, 0, 0]])
ORDERS = [(row, column) for row in range(3) for column in range(3)]  # where the 8 lies
ABLE = {
    "optimistic": ("wqmix", {}),
    "central": ("wqmix", {"policy.learn.weighting": "central"}),
    "qplex": ("qplex", {}),
    "qtran": ("qtran", {}),
}


def last_returns(folder, name, settings, order, steps):
    """The last five evaluations, so that passing through the optimum does not count."""
    game = {
        "env.env_id": "games/matrix",
        "env.kwargs.payoff": np.roll(PAYOFF, order, (0, 1)).tolist(),
        "env.n_evaluator_episode": 1,
        "policy.other.eps.end": 1.0,
    }
    seed = ORDERS.index(order)
    serial_pipeline(config(name, game | settings), seed, max_env_step=steps, out_dir=folder)
    return [row["eval/mean_return"] for row in load_metrics(folder) if "eval/mean_return" in row][-5:]


@pytest.mark.parametrize("variant", ABLE)
@pytest.mark.parametrize(
    "order", [pytest.param(order, marks=[pytest.mark.slow] * (order != (1, 2))) for order in ORDERS]
)
def test_the_optimum_is_found(tmp_path, variant, order):
    assert last_returns(tmp_path, *ABLE[variant], order, 40_000) == [8] * 5


def test_qmix_settles_for_nothing(tmp_path):
    assert last_returns(tmp_path, "qmix", {}, (1, 2), 20_000) == [0] * 5
