"""Real runs on one shared Ray instance. Each worker takes seconds to start, so there are few."""

import copy
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import ray
import torch
from ray_tasks import Paced, Tagged, check_transitions, tags_and_steps

from ding_marl import ConfigError, EnvError, load_actor, load_metrics, resume, serial_pipeline, sweep
from tests.helpers import GLIDING, POLICIES, brief, gaussian_noise, rollouts, same_weights, tensors
from tests.runs.released import check_opens_whole
from tests.tasks import Memory, Nim

pytestmark = pytest.mark.usefixtures("instance")


def on_ray(policy, workers, settings=None):
    ours = {"collector.type": "ray", "collector.worker_num": workers, "collector.placement_timeout": 120}
    return brief(policy, ours | (settings or {}))


class Witness:
    """Keeps each rollout, and the team as it was at the start and after each iteration."""

    def __init__(self):
        self.rollouts, self.teams = [], []

    def start(self, ctx):
        self.teams.append(ctx.policy.actor().network)

    def __call__(self, ctx):
        self.rollouts.append(copy.deepcopy(ctx.rollout))
        self.start(ctx)

    def played_by(self):
        """For each rollout, the teams that give its recorded outputs in every column."""
        return [[n for n, team in enumerate(self.teams) if self._gives(team, each)] for each in self.rollouts]

    @staticmethod
    def _gives(team, rollout):
        batch = tensors(rollout)
        with torch.no_grad():
            outputs, _ = team([[batch.observed.obs[0][0][1]]], batch.observed.acts[1], batch.memory[1])
        return torch.allclose(outputs[0], batch.output[0][1], atol=1e-5)


