"""`env.evaluator_env_num=0`."""

import pytest

from ding_marl import ConfigError, resume
from tests.envs import heavy, toys
from tests.envs.harness import same, train, weights
from tests.envs.test_env_restarts import check_steps


def evaluating_every(steps):
    return {"policy.eval.every_steps": steps}


def test_one_instance_serves_training_and_evaluation(tmp_path):
    """Case S3."""
    (seats := tmp_path / "seats").mkdir()
    run = train(
        tmp_path,
        heavy.Licensed,
        evaluator_env_num=0,
        n_evaluator_episode=2,
        kwargs=dict(folder=str(seats), bonus=1),
    )
    assert run.last_row["eval/returns"] == [3, 3] and not list(seats.iterdir())


@pytest.mark.parametrize("policy", ["mappo", "qmix"])
def test_training_episodes_restart_after_an_evaluation_and_only_then(tmp_path, capsys, policy):
    run = train(
        tmp_path,
        lambda: heavy.Fragile(at=-1),
        policy,
        5,
        4,
        copies=2,
        keys=evaluating_every(20),
        evaluator_env_num=0,
    )
    assert [rollout.observed.clock[0].tolist() for rollout in run.rollouts] == [[0, 0], [1, 1]] * 2
    assert not any(check_steps(rollout).any() for rollout in run.rollouts)
    assert run.last_row["train/mean_return"] == run.last_row["eval/mean_return"] == 12
    assert "none has yet reached its end" not in capsys.readouterr().err


def test_a_resume_after_an_evaluation_changes_nothing(tmp_path):
    keys = evaluating_every(5) | {"policy.learn.anneal": False}
    whole, half = (
        train(tmp_path, None, steps=5, iterations=n, keys=keys, env_id="games/two_step", evaluator_env_num=0)
        for n in (2, 1)
    )
    assert same(weights(resume(half.policy.run_dir, 10)), weights(whole.policy))


def test_episodes_that_never_get_to_end_are_noted(tmp_path, capsys):
    train(
        tmp_path, lambda: toys.Scripted(length=9), iterations=3, keys=evaluating_every(6), evaluator_env_num=0
    )
    assert capsys.readouterr().err.count("none has yet reached its end") == 1


def test_what_cannot_be_borrowed_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="'eval_kwargs' is set but unused"):
        train(tmp_path, toys.paying, evaluator_env_num=0, eval_kwargs=dict(pay=1))
    with pytest.raises(ConfigError, match="cannot borrow copies that are on Ray"):
        train(tmp_path, toys.paying, copies=2, keys={"collector.type": "ray"}, evaluator_env_num=0)
