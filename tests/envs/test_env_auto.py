"""Choosing where copies run, and collecting during the updates. Neither may change what is learned."""

import random
import threading

import numpy as np
import pytest
import torch

from ding_marl import ConfigError, evaluate, load_actor, resume, serial_pipeline
from ding_marl.config.files import parse_yaml
from ding_marl.envs import clashes
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.source import EnvSource
from ding_marl.training import placement
from ding_marl.training.config import load_config
from tests import helpers
from tests.envs import heavy, toys
from tests.envs.harness import config, same, train, weights


def auto(workers):
    return {"env_manager": dict(type="auto", worker_num=workers)}


@pytest.mark.parametrize(
    "cpus, copies, milliseconds, budget, keys, workers",
    [
        (2, 16, 1, 100_000, {}, 2),
        (2, 16, 0.03, 10**7, {}, 0),  # less than the round trip
        (2, 16, 1, 2000, {}, 0),  # less than the workers' start
        (1, 16, 50, 100_000, {}, 0),
        (8, 1, 50, 100_000, {}, 0),
        (6, 8, 50, 100_000, {}, 4),  # six would wait for two copies just as four do
        (2, 16, 0.01, 1000, {"env_manager.max_restarts": 1}, 2),
        (2, 16, 50, 100_000, {"collector.type": "ray"}, 0),
        (2, 16, 50, 100_000, {"env.team": "a", "env.others": "rules.py:Rule"}, 0),
        (8, 1, 50, 100_000, {"collector.overlap": True}, 1),
    ],
)
def test_workers_are_chosen_where_they_pay(monkeypatch, cpus, copies, milliseconds, budget, keys, workers):
    monkeypatch.setattr(placement, "cpu_allowance", lambda: cpus)
    keys = keys | {"env.collector_env_num": copies, "env_manager.type": "auto", "max_env_step": budget}
    chosen, _ = placement.choose_workers(load_config(helpers.config("qmix", keys)), milliseconds / 1000)
    assert chosen == workers


def test_the_probe_times_a_step(probe):
    found = probe(EnvSource(EnvOptions(), heavy.dawdling), only_time=True)
    assert found.clash is None and found.step_seconds >= 0.005  # it sleeps that long


def test_a_run_that_names_no_policy_says_and_records_what_it_chose(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(clashes, "probe", lambda *_, **__: clashes.Probed(None, 0.5))
    monkeypatch.setattr(placement, "cpu_allowance", lambda: 1)
    result = cli("train", "--env", f"{toys.__file__}:eventful", "--max-env-step", 600, "--out", "run")
    assert result.status == 0, result.err
    assert "policy.type=mappo" in result.err
    assert "none, since a step takes 500 ms, and workers would save no time" in result.err
    assert "about 0:06:00 in the simulator" in result.err  # 600 steps, and a fifth more
    saved = parse_yaml((tmp_path / "run" / "config.yaml").read_text())
    assert (saved["env_manager"]["type"], saved["env_manager"]["worker_num"]) == ("auto", 0)
    resumed = cli("resume", "run", "--max-env-step", 1200)
    assert resumed.status == 0 and "more, at the pace so far" in resumed.err


def test_where_copies_run_changes_nothing_even_if_they_draw_from_global_generators(tmp_path, capsys):
    def draws(ctx):
        drawn.append((np.random.random(), random.random(), float(torch.rand(()))))

    drawn = []
    here, away = (
        train(tmp_path, heavy.gambler, "mappo", 5, 2, copies=3, keys=auto(count), stages=[draws])
        for count in (0, 2)
    )
    assert same(here.rollouts, away.rollouts) and same(weights(here.policy), weights(away.policy))
    assert drawn[:2] == drawn[2:] and drawn[0] != drawn[1]
    rewards = np.concatenate([rollout.steps.reward for rollout in here.rollouts])
    assert len(np.unique(rewards)) == rewards.size and "global generator" not in capsys.readouterr().err


def test_evaluate_seeds_the_global_generators_as_the_run_did(tmp_path):
    run = train(tmp_path, lambda: heavy.gambler(0), keys=auto(0))
    again = evaluate(load_actor(run.policy.run_dir), lambda: heavy.gambler(0), 1, seed=1_000_000)
    assert again.returns == pytest.approx(run.last_row["eval/returns"])


OVERLAP = {"collector.overlap": True}


def test_workers_play_the_next_rollout_during_the_updates_and_give_the_same_weights(tmp_path):
    def look(ctx):
        threads.append(any(each.name.startswith("collector") for each in threading.enumerate()))

    threads = []
    here, away = (
        train(tmp_path, toys.noisy, "qmix", 7, 4, 3, OVERLAP | auto(count), stages=[look]) for count in (0, 2)
    )
    assert threads == [False] * 4 + [True] * 4
    assert same(here.rollouts, away.rollouts) and same(weights(here.policy), weights(away.policy))
    plain = train(tmp_path, toys.noisy, "qmix", 7, 4, 3, auto(0))
    assert same(plain.rollouts[0], here.rollouts[0])
    assert not same(plain.rollouts[1].output, here.rollouts[1].output)  # its weights are an update older


def test_an_overlapped_run_resumes_exactly(tmp_path):
    values = helpers.brief("qmix", OVERLAP | {"env.env_id": "mpe/simple_spread"})
    whole = serial_pipeline(values, max_env_step=384, out_dir=tmp_path / "whole")
    serial_pipeline(values, max_env_step=192, out_dir=tmp_path / "halves")
    assert helpers.same_weights(whole.modules, resume(tmp_path / "halves", 384).modules)


@pytest.mark.parametrize(
    "policy, env, words", [("mappo", {}, "on-policy"), ("qmix", dict(evaluator_env_num=0), "never free")]
)
def test_overlap_is_refused_where_it_cannot_work(policy, env, words):
    with pytest.raises(ConfigError, match=words):
        load_config(config(policy, keys=OVERLAP, **env))
