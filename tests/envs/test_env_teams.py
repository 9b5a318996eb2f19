"""Named teams, competitive tasks, loaded actors and `evaluate`."""

import contextlib

import numpy as np
import pytest
from gymnasium import spaces

from ding_marl import ConfigError, evaluate, load_actor
from ding_marl.envs.episodes import play_episodes
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.players import RandomPlayer
from ding_marl.envs.runner import Runner
from ding_marl.envs.source import EnvSource
from ding_marl.errors import EnvError, RunError
from tests.envs import toys
from tests.envs.harness import train
from tests.envs.toys import Scripted, Turns, duel, noisy


class Rule:
    def __init__(self, rule):
        self.act, self.resets = rule, 0

    def reset(self):
        self.resets += 1


def test_a_named_team_learns_from_its_own_rewards_while_the_others_play_legally_at_random(tmp_path):
    received = []
    make = lambda: Scripted("abc", info=lambda e, a: {"action_mask": [1, 0, 1]}, received=received)  # noqa: E731
    run = train(tmp_path, make, "qmix", 30, team=["c", "a"])
    assert run.policy.spec.agents == ["a", "c"] and run.steps.team_reward.tolist() == [4] * 30
    assert run.seen.obs[0][0][1].tolist() == [[1, 1], [3, 1]]
    assert [[each["a"], each["c"]] for each in received[:30]] == run.steps.action[0][..., 0].tolist()
    assert {each["b"] for each in received} == {0, 2}


def test_a_team_of_one_player_waits_through_the_others_moves_and_is_paid_on_them(tmp_path):
    run = train(tmp_path, Turns, "happo", team=["b"])
    assert run.seen.acts[:3, 0].tolist() == [0, 1, 0]
    assert run.steps.team_reward[:3].tolist() == [0, 0, -1] and run.steps.team_terminated[2]


def test_a_dead_member_of_a_named_team_stays_dead_in_a_batched_environment(tmp_path):
    run = train(tmp_path, toys.Counters, team=["a", "b"])
    assert run.seen.alive[:4, 1].tolist() == [1, 0, 0, 1]


def test_a_bad_observation_of_the_others_is_reported(tmp_path):
    with pytest.raises(EnvError, match=r"agent 'b': observation\[0\] is nan"):
        train(tmp_path, lambda: Scripted(observe=lambda e, a: [np.nan if a == "b" else 0, 0]), team=["a"])


def test_the_others_can_be_played_by_a_saved_run(tmp_path):
    def make(received=None):
        observe = lambda env, agent: np.array([env.number(agent), 9 * (-1) ** env.t])  # noqa: E731
        return Scripted(length=6, action=spaces.Discrete(50), observe=observe, received=received)

    saved = train(tmp_path, make, "ippo", keys={"policy.model.use_lstm": True}).policy.run_dir
    alone, received = [], []
    evaluate(load_actor(saved), lambda: make(alone), 1)
    run = train(tmp_path, lambda: make(received), steps=12, team=["a"], others=str(saved))
    expected = [actions["b"] for actions in alone]
    assert len(set(expected)) > 1 and [actions["b"] for actions in received] == 3 * expected
    with pytest.raises(ConfigError, match=r"did not train \['b'\]"):
        train(tmp_path, make, team=["a"], others=str(run.policy.run_dir))
    with pytest.raises(ConfigError, match="same spaces"):
        train(tmp_path, Scripted, team=["a"], others=str(saved))


def test_a_random_team_does_not_mirror_random_others():
    whole = evaluate("random", duel, 30)
    second = evaluate("random", duel, 30, env_options=dict(team=["b"]))
    assert any(second.returns) and second.mean_return == whole.agent_returns["b"]


@pytest.mark.parametrize(
    "pays, best",
    [
        ([(0.1 + 0.2, -0.3), (0.3, -0.1 - 0.2), (0.3, -0.1 - 0.2)], 18),  # zero-sum, with rounding noise
        ([(1, 2), (1, -1), (1, -1)], 6),  # rewards that happen to cancel do not displace a better team
    ],
)
def test_best_is_the_latest_only_where_the_teams_return_says_nothing(tmp_path, pays, best):
    done = []
    run = train(
        tmp_path,
        lambda: Scripted(reward=lambda env, agent: pays[len(done)][agent == "b"]),
        "ippo",
        iterations=3,
        keys={"policy.eval.every_steps": 6},
        stages=[done.append],
    )
    assert load_actor(run.policy.run_dir).env_step == best
    assert run.last_row["eval/agent_return/b"] == pytest.approx(3 * pays[-1][1])


def test_a_loaded_actor_plays_a_parallel_environment_as_evaluate_does(tmp_path):
    actor, seeds = load_actor(train(tmp_path, noisy, "qmix").policy.run_dir), []

    def telling():
        env = noisy()
        env.reset = lambda seed: seeds.append(seed) or Scripted.reset(env, seed)
        return env

    scored = evaluate(actor, telling, 3).returns
    env, returns = noisy(), []
    for seed in seeds[-3:]:
        (observations, infos), total = env.reset(seed), 0
        actor.reset()
        while env.agents:
            observations, rewards, _, _, infos = env.step(actor.act(observations, infos))
            total += sum(rewards.values())
        returns.append(total)
    assert returns == pytest.approx(scored)
    with pytest.warns(UserWarning, match="masks from `infos`"):
        actor.act(observations)


