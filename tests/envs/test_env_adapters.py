"""Each API's values, flags and metrics, as they are stored."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from pettingzoo.utils.conversions import parallel_to_aec, turn_based_aec_to_parallel

from ding_marl import ConfigError
from ding_marl.errors import EnvError
from tests.envs import toys
from tests.envs.harness import same, train
from tests.envs.toys import Scripted, Turns


def ending(run, step=2):
    """Who was terminated, and who truncated, on the step that ended the first episode."""
    assert run.steps.done[: step + 1].tolist() == [0] * step + [1]
    return run.steps.terminated[step].tolist(), run.steps.truncated[step].tolist()


def test_parallel_truncation_keeps_the_true_final_observation(tmp_path):
    run = train(tmp_path, Scripted)
    assert ending(run) == ([0, 0], [1, 1])
    assert run.final.obs[0][0].tolist() == [[1, 3], [2, 3]]
    assert run.seen.obs[0][0][3].tolist() == [[1, 0], [2, 0]]


def test_termination_wins_where_both_flags_are_set_and_its_reward_counts(tmp_path):
    run = train(
        tmp_path, lambda: Scripted(terminates=True, reward=lambda env, a: env.number(a) * (env.t == 3))
    )
    assert ending(run) == ([1, 1], [0, 0])
    assert run.last_row["train/mean_return"] == 3


def test_a_simultaneous_aec_environment_is_stepped_as_a_parallel_one(tmp_path):
    def make():
        env = Scripted()
        env.metadata, env.render_mode = {"is_parallelizable": True}, None
        return parallel_to_aec(env)

    assert same(train(tmp_path, make).rollouts, train(tmp_path, Scripted).rollouts)


def test_a_turn_based_game_in_a_parallel_wrapper_still_takes_turns(tmp_path):
    wrapped = train(tmp_path, lambda: turn_based_aec_to_parallel(Turns()))
    assert same(wrapped.rollouts, train(tmp_path, Turns).rollouts)


def test_a_player_knocked_out_on_anothers_turn_is_paid_and_skipped(tmp_path):
    run = train(tmp_path, lambda: Turns("abc", 5, b_out_at=3), "ippo")
    assert run.seen.acts[:5].argmax(-1).tolist() == [0, 1, 2, 0, 2]
    assert run.steps.reward[2:5].tolist() == [[0, -5, 0], [0, 0, 0], [-1, 0, 1]]
    assert np.argwhere(run.steps.terminated).tolist() == [[2, 1], [4, 0], [4, 2]]


def test_a_truncated_game_shows_everyone_the_final_position(tmp_path):
    run = train(tmp_path, lambda: Turns(truncates=True), "ippo")
    assert ending(run) == ([0, 0], [1, 1])
    assert run.final.obs[0][0].tolist() == [[4], [4]] and run.final.acts.tolist() == [0, 1]


def test_a_waiting_players_mask_does_not_outlive_its_episode(tmp_path):
    run = train(tmp_path, Turns, "ippo")
    assert np.array_equal(run.seen.mask[0][0], run.seen.mask[0][3])


@pytest.mark.parametrize("terminates", [False, True])
def test_a_single_agent_is_a_team_of_one(tmp_path, terminates):
    run = train(tmp_path, lambda: toys.Single(terminates=terminates), "qmix")
    assert ending(run) == ([terminates], [not terminates])
    assert run.steps.team_reward.tolist() == run.steps.action[0].ravel().tolist()
    assert run.final.obs[0][0].tolist() == [[3]]


@pytest.mark.parametrize("info_each", [False, True])
@pytest.mark.parametrize("reward, paid, team", [((1, 2), [1, 2], 3), (5, [5, 5], 5)])
def test_a_tuple_of_agents_has_a_reward_each_or_one_that_counts_once(tmp_path, reward, paid, team, info_each):
    run = train(tmp_path, lambda: toys.Pair(reward, info_each=info_each))
    assert (run.steps.reward[0].tolist(), run.steps.team_reward[0]) == (paid, team)
    assert run.steps.action[0][:3, :, 0].tolist() == [[0, 0], [1, 1], [2, 2]]
    assert ending(run) == ([0, 0], [1, 1]) and run.last_row["train/info/t"] == 3


def test_one_agent_of_a_tuple_may_finish_early(tmp_path):
    run = train(tmp_path, lambda: toys.Pair(5, second_dies_at=1))
    assert run.seen.alive[:3, 1].tolist() == [1, 0, 0] and run.steps.team_reward[:3].tolist() == [5, 5, 5]
    assert run.steps.terminated[0].tolist() == [0, 1] and ending(run) == ([0, 0], [1, 0])


def test_env_type_settles_whether_tuples_are_one_agent(tmp_path):
    class Alone(toys.Pair):
        def info(self):
            return {"action_mask": [np.arange(3) == self.t % 3] * 2}

    run = train(tmp_path, lambda: Alone(5), type="gymnasium")
    assert run.seen.obs[0][0][1].tolist() == [[1, 1, 2, 1]] and run.steps.action[0][1].tolist() == [[1, 1]]


def test_the_grouped_form_keeps_its_state_from_the_actors(tmp_path):
    run = train(tmp_path, toys.Grouped, "qmix")
    assert run.seen.obs[0][0][1].tolist() == [[1], [1]] and run.seen.state[0][:3, 0].tolist() == [
        99,
        100,
        101,
    ]
    assert run.steps.reward[0].tolist() == [1, 2] and ending(run) == ([1, 1], [0, 0])


@pytest.mark.parametrize("times_out", [False, True])
def test_the_old_gym_api_is_seeded_and_its_time_limit_is_truncation(tmp_path, times_out):
    run = train(tmp_path, lambda: toys.OldGym(times_out))
    assert ending(run) == ([not times_out], [times_out])
    assert len(set(run.seen.obs[0][0][::3, 0, 0])) == 3


def test_a_reset_without_a_seed_may_still_return_info(tmp_path):
    class Unseeded(toys.Single):
        def reset(self):
            return super().reset()

    assert train(tmp_path, Unseeded).seen.obs[0][0][:4, 0, 0].tolist() == [0, 1, 2, 0]


@pytest.mark.parametrize(
    "make, wins", [(toys.Skirmish, True), (lambda: toys.Skirmish(False), False), (toys.LiteSkirmish, True)]
)
def test_the_smac_interfaces_give_masks_state_and_one_team_reward(tmp_path, make, wins):
    run = train(tmp_path, make, "qmix")
    assert run.seen.mask[0][:2, 1].tolist() == [[0, 0, 1], [1, 0, 0]]
    assert run.seen.state[0][:3, 0].tolist() == [0, 10, 20]
    assert ending(run) == ([wins] * 2, [not wins] * 2)
    assert (run.last_row["eval/mean_return"], run.last_row["eval/info/battle_won"]) == (6, wins)


def test_a_users_batched_environment_has_its_flags_completed(tmp_path):
    run = train(tmp_path, toys.Counters, "qmix", copies=2)
    assert run.seen.obs[0][0][:4, :, 0].tolist() == [[1, 1, 1], [2, 0, 2], [3, 0, 3], [1, 1, 1]]
    assert ending(run) == ([0, 0, 0], [1, 0, 1]) and run.last_row["eval/info/t"] == 3


def test_an_agent_absent_from_a_batched_reset_does_not_act(tmp_path):
    class Late(toys.Counters):
        def reset(self, indices, seeds):
            super().reset(indices, seeds)
            self.observed.alive[indices, 2] = False

    assert train(tmp_path, Late).seen.acts[0].tolist() == [1, 1, 0]


def test_a_batched_environment_may_not_replace_its_arrays(tmp_path):
    class Replacing(toys.Counters):
        def step(self, actions, active):
            self.observed.obs[0][0] = np.ones((self.num_envs, 3, 1), np.float32)

    with pytest.raises(EnvError, match="environment replaced an array"):
        train(tmp_path, Replacing)


def test_an_exception_in_a_batched_environment_is_an_environment_error(tmp_path):
    class Failing(toys.Counters):
        def step(self, actions, active):
            raise OSError("no fuel")

    with pytest.raises(EnvError, match=r"step\(\) raised OSError: no fuel"):
        train(tmp_path, Failing)


@pytest.mark.parametrize("terminal", [False, True])
@pytest.mark.parametrize("length, time_limit", [(None, 3), (3, None)])
def test_a_time_limit_truncates_unless_it_is_terminal(tmp_path, length, time_limit, terminal):
    run = train(
        tmp_path, lambda: Scripted(length=length), time_limit=time_limit, time_limit_is_terminal=terminal
    )
    assert ending(run) == ([terminal] * 2, [not terminal] * 2)
    assert run.seen.clock.tolist() == [0, 1, 2, 0, 1, 2, 0] and run.final.obs[0][0][0].tolist() == [1, 3]
    assert run.last_row["eval/mean_length"] == 3


def test_a_real_end_at_the_time_limit_stays_a_termination(tmp_path):
    assert ending(train(tmp_path, lambda: Scripted(terminates=True), time_limit=3)) == ([1, 1], [0, 0])


def test_an_endless_evaluation_is_cut_with_a_notice(tmp_path, capsys):
    assert train(tmp_path, lambda: toys.Single(length=None)).last_row["eval/mean_length"] == 1000
    assert "Set env.time_limit" in capsys.readouterr().err


def test_numbers_in_info_become_episode_metrics(tmp_path):
    def info(env, agent):
        value = [99, -4, -1, -7][env.t]  # that of the reset is no step's
        rare = {"rare": 5} if env.t == 1 else {}
        others = {"who": env.number(agent), "deep": {"won": True}, "words": "text", "array": np.ones(2)}
        return dict.fromkeys(("last", "sum", "mean", "max"), value) | rare | others

    row = train(
        tmp_path, lambda: Scripted(info=info), info_metrics={n: n for n in ("sum", "mean", "max")}
    ).last_row
    expected = {"last": -7, "sum": -12, "mean": -4, "max": -1, "rare": 5, "who": 1.5, "deep.won": 1}
    for prefix in ("train/info/", "eval/info/"):
        assert {key.removeprefix(prefix): row[key] for key in row if key.startswith(prefix)} == expected


ONE = Scripted()


class Nameless(Scripted):
    def __init__(self):
        super().__init__()
        del self.possible_agents


class Miskeyed(Scripted):
    def reset(self, seed=None, options=None):
        return dict(enumerate(super().reset(seed)[0].values())), {}


@pytest.mark.parametrize(
    "make, options, message",
    [
        (object, {}, "not a PettingZoo, Gymnasium, gym or SMAC"),
        (ONE, {}, "must make an environment"),
        (lambda: ONE, {}, "the same environment each time"),
        (lambda: gymnasium.vector.SyncVectorEnv([toys.Single]), {}, "Return one copy"),
        (lambda: toys.Counters(1), {}, "takes `num_envs`"),
        (toys.Counters, dict(action_bins=3), "already batched"),
        (Nameless, {}, "no `possible_agents`"),
        (Miskeyed, {}, "keyed by `agents`"),
        (lambda: Scripted([(0, 1)]), {}, "strings or integers"),
        (lambda: Scripted([]), {}, "no agents"),
        (
            lambda: Scripted(observation=toys.box(3)),
            {},
            r"first reset.*has shape \(2,\), but its space has \(3,\)",
        ),
        (lambda: Scripted(state=lambda env: "text"), {}, "env.global_state=observations"),
        (Scripted, dict(kwargs=dict(lenght=3)), "(?s)lenght.*env.kwargs"),
        (Scripted, dict(action_bins=3), "no agent has continuous actions"),
        (Scripted, dict(team=["c"]), "no agent 'c'"),
        (None, dict(env_id="NoSuchTask-v0"), "Unknown environment"),
        (None, dict(env_id="tests.envs.toys:Singel"), "Did you mean 'Single'"),
        (None, dict(env_id="tests.envs.toys:Single", type="pettingzoo"), "Remove env.type"),
        (None, {}, "No environment is given"),
    ],
)
def test_what_cannot_work_is_refused_before_a_run_folder_is_made(tmp_path, make, options, message):
    with pytest.raises(ConfigError, match=message):
        train(tmp_path, make, **options)
    assert not list(tmp_path.iterdir())


def later(bad, good):
    return lambda env, agent: bad if (agent, env.t) == ("b", 2) else good


@pytest.mark.parametrize(
    "script, message",
    [
        (dict(observe=later(np.zeros(3), np.zeros(2))), r"agent 'b': observation has shape \(3,\)"),
        (dict(observe=later(None, np.zeros(2))), "agent 'b': observation is not numeric"),
        (dict(observation=spaces.Discrete(2), observe=later(2, 0)), "agent 'b': observation is 2, outside"),
        (dict(reward=later([1, 2], 0)), "agent 'b': reward is .*not one number"),
        (dict(info=later({"action_mask": [0, 0, 0]}, {})), "agent 'b': it must act"),
        (dict(info=later({"action_mask": [1, 1]}, {})), "agent 'b': action_mask has 2 entries"),
        (dict(info=later({"action_mask": [0, -1e9, 0]}, {})), "agent 'b': action_mask holds -1.*1 for legal"),
        (dict(reward=lambda env, agent: 1 / (2 - env.t)), "the environment raised ZeroDivisionError"),
        (dict(state=lambda env: [1 / (2 - env.t)]), r"state\(\) raised ZeroDivisionError"),
    ],
)
def test_a_fault_during_a_run_names_its_place(tmp_path, script, message):
    with pytest.raises(EnvError, match=f"Env copy 0, step 2 of its episode: {message}"):
        train(tmp_path, lambda: Scripted(**script))


def test_rewards_under_other_names_are_not_read_as_zero(tmp_path):
    class Misnamed(Scripted):
        def step(self, actions):
            observations, _, *rest = super().step(actions)
            return observations, {0: 1.0, 1: 1.0}, *rest

    with pytest.raises(EnvError, match=r"rewards are given to \[0, 1\]"):
        train(tmp_path, Misnamed)
