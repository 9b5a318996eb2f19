"""The compiled particle tasks, against mpe2."""

import numpy as np
import pytest
from scipy import stats

from ding_marl import evaluate, load_actor
from ding_marl.data import tree
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.source import EnvSource
from ding_marl.errors import EnvError
from dizoo.benchmarks.references import reference_of
from dizoo.benchmarks.tasks import task_of
from dizoo.mpe.scripted import ContinuousSpreadTeam, SpreadTeam
from tests.envs.harness import same, train
from tests.envs.test_env_zoo import started, step

TASKS = ["simple_spread", "simple_speaker_listener", "simple_reference", "simple_tag"]
each_task = pytest.mark.parametrize("task", TASKS)
each_kind = pytest.mark.parametrize("continuous", [False, True], ids=["discrete", "continuous"])


def in_mpe2(task, **kwargs):
    pytest.importorskip("mpe2")
    reference = reference_of(EnvOptions(env_id=f"mpe/{task}", kwargs=kwargs))
    return EnvSource(EnvOptions(env_id=reference.env_id, kwargs=reference.kwargs)).make_one()


def random_actions(env, rng):
    """Continuous ones often lie outside their range, as a Gaussian policy's do."""
    actions = env.spec.allocate_actions(env.num_envs)
    for group, chosen in zip(env.spec.groups, actions):
        discrete = chosen.dtype.kind == "i"
        chosen[:] = (
            rng.integers(group.action.choices, size=chosen.shape)
            if discrete
            else rng.normal(size=chosen.shape)
        )
    return actions


def copy_state(ours, world):
    for entity, position in zip(world.entities, [*ours.position[0], *ours.landmarks[0]], strict=True):
        entity.state.p_pos = position.copy()
    for agent, goal in zip(world.agents, ours.goals[0]):
        agent.goal_b = world.landmarks[goal]


def observations(env):
    return np.concatenate([parts[0].reshape(env.num_envs, -1) for parts in env.observed.obs], 1)


@each_kind
@pytest.mark.parametrize(
    "task, kwargs, episodes",
    [
        ("simple_spread", {}, 40),
        ("simple_spread", dict(N=1), 2),
        ("simple_spread", dict(N=2, local_ratio=0.0), 8),
        ("simple_spread", dict(N=6, local_ratio=0.9), 6),
        ("simple_speaker_listener", {}, 20),
        ("simple_reference", {}, 20),
        ("simple_reference", dict(local_ratio=0.2, max_cycles=7), 4),
        ("simple_tag", {}, 40),
        ("simple_tag", dict(num_good=3, num_adversaries=2, num_obstacles=0), 12),
    ],
    ids=str,
)
def test_a_task_follows_mpe2_step_for_step(task, kwargs, episodes, continuous):
    adapted = in_mpe2(task, **kwargs, continuous_actions=continuous)
    runner = started(f"mpe/{task}", **kwargs, continuous_actions=continuous)
    ours, reference, rng = runner.env, adapted.adapters[0].env, np.random.default_rng(0)
    names, world, seen = reference.possible_agents, reference.unwrapped.world, set()
    assert ours.spec.agents == names and ours.spec.time_limit == adapted.spec.time_limit
    ours.spec.require_agents_of(adapted.spec, "ours", "mpe2")
    for episode in range(episodes):
        runner.reset(np.arange(1), np.array([episode]))
        reference.reset(seed=episode)
        ours.position *= (0.2, 1, 0.2, 3)[episode % 4]  # crowded, so that they collide, or far out
        copy_state(ours, world)
        actions = random_actions(ours, rng)
        while reference.agents:
            if episode % 3 or rng.random() < 0.2:  # held actions reach the top speed
                actions = random_actions(ours, rng)
            _, rewards, terminated, truncated, _ = reference.step(
                ours.spec.decode(actions, ours.observed.acts)
            )
            runner.step(actions, np.ones(1, bool))
            np.testing.assert_allclose(observations(ours)[0], reference.state(), atol=1e-6)
            np.testing.assert_allclose(ours.outcome.reward[0], [rewards[a] for a in names], atol=1e-8)
            assert runner.team_reward[0] == pytest.approx(sum(rewards.values()))
            assert ours.outcome.truncated[0].tolist() == [truncated[a] for a in names]
            assert ours.outcome.terminated[0].tolist() == [terminated[a] for a in names]
            seen |= events(world, rewards)
        assert ours.outcome.done[0]
    if task == "simple_tag":
        assert seen >= {"contact", "catch", "top speed", "the edge", "outside", "far outside"}
        assert "obstacle" in seen or not world.landmarks
    assert "contact" in seen or len(names) == 1 or not world.agents[0].collide