def test_a_loaded_actor_moves_only_the_player_whose_turn_it_is(tmp_path):
    actor, env = load_actor(train(tmp_path, Turns, "ippo").policy.run_dir), Turns()
    env.reset()
    assert actor.act({"a": env.observe("a")}) == actor.act({a: env.observe(a) for a in "ab"}) == {"a": 1}
    for observations, message in [
        ({"b": env.observe("b")}, "allows nothing"),
        ({"z": env.observe("a")}, "no observation for any"),
        ({"a": {"observation": [np.nan], "action_mask": [1, 1]}}, "not finite"),
        ({"a": {"observation": [1]}}, "action_mask'] is missing"),
        ([1], "dict by agent"),
    ]:
        with pytest.raises(ConfigError, match=message):
            actor.act(observations)


@pytest.mark.parametrize(
    "make, first, answer",
    [
        (toys.Pair, lambda env: env.reset(), (0, 0)),
        (lambda: toys.Pair(info_each=True), lambda env: env.reset(), (0, 0)),
        (toys.Grouped, lambda env: [env.reset()], (1, 0)),
        (toys.LiteSkirmish, lambda env: (env.reset()[0], {"action_mask": env.get_avail_actions()}), (1, 2)),
    ],
)
def test_a_loaded_actor_answers_a_tuple_with_a_tuple(tmp_path, make, first, answer):
    assert load_actor(train(tmp_path, make).policy.run_dir).act(*first(make())) == answer


def test_a_loaded_actor_answers_a_single_agent_with_a_bare_value(tmp_path):
    action = load_actor(train(tmp_path, toys.Single).policy.run_dir).act(np.zeros(1))
    assert type(action) is int and action in (0, 1)


@pytest.mark.parametrize(
    "make, rule, score",
    [
        (toys.Single, lambda observation: int(observation[0] > 0), 2),
        (toys.Pair, lambda _, info: [info["t"]] * 2, 9),
        (lambda: toys.Pair(info_each=True), lambda _, infos: [info["t"] for info in infos], 9),
        (toys.Skirmish, lambda _, info: [int(np.argmax(mask)) for mask in info["action_mask"]], 6),
        (lambda: Turns("abc"), lambda seen: {a: seen[a]["action_mask"].argmax() for a in seen}, -1),
        (toys.Counters, lambda seen: {a: int(seen[a][0]) - 1 for a in seen}, 6),
    ],
)
def test_a_rule_is_scored_in_the_environments_own_language(make, rule, score):
    actor = Rule(rule)
    assert evaluate(actor, make, 4).returns == [score] * 4 and actor.resets == 4


def test_a_rules_continuous_actions_arrive_unchanged():
    received, action = [], np.float32([0.3, -4.7])
    space = spaces.Box(np.float32([0, -5]), np.float32([1, 5]))
    evaluate(
        Rule(lambda seen: dict.fromkeys(seen, action)), lambda: Scripted(action=space, received=received), 1
    )
    assert np.array_equal(received[0]["a"], action)


def test_evaluate_reports_lengths_agents_and_info():
    result = evaluate("random", toys.Pair, 2, env_options=dict(time_limit=2, info_metrics=dict(t="sum")))
    assert (result.returns, result.lengths) == ([6, 6], [2, 2])
    assert (result.agent_returns, result.metrics) == ({0: 2, 1: 4}, {"t": 3})


def test_an_episode_is_the_same_for_every_actor():
    def make():
        return Scripted(reward=lambda env, agent: env.rng.random())

    returns = evaluate("random", make, 5, seed=3).returns
    assert evaluate(Rule(lambda seen: dict.fromkeys(seen, 0)), make, 3, seed=3).returns == returns[:3]
    assert len({*returns, *evaluate("random", make, 5, seed=0).returns}) == 10


class Ragged(Scripted):
    def reset(self, seed=None, options=None):
        self.length = 1 + seed % 5
        return super().reset(seed)


@pytest.mark.parametrize("env_id", [None, "mpe/simple_spread"])
def test_an_episode_is_the_same_for_any_number_of_copies(env_id):
    def returns(copies):
        options = EnvOptions(env_id=env_id)
        source = EnvSource(
            options, None if env_id else lambda: Ragged(reward=lambda e, a: e.actions[a] + e.seed)
        )
        with contextlib.closing(source.make(copies)) as env:
            return play_episodes(Runner(env, options), RandomPlayer(env.spec, copies), 7, 0).returns.tolist()

    assert returns(1) == returns(3) == returns(9) and len(set(returns(1))) == 7


def test_random_play_is_uniform_over_legal_actions_and_independent_between_agents():
    received = []
    evaluate(
        "random",
        lambda: Scripted(length=400, info=lambda e, a: {"action_mask": [1, 0, 1]}, received=received),
        3,
    )
    pairs, counts = np.unique([[each["a"], each["b"]] for each in received], axis=0, return_counts=True)
    assert pairs.tolist() == [[0, 0], [0, 2], [2, 0], [2, 2]] and (abs(counts - 300) < 60).all()


@pytest.mark.parametrize(
    "actor, arguments, error, message",
    [
        (Rule(lambda seen: {"a": 0}), {}, RunError, "no action for agent 'b'"),
        (Rule(lambda seen: {"a": 0, "b": 3}), {}, RunError, "action is 3, outside its space"),
        (Rule(lambda seen: [0, 0]), {}, RunError, "dict by agent"),
        (Rule(lambda seen: 1 / 0), {}, RunError, "actor raised ZeroDivisionError"),
        (Rule, {}, ConfigError, "Could not make the actor"),
        ("greedy", {}, ConfigError, "An actor is 'random'"),
        ("random", dict(episodes=0), ConfigError, "episodes must be"),
        ("random", dict(seed=-1), ConfigError, "seed must be"),
    ],
)
def test_evaluate_explains_a_bad_actor_or_argument(actor, arguments, error, message):
    with pytest.raises(error, match=message):
        evaluate(actor, Scripted, **arguments)
