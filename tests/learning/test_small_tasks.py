"""With default settings, small tasks are learned to their known optima within the stated budgets."""

import pytest

from ding_marl import evaluate, load_actor, load_metrics, serial_pipeline
from tests import tasks
from tests.helpers import POLICIES, planned

BOTH = ("qmix", "happo")


def learns(tmp_path, name, env_fn, optimum, budget, slack, settings=None):
    """Training stops at the optimum. The team is then scored on episodes that it was not chosen on."""
    watch = {
        "env.stop_value": optimum - slack / 2,
        "env.n_evaluator_episode": 64,
        "policy.eval.every_steps": 2048,
    }
    serial_pipeline(
        planned(name, watch | (settings or {})), env_fn=env_fn, max_env_step=budget, out_dir=tmp_path
    )
    score = evaluate(load_actor(tmp_path), env_fn, 100).mean_return
    print(f"{name} scored {score:.6g}, and needed {optimum - slack:.6g}")  # pytest shows this on a failure
    return score >= optimum - slack


@pytest.mark.parametrize("name", POLICIES)
def test_a_reward_on_the_last_step_for_a_joint_sequence(tmp_path, name):
    """Case L6."""
    assert learns(tmp_path, name, tasks.Lock, 2, 60_000, 0.05)


@pytest.mark.parametrize("name", ["qmix", "happo", "ippo"])
def test_a_cue_remembered_over_five_steps(tmp_path, name):
    assert learns(tmp_path, name, tasks.Memory, 2, 200_000, 0.05)


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize(("scale", "offset"), [(0.001, 0), (10_000, -10_000), (1, -10_000)])
def test_tiny_huge_and_offset_rewards(tmp_path, name, scale, offset):
    """Case L10."""
    assert learns(
        tmp_path, name, lambda: tasks.Lock(scale, offset), 2 * scale + 6 * offset, 60_000, 0.05 * scale
    )


@pytest.mark.parametrize("name", BOTH)
@pytest.mark.parametrize(
    ("task", "optimum"),
    [(tasks.Nested, 6), (tasks.Mortal, 23), (tasks.Unequal, 9), (tasks.Branches, 6), (tasks.Pictures, 9)],
    ids=["E1", "E3", "E5", "E10", "E11"],
)
def test_awkward_environments(tmp_path, name, task, optimum):
    assert learns(tmp_path, name, task, optimum, 150_000, 0.15)


@pytest.mark.parametrize(("name", "settings"), [("happo", {}), ("qmix", {"env.action_bins": 5})])
def test_one_agent_chooses_and_two_steer(tmp_path, name, settings):
    """Cases E5 and E10."""
    assert learns(tmp_path, name, tasks.Steering, 9, 300_000, 0.45, settings)


@pytest.mark.parametrize("name", BOTH)
def test_a_team_that_takes_turns(tmp_path, name):
    """Case E7: both players work for the first one's win."""
    assert learns(tmp_path, name, lambda: tasks.Nim(together=True), 2, 300_000, 0.05)


@pytest.mark.parametrize("name", BOTH)
def test_one_side_of_a_game_of_turns(tmp_path, name):
    """Case E7: a loss comes on the other's move, and must be laid on this side's last."""
    assert learns(tmp_path, name, tasks.Nim, 1, 300_000, 0.01, {"env.team": ["first"]})


def test_a_message_passed_from_turn_to_turn(tmp_path):
    assert learns(tmp_path, "happo", tasks.Relay, 2, 300_000, 0.05)


@pytest.mark.parametrize("name", ["ippo", "iql"])
def test_opponents_learn_perfect_play_from_their_own_rewards(tmp_path, name):
    """Case E7."""
    serial_pipeline(
        planned(name, {"policy.eval.every_steps": 0}), env_fn=tasks.Nim, max_env_step=12_000, out_dir=tmp_path
    )
    assert [load_metrics(tmp_path)[-1][f"eval/agent_return/{agent}"] for agent in ("first", "second")] == [
        1,
        -1,
    ]
    against_random = evaluate(load_actor(tmp_path), tasks.Nim, 100, env_options={"team": ["first"]})
    assert against_random.mean_return == 1


def test_the_other_options_learn_too(tmp_path):
    other = dict(exploration=dict(type="soft_q"), replay_buffer=dict(type="prioritized"))
    settings = {
        "policy.other": other,
        "policy.last_action": True,
        "policy.learn.target_update_steps": 500,
        "policy.collect.unroll_len": 2,
    }
    assert learns(tmp_path, "qmix", tasks.Lock, 2, 60_000, 0.05, settings)
