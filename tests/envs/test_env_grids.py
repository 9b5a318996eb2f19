"""What holds for both grid families: names, errors, independent copies, resume, pictures and transfer."""

import numpy as np
import pytest

from ding_marl import ConfigError, evaluate, load_actor, resume, serial_pipeline
from ding_marl.data import tree
from ding_marl.errors import EnvError
from tests.envs.grids import reference_of
from tests.envs.harness import command, same, train
from tests.envs.test_env_zoo import started, step
from tests.helpers import brief, same_weights

LBF, RWARE = "lbf/Foraging-5x5-3p-2f-v3", "rware/rware-tiny-3ag-v2"
# Cramped, so that random robots deliver, and so draw new requests.
CRAMPED = dict(column_height=1, request_queue_size=3)
both = pytest.mark.parametrize("task, kwargs", [(LBF, {}), (RWARE, CRAMPED)], ids=["lbf", "rware"])


def everything(runner):
    return [*runner.env.state_dict().values(), runner.observed]


def play(runner, steps, seed):
    """Random steps, and the total reward. Copies that end stay as they are."""
    rng, env, total = np.random.default_rng(seed), runner.env, 0
    for _ in range(steps):
        actions = rng.integers(env.spec.groups[0].action.choices, size=(64, 3))[: env.num_envs]
        step(runner, actions, runner.observed.alive.any(1))
        total += runner.team_reward.sum()
    return total


@pytest.mark.parametrize(
    "short, full, kwargs",
    [
        ("lbf/2s-8x8-2p-2f-coop", "lbf/Foraging-8x8-2p-2f-v3", dict(sight=2, force_coop=True)),
        ("rware/tiny-2ag", "rware/rware-tiny-2ag-v2", {}),
        (
            "rware/3s-small-4h-3ag-hard",
            "rware/rware-small-3ag-hard-v2",
            dict(sensor_range=3, column_height=4),
        ),
    ],
)
def test_a_short_name_is_the_same_task(short, full, kwargs):
    assert same(started(short, 8).observed, started(full, 8, **kwargs).observed)


@pytest.mark.parametrize(
    "task, kwargs, message",
    [
        ("lbf", {}, "Unknown lbf task ''.*lbf/Foraging-8x8-2p-2f-coop-v3"),
        ("lbf/8x9-2p-2f", {}, "square board"),
        ("lbf/Foraging-8x8-2p-2f-v2", {}, "Unknown lbf task"),
        ("lbf/2x2-1p-1f", {}, "side must be from 3 to 100"),
        ("lbf/8x8-0p-2f", {}, "players: .*greater than or equal to 1"),
        ("lbf/8x8-2p-0f", {}, "max_num_food: .*greater than or equal to 1"),
        ("lbf/3x3-9p-1f", {}, "at most 8 players"),
        ("lbf/5x5-2p-10f", {}, "and 9 food"),
        (LBF, dict(sight=-1), "sight"),
        (LBF, dict(min_player_level=3), "must not exceed max_player_level"),
        (LBF, dict(min_food_level=4), "min_food_level must be at most 3"),
        (LBF, dict(min_food_level=2, force_coop=True), "'min_food_level' is set but unused"),
        (LBF, dict(max_food=5), "nearest real one is 'max_num_food'"),
        ("rware/huge-2ag", {}, "Unknown rware task 'huge-2ag'.*tiny, small, medium, large"),
        ("rware/tiny-0ag", {}, "n_agents"),
        ("rware/tiny-1ag-hard", {}, "request_queue_size"),
        ("rware/tiny-16ag-easy", {}, "32 requests need more than 32 shelves"),
        (RWARE, dict(n_agents=111), "111 robots do not fit on 110 cells"),
        (RWARE, dict(shelf_columns=4), "odd number"),
        (RWARE, dict(shelf_columns=1), "more than 0 shelves"),
        (RWARE, dict(reward_type="team"), "'individual', 'global' or 'two_stage'"),
        (RWARE, dict(msg_bits=1), "Unknown or unused key 'msg_bits'"),
    ],
)
def test_an_unknown_or_impossible_task_is_refused(task, kwargs, message):
    with pytest.raises(ConfigError, match=message):
        started(task, **kwargs)


