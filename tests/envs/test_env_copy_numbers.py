"""`env.copy_arg`."""

import pytest

from ding_marl import ConfigError, Trainer, evaluate
from tests.envs import heavy, toys
from tests.envs.harness import command, config, train


@pytest.fixture
def seats(tmp_path):
    (folder := tmp_path / "seats").mkdir()
    yield folder
    assert not list(folder.iterdir())


def held(seats):
    return sorted(int(file.name) for file in seats.iterdir())


def numbered(seats, **kwargs):
    return dict(copy_arg="port", kwargs=dict(folder=str(seats), **kwargs))


@pytest.mark.parametrize("manager", [{}, dict(type="subprocess", worker_num=2)], ids=["base", "subprocess"])
def test_training_and_held_out_copies_have_numbers_of_their_own(tmp_path, seats, manager):
    seen = []
    run = train(
        tmp_path,
        heavy.Licensed,
        copies=3,
        keys={"env_manager": manager},
        stages=[lambda ctx: seen.extend(held(seats))],
        eval_kwargs=dict(bonus=0.5),
        **numbered(seats, port=9000),
    )
    assert seen == [9000, 9001, 9002, 9003]
    assert run.rollouts[0].steps.team_reward[0].tolist() == [9000, 9001, 9002]
    assert run.last_row["eval/returns"] == [3 * 9003.5]


def test_an_evaluation_beside_an_open_run_takes_a_free_number(tmp_path, seats):
    values = config(copies=2, **numbered(seats))

    assert evaluate("random", heavy.Licensed, 1, env_options=numbered(seats)).returns == [0]
    with Trainer(values, env_fn=heavy.Licensed, out_dir=tmp_path / "other"):
        assert evaluate("random", heavy.Licensed, 1, env_options=numbered(seats)).returns == [3 * 3]
        assert held(seats) == [0, 1, 2]


def test_a_failed_start_closes_its_copies_and_frees_their_numbers(tmp_path, seats):
    (seats / "2").touch()
    with pytest.raises(ConfigError, match="FileExistsError"):
        train(tmp_path, heavy.Licensed, copies=3, **numbered(seats))
    assert held(seats) == [2]
    (seats / "2").unlink()
    assert train(tmp_path, heavy.Licensed, **numbered(seats)).steps.team_reward[0] == 0


def test_check_env_passes_the_number(capsys, seats):
    words = ("env.copy_arg=port", f"env.kwargs.folder={seats}", "env.kwargs.port=7")
    status, out, _ = command(capsys, "check-env", f"{heavy.__file__}:Licensed", *words)
    assert status == 0 and "mean return 21 " in out


@pytest.mark.parametrize(
    "env_fn, env, message",
    [
        (toys.noisy, {}, "env.copy_arg is 'port', but the factory takes no such argument"),
        (toys.Counters, {}, "'copy_arg' is set but unused, because the environment is already batched"),
        (heavy.Licensed, dict(kwargs=dict(port="COM1")), "Give a whole number, not 'COM1'"),
        (heavy.Licensed, dict(eval_kwargs=dict(port=1)), "Remove eval_kwargs.port"),
    ],
)
def test_a_number_that_cannot_be_passed_is_refused(tmp_path, env_fn, env, message):
    with pytest.raises(ConfigError, match=message):
        train(tmp_path, env_fn, copy_arg="port", **env)