def events(world, rewards):
    def touch(others):
        pairs = [(a, b) for a in world.agents for b in others if a is not b]
        return any(np.linalg.norm(a.state.p_pos - b.state.p_pos) < a.size + b.size for a, b in pairs)

    out = np.abs(world.agents[-1].state.p_pos)
    happened = {
        "contact": touch(world.agents),
        "obstacle": touch(world.landmarks),
        "catch": max(rewards.values()) > 0,
        "top speed": any(np.linalg.norm(a.state.p_vel) > (a.max_speed or 99) - 1e-9 for a in world.agents),
        "the edge": ((out > 0.9) & (out < 1)).any(),
        "outside": ((out > 1) & (out < 2)).any(),
        "far outside": (out > 2.2).any(),
    }
    return {name for name, did in happened.items() if did}


@each_task
def test_first_observations_are_distributed_as_mpe2s(task):
    reference, theirs = in_mpe2(task).adapters[0].env, []
    for seed in range(1500):
        reference.reset(seed=seed)
        theirs.append(reference.state())
    runner = started(f"mpe/{task}", 6000)
    runner.step(random_actions(runner.env, np.random.default_rng(0)), np.ones(6000, bool))
    runner.reset(np.arange(6000), np.arange(6000))  # nothing of the step may be left
    assert stats.ks_2samp(observations(runner.env), np.array(theirs), method="asymp").statistic.max() < 0.06


@each_task
def test_a_resets_draws_are_uniform_and_independent(task):
    env = started(f"mpe/{task}", 8000).env  # consecutive seeds, the hardest case for a hash
    reach = 0.9 if task == "simple_tag" else 1
    places = np.concatenate([env.position, env.landmarks / reach], 1).reshape(8000, -1)
    assert np.abs(np.sort(places, 0) - np.linspace(-1, 1, 8000)[:, None]).max() < 0.05
    for goals in env.goals.T:
        assert np.bincount(goals) / 8000 == pytest.approx([1 / 3] * 3, abs=0.02)
    draws = np.concatenate([places, env.goals], 1)
    with_next_seed = np.corrcoef(np.concatenate([draws[:-1], draws[1:]], 1).T)
    assert np.abs(with_next_seed - np.eye(len(with_next_seed))).max() < 0.05


def test_a_seed_of_spread_keeps_its_episodes():
    returns = [-106.2378171044, -79.1655094362, -94.9297966303]
    assert evaluate("random", "mpe/simple_spread", 3).returns == pytest.approx(returns, abs=1e-9)
    assert list(started("mpe/simple_spread").env.state_dict()) == [
        "position",
        "velocity",
        "landmarks",
        "steps",
    ]


