"""The small games, and what all batched tasks refuse."""

import itertools

import numpy as np
import pytest

from ding_marl import ConfigError
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.envs.source import EnvSource
from ding_marl.errors import EnvError
from tests.envs.harness import same


def started(task, copies=1, **kwargs):
    options = EnvOptions(env_id=task, kwargs=kwargs)
    runner = Runner(EnvSource(options).make(copies), options)
    runner.reset(np.arange(copies), np.arange(copies))
    return runner


def step(runner, actions, active=None):
    actions = np.array(actions)[..., None]
    runner.step([actions], np.ones(len(actions), bool) if active is None else np.array(active))


@pytest.mark.parametrize("task, actions", [("mpe/simple_spread", [[2, 4, 1]]), ("games/two_step", [[1, 1]])])
def test_a_saved_task_goes_on_as_it_would_have(task, actions):
    first, second = started(task), started(task)
    step(first, actions)
    second.load_state_dict(first.state_dict())
    for runner in (first, second):
        step(runner, actions)
    assert same((first.observed, first.outcome), (second.observed, second.outcome))
    picture = first.env.render(0)
    assert picture.dtype == np.uint8 and picture.shape[2] == 3 and picture.std() > 0


def test_the_two_step_game_pays_as_in_the_paper():
    plays = np.array(list(itertools.product((0, 1), repeat=3)))
    runner = started("games/two_step", 8)
    step(runner, np.stack([plays[:, 0], plays[:, 2]], 1))
    assert not runner.team_reward.any() and not runner.outcome.done.any()
    assert runner.observed.state[0].argmax(1).tolist() == [1] * 4 + [2] * 4
    step(runner, plays[:, 1:])
    assert runner.team_reward.tolist() == [7, 7, 7, 7, 0, 1, 1, 8] and runner.outcome.terminated.all()


@pytest.mark.parametrize(
    "task, kwargs, payoffs",
    [
        ("climbing", {}, [11, -30, 0, -30, 7, 0, 0, 6, 5]),
        ("penalty", dict(k=-25), [-25, 0, 10, 0, 2, 0, 10, 0, -25]),
        ("non_monotonic", {}, [8, -12, -12, -12, 0, 0, -12, 0, 0]),
    ],
)
def test_a_matrix_game_pays_the_team_once(task, kwargs, payoffs):
    runner = started(f"games/{task}", 9, **kwargs)
    step(runner, list(itertools.product(range(3), repeat=2)))
    assert runner.team_reward.tolist() == payoffs and runner.outcome.terminated.all()


def test_a_users_table_keeps_its_axes_when_agents_are_regrouped():
    runner = started("games/matrix", payoff=np.arange(12).reshape(2, 3, 2).tolist())
    assert runner.env.spec.agents == ["agent_0", "agent_2", "agent_1"]
    runner.step([np.array([[[1], [0]]]), np.array([[[2]]])], np.ones(1, bool))
    assert runner.team_reward.tolist() == [10]


@pytest.mark.parametrize(
    "task, kwargs, message",
    [
        ("mpe/simple_sprad", {}, "Did you mean 'simple_spread'"),
        ("mpe/simple_spread", dict(N=0), "N must be a whole number from 1"),
        ("mpe/simple_spread", dict(N=2.5), "N must be a whole number"),
        ("mpe/simple_spread", dict(local_ratio=2), "local_ratio must be"),
        ("mpe/simple_spread", dict(continuous_actions="no"), "continuous_actions must be true or false"),
        ("mpe/simple_spread", dict(curriculum=True), "curriculum"),
        ("mpe/simple_reference", dict(local_ratio=-1), "local_ratio must be"),
        ("mpe/simple_speaker_listener", dict(max_cycles=0), "max_cycles must be"),
        ("mpe/simple_tag", dict(num_good=0), "num_good must be"),
        ("mpe/simple_tag", dict(num_adversaries=0), "num_adversaries must be"),
        ("mpe/simple_tag", dict(num_obstacles=-1), "num_obstacles must be"),
        ("games/matrix", dict(payoff=[[1, 2], [3]]), "table of numbers"),
        ("games/matrix", dict(payoff=[[np.nan]]), "table of numbers"),
        ("games/penalty", dict(k="big"), "env.kwargs.k"),
    ],
)
def test_bad_arguments_are_refused(task, kwargs, message):
    with pytest.raises(ConfigError, match=message):
        started(task, **kwargs)


@pytest.mark.parametrize("task", ["mpe/simple_spread", "games/two_step", "games/climbing"])
@pytest.mark.parametrize("actions", [[[5, 0]], [[-1, 0]], [[0.5, 0]], [[0]], [[0, 0], [0, 0]]], ids=str)
def test_bad_actions_are_refused(task, actions):
    runner = started(task, **(dict(N=2) if "spread" in task else {}))
    with pytest.raises(EnvError, match="[Aa]ction"):
        step(runner, actions, [True])
