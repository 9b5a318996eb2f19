"""A budget in minutes. The clock here is the simulator's own, so nothing depends on the machine's speed."""

import json
import time

import pytest
from torch import nn

from ding_marl import ConfigError, resume, serial_pipeline, sweep
from ding_marl.config.files import read_file
from ding_marl.training.config import load_config
from tests import tasks
from tests.helpers import brief, same_weights


@pytest.fixture
def slow(monkeypatch):
    """A task whose steps take `slow.seconds` each, on a clock that nothing else moves."""

    class Slow(tasks.Task):
        now, seconds = 0.0, 0.05

        def step(self, actions):
            Slow.now += Slow.seconds
            return super().step(actions)

    monkeypatch.setattr(time, "perf_counter", lambda: Slow.now)
    return Slow


def summary(run):
    return json.loads((run / "summary.json").read_text())


@pytest.mark.parametrize("name", ["mappo", "vdn"])
def test_minutes_become_steps_that_fit_and_the_recorded_config_repeats_the_run(tmp_path, slow, name, capsys):
    values = brief(name, {"max_minutes": 2, "env.n_evaluator_episode": None, "policy.eval.every_steps": None})
    first = serial_pipeline(values, env_fn=slow, out_dir=tmp_path / "first")
    recorded = read_file(tmp_path / "first" / "config.yaml")
    assert 100 < slow.now <= 120 and summary(tmp_path / "first")["stop_reason"] == "max_env_step"
    assert f"max_env_step={recorded['max_env_step']}." in capsys.readouterr().err
    slow.seconds /= 5
    again = serial_pipeline(recorded, env_fn=slow, out_dir=tmp_path / "again")
    assert same_weights(first.modules, again.modules)


def test_the_trial_leaves_a_given_model_and_stages_alone(tmp_path, slow):
    model, start, seen = nn.Linear(3, 3), nn.Linear(3, 3), []
    start.load_state_dict(model.state_dict())
    stages = [lambda ctx: seen.append(ctx.env_step)]
    serial_pipeline(
        brief("mappo", {"max_minutes": 1}), model=model, env_fn=slow, stages=stages, out_dir=tmp_path / "a"
    )
    steps = read_file(tmp_path / "a" / "config.yaml")["max_env_step"]
    serial_pipeline(brief("mappo"), model=start, env_fn=slow, max_env_step=steps, out_dir=tmp_path / "b")
    assert same_weights(model, start) and seen == sorted(set(seen))


def test_with_both_budgets_the_first_to_run_out_ends_the_run(tmp_path, slow, capsys):
    serial_pipeline(brief("mappo", {"max_minutes": 0.5}), env_fn=slow, max_env_step=1280, out_dir=tmp_path)
    assert (summary(tmp_path)["stop_reason"], summary(tmp_path)["env_step"]) == ("max_minutes", 640)
    assert (
        resume(tmp_path, env_fn=slow).env_step == 640 and "finished (max_minutes)" in capsys.readouterr().err
    )
    assert resume(tmp_path, 1280, env_fn=slow).env_step == 1280


def test_minutes_replace_the_budget_that_they_override():
    assert load_config("two_step_vdn", {"max_minutes": 1}).lacks_step_budget()
    assert load_config("two_step_vdn", {"max_minutes": 1, "max_env_step": 7}).max_env_step == 7


def test_the_flag(cli):
    result = cli("train", "two_step_vdn", "--minutes", "0.02", "--out", "run")
    assert result.status == 0 and "so the budget is max_env_step=" in result.err
    for minutes in ("0", "nan", "inf"):
        result = cli("train", "two_step_vdn", "--minutes", minutes)
        assert result.status == 2 and "max_minutes" in result.err


def test_a_sweep_needs_steps(tmp_path):
    with pytest.raises(ConfigError, match="equal steps"):
        sweep(brief("vdn", {"env.env_id": "games/two_step", "max_minutes": 1}), out_dir=tmp_path)
