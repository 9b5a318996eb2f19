"""What is stored about users' environments, against literal values."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from ding_marl import ConfigError, load_actor
from ding_marl.errors import EnvError
from tests.envs.harness import same, train, weights
from tests.envs.toys import Scripted, Turns, box, noisy, paying

BOTH_FAMILIES = pytest.mark.parametrize("policy", ["qmix", "happo"])


def only_t(env, agent):
    return (np.arange(3) == env.t % 3).astype(np.int8)


@BOTH_FAMILIES
def test_nested_observations_give_stable_features_and_a_separate_mask(tmp_path, policy):
    """Case E1."""

    def make():
        members = [
            ("z", spaces.Tuple([spaces.Discrete(3), box(2)])),
            ("action_mask", spaces.MultiBinary(3)),
            ("k", spaces.Dict(bits=spaces.MultiBinary(2), pair=spaces.MultiDiscrete([2, 2]))),
        ]

        def observe(env, agent):
            items = [
                ("z", (env.t % 3, np.array([7, 8]))),
                ("action_mask", only_t(env, agent)),
                ("k", {"pair": [1, 0], "bits": [0, 1]}),
            ]
            return dict(items[i] for i in env.rng.permutation(3))

        return Scripted(
            observation={"a": spaces.Dict(members), "b": spaces.Dict(members[::-1])}, observe=observe
        )

    run = train(tmp_path, make, policy)
    assert len(run.policy.spec.groups) == 1
    assert run.seen.obs[0][0][0].tolist() == [[0, 1, 0, 1, 1, 0, 1, 0, 0, 7, 8]] * 2
    assert run.seen.obs[0][0][2].tolist() == [[0, 1, 0, 1, 1, 0, 0, 0, 1, 7, 8]] * 2
    assert run.steps.action[0][:, 0, 0].tolist() == [0, 1, 2, 0, 1, 2]


@BOTH_FAMILIES
def test_a_mask_in_the_observation_or_in_info_gives_one_trajectory(tmp_path, policy):
    """Case E2."""

    def mask(env, agent):
        return np.arange(3) != (env.t + env.number(agent)) % 3

    def in_observation():
        return Scripted(
            observation=spaces.Dict(observation=box(1), action_mask=spaces.MultiBinary(3)),
            observe=lambda env, agent: {"observation": [env.t], "action_mask": mask(env, agent)},
        )

    def in_info():
        return Scripted(
            observation=box(1),
            observe=lambda env, agent: [env.t],
            info=lambda env, agent: {"action_mask": mask(env, agent)},
        )

    first, second = (train(tmp_path, make, policy, iterations=3) for make in (in_observation, in_info))
    assert first.seen.mask[0][0].tolist() == [[1, 0, 1], [1, 1, 0]]
    assert same(first.rollouts, second.rollouts)
    assert same(weights(first.policy), weights(second.policy))


@BOTH_FAMILIES
def test_a_dead_agent_keeps_its_slot_and_last_reward_and_its_junk_is_dropped(tmp_path, policy):
    """Case E3."""

    def observe(env, agent):
        return np.full(2, np.nan if (agent, env.t) == ("b", 3) else env.number(agent))

    run = train(tmp_path, lambda: Scripted("abc", 10, lives={"b": (0, 3)}, observe=observe), policy, 10)
    assert run.seen.alive[:, 1].tolist() == run.seen.acts[:, 1].tolist() == [1] * 3 + [0] * 7 + [1]
    assert run.seen.obs[0][0][2:5, :, 0].tolist() == [[1, 2, 3], [1, 0, 3], [1, 0, 3]]
    assert run.steps.team_reward.tolist() == [6] * 3 + [4] * 7
    assert np.argwhere(run.steps.terminated).tolist() == [[2, 1]]
    assert np.argwhere(run.steps.truncated).tolist() == [[9, 0], [9, 2]]
    assert run.steps.done.tolist() == [0] * 9 + [1]


@pytest.mark.parametrize("limits", [dict(length=3), dict(length=9, time_limit=3)])
def test_an_agent_that_dies_as_time_runs_out_is_blank_where_values_bootstrap(tmp_path, limits):
    run = train(
        tmp_path,
        lambda: Scripted(length=limits["length"], lives={"b": (0, 3)}),
        time_limit=limits.get("time_limit"),
    )
    assert (run.steps.terminated[2].tolist(), run.steps.truncated[2].tolist()) == ([0, 1], [1, 0])
    assert run.final.obs[0][0].tolist() == [[1, 3], [0, 0]]


@pytest.mark.parametrize("policy", ["qmix", "happo", "ippo", "iql"])
def test_agents_join_with_fresh_memory_and_may_leave_at_a_rollouts_edge(tmp_path, policy):
    """Case E4."""
    lives = {"b": (2, 4), "c": (1, 2)}
    keys = {"policy.model.use_lstm": True}
    run = train(tmp_path, lambda: Scripted("abc", 6, lives=lives), policy, 4, 4, keys=keys)
    assert run.seen.acts.T.tolist() == [[1, 1, 1, 1, 1], [0, 0, 1, 1, 0], [0, 1, 0, 0, 0]]
    assert np.argwhere(run.steps.terminated).tolist() == [[1, 2], [3, 1]]
    assert run.rollouts[0].memory[:4, 0, 1].any(-1).tolist() == [0, 0, 0, 1]
    assert run.rollouts[2].memory[:2, 0, 1].any(-1).tolist() == [0, 1]  # it joins the second episode here
    assert all(np.isfinite(each).all() for each in weights(run.policy))


def test_an_agent_that_respawns_acts_again(tmp_path):
    class Respawning(Scripted):
        def _living(self):
            return ["a"] if self.t == 1 else ["a", "b"]

    assert train(tmp_path, Respawning).seen.acts[:3, 1].tolist() == [1, 0, 1]


UNEQUAL_ACTIONS = {
    "discrete": [spaces.Discrete(2), spaces.Discrete(4), spaces.Discrete(3)],
    "boxes": [spaces.Box(-1, 1, (1,)), spaces.Box(0, 0.1, (3,)), spaces.Box(-2, 2, (2, 2), np.float64)],
    "mixed": [spaces.Discrete(2), spaces.Box(-1, 1, (2,)), spaces.Discrete(3)],
}


@pytest.mark.parametrize(
    "policy, kind", [("qmix", "discrete"), ("happo", "discrete"), ("mappo", "boxes"), ("happo", "mixed")]
)
def test_unequal_agents_need_no_padding_and_get_valid_actions(tmp_path, policy, kind):
    """Case E5."""
    sizes, received = dict(a=3, b=5, c=8), []

    def make():
        return Scripted(
            "abc",
            observation={agent: box(size) for agent, size in sizes.items()},
            action=dict(zip("abc", UNEQUAL_ACTIONS[kind])),
            observe=lambda env, agent: np.full(sizes[agent], env.number(agent)),
            received=received,
        )

    run = train(tmp_path, make, policy, 30, 2)
    assert [parts[0][0].tolist() for parts in run.seen.obs] == [[[1] * 3], [[2] * 5], [[3] * 8]]
    assert all(len({str(actions[agent]) for actions in received}) > 1 for agent in "abc")


@pytest.mark.parametrize("agents", [[np.int64(i) for i in range(12, 0, -1)], [f"p{i}" for i in range(12)]])
def test_each_of_many_agents_gets_the_action_for_its_own_observation(tmp_path, agents):
    """Case E6."""
    received = []

    def make():
        sizes = {agent: 1 + i % 2 for i, agent in enumerate(agents)}  # two groups, interleaved
        return Scripted(
            agents,
            observation={a: spaces.Dict(x=box(sizes[a]), action_mask=spaces.MultiBinary(12)) for a in agents},
            action=spaces.Discrete(12),
            observe=lambda env, a: {
                "x": [env.number(a)] * sizes[a],
                "action_mask": np.eye(12)[agents.index(a)],
            },
            received=received,
        )

    run, own = train(tmp_path, make), {agent: i for i, agent in enumerate(agents)}
    assert received and all(actions == own for actions in received)
    numbers = np.concatenate([parts[0][0, :, 0] for parts in run.seen.obs]).tolist()
    assert numbers == run.steps.reward[0].tolist() == [1, 3, 5, 7, 9, 11, 2, 4, 6, 8, 10, 12]
    assert load_actor(run.policy.run_dir).act(make().reset(seed=1)[0]) == own


@pytest.mark.parametrize("policy", ["iql", "ippo"])
def test_the_loser_of_a_turn_based_game_is_paid_on_the_winners_move(tmp_path, policy):
    """Case E7."""
    run = train(tmp_path, Turns, policy)
    assert run.seen.acts[:4].tolist() == [[1, 0], [0, 1], [1, 0], [1, 0]]
    assert run.seen.obs[0][0][:4, :, 0].tolist() == [[1, 0], [1, 2], [3, 2], [1, 0]]
    assert run.steps.reward[:3].tolist() == [[0, 0], [0, 0], [1, -1]]
    assert run.steps.terminated[:3].tolist() == [[0, 0], [0, 0], [1, 1]]


@pytest.mark.parametrize("state, note", [(None, False), (lambda env: 1 / 0, True), (lambda env: None, False)])
def test_without_a_usable_state_the_observations_stand_in_and_the_run_says_so(tmp_path, capsys, state, note):
    """Case E8."""
    run = train(tmp_path, lambda: Scripted(state=state), keys={"log.quiet": False})
    printed = capsys.readouterr().err
    assert run.seen.state == [] and "using all observations" in printed
    assert ("state() raised ZeroDivisionError" in printed) == note


@pytest.mark.parametrize(
    "state, stored",
    [
        (lambda env: np.array([[5, env.t]]), [5, 1]),
        (lambda env: [5, env.t], [5, 1]),
        (lambda env: {"b": env.t, "a": np.array([5.0, 6.0])}, [5, 6, 1]),
        (lambda env: env.t, [1]),
    ],
)
def test_a_state_without_a_space_is_measured(tmp_path, state, stored):
    assert train(tmp_path, lambda: Scripted(state=state)).seen.state[0][1].tolist() == stored


@BOTH_FAMILIES
def test_a_secret_in_the_state_reaches_learning_but_not_the_actors(tmp_path, policy):
    """Case E8."""

    def keeping(secret):
        return lambda: Scripted(state=lambda env: np.array([secret * env.t, 1.0]))

    first, second = (train(tmp_path, keeping(secret), policy, 12, 2) for secret in (1, -1))
    assert same(first.rollouts[0].output, second.rollouts[0].output)
    assert not same(weights(first.policy), weights(second.policy))
    ignoring = [train(tmp_path, keeping(s), policy, 12, 2, global_state="observations") for s in (1, -1)]
    assert same(*(weights(run.policy) for run in ignoring))


@BOTH_FAMILIES
def test_a_discrete_space_may_start_below_zero(tmp_path, policy):
    """Case E9."""
    offset, received = spaces.Discrete(3, start=-1), []
    shown = dict(observe=lambda env, agent: env.t % 3 - 1, info=lambda e, a: {"action_mask": only_t(e, a)})
    run = train(
        tmp_path, lambda: Scripted(observation=offset, action=offset, received=received, **shown), policy
    )
    assert [actions["a"] for actions in received[:3]] == [-1, 0, 1]
    assert run.seen.obs[0][0][:3, 0].tolist() == np.eye(3).tolist()


@pytest.mark.parametrize(
    "space, policy",
    [
        (spaces.MultiDiscrete([2, 3], start=[-1, 5]), "qmix"),
        (spaces.MultiDiscrete([[2, 3], [4, 2]]), "happo"),
        (spaces.MultiBinary([2, 2]), "qmix"),
        (spaces.Box(-1, 1, (2,), np.int32), "vdn"),
        (spaces.Box(np.float32([0, -5]), np.float32([1, 5])), "happo"),
        (spaces.Box(np.float32([0, -np.inf, 3]), np.float32([np.inf, np.inf, 3])), "ippo"),
        (spaces.Dict(go=spaces.Box(0, 0.3, ()), say=spaces.Tuple([spaces.Discrete(2)] * 2)), "mappo"),
    ],
    ids=str,
)
def test_every_kind_of_action_is_valid_and_varied(tmp_path, space, policy):
    """Case E10."""
    received = []
    train(tmp_path, lambda: Scripted(action=space, received=received), policy, 30, 2)
    assert (
        len({str(actions["a"]) for actions in received}) > 3
    )  # the environment checks each against its space


def test_continuous_actions_are_refused_by_the_q_family_with_the_ways_out(tmp_path):
    with pytest.raises(ConfigError, match=r"agent 'a'.*Box\(2\).*happo.*env.action_bins"):
        train(tmp_path, lambda: Scripted(action=spaces.Box(0, 1, (2,))), "qmix")
    assert not list(tmp_path.iterdir())


@BOTH_FAMILIES
@pytest.mark.parametrize("channels_last", [False, True])
def test_images_are_stored_as_bytes_with_channels_first(tmp_path, policy, channels_last):
    """Case E11."""
    image = np.arange(3 * 8 * 10, dtype=np.uint8).reshape(3, 8, 10)
    shown = image.transpose(1, 2, 0) if channels_last else image

    def make():  # beside an agent that sees a badly scaled float64 vector
        return Scripted(
            observation={"a": spaces.Box(0, 255, shown.shape, np.uint8), "b": box(2, dtype=np.float64)},
            observe=lambda env, agent: shown if agent == "a" else np.array([1e9, 2.0**-30]),
        )

    run = train(tmp_path, make, policy, iterations=2)
    stored = run.seen.obs[0][1][0, 0]
    assert stored.dtype == np.uint8 and np.array_equal(stored, image)
    assert run.seen.obs[1][0][0].tolist() == [[1e9, 2.0**-30]]
    assert all(np.isfinite(each).all() for each in weights(run.policy))


def test_arrays_that_the_environment_overwrites_are_stored_with_their_own_step(tmp_path):
    """Case E12."""

    def make():
        observation, mask, state = np.zeros(2, np.float32), np.zeros(3, bool), np.zeros(1, np.float32)

        def overwritten(array, value):
            array[:] = value
            return array

        return Scripted(
            observe=lambda env, agent: overwritten(observation, env.t),
            info=lambda env, agent: {"action_mask": overwritten(mask, np.arange(3) != env.t)},
            state=lambda env: overwritten(state, 10 * env.t),
        )

    run = train(tmp_path, make)
    assert run.seen.obs[0][0][:4, 0, 0].tolist() == [0, 1, 2, 0]
    assert run.seen.mask[0][:4, 0].argmin(-1).tolist() == [0, 1, 2, 0]
    assert run.seen.state[0][:4, 0].tolist() == [0, 10, 20, 0]
    assert (run.final.obs[0][0][0, 0], run.final.mask[0].all(), run.final.state[0][0]) == (3, True, 30)


@pytest.mark.parametrize("manager", [dict(type="base"), dict(type="subprocess", worker_num=2)], ids=str)
def test_kwargs_reach_every_copy_and_eval_kwargs_only_the_evaluator(tmp_path, manager):
    """Case E13."""
    arguments = dict(kwargs=dict(pay=7, bonus=1), eval_kwargs=dict(bonus=100))
    run = train(tmp_path, paying, copies=3, keys={"env_manager": manager}, **arguments)
    assert run.rollouts[0].steps.team_reward.tolist() == [[8] * 3] * 6
    assert run.last_row["eval/mean_return"] == 3 * 107


def test_a_list_in_kwargs_is_each_copys_own(tmp_path):
    def make(depot):
        depot[0]["stock"].pop()
        return paying(pay=len(depot[0]["stock"]))

    run = train(tmp_path, make, copies=2, kwargs=dict(depot=[dict(stock=[0] * 8)]))
    assert run.rollouts[0].steps.team_reward.tolist() == [[7, 7]] * 6
    assert load_actor(run.policy.run_dir).env_options.kwargs == dict(depot=[dict(stock=[0] * 8)])


def test_a_tuple_in_kwargs_that_would_come_back_as_a_list_is_noticed(tmp_path, capsys):
    train(tmp_path, lambda **_: paying(), kwargs=dict(goals=[(1, 2)], walls=[[0, 1]]))
    assert "tuples in env.kwargs.goals as lists" in capsys.readouterr().err


def test_eval_kwargs_work_for_a_named_team(tmp_path):
    run = train(tmp_path, paying, team=["a"], eval_kwargs=dict(bonus=100))
    assert run.last_row["eval/mean_return"] == 300


@pytest.mark.parametrize(
    "change, message", [(dict(agents="abc"), "agent_id=false"), (dict(agents="a"), "has an agent 'b'")]
)
def test_eval_kwargs_may_not_change_agents_that_the_weights_know(tmp_path, change, message):
    with pytest.raises(ConfigError, match=message):
        train(tmp_path, Scripted, eval_kwargs=change)


def test_each_copy_and_episode_has_its_own_stream_and_a_rerun_repeats_them(tmp_path):
    """Case E14."""
    first, again, other = (train(tmp_path, noisy, steps=10, copies=4, seed=seed) for seed in (0, 0, 1))
    starts = [run.rollouts[0].observed.obs[0][0][::5, :, 0, 0] for run in (first, other)]
    assert len(np.unique(starts)) == 2 * 3 * 4
    assert same(first.rollouts, again.rollouts) and same(weights(first.policy), weights(again.policy))


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize(
    "field, message",
    [
        ("reward", "agent 'b': reward is"),
        ("observe", r"agent 'b': observation\[1\] is"),
        ("state", r"state\[0\] is"),
    ],
)
def test_a_bad_number_stops_the_run_names_its_source_and_keeps_the_checkpoint(
    tmp_path, field, message, value
):
    """Case E16."""
    good = []

    def number(env, agent="b"):
        return value if len(good) == 2 and agent == "b" and env.t == 2 else 1.0

    scripts = dict(reward=number, observe=lambda e, a: [0, number(e, a)], state=lambda env: [number(env)])
    with pytest.raises(EnvError, match=f"Env copy 0, step 2 of its episode: {message} {value}"):
        train(
            tmp_path,
            lambda: Scripted(**{field: scripts[field]}),
            iterations=5,
            keys={"checkpoint.every_seconds": 1e-9},
            stages=[lambda ctx: good.append(ctx.policy.actor())],
        )
    kept, expected = load_actor(tmp_path / "run_0", "latest"), good[-1].network.state_dict()
    assert kept.env_step == 12
    assert all(torch.equal(weight, expected[name]) for name, weight in kept.network.state_dict().items())


@pytest.mark.parametrize(
    "reward, team_reward, total, note",
    [
        (lambda env, agent: 2, "sum", 4, "env.team_reward=mean"),
        (lambda env, agent: 2, "mean", 2, None),
        (lambda env, agent: env.number(agent), "sum", 3, None),
        (lambda env, agent: 1 if agent == "a" else -1, "sum", 0, "sum to zero"),
    ],
)
def test_copies_of_one_reward_bring_a_notice(tmp_path, capsys, reward, team_reward, total, note):
    """Case E17."""
    run = train(tmp_path, lambda: Scripted(reward=reward), iterations=2, team_reward=team_reward)
    printed = capsys.readouterr().err
    assert run.steps.team_reward.tolist() == [total] * 6
    assert printed.count(note) == 1 if note else "note:" not in printed


def test_the_mean_reward_is_over_the_living(tmp_path):
    run = train(tmp_path, lambda: Scripted(reward=lambda e, a: 2, lives={"b": (0, 1)}), team_reward="mean")
    assert run.steps.team_reward.tolist() == [2] * 6