@each_task
@each_kind
def test_copies_leave_each_other_alone_and_go_on_from_a_snapshot(task, continuous):
    first, second = (started(f"mpe/{task}", 2, continuous_actions=continuous) for _ in range(2))
    env, rng, both = first.env, np.random.default_rng(0), np.ones(2, bool)
    first.reset(np.arange(2), np.array([7, 8]))
    first.step(random_actions(env, rng), both)
    before = tree.map_arrays(np.copy, tree.index((*env.state_dict().values(), env.observed), 1))
    first.step(random_actions(env, rng), np.array([True, False]))
    first.reset(np.arange(1), np.array([5]))
    assert (
        same(before, tree.index((*env.state_dict().values(), env.observed), 1)) and not env.velocity[0].any()
    )

    second.load_state_dict(first.state_dict())
    for _ in range(24):
        actions = random_actions(env, rng)
        for runner in (first, second):
            runner.step(actions, both)
        assert same((first.observed, first.outcome), (second.observed, second.outcome))
    assert second.outcome.done.tolist() == [False, True]


@each_task
def test_a_picture_shows_each_agent_where_it_is(task):
    env = started(f"mpe/{task}").env
    env.position[:], env.landmarks[:] = -1, 0
    env.position[0, -1] = 1
    picture = env.render(0)
    assert picture.dtype == np.uint8 and picture.shape == (320, 320, 3)
    top_right, bottom_left, centre, top_left = picture[[46, 274, 160, 46], [274, 46, 160, 46]]
    assert max(top_right.min(), bottom_left.min(), centre.min()) < 200 and top_left.min() == 255


@pytest.mark.parametrize(
    "team, kwargs", [(SpreadTeam, {}), (ContinuousSpreadTeam, dict(continuous_actions=True))], ids=str
)
def test_spreads_baselines_are_what_the_random_and_scripted_teams_score(team, kwargs):
    random, scripted = task_of("mpe/simple_spread", kwargs).baselines
    for actor, episodes, stated in (("random", 2000, random), (team(), 100, scripted)):
        result = evaluate(actor, "mpe/simple_spread", episodes, 1, env_options={"kwargs": kwargs})
        assert result.mean_return == pytest.approx(stated, abs=3 * result.std_return / episodes**0.5)


def test_coincident_agents_stay_finite():
    runner = started("mpe/simple_spread")
    runner.env.position[:] = runner.env.landmarks[:] = 0
    step(runner, [[0, 0, 0]])
    assert runner.outcome.reward.tolist() == [[-1, -1, -1]] and not runner.env.velocity.any()


@each_task
@each_kind
def test_a_team_trained_on_a_compiled_task_plays_mpe2s(tmp_path, task, continuous):
    kwargs = dict(continuous_actions=continuous)
    reference = in_mpe2(task, **kwargs).adapters[0].env
    run = train(tmp_path, None, env_id=f"mpe/{task}", kwargs=kwargs, keys={"policy.fused": False})
    actor, (seen, _), steps = load_actor(run.policy.run_dir), reference.reset(seed=0), 0
    while reference.agents:
        actions = actor.act(seen)
        assert all(reference.action_space(agent).contains(action) for agent, action in actions.items())
        seen, steps = reference.step(actions)[0], steps + 1
    assert steps == 25


@pytest.mark.parametrize(
    "task, continuous, actions, active",
    [
        ("simple_speaker_listener", False, [[[[3]]], [[[0]]]], [True]),
        ("simple_speaker_listener", False, [[[[0]]]], [True]),
        ("simple_reference", False, [[[[0], [50]]]], [True]),
        ("simple_reference", False, [[[[0], [0]]]], []),
        ("simple_reference", True, [np.zeros((1, 2, 5))], [True]),
        ("simple_reference", True, [np.zeros((1, 2, 15), int)], [True]),
        ("simple_tag", True, [np.zeros((1, 3, 5)), np.full((1, 1, 5), np.nan)], [True]),
    ],
)
def test_bad_actions_never_reach_the_kernels(task, continuous, actions, active):
    env = started(f"mpe/{task}", continuous_actions=continuous).env
    with pytest.raises(EnvError, match="[Aa]ction"):
        env.step([np.array(each) for each in actions], np.array(active, bool))
    assert not env.steps.any()
