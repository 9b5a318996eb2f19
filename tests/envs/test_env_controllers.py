"""Rule-based controllers that ask for the environment, and that play the agents outside the team."""

import csv
import json
from pathlib import Path

import pytest

from ding_marl import ConfigError, evaluate, load_actor, resume, serial_pipeline
from tests import tasks
from tests.helpers import brief


class Peeking:
    """Reads the cues from the simulator, so it is right only if it holds the copy that it plays."""

    def __init__(self, env):
        self.env = env

    def reset(self):
        pass

    def act(self, observations):
        if not self.env.agents:
            raise ValueError("asked to act after the end")
        return {agent: self.env.cue[agent] for agent in observations}


class Follow(tasks.Task):
    """`a` is paid for its own cue only while `b` is right too."""

    truncates = True

    def reset(self, seed=None, options=None):
        self.length = 2 + seed % 3
        return super().reset(seed)

    def pay(self, agent, actions):
        return float(all(actions[each] == self.cue[each] for each in self.agents))


class Breaking(Follow):
    def step(self, actions):
        if self.rng.random() < 0.02:
            raise OSError("the simulator fell over")
        return super().step(actions)


class PerfectNim:
    def reset(self):
        pass

    def act(self, observations, infos):
        return {agent: max(seen["observation"] % 3, 1) - 1 for agent, seen in observations.items()}


AGAINST = {"env.team": ["a"], "env.others": f"{__name__}:Peeking"}


def test_a_class_that_asks_for_the_environment_is_scored_traced_and_kept(cli):
    Path("rule.py").write_text(f"from {__name__} import Peeking")
    words = "--env tests.tasks:Task --episodes 5 --json --trace trace.csv --out rule"
    result = cli("eval", "--actor", "rule.py:Peeking", *words.split())
    assert json.loads(result.out)["returns"] == evaluate(Peeking, tasks.Task, 5).returns == [6] * 5
    assert len(list(csv.DictReader(Path("trace.csv").read_text("utf-8-sig").splitlines()))) >= 3
    assert json.loads(Path("rule/summary.json").read_text())["best_eval_return"] == 6


def test_a_team_learns_beside_a_controller_and_is_scored_beside_it(tmp_path):
    settings = AGAINST | {"policy.learn.learning_rate": 0.01, "env.n_evaluator_episode": 7}
    serial_pipeline(brief("mappo", settings), env_fn=Follow, max_env_step=512, out_dir=tmp_path)
    resume(tmp_path, 1024, env_fn=Follow)
    beside_rule = evaluate(load_actor(tmp_path), Follow, 30)
    beside_chance = evaluate(load_actor(tmp_path), Follow, 30, env_options={"others": "random"})
    assert beside_rule.returns == beside_rule.lengths and beside_chance.mean_return < 2


def test_a_rebuilt_copy_gets_a_new_controller(tmp_path, capsys):
    paid = []

    def keep(ctx):
        steps = ctx.rollout.steps
        right = steps.action[0][..., 0, 0] == ctx.rollout.observed.obs[0][0][:-1, :, 0].argmax(-1)
        paid.extend(steps.team_reward[steps.valid & right].tolist())

    values = brief("mappo", AGAINST | {"env_manager.max_restarts": 100})
    serial_pipeline(values, env_fn=Breaking, stages=[keep], max_env_step=512, out_dir=tmp_path)
    assert "Rebuilding" in capsys.readouterr().err and set(paid) == {1}


@pytest.mark.parametrize(("team", "earned"), [("first", None), ("second", -1)])
def test_a_controller_takes_its_turns(team, earned):
    """The first player wins with perfect play, and a random one does so only now and then."""
    scored = evaluate("random", tasks.Nim, 40, env_options={"team": team, "others": f"{__name__}:PerfectNim"})
    assert set(scored.returns) == ({earned} if earned else {-1, 1})


def test_the_file_is_found_again_from_another_folder(cli, monkeypatch):
    Path("rule.py").write_text(f"from {__name__} import Peeking")
    words = "--policy mappo env.team=a env.others=rule.py:Peeking --max-env-step 64 --out run"
    assert cli("train", "--env", f"{__name__}:Follow", *words.split()).status == 0
    monkeypatch.chdir("run")
    assert cli("eval", ".", "--episodes", "2").status == 0


def test_where_a_controller_cannot_have_its_environment_that_is_said(tmp_path):
    with pytest.raises(ConfigError, match="is batched"):
        evaluate(Peeking, "mpe/simple_spread", 1)
    with pytest.raises(ConfigError, match="env_manager.type=base"):
        values = brief("mappo", AGAINST | {"env_manager": {"type": "subprocess", "worker_num": 1}})
        serial_pipeline(values, env_fn=Follow, out_dir=tmp_path)
    with pytest.raises(ConfigError, match="only argument that it can ask for is `env`"):
        evaluate(lambda simulator: Peeking(simulator), tasks.Task, 1)
