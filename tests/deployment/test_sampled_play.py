"""A team that is better when it draws its actions is found out, and plays that way everywhere."""

import json
import runpy

import numpy as np
import pytest
from gymnasium import spaces

from ding_marl import ConfigError, evaluate, export, load_actor, load_metrics, serial_pipeline
from ding_marl.envs.runner import Episodes
from ding_marl.middleware.sampling_check import SamplingCheck
from tests import tasks
from tests.helpers import planned

BLANK = {"a": np.ones(1, np.float32)}


class Restless(tasks.Task):
    """It sees nothing, and is paid for changing its action. Greedy play earns 0, and a fair coin 4.5."""

    possible_agents, length, cues = ["a"], 10, 2

    def observation_space(self, agent):
        return spaces.Box(0, 1, (1,))

    def show(self, agent):
        return BLANK[agent]

    def pay(self, agent, actions):
        before, self.last = self.t and self.last, actions[agent]
        return float(self.t > 0 and before != self.last)


def train(folder, task):
    settings = {"env.env_id": task, "env_manager.type": "base", "policy.model.use_lstm": False}
    return serial_pipeline(planned("auto", settings), max_env_step=3000, out_dir=folder).run_dir


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("restless"), f"{__file__}:Restless")


def test_the_run_scores_and_keeps_the_sampled_team(run):
    last = load_metrics(run)[-1]
    assert last["eval/sampled"] == 1 and last["eval/mean_return"] > 3
    assert load_actor(run).sampled and load_actor(run, "latest").sampled


def test_scoring_follows_the_run_unless_it_is_told(run, cli):
    actor = load_actor(run)
    usual, drawn, greedy = (evaluate(actor, Restless, 50, sample=each) for each in (None, True, False))
    assert usual == drawn and drawn.mean_return == pytest.approx(4.5, abs=0.7) and greedy.mean_return == 0
    assert evaluate(actor, Restless, 5).returns == drawn.returns[:5] and actor.sampled
    for flags, expected in (([], drawn), (["--sample"], drawn), (["--greedy"], greedy)):
        assert (
            json.loads(cli("eval", run, "--episodes", 50, "--json", *flags).out)["returns"]
            == expected.returns
        )
    with pytest.raises(ConfigError, match="Only a trained team"):
        evaluate("random", Restless, sample=True)


def test_the_actor_and_its_export_draw_by_default(run, tmp_path):
    export(run, tmp_path / "team.onnx")
    for actor in (load_actor(run), runpy.run_path(str(tmp_path / "team.py"))["Actor"]()):
        actor.reset(seed=0)
        assert {int(actor.act(BLANK)["a"]) for _ in range(30)} == {0, 1}
        assert len({int(actor.act(BLANK, deterministic=True)["a"]) for _ in range(30)}) == 1


def test_a_team_that_gains_nothing_by_drawing_stays_greedy(tmp_path):
    assert not load_actor(train(tmp_path, f"{tasks.__file__}:Task")).sampled


def played(*returns):
    return Episodes(np.array(returns, float), None, None, {})


def test_a_gain_must_be_clear_of_the_noise():
    check, greedy = SamplingCheck(), played(0, 0, 0, 0)
    # Gains of 3, 1, 1 and -1 are 1.2 standard errors; two such evaluations together are 1.9.
    assert [check.prefers_sampling(greedy, played(3, 1, 1, -1), False) for _ in range(2)] == [False, True]
    assert check.prefers_sampling(greedy, played(0, 0, 0, -1), True)  # one poor episode proves nothing
    assert not check.prefers_sampling(greedy, played(-1, -1, 0, -1), True)


def test_where_sampling_is_presumed_it_is_greedy_play_that_must_be_clear_of_the_noise():
    check, greedy, sampled = SamplingCheck(), played(3, 1, 1, -1), played(0, 0, 0, 0)
    assert [check.prefers_sampling(greedy, sampled, False, presumed=True) for _ in range(2)] == [True, False]


class Indifferent(Restless):
    def pay(self, agent, actions):
        return 1.0


class Still:
    def reset(self):
        pass

    def act(self, observations):
        return {"a": 0}


@pytest.mark.parametrize(("policy", "while_imitating"), [("mappo", 1), ("iql", 0)])
def test_with_nothing_to_choose_by_a_pupil_draws_until_its_lesson_ends(tmp_path, policy, while_imitating):
    settings = {
        "env.env_id": f"{__file__}:Indifferent",
        "teacher": {"actor": f"{__file__}:Still", "fade_steps": 700, "updates": 10},
        "policy.eval": {"actions": "better", "every_steps": 500},
        "plan": False,
        "policy.collect.n_sample": 100,
    }
    serial_pipeline(planned(policy, settings), max_env_step=1000, out_dir=tmp_path)
    sampled = [row["eval/sampled"] for row in load_metrics(tmp_path) if "eval/sampled" in row]
    assert sampled == [while_imitating, 0]
