"""Evaluation that keeps to a share of the simulator's steps, and where a run says its time went."""

import json

import gymnasium as gym
import numpy as np
import pytest

from ding_marl import Trainer, load_metrics, resume, serial_pipeline
from ding_marl.envs.runner import Episodes
from ding_marl.middleware import Evaluator
from ding_marl.middleware.evaluation_budget import EvaluationBudget
from ding_marl.middleware.progress import where_time_went
from tests.helpers import config
from tests.runs.test_resume import untimed

SMALL = {"env.collector_env_num": 2, "policy.collect.n_sample": 200, "policy.learn.epoch_per_collect": 1}


class Counted(gym.Env):
    """Counts the steps of all its copies. An episode lasts `length(steps so far, is it an evaluation's)`."""

    observation_space, action_space = gym.spaces.Discrete(2), gym.spaces.Discrete(2)
    steps = {}

    def __init__(self, length, scoring=False):
        self.length, self.scoring = length, scoring

    def reset(self, seed=None, options=None):
        self.left = self.length(self.steps.get(False, 0), self.scoring)
        return 0, {}

    def step(self, action):
        self.left -= 1
        self.steps[self.scoring] = self.steps.get(self.scoring, 0) + 1
        return 0, float(action), not self.left, False, {}


def train(out, length, settings=None, steps=8000):
    """The steps that evaluation took, and the episodes behind each point of the curve."""
    Counted.steps.clear()
    values = config("mappo", SMALL | {"env.eval_kwargs.scoring": True} | (settings or {}))
    serial_pipeline(values, env_fn=lambda **kw: Counted(length, **kw), max_env_step=steps, out_dir=out)
    points = [len(row["eval/returns"]) for row in load_metrics(out) if "eval/returns" in row]
    return Counted.steps[True], points


@pytest.mark.parametrize(
    ("length", "points"),
    [(2, [32] * 20), (4, [20] * 20), (100, [4] * 4), (400, [2] * 2), (1500, [1]), (10**6, [1])],
)
def test_evaluation_keeps_to_a_fifth_however_long_episodes_are(tmp_path, length, points):
    steps, played = train(tmp_path, lambda *_: length)
    assert played == points and steps <= 1600 + 20  # inspecting a copy takes a few steps


def test_episodes_that_outlast_the_share_are_cut_alike_and_give_a_curve(tmp_path, capsys):
    steps, points = train(tmp_path, lambda *_: 10**6, {"policy.collect.n_sample": 1000}, 18_000)
    assert points == [1, 1, 1] and steps <= 3600 + 20
    assert "had not ended after 1,200 steps and were cut. That keeps evaluation" in capsys.readouterr().err


class Costly(Counted):
    def step(self, action):
        observation, reward, *rest = super().step(action)
        return observation, reward - 2, *rest


def test_a_best_team_whose_episodes_were_cut_is_scored_again_on_longer_ones(tmp_path):
    """N4. No episode has ended at the first evaluation, so it is cut at 1,000 steps, and costs least."""
    settings = {"env.collector_env_num": 1, "env.n_evaluator_episode": 1, "policy.eval.every_steps": 2000}
    values = config("mappo", SMALL | settings)
    serial_pipeline(values, env_fn=lambda: Costly(lambda *_: 3000), max_env_step=4000, out_dir=tmp_path)
    first, last = (row["eval/mean_return"] for row in load_metrics(tmp_path) if "eval/returns" in row)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (first, last) == (-1000, -3000)
    assert (summary["best_eval_step"], summary["best_eval_return"]) == (4000, -3000)


