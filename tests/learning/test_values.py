"""Learned values against the true ones."""

import numpy as np
import pytest
import torch

from ding_marl import load_metrics, serial_pipeline
from ding_marl.model.mixers import TeamState
from ding_marl.training.config import load_config
from tests import tasks
from tests.helpers import config, tensors


def team_values(policy, stage):
    """Q_tot for each joint action at a stage of the two-step game."""
    observed = policy.spec.allocate(1, 4)
    observed.obs[0][0][..., stage] = observed.state[0][..., stage] = 1
    observed = tensors(observed)
    with torch.no_grad():
        obs = policy.acting.normalize(observed.obs)
        (q,), _ = policy.acting([[observed.obs[0][0][0]]], observed.acts[0], torch.zeros(4, 2, 0))
        taken = torch.tensor([[0, 0], [0, 1], [1, 0], [1, 1]])[None, ..., None]
        value = policy.online(
            [q[None]], [taken], TeamState([None], observed.acts, policy.state(observed, obs))
        )
    return policy.online.scale.denormalize(value).view(2, 2).numpy()


@pytest.mark.parametrize(
    ("name", "choosing_b", "game_b", "earned"),
    [("qmix", 0.99 * 8, [[0, 1], [1, 8]], 8), ("vdn", 0.99 * 6.5, [[-1.5, 2.5], [2.5, 6.5]], 7)],
)
def test_the_two_step_games_tables(tmp_path, name, choosing_b, game_b, earned):
    policy = serial_pipeline(
        load_config(f"two_step_{name}", {"log": {"quiet": True}}).as_dict(), out_dir=tmp_path
    )
    expected = [[[6.93, 6.93], [choosing_b] * 2], [[7, 7], [7, 7]], game_b]
    assert np.array([team_values(policy, stage) for stage in range(3)]) == pytest.approx(
        np.array(expected), abs=0.3
    )
    assert load_metrics(tmp_path)[-1]["eval/mean_return"] == earned


@pytest.mark.parametrize(
    ("name", "metric", "steps"), [("qmix", "q_taken_mean", 20_000), ("mappo", "value_mean", 8000)]
)
@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 10),
        ({"env.kwargs.truncates": False, "env.kwargs.length": 10**6, "env.time_limit": 5}, 10),
        ({"env.time_limit_is_terminal": True}, np.mean([(1 - 0.9**left) / 0.1 for left in range(1, 6)])),
    ],
    ids=["truncated", "time_limit", "terminal"],
)
def test_a_time_limit_bootstraps_unless_it_is_the_tasks_end(
    tmp_path, name, metric, steps, settings, expected
):
    """Case L1."""
    settings = settings | {
        "policy.model.use_lstm": False,
        "policy.learn.discount_factor": 0.9,
        "policy.eval.every_steps": 0,
    }
    settings |= {"policy.collect.n_sample": 80} | (
        {"policy.learn.update_per_collect": 4} if name == "qmix" else {}
    )
    serial_pipeline(config(name, settings), env_fn=tasks.Constant, max_env_step=steps, out_dir=tmp_path)
    assert load_metrics(tmp_path)[-1][metric] == pytest.approx(expected, abs=0.2)
