"""Real simulators, installed into a scratch folder and run with nothing but a factory."""

import json
import os
import subprocess
import sys
import time

import numpy as np
import pytest

from ding_marl import evaluate, load_metrics
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.envs.source import EnvSource
from tests.envs import simulators
from tests.envs.harness import train
from tests.helpers import ROOT, command

pytestmark = pytest.mark.slow


def installed(factory, *packages):
    """Without dependencies, which would replace PyTorch and pygame."""
    folder = factory.mktemp("packages")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-compile", "--target", folder]
    subprocess.run([*pip, *packages], check=True)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        patch.setenv("PYTHONPATH", os.pathsep.join(map(str, (ROOT, folder))))
        patch.setenv("SDL_VIDEODRIVER", "dummy")
        yield


@pytest.fixture(scope="module")
def mobile_env(tmp_path_factory):
    for_rllib = ("dm-tree", "wrapt", "lz4", "ormsgpack")
    yield from installed(tmp_path_factory, "mobile-env==2.1.0", "shapely", "svgpath2mpl", *for_rllib)


@pytest.fixture(scope="module")
def vmas(tmp_path_factory):
    yield from installed(tmp_path_factory, "vmas==1.5.2", "gym==0.26.2", "gym-notices")


def check_and_train(tmp_path, factory, agents):
    env, began = f"{simulators.__file__}:{factory}", time.perf_counter()
    checked = command("check-env", env)
    assert checked.returncode == 0 and f"agents       {agents}\n" in checked.stdout, checked.stderr
    assert time.perf_counter() - began < 30
    small = "env.collector_env_num=2 env.n_evaluator_episode=2 policy.collect.n_sample=200"
    words = f"--policy mappo --max-env-step 400 policy.eval.every_steps=0 {small}".split()
    trained = command("train", "--env", env, "--out", tmp_path / "run", *words)
    assert trained.returncode == 0, trained.stderr
    assert json.loads((tmp_path / "run" / "summary.json").read_text())["train_iter"] > 0
    return load_metrics(tmp_path / "run")[-1]


@pytest.mark.parametrize("factory", ["mobile", "mobile_rllib"])
def test_mobile_env_trains_as_five_agents(mobile_env, tmp_path, factory):
    row = check_and_train(tmp_path, factory, 5)
    assert row["eval/mean_length"] == 100 and "eval/info/mean utility" in row


def test_vmas_trains(vmas, tmp_path):
    assert "eval/info/pos_rew" in check_and_train(tmp_path, "vmas", 3)


@pytest.mark.parametrize("options", [{}, dict(continuous_actions=False, dict_spaces=True)], ids=str)
def test_vmas_is_stored_as_its_own_loop_plays_it(vmas, tmp_path, options):
    run = train(tmp_path, simulators.vmas, "happo", 8, copies=2, kwargs=dict(max_steps=5, **options))
    assert run.steps.done.tolist() == [0, 0, 0, 0, 1, 0, 0, 0]
    assert run.steps.truncated[4].all() and not run.steps.terminated.any()

    settings = EnvOptions(kwargs=dict(max_steps=5, **options))
    runner = Runner(EnvSource(settings, simulators.vmas).make(2), settings)
    theirs = simulators.vmas(1, max_steps=5, **options)
    runner.reset(np.arange(2), np.array([7, 8]))
    theirs.seed(8)
    theirs.reset_at(0)
    for action in run.rollouts[0].steps.action[0][:5]:
        runner.reset(np.arange(1), np.array([9]))  # must leave the other copy alone
        runner.step([action], np.ones(2, bool))
        decoded = [np.array([runner.env.spec.groups[0].action.decode(each)]) for each in action[1]]
        seen, rewards, *_ = (
            list(each.values()) if isinstance(each, dict) else each for each in theirs.step(decoded)
        )
        assert np.allclose(runner.observed.obs[0][0][1], np.concatenate(seen), atol=1e-5)
        assert np.allclose(runner.outcome.reward[1], np.concatenate(rewards), atol=1e-3)


@pytest.mark.parametrize("name, length", [("MPE_simple_spread_v3", 26), ("HeuristicEnemySMAX", None)])
def test_jaxmarl_trains_where_it_is_installed(tmp_path, name, length):
    pytest.importorskip("jaxmarl")
    run = train(tmp_path, simulators.jaxmarl, "qmix", 60, copies=2, kwargs=dict(name=name))
    end = run.steps.done.argmax()
    if length:
        assert end + 1 == length and run.steps.truncated[end].all()
        # The final observation is the old episode's: the agents have velocity.
        assert run.final.obs[0][0][:, :2].any() and not run.seen.obs[0][0][end + 1, :, :2].any()
        few, many = (evaluate("random", simulators.jaxmarl, count).returns for count in (2, 3))
        assert few == pytest.approx(many[:2], rel=1e-4)
    else:
        assert run.steps.terminated[: end + 1].sum(0).tolist() == [1] * 5 and not run.steps.truncated.any()
        assert run.seen.state[0].any() and not run.seen.mask[0].all()