@both
@pytest.mark.parametrize("actions", [[[6, 0, 0]], [[-1, 0, 0]], [[0.5, 0, 0]], [[0]], [[0] * 3] * 2], ids=str)
def test_bad_actions_are_refused(task, kwargs, actions):
    with pytest.raises(EnvError, match="[Aa]ction"):
        step(started(task, **kwargs), actions, [True])


@both
def test_a_copy_that_does_not_exist_is_refused(task, kwargs):
    env = started(task, 2, **kwargs).env
    with pytest.raises(IndexError):
        env.reset(np.array([2]), np.array([0]))
    with pytest.raises(ValueError, match="broadcast"):
        env.step([np.zeros((2, 3, 1), int)], np.ones(3, bool))


@both
def test_an_episode_depends_only_on_its_seed_and_actions(task, kwargs):
    alone, among_others = started(task, **kwargs), started(task, 64, **kwargs)
    play(among_others, 40, seed=1)
    among_others.reset(np.arange(64), np.arange(64))
    for runner in (alone, among_others):
        play(runner, 30, seed=2)
    assert same(tree.index(everything(alone), 0), tree.index(everything(among_others), 0))

    step(among_others, np.ones((64, 3), int), np.arange(64) > 0)
    among_others.reset(np.arange(1, 64), np.arange(63))
    assert same(tree.index(everything(alone), 0), tree.index(everything(among_others), 0))


@both
def test_a_snapshot_goes_on_as_the_original_does(task, kwargs):
    first, second = started(task, 64, **kwargs), started(task, 64, **kwargs)
    second.reset(np.arange(64), 100 + np.arange(64))
    play(first, 10, seed=0)
    second.load_state_dict(first.state_dict())
    assert play(first, 200, seed=1) == play(second, 200, seed=1) > 5
    assert same(everything(first), everything(second))


@pytest.mark.parametrize("policy, task, kwargs", [("qmix", LBF, {}), ("mappo", RWARE, CRAMPED)])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, policy, task, kwargs):
    values = brief(policy, {"env.env_id": task, "env.kwargs": kwargs, "env.time_limit": 40})
    whole = serial_pipeline(values, max_env_step=384, out_dir=tmp_path / "whole")
    serial_pipeline(values, max_env_step=192, out_dir=tmp_path / "halves")
    assert same_weights(whole.model, resume(tmp_path / "halves", max_env_step=384).model)


@pytest.mark.parametrize("task, things", [(LBF, "players"), (RWARE, "robots")])
def test_a_picture_changes_where_an_agent_moves(task, things):
    env, pictures = started(task).env, []
    for place in ((0, 0), (4, 4)):  # on the diagonal, where (row, column) and (x, y) agree
        getattr(env, things)[0, :, :2] = [place, (0, 4), (4, 0)]
        pictures.append(env.render(0))
    assert pictures[0].dtype == np.uint8 and pictures[0].shape[2] == 3
    cell = pictures[0].shape[1] // (5 if task == LBF else 10)
    changed = np.argwhere((pictures[0] != pictures[1]).any(2)) // cell
    assert np.unique(changed, axis=0).tolist() == [[0, 0], [4, 4]]


@pytest.mark.parametrize("task, kwargs", [(LBF, {}), (RWARE, dict(max_steps=30))])
@pytest.mark.parametrize("policy", ["qmix", "mappo"])
def test_a_team_trained_on_the_compiled_task_plays_the_package(tmp_path, policy, task, kwargs):
    actor = load_actor(train(tmp_path, None, policy, env_id=task, kwargs=kwargs).policy.run_dir)
    reference = reference_of(task, **kwargs)
    (observations, info), done = reference.reset(seed=0), False
    actor.reset()
    while not done:
        actions = actor.act(observations, info)
        assert isinstance(actions, tuple) and reference.action_space.contains(actions)
        observations, _, done, _, info = reference.step(actions)
    assert len(evaluate(actor, lambda: reference_of(task, **kwargs), 2).returns) == 2


@pytest.mark.parametrize("task", [LBF, RWARE])
def test_the_checker_finds_nothing(capsys, task):
    status, out, err = command(capsys, "check-env", task)
    assert status == 0 and "none found" in out, err