@pytest.mark.parametrize(
    "length",
    [lambda step, scoring: 200 if scoring else 2, lambda step, scoring: 2 + step // 50],
    ids=["a greedy team goes round in circles", "episodes grow"],
)
def test_it_does_so_when_training_episodes_are_a_poor_guide(tmp_path, length):
    steps, points = train(tmp_path, length)
    assert 1000 < steps <= 0.25 * 8000 and len(points) >= 3


@pytest.mark.parametrize(
    ("settings", "points"),
    [
        ({"env.n_evaluator_episode": 3}, [3] * 20),
        ({"policy.eval.every_steps": 2000}, [32] * 2),
        ({"env.n_evaluator_episode": 8, "policy.eval.share": 0.2}, [8] * 2),
        ({"policy.eval.share": 0.8}, [8] * 8),
    ],
)
def test_a_key_that_the_user_sets_wins(tmp_path, settings, points):
    assert train(tmp_path, lambda *_: 50, settings, 4000)[1] == points


@pytest.mark.parametrize(
    ("scores", "anneal", "best"),
    [
        # Episodes 2 and 3 are easy, so the first team has the highest mean, and the second is the better.
        ([[1, 1, 9, 9], [2, 2], [2, 1, 9]], False, (400, 2)),
        # The last team is 0.3 standard errors behind the first, and then 1.7.
        ([[4, 1, 4, 3], [0, 0], [1, 4, 3, 3]], True, (600, 2.75)),
        ([[4, 1, 4, 3], [0, 0], [1, 4, 3, 3]], False, (200, 3)),
        ([[4, 1, 4, 3], [0, 0], [3, 1, 3, 3]], True, (200, 3)),
    ],
)
def test_teams_are_compared_on_the_episodes_that_both_played(tmp_path, monkeypatch, scores, anneal, best):
    scores = iter(scores)

    def play(self, player):
        returns = np.array(next(scores), float)
        return Episodes(returns, returns[:, None], np.ones(len(returns), int), {})

    monkeypatch.setattr(Evaluator, "_play_within_budget", play)
    settings = {"policy.eval.every_steps": 200, "policy.eval.share": 1, "policy.learn.anneal": anneal}
    serial_pipeline(
        config("mappo", SMALL | settings),
        env_fn=lambda: Counted(lambda *_: 2),
        max_env_step=600,
        out_dir=tmp_path,
    )
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["best_eval_step"], summary["best_eval_return"]) == best


def test_a_resumed_run_evaluates_as_an_unbroken_one(tmp_path):
    values = config("mappo", SMALL | {"env.env_id": "mpe/simple_spread", "max_env_step": 4000})
    serial_pipeline(values, out_dir=tmp_path / "whole")
    with Trainer(values, out_dir=tmp_path / "cut") as trainer:
        while trainer.step().env_step < 2400:
            pass
    resume(tmp_path / "cut")
    assert untimed(tmp_path / "whole") == untimed(tmp_path / "cut")
    summaries = [json.loads((tmp_path / run / "summary.json").read_text()) for run in ("whole", "cut")]
    assert summaries[0]["best_eval_step"] == summaries[1]["best_eval_step"]


def test_the_end_of_a_run_says_where_its_time_went(tmp_path, capsys):
    seconds = {"collector": 120.0, "learner": 59.2, "evaluator": 0.5, "mine": 20.0, "logger": 0.3}
    words = "time 0:03:20: simulator and acting 60%, learning 30%, mine 10%, evaluation 0%"
    assert where_time_went(seconds) == words
    train(tmp_path, lambda *_: 2, {"log.quiet": False}, 400)
    last = capsys.readouterr().err.splitlines()[-1]
    assert all(word in last for word in ("simulator and acting", "learning", "evaluation"))


@pytest.mark.parametrize("affordable", [4, 9, 10, 16, 40])
def test_a_run_that_may_play_twice_still_gets_a_curve(affordable):
    budget, points = EvaluationBudget(0.2, 5000 * affordable, None, plays=2), 1
    for step in range(0, 5000 * affordable, 250 * affordable):
        if budget.allows(step, 1000):
            budget.record.steps += 1000 * budget.episodes(1000)
            points += 1
    assert (
        points >= min(affordable - 2, 3)
        and budget.record.steps + 2000 * budget.episodes(1000) <= 1000 * affordable
    )
