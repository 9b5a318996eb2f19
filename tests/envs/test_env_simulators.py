"""Real simulators, installed into a scratch folder and run with nothing but a factory."""

import json
import os
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

from ding_marl import evaluate, load_metrics
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.runner import Runner
from ding_marl.envs.source import EnvSource
from dizoo.benchmarks.first_try import Task, try_once
from tests import tasks
from tests.core.test_docs import blocks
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
        patch.setenv("PYTHONPATH", os.pathsep.join(map(str, (ROOT, folder))), prepend=os.pathsep)
        patch.setenv("SDL_VIDEODRIVER", "dummy")
        yield


@pytest.fixture(scope="module")
def mobile_env(tmp_path_factory):
    for_rllib = ("dm-tree", "wrapt", "lz4", "ormsgpack")
    yield from installed(tmp_path_factory, "mobile-env==2.1.0", "shapely", "svgpath2mpl", *for_rllib)


@pytest.fixture(scope="module")
def vmas(tmp_path_factory):
    yield from installed(tmp_path_factory, "vmas==1.5.2", "gym==0.26.2", "gym-notices")


@pytest.fixture(scope="module")
def sumo_rl(tmp_path_factory):
    sumo = [f"{name}==1.28.0" for name in ("libsumo", "traci", "sumolib")]
    yield from installed(tmp_path_factory, "sumo-rl==1.4.5", "sumo-data", *sumo)


@pytest.fixture(scope="module")
def stable_baselines(tmp_path_factory):
    yield from installed(tmp_path_factory, "stable-baselines3==2.9.2", "pandas", "python-dateutil")


@pytest.fixture(scope="module")
def others(tmp_path_factory):
    for_flatland = ("fastenum", "importlib-resources", "msgpack-numpy", "recordtype", "svgutils")
    for_rllib = ("dm-tree", "wrapt", "lz4", "ormsgpack")
    simulators = ("highway-env==1.12.2", "magent2==0.3.4", "flatland-rl==4.3.0")
    yield from installed(tmp_path_factory, *simulators, *for_flatland, *for_rllib)


@pytest.fixture(scope="module")
def in_pogemas_python(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pogema")
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    python = folder / ("Scripts/python.exe" if os.name == "nt" else "bin/python")
    subprocess.run([python, "-m", "pip", "install", "-q", "pogema==1.4.0"], check=True)
    return f"env_manager.python={python}"


def succeeds(*words):
    done = command(*words)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def check_and_train(tmp_path, factory, agents, budget, *words):
    """With no setting but the budget. Gives the last evaluation, and what the run said."""
    env, run = f"{simulators.__file__}:{factory}", tmp_path / "run"
    assert re.search(rf"^agents +{agents}$", succeeds("check-env", env, *words).stdout, re.MULTILINE)
    said = succeeds("train", "--env", env, "--max-env-step", budget, "--out", run, *words).stderr
    assert json.loads((run / "summary.json").read_text())["train_iter"] > 0
    rows = [row for row in load_metrics(run) if "eval/returns" in row]
    assert sum(len(row["eval/returns"]) * row["eval/mean_length"] for row in rows) <= 0.22 * budget
    return rows[-1], said


@pytest.mark.parametrize("factory", ["mobile", "mobile_rllib"])
def test_mobile_env_trains_as_five_agents(mobile_env, tmp_path, factory):
    row, _ = check_and_train(tmp_path, factory, 5, 1000)
    assert row["eval/mean_length"] == 100 and "eval/info/mean utility" in row


def test_vmas_trains(vmas, tmp_path):
    assert "eval/info/pos_rew" in check_and_train(tmp_path, "vmas", 3, 4000)[0]


def test_sumo_rl_trains_under_libsumo_with_a_process_for_each_copy(sumo_rl, tmp_path):
    row, said = check_and_train(tmp_path, "sumo", 4, 1000)
    assert "a process of its own" in said and "eval/info/system_total_waiting_time" in row


def test_pogema_trains_in_its_own_interpreter(in_pogemas_python, tmp_path):
    assert 0 <= check_and_train(tmp_path, "pogema", 4, 2000, in_pogemas_python)[0]["eval/mean_return"] <= 4


@pytest.mark.parametrize(
    ("factory", "agents", "budget"), [("highway", 2, 1000), ("magent", 12, 1000), ("flatland", 7, 5000)]
)
def test_other_simulators_train(others, tmp_path, factory, agents, budget):
    """A run always evaluates one episode, and one of Flatland's is more than a fifth of 1,000 steps."""
    check_and_train(tmp_path, factory, agents, budget)


def mean_return(*words, episodes):
    return json.loads(succeeds("eval", *words, "--episodes", episodes, "--json").stdout)["mean_return"]


@pytest.mark.parametrize(
    ("package", "name", "task", "rule", "episodes"),
    [
        ("mobile_env", "wireless_small_ippo", "wireless/small", "StrongestSignal", 10),
        ("vmas", "vmas_balance_mappo", "vmas/balance", "LevelLift", 10),
        ("in_pogemas_python", "pathfinding_8x8_ippo", "pathfinding/8x8", "ShortestPath", 100),
    ],
)
def test_a_familys_config_and_rule_beat_a_random_team(request, tmp_path, package, name, task, rule, episodes):
    words = [word for word in [request.getfixturevalue(package)] if word]
    succeeds("train", name, "--out", tmp_path, *words)
    actors = ("random", f"dizoo.{task.partition('/')[0]}.scripted:{rule}")
    at_random, by_rule = (mean_return(tmp_path, "--actor", actor, episodes=episodes) for actor in actors)
    assert min(by_rule, mean_return(tmp_path, episodes=episodes)) > at_random + 0.25 * abs(at_random)


def test_the_traffic_tutorial_beats_max_pressure(sumo_rl, tmp_path):
    lines = [
        line for line in "".join(blocks("traffic.md", "sh")).splitlines() if line.startswith("ding-marl")
    ]
    for line in lines:
        if "traffic/custom" not in line:
            done = command(*shlex.split(line, comments=True)[1:], cwd=tmp_path)
            assert done.returncode == 0, done.stderr
    runs = tmp_path / "runs" / "traffic"
    waiting = {
        name: load_metrics(runs / name)[-1]["eval/info/system_total_waiting_time"]
        for name in ("learned", "max_pressure")
    }
    assert waiting["learned"] < 0.6 * waiting["max_pressure"] and (tmp_path / "traffic.svg").exists()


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


def test_the_suites_peer_learns_and_is_scored_on_the_team_alone(stable_baselines, tmp_path):
    task = Task({"env_id": f"{tasks.__file__}:Task", "team": ["a"], "others": "random"}, 2048, 50)
    assert tasks.Task.length / 2 < try_once(task, "sb3", 0, tmp_path, None)["score"] <= tasks.Task.length
