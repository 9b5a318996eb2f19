"""The off-policy actor-critics, with default settings, on small tasks with known optima."""

import math
from statistics import fmean

import pytest
from gymnasium import spaces

from ding_marl import load_metrics, serial_pipeline
from tests import tasks
from tests.helpers import config
from tests.learning.test_small_tasks import learns

slow = pytest.mark.slow


class Dial(tasks.Task):
    """The answer to a cue is a point on a line. Optimum: 6."""

    def action_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def pay(self, agent, actions):
        return 1 - abs(float(actions[agent][0]) - (self.cue[agent] - 1) / 2)


class RememberedDial(tasks.Memory, Dial):
    """Optimum: 2. Without memory, 4/3."""


class ConstantDial(tasks.Constant, Dial):
    pass


@pytest.mark.parametrize(
    ("name", "task", "settings", "target"),
    [
        pytest.param("masac", Dial, {"policy.critic_clock": True}, -1, marks=slow),
        ("masac", tasks.Nested, {}, 0.4 * math.log(2)),  # two of three choices are legal
        pytest.param("hasac", Dial, {"policy.learn.target_entropy": 0.2}, 0.2, marks=slow),
        pytest.param("hasac", tasks.Mortal, {"policy.learn.target_entropy": 0.8}, 0.8, marks=slow),
    ],
)
def test_the_entropy_settles_at_its_target(tmp_path, name, task, settings, target):
    settings = settings | {
        "policy.eval.every_steps": 0,
        "policy.learn.batch_size": 64,
        "policy.collect.n_sample": 32,
    }
    serial_pipeline(config(name, settings), env_fn=task, max_env_step=4000, out_dir=tmp_path)
    last = [row for row in load_metrics(tmp_path) if row["env_step"] > 3600]
    assert fmean(row["entropy"] for row in last) == pytest.approx(target, abs=0.06)
    assert last[-1]["alpha"] == pytest.approx(last[0]["alpha"], rel=0.2)


@slow
def test_masacs_continuous_entropy_meets_its_target_over_a_longer_run(tmp_path):
    settings = {"policy.eval.every_steps": 0, "policy.learn.batch_size": 64, "policy.collect.n_sample": 32}
    serial_pipeline(config("masac", settings), env_fn=Dial, max_env_step=8000, out_dir=tmp_path)
    rows = load_metrics(tmp_path)

    def mean(key, start):
        return fmean(row[key] for row in rows if 0 < row["env_step"] - start <= 2000)

    assert mean("entropy", 6000) == pytest.approx(-1, abs=0.06)
    assert 0.5 < mean("alpha", 6000) / mean("alpha", 4000) < 2


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, 10),
        ({"env.time_limit_is_terminal": True}, fmean((1 - 0.9**left) / 0.1 for left in range(1, 6))),
    ],
    ids=["truncated", "terminal"],
)
def test_a_time_limit_bootstraps_unless_it_is_the_tasks_end(tmp_path, settings, expected):
    """Case L1."""
    settings = settings | {
        "policy.nstep": 3,
        "policy.learn": dict(discount_factor=0.9, batch_size=128, learning_starts=0, target_update_theta=0.2),
        "policy.collect.n_sample": 40,
        "policy.eval.every_steps": 0,
    }
    serial_pipeline(config("maddpg", settings), env_fn=ConstantDial, max_env_step=1600, out_dir=tmp_path)
    assert load_metrics(tmp_path)[-1]["q_taken_mean"] == pytest.approx(expected, abs=0.2)


@pytest.mark.parametrize(
    ("name", "task", "optimum", "slack", "scale", "offset"),
    [
        ("masac", tasks.Lock, 2, 0.05, 0.001, 0),
        ("masac", tasks.Lock, 2, 0.05, 1, -10_000),
        ("matd3", Dial, 6, 0.5, 1, -10_000),
        pytest.param("matd3", Dial, 6, 0.5, 0.001, 0, marks=slow),
        pytest.param("hasac", tasks.Lock, 2, 0.05, 10_000, -10_000, marks=slow),
        pytest.param("maddpg", Dial, 6, 0.5, 10_000, -10_000, marks=slow),
    ],
)
def test_tiny_huge_and_offset_rewards(tmp_path, name, task, optimum, slack, scale, offset):
    """Case L10."""
    assert learns(
        tmp_path, name, lambda: task(scale, offset), optimum * scale + 6 * offset, 20_000, slack * scale
    )


@pytest.mark.parametrize(
    ("name", "task", "slack"),
    [("masac", tasks.Memory, 0.05), ("matd3", RememberedDial, 0.4)],
)
@slow
def test_a_cue_remembered_over_five_steps(tmp_path, name, task, slack):
    assert learns(tmp_path, name, task, 2, 20_000, slack, {"policy.model.use_lstm": True})


@pytest.mark.parametrize(
    ("name", "task", "optimum", "slack", "settings"),
    [
        ("masac", tasks.Nim, 1, 0.01, {"env.team": ["first"]}),
        pytest.param("hasac", lambda: tasks.Nim(together=True), 2, 0.05, {}, marks=slow),
        pytest.param("masac", tasks.Steering, 9, 0.15, {}, marks=slow),
        pytest.param(
            "hasac", tasks.Unequal, 9, 0.15, {"policy.other.replay_buffer.type": "prioritized"}, marks=slow
        ),
        pytest.param("masac", tasks.Pictures, 9, 0.15, {"policy.learn.batch_size": 32}, marks=slow),
    ],
    ids=["E7_one_side", "E7_together", "E10", "E5_prioritized", "E11"],
)
def test_awkward_environments(tmp_path, name, task, optimum, slack, settings):
    assert learns(tmp_path, name, task, optimum, 20_000, slack, settings)
