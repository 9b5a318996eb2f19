"""Schedules, scenarios and a stage's arguments reach every copy, at a reset."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
from gymnasium.envs.classic_control.cartpole import CartPoleVectorEnv

from ding_marl import (
    ConfigError,
    Trainer,
    evaluate,
    load_actor,
    load_metrics,
    report,
    resume,
    serial_pipeline,
)
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.variants import scheduled
from tests.goals.goal_tasks import BATCHED, MARKED, VAULT
from tests.helpers import ROOT, brief, command, rollouts, same_weights

WORKERS = {"env_manager": {"type": "subprocess", "worker_num": 2}}
PLACES = pytest.mark.parametrize(
    "place",
    [{}, WORKERS, {"env.env_id": BATCHED}, {"env.evaluator_env_num": 0}, {"env.team": ["a"]}],
    ids=["here", "workers", "batched", "borrowed", "subteam"],
)


def marked(settings):
    return brief("mappo", {"env.env_id": MARKED} | settings)


def marks(rollout):
    """[T, B], after checking that the observations and rewards of an episode have one mark."""
    seen, later = rollout.observed.obs[0][0][:-1, :, 0, 0], rollout.observed.clock[1:-1] > 0
    assert (seen == rollout.steps.reward[..., 0]).all() and (seen[1:] == seen[:-1])[later].all()
    return seen


def first_marks(rollout):
    """Of the episodes that it began; those in its first row may have begun in the last."""
    return set(marks(rollout)[1:][rollout.observed.clock[1:-1] == 0].tolist())


def test_a_schedules_values():
    points = dict(a=[[10, 0.0], [110, 2.0], [210, 1.0]], n=[[0, 1], [100, 3]], s=[[0, "x"], [50, "y"]])
    options = EnvOptions.parse({"schedule": points})
    assert [list(scheduled(options, step).values()) for step in (0, 24, 35, 60, 160, 999)] == [
        [0, 1, "x"], [0.28, 1, "x"], [0.5, 2, "x"], [1, 2, "y"], [1.5, 3, "y"], [1, 3, "y"],
    ]  # fmt: skip
    assert options.kwargs == {"a": 1, "n": 3, "s": "y"} and type(scheduled(options, 35)["n"]) is int


@PLACES
def test_a_schedule_takes_effect_at_resets_and_evaluation_has_the_final_task(tmp_path, place):
    values = marked({"env.schedule.mark": [[0, 0.0], [256, 8.0]], "policy.eval.every_steps": 64} | place)
    _, played = rollouts(values, tmp_path, 6)
    assert [first_marks(each) for each in played] == [{0}, {2}, {4}, {6}, {8}, {8}]
    rows, agents = load_metrics(tmp_path), len(place.get("env.team", "ab"))
    assert [row["schedule/mark"] for row in rows] == [0, 2, 4, 6, 8, 8]
    assert {row["eval/mean_return"] / row["eval/mean_length"] for row in rows} == {8 * agents}


@PLACES
def test_scenarios_are_drawn_by_weight_and_each_is_evaluated(tmp_path, place):
    scenarios = {"env.scenarios": {"low": {"mark": 2}, "high": {"mark": 5}}, "env.scenario_weights.high": 3}
    _, played = rollouts(marked(scenarios | place | {"policy.collect.n_sample": 512}), tmp_path, 2)
    assert np.mean([marks(each) == 5 for each in played]) == pytest.approx(0.75, abs=0.07)
    row, agents = load_metrics(tmp_path)[-1], len(place.get("env.team", "ab"))
    for name, mark in dict(low=2, high=5).items():
        assert (
            row[f"eval/scenario/{name}/mean_return"]
            == mark * agents * row[f"eval/scenario/{name}/mean_length"]
        )
    assert row["eval/worst_return"] == row["eval/scenario/low/mean_return"]


@pytest.mark.slow
def test_workers_draw_the_same_scenarios(tmp_path):
    scenarios = {"env.scenarios": {"low": {"mark": 2}, "high": {"mark": 5}}}
    here, there = (
        rollouts(marked(scenarios | place), tmp_path / str(len(place)))[1][0] for place in ({}, WORKERS)
    )
    assert (marks(here) == marks(there)).all()


def raise_the_mark(ctx):
    if ctx.iteration == 2:
        ctx.env_kwargs["mark"] = np.float32(7)


@PLACES
def test_a_stages_arguments_survive_a_resume(tmp_path, place):
    serial_pipeline(marked(place), stages=[raise_the_mark], max_env_step=128, out_dir=tmp_path)
    with Trainer.resume(tmp_path, 256) as trainer:
        assert first_marks(trainer.step().rollout) == {7}
        trainer.run()
    row = load_metrics(tmp_path)[-1]
    assert row["eval/mean_return"] == row["eval/mean_length"] * len(place.get("env.team", "ab"))


@pytest.mark.parametrize("steps", [64, 128, 192])
def test_a_batched_run_resumes_exactly_in_mid_curriculum(tmp_path, steps):
    values = marked({"env.env_id": BATCHED, "env.schedule.mark": [[64, 1.0], [256, 4.0]]})
    whole = serial_pipeline(values, max_env_step=384, out_dir=tmp_path / "whole")
    serial_pipeline(values, max_env_step=steps, out_dir=tmp_path / "halves")
    assert same_weights(resume(tmp_path / "halves", 384).modules, whole.modules)


def test_eval_and_the_report_have_a_row_for_each_scenario(cli):
    held_out = {"env.eval_scenarios": {"calm": {"mark": 2}, "storm": {"mark": -1, "length": 5}}}
    serial_pipeline(marked(held_out), max_env_step=64, out_dir="run")
    lines = cli("eval", "run", "--episodes", 4, "--out", "kept").out.splitlines()
    assert [line.split()[:3] for line in lines[-2:]] == [
        ["scenario", "calm", "12"],
        ["scenario", "storm", "-10"],
    ]
    assert json.loads(cli("eval", "run", "--json").out)["mean_return"] == 1
    assert json.loads(cli("eval", "run", "env.kwargs.mark=1", "--json").out)["mean_return"] == 8
    assert json.loads(cli("eval", "run", "env.scenarios.new.mark=3", "--json").out)["mean_return"] == 18
    rows = report(["run", "kept"]).table
    assert [(row["task"].partition(", ")[2], row["final"]) for row in rows] == [
        *[("", 1)] * 2, *[("scenario calm", 12)] * 2, *[("scenario storm", -10)] * 2,
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env.schedule.marc": [[0, 1]]}, "names 'marc', but the factory takes no such argument"),
        ({"env.env_id": "mpe/simple_spread", "env.schedule.n": [[0, 1]]}, "'n'"),
        ({"env.schedule.mark": [[5, 1], [0, 2]]}, "in order of step"),
        ({"env.schedule.mark": [[1, 2, 3]]}, "in order of step"),
        ({"env.schedule.mark": [[0, 1]], "env.kwargs.mark": 2}, "its schedule ends at 1"),
        ({"env.schedule.mark": [[0, 1]], "env.scenarios.a.mark": 2}, "the scenario 'a' sets it"),
        ({"env.schedule.size": [[0, 1], [9, 2]]}, "with size=1.*use init_from"),
        ({"env.env_id": "mpe/simple_spread", "env.schedule.N": [[0, 2], [9, 3]]}, "with N=2.*use init_from"),
        ({"env.scenarios": {"a": {}, "b": {"marc": 1}}}, "with env.scenarios.b.*marc"),
        ({"env.eval_scenarios.a.size": 2}, "with env.eval_scenarios.a"),
        ({"env.scenarios.a.mark": 1, "env.scenario_weights.b": 1}, "names 'b'"),
    ],
)
def test_a_variant_that_cannot_work_is_refused_before_training(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=message):
        serial_pipeline(marked(settings), out_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
@pytest.mark.parametrize("seed", [211, 212, 213])
def test_a_curriculum_opens_the_vault_in_workers_across_a_kill(tmp_path, seed):
    words = ["train", "--env", VAULT, "--max-env-step", 30_000, f"seed={seed}", "env_manager.type=subprocess"]
    words += ["policy.learn.entropy_weight=0.3"]  # the plan's for a curriculum, which the control gets too
    run = tmp_path / "eased"
    eased = [*words, "env.schedule.doors=[[0,1],[20000,6]]", "checkpoint.every_seconds=0.5", "--out", run]
    with subprocess.Popen([sys.executable, "-m", "ding_marl", *map(str, eased)], cwd=ROOT) as process:
        while not (run / "metrics.jsonl").exists() or len(load_metrics(run)) < 35:
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert 1 < load_metrics(run)[-1]["schedule/doors"] < 6
    assert command("resume", run).returncode == command(*words, "--out", tmp_path / "plain").returncode == 0
    assert [evaluate(load_actor(each), VAULT).mean_return > 0.9 for each in (run, tmp_path / "plain")] == [
        True,
        False,
    ]


def test_eval_kwargs_are_laid_over_each_scenario(tmp_path):
    scenarios = {"env.scenarios": {"short": {"length": 1, "mark": 5}, "long": {"length": 4}}}
    serial_pipeline(marked(scenarios | {"env.eval_kwargs.mark": 2}), max_env_step=64, out_dir=tmp_path)
    row = load_metrics(tmp_path)[-1]
    assert (row["eval/scenario/short/mean_return"], row["eval/scenario/long/mean_return"]) == (4, 16)


def test_check_env_makes_every_scenario(cli):
    result = cli("check-env", MARKED, "env.scenarios.a.mark=3", "env.scenarios.b.marc=3", "--seconds", 0.1)
    assert result.status == 2 and "env.scenarios.b" in result.err


def test_a_vector_environment_that_restarts_by_itself_is_refused_at_the_start(tmp_path):
    values = brief("mappo", {"env.schedule.max_episode_steps": [[0, 5], [1000, 9]]})
    with pytest.raises(ConfigError, match="restarts its copies by itself"):
        serial_pipeline(values, env_fn=CartPoleVectorEnv, out_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()
