"""The zoo's batched tasks, against their references."""

import itertools

import numpy as np
import pytest

from ding_marl import ConfigError, evaluate, load_actor
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.envs.source import EnvSource
from ding_marl.errors import EnvError
from tests.envs.harness import same, train


def started(task, copies=1, **kwargs):
    options = EnvOptions(env_id=task, kwargs=kwargs)
    runner = Runner(EnvSource(options).make(copies), options)
    runner.reset(np.arange(copies), np.arange(copies))
    return runner


def step(runner, actions, active=None):
    actions = np.array(actions)[..., None]
    runner.step([actions], np.ones(len(actions), bool) if active is None else np.array(active))


@pytest.mark.parametrize(
    "agents, local_ratio, episodes", [(1, 0.5, 4), (2, 0.0, 20), (3, 0.5, 60), (6, 0.9, 16)]
)
def test_spread_follows_mpe2_step_for_step(agents, local_ratio, episodes):
    arguments = dict(N=agents, local_ratio=local_ratio)
    reference = pytest.importorskip("mpe2.simple_spread_v4").parallel_env(**arguments)
    runner, rng, touches = started("mpe/simple_spread", **arguments), np.random.default_rng(0), 0
    ours, names = runner.env, reference.possible_agents
    assert ours.spec.agents == names
    for episode in range(episodes):
        runner.reset(np.arange(1), np.array([episode]))
        reference.reset(seed=episode)
        ours.position *= 0.3 if episode % 2 else 1  # crowded, so that they collide
        world = reference.unwrapped.world
        for entity, position in zip(world.entities, [*ours.position[0], *ours.landmarks[0]]):
            entity.state.p_pos = position.copy()
        while reference.agents:
            actions = rng.integers(5, size=agents).tolist()
            observations, rewards, terminated, truncated, _ = reference.step(dict(zip(names, actions)))
            step(runner, [actions])
            np.testing.assert_allclose(
                ours.observed.obs[0][0][0], [observations[a] for a in names], atol=1e-6
            )
            np.testing.assert_allclose(ours.outcome.reward[0], [rewards[a] for a in names], atol=1e-8)
            assert ours.outcome.truncated[0].tolist() == [truncated[a] for a in names]
            assert ours.outcome.terminated[0].tolist() == [terminated[a] for a in names]
            gaps = np.linalg.norm(ours.position[0, :, None] - ours.position[0], axis=-1)
            touches += (gaps < 0.3).sum() > agents
        assert ours.outcome.done[0]
    assert agents == 1 or touches > episodes


def test_spread_starts_at_rest_and_uniformly_and_independently_placed():
    env = started("mpe/simple_spread", 4000).env  # consecutive seeds, the hardest case for a hash
    draws = np.concatenate([env.position, env.landmarks], 1).reshape(4000, -1)
    assert np.abs(np.sort(draws, 0) - np.linspace(-1, 1, 4000)[:, None]).max() < 0.07
    with_next_seed = np.corrcoef(np.concatenate([draws[:-1], draws[1:]], 1).T)
    assert np.abs(with_next_seed - np.eye(24)).max() < 0.07
    first = env.observed.obs[0][0][:, 0]
    assert not first[:, :2].any() and np.allclose(first[:, 2:4], env.position[:, 0])
    assert np.allclose(first[:, 4:6], env.landmarks[:, 0] - env.position[:, 0])


def test_spreads_copies_leave_each_other_alone():
    runner = started("mpe/simple_spread", 2)
    step(runner, [[1, 2, 3]] * 2)
    before = [array[1].copy() for array in runner.env.state_dict().values()]
    step(runner, [[1, 2, 3]] * 2, [True, False])
    runner.reset(np.arange(1), np.array([5]))
    assert same(before, [array[1] for array in runner.env.state_dict().values()])
    assert not runner.outcome.reward[1].any() and not runner.env.velocity[0].any()


def test_coincident_agents_stay_finite():
    runner = started("mpe/simple_spread")
    runner.env.position[:] = runner.env.landmarks[:] = 0
    step(runner, [[0, 0, 0]])
    assert runner.outcome.reward.tolist() == [[-1, -1, -1]] and not runner.env.velocity.any()


def test_a_team_trained_on_the_compiled_spread_plays_mpe2s(tmp_path):
    reference = pytest.importorskip("mpe2.simple_spread_v4").parallel_env
    actor = load_actor(train(tmp_path, None, env_id="mpe/simple_spread").policy.run_dir)
    assert evaluate(actor, reference, 2).lengths == [25, 25]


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
        ("mpe/simple_spread", dict(continuous_actions=True), "continuous_actions"),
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