@pytest.mark.slow
def test_rollouts_stay_on_policy_and_whole_when_a_worker_dies(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    file, trigger, witness = tmp_path / "mine.py", tmp_path / "trigger", Witness()
    file.write_text("from ray_tasks import Tagged\nclass Mine(Tagged): pass")
    settings = {
        "env.env_id": f"{file}:Mine",
        "env.kwargs.trigger": str(trigger),
        "env.collector_env_num": 7,
        "policy.collect.n_sample": 63,
        "policy.model.use_lstm": True,
        "log.every_steps": 63,
    }

    def sabotage(ctx):
        if ctx.iteration == 3:
            trigger.touch()
            file.unlink()  # so the replacement can only have the copy that it is sent

    values = on_ray("happo", 2, settings)
    serial_pipeline(values, stages=[witness, sabotage], max_env_step=6 * 63, out_dir=tmp_path / "run")
    assert witness.played_by() == [[0], [1], [2], [3], [4], [5]]
    broken, tags = [], []
    for number, rollout in enumerate(witness.rollouts):
        check_transitions(rollout)
        tag, t = tags_and_steps(rollout.observed)
        tags += tag[1:][t[1:] == 1].tolist()
        if number and (jumps := tag[0] != tags_and_steps(witness.rollouts[number - 1].observed)[0][-1]).any():
            broken.append((number, np.flatnonzero(jumps).tolist()))
            assert not rollout.observed.clock[0, jumps].any() and not rollout.memory[0, jumps].any()
    assert broken in ([(3, [0, 1, 2, 3])], [(3, [4, 5, 6])])
    assert len(tags) == len(set(tags)) > 50  # no seed came twice
    rows = load_metrics(tmp_path / "run")
    assert [(row["env_step"], row["collector/replaced_workers"]) for row in rows] == [
        (63 * n, n > 3) for n in range(1, 7)
    ]
    assert "failed after step 189. It is being replaced" in capsys.readouterr().err


@pytest.mark.slow
def test_overlap_is_one_iteration_stale_and_resumes_exactly(tmp_path):
    settings = {
        "collector.overlap": True,
        "env.env_id": "mpe/simple_spread",
        "reward_model.type": "icm",
        "policy.collect.unroll_len": 10,
        "policy.other.eps.decay": 300,
        "checkpoint.every_seconds": 0,
    }
    witness = Witness()

    def copy_run(ctx):
        if ctx.iteration == 4:  # the checkpoint is of the third, in the middle of episodes
            shutil.copytree(tmp_path / "whole", tmp_path / "resumed")

    values = on_ray("qmix", 1, settings)
    whole = serial_pipeline(values, stages=[witness, copy_run], max_env_step=384, out_dir=tmp_path / "whole")
    assert witness.played_by() == [[0], [0], [1], [2], [3], [4]]
    assert same_weights(resume(tmp_path / "resumed").modules, whole.modules)
    assert load_metrics(whole.run_dir)[-1]["curiosity/intrinsic_reward"] > 0


@pytest.mark.slow
def test_workers_draw_correlated_noise(tmp_path):
    settings = GLIDING | {"policy.collect.noise_correlation": 0.8, "policy.collect.n_sample": 100}
    witness = Witness()
    serial_pipeline(on_ray("mappo", 1, settings), stages=[witness], max_env_step=100, out_dir=tmp_path)
    noise = gaussian_noise(witness.rollouts[0])
    assert (noise[:-1] * noise[1:]).mean() / noise.var() == pytest.approx(0.8, abs=0.1)


@pytest.mark.slow
def test_a_fault_that_repeats_ends_the_run_with_its_traceback(tmp_path):
    # Each worker finishes a rollout of two steps before it fails.
    settings = {"collector.max_restarts": 1, "env.kwargs.fail_at": 2, "policy.collect.n_sample": 8}
    with pytest.raises(EnvError, match=r"(?s)Traceback.*ray_tasks.py.*the crane fell over.*failed 2 time"):
        serial_pipeline(on_ray("mappo", 1, settings), env_fn=Tagged, out_dir=tmp_path)
    assert load_actor(tmp_path, "latest").env_step == 0


@pytest.mark.slow
def test_more_workers_or_threads_than_the_cluster_can_place(tmp_path):
    values = on_ray("mappo", 3, {"collector.placement_timeout": 1})
    with pytest.raises(ConfigError, match=r"placed only \d of 3 workers in 1 s.*it has 2 in all"):
        serial_pipeline(values, env_fn=Tagged, out_dir=tmp_path / "run")
    with pytest.raises(ConfigError, match="needs 3 CPU on one node"):
        sweep(values, {"threads": 3}, env_fn=Tagged, out_dir=tmp_path / "sweep", ray=True)
    assert not list(tmp_path.iterdir())
    assert {group["state"] for group in ray.util.placement_group_table().values()} == {"REMOVED"}


@pytest.mark.slow
def test_a_sweep_brings_back_run_folders_and_failures(cli):
    Path("mine.py").write_text("from ray_tasks import Tagged")
    Path("small.json").write_text(json.dumps(brief("mappo", {"env.env_id": "mine.py:Tagged"})))
    words = ["sweep", "small.json", "env.kwargs.fail_at=1,null", "--max-env-step", 128, "--out", "out"]
    done = cli(*words, "--ray", "--jobs", 1)
    bad, good = Path("out/small_fail_at=1/seed-0"), Path("out/small_fail_at=null/seed-0")
    assert done.status == 1 and "the crane fell over" in done.err and f"Failed: {bad}" in done.out
    assert "Traceback" in (bad / "train.log").read_text() and Path("out/report.html").exists()
    again = serial_pipeline(good / "config.yaml", out_dir="again")
    assert same_weights(load_actor(good).network, again.acting)
    assert len(load_metrics(good)) == 2 and len(list((good / "tensorboard").iterdir())) == 1
    assert {path.name for path in good.iterdir()} >= {path.name for path in Path("again").glob("[!.]*")}


@pytest.mark.slow
@pytest.mark.parametrize("policy", POLICIES)
def test_whole_episodes_of_turns_with_each_policy(policy, tmp_path):
    settings = {"policy.collect.n_sample": None, "policy.collect.n_episode": 7, "env.kwargs.together": True}
    _, kept = rollouts(on_ray(policy, 2, settings), tmp_path, 3, env_fn=Nim)
    assert [rollout.steps.done.sum() for rollout in kept] == [7, 7, 7]


@pytest.mark.slow
def test_a_subteam_with_subprocesses_inside_the_workers(tmp_path):
    settings = {"env.team": ["b"], "env_manager.type": "subprocess", "env_manager.worker_num": 1}
    _, (rollout,) = rollouts(on_ray("mappo", 2, settings), tmp_path, env_fn=Tagged)
    check_transitions(rollout)
    assert rollout.steps.reward.shape == (16, 4, 1)


@pytest.mark.slow
def test_a_sweep_whose_runs_have_workers_of_their_own(tmp_path):
    done = sweep(
        on_ray("mappo", 1), seeds=[0, 1], env_fn=Memory, max_env_step=128, out_dir=tmp_path, ray=True
    )
    assert not done.failed and [load_metrics(run.run_dir)[-1]["env_step"] for run in done.runs] == [128, 128]


@pytest.mark.slow
def test_a_search_stops_a_hopeless_point_and_repeats_nothing(tmp_path):
    # An episode pays six times the offset, and up to 6 more. The sampler's fourth draw is its lowest.
    values, grid = brief("mappo", {"policy.eval.every_steps": 64}), {"env.kwargs.offset": "0..1000"}
    arguments = dict(env_fn=Paced, max_env_step=768, out_dir=tmp_path, ray=True, jobs=1, trials=4)
    done = sweep(values, grid, **arguments)
    offsets = [int(run.name.partition("=")[2]) for run in done.runs]
    assert not done.failed and done.best == {"env.kwargs.offset": max(offsets)}
    assert [run.stopped_early for run in done.runs] == [False, False, False, True]
    assert 192 <= load_actor(done.runs[3].run_dir, "latest").env_step < 768
    assert sweep(values, grid, **arguments).runs == done.runs


def test_a_format_1_run_on_ray_opens_whole(tmp_path):
    check_opens_whole("ray", tmp_path)
