"""Tasks on which a plan's choices decide whether anything is learned."""

import numpy as np
import pytest

from ding_marl import ConfigError, evaluate, load_actor, load_metrics, serial_pipeline
from dizoo.benchmarks.first_try import TASKS, Task, try_once
from tests import tasks
from tests.helpers import planned


class Detour(tasks.Task):
    """The first agent's action `risky` leads to [[1, 0], [10, 1]], and its other one to a flat 9."""

    length = cues = 2

    def __init__(self, risky):
        super().__init__()
        self.risky = risky

    def observation_space(self, agent):
        return tasks.spaces.Box(0, 1, (3,))

    def show(self, agent):
        return tasks.one_hot(self.t and 1 + self.gambles, 3)

    def pay(self, agent, actions):
        if not self.t:
            self.gambles = actions["a"] == self.risky
            return 0.0
        return ([[1, 0], [10, 1]][actions["a"]][actions["b"]] if self.gambles else 9) / 2


@pytest.mark.parametrize("risky", [0, 1])
@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_qmix_mutes_no_agent_however_its_actions_are_ordered(tmp_path, risky, seed):
    values = planned("qmix", {"policy.other.eps.end": 1.0, "env.n_evaluator_episode": 1})
    serial_pipeline(values, seed, env_fn=lambda: Detour(risky), max_env_step=6000, out_dir=tmp_path)
    assert load_metrics(tmp_path)[-1]["eval/mean_return"] == 10


def test_auto_does_not_fish_the_commons_empty(tmp_path):
    """Agents on their own rewards earn about 0.6, and a random team 2.2."""
    serial_pipeline(planned("auto", {"env.env_id": "games/commons"}), max_env_step=15_000, out_dir=tmp_path)
    assert evaluate(load_actor(tmp_path), "games/commons").mean_return > 2.6


@pytest.mark.parametrize(("task", "found"), [("games/commons", True), (f"{tasks.__file__}:Crowd", False)])
def test_team_spirit_jumps_only_where_agents_harm_each_other(tmp_path, task, found):
    settings = {"env.env_id": task, "policy.team_spirit": 0.5, "policy.team_spirit_steps": 10**7}
    settings |= {"policy.share_params": True, "policy.model.use_lstm": False}
    serial_pipeline(planned("ippo", settings), max_env_step=3000, out_dir=tmp_path)
    assert load_metrics(tmp_path)[-1]["team_spirit"] == pytest.approx(float(found), abs=0.001)


@pytest.mark.parametrize(("spirit", "low", "high"), [(0, 0, 1), (1, 2.4, 4)])
def test_team_spirit_decides_whom_ippo_serves(tmp_path, spirit, low, high):
    settings = {"env.env_id": "games/commons", "policy.team_spirit": spirit, "policy.model.use_lstm": False}
    serial_pipeline(planned("ippo", settings), max_env_step=6000, out_dir=tmp_path)
    assert low < load_metrics(tmp_path)[-1]["eval/mean_return"] < high


def test_the_suite_scores_a_team_that_remembers(tmp_path):
    chance, result = (try_once(TASKS["corridors"], name, 0, tmp_path, None) for name in ("random", "auto"))
    assert np.isclose(chance["score"], 1 / 9, atol=0.05)
    assert result["score"] > 0.95 and result["symptoms"] == []


@pytest.mark.slow
@pytest.mark.parametrize("seed", [4, 7])
def test_a_speaker_does_not_settle_on_one_word_for_two_goals(tmp_path, seed):
    """Without the speakers' bonus these seeds end at about -23."""
    assert try_once(TASKS["speaker_listener"], "auto", seed, tmp_path, None)["score"] > -17


@pytest.mark.slow
def test_auto_finds_food_that_takes_two_to_lift(tmp_path):
    assert try_once(TASKS["joint_foraging"], "auto", 101, tmp_path, None)["score"] > 0.8


@pytest.mark.slow
@pytest.mark.parametrize(("name", "least"), [("mappo", 35), ("happo", 20)])
def test_on_policy_teams_hunt_better_than_a_random_one(tmp_path, name, least):
    """A random team scores 15. With a memory and short returns, mappo scores about 25 and happo 15."""
    scores = [try_once(TASKS["hunt"], name, seed, tmp_path, None)["score"] for seed in (121, 122, 123)]
    assert np.median(scores) > least


class Oracle:
    def reset(self):
        pass

    def act(self, observations):
        return {agent: int(seen.argmax()) for agent, seen in observations.items()}


def test_the_suite_scores_a_rule_on_the_team_alone(tmp_path):
    env = {"env_id": f"{tasks.__file__}:Task", "team": ["a"], "others": "random"}
    task = Task(env, 2048, 50, rule=f"{__file__}:Oracle")
    assert try_once(task, "rule", 0, tmp_path, None)["score"] == tasks.Task.length


def test_a_speaker_must_be_an_agent_with_choices(tmp_path):
    values = planned("mappo", {"policy.learn.speakers": ["c"]})
    with pytest.raises(ConfigError, match=r"speakers names \['c'\].*\['a', 'b'\]"):
        serial_pipeline(values, env_fn=tasks.Task, max_env_step=100, out_dir=tmp_path)
