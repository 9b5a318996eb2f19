"""`env_manager.python`."""

import ast
import json
import os
import sys
import sysconfig
import venv
from pathlib import Path

import numpy as np
import pytest

from ding_marl import ConfigError
from ding_marl.envs import foreign
from ding_marl.errors import EnvError
from tests.envs import heavy, toys
from tests.envs.harness import command, same, train
from tests.envs.test_env_restarts import check_steps
from tests.envs.test_env_workers import ROOT, no_worker_is_left  # noqa: F401

SIMULATOR = """
import importlib.util
import numpy as np

class Discrete:
    def __init__(self, n):
        self.n = n
    def sample(self):
        return 0

class Pair:
    possible_agents = ["a", "b"]
    def __init__(self, pay):
        assert not any(map(importlib.util.find_spec, ["gymnasium", "pydantic", "torch"]))
        self.pay = pay
    def observation_space(self, agent):
        return Discrete(4)
    action_space = observation_space
    def reset(self, seed=None, options=None):
        self.agents, self.t = ["a", "b"], 0
        return dict(a=0, b=0), {}
    def step(self, actions):
        print("chatter")
        self.t += 1
        over = dict.fromkeys(self.agents, self.t == 3)
        self.agents = [] if self.t == 3 else self.agents
        info = {"t": np.float32(self.t), "engine": object()}
        return dict(a=self.t, b=self.t), dict(a=self.pay, b=0), over, dict(a=False, b=False), dict(a=info)
"""


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """An interpreter with NumPy and a simulator that this one lacks."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=os.name == "posix")
    paths = sysconfig.get_paths("venv", {"base": folder, "platbase": folder})
    for part in Path(np.__file__).parents[1].glob("numpy*"):
        Path(paths["purelib"], part.name).symlink_to(part)
    Path(paths["purelib"], "pinned_simulator.py").write_text(SIMULATOR)
    return Path(paths["scripts"], "python")


@pytest.fixture
def elsewhere(monkeypatch):
    """This interpreter, as if it were another."""
    monkeypatch.chdir(ROOT)
    return {"env_manager.python": sys.executable}


def test_a_simulator_runs_where_there_is_only_numpy(tmp_path, capsys, monkeypatch, bare):
    monkeypatch.chdir(bare.parents[1])
    words = (f"env_manager.python={bare.parent.name}/python", "env.kwargs.pay=2")
    status, out, err = command(capsys, "check-env", "pinned_simulator:Pair", *words)
    assert status == 0 and "mean return 6 " in out, err
    small = (
        "env.collector_env_num=2",
        "env.evaluator_env_num=1",
        "env.n_evaluator_episode=1",
        "max_env_step=9",
    )
    run = ("--env", "pinned_simulator:Pair", "--policy", "mappo", "--out", tmp_path / "run")
    assert command(capsys, "train", *run, *words, *small, "policy.collect.n_sample=16")[0] == 0
    monkeypatch.chdir(tmp_path)
    result = json.loads(command(capsys, "eval", "run", "--episodes", 2, "--json")[1])
    assert result["returns"] == [6, 6] and result["metrics"] == {"t": 3}


@pytest.mark.parametrize(
    "env_id, manager",
    [
        (f"{toys.__file__}:eventful", {"env_manager": dict(type="subprocess", worker_num=1)}),
        ("tests.envs.toys:Turns", {}),
        ("tests.envs.heavy:PayingAtLast", {}),
        ("CartPole-v1", {}),
    ],
    ids=["parallel", "turns", "own last", "id"],
)
def test_another_interpreter_gives_the_same_rollouts(tmp_path, elsewhere, env_id, manager):
    here, there = (
        train(tmp_path, None, "happo", 9, keys=keys, env_id=env_id) for keys in ({}, elsewhere | manager)
    )
    assert same(here.rollouts, there.rollouts) and here.steps.reward.any()
    assert here.policy.spec.description == there.policy.spec.description


def test_a_failure_there_is_the_environments(tmp_path, elsewhere):
    with pytest.raises(EnvError, match=r"the environment raised OSError: no fuel \(.*toys.py, line"):
        train(tmp_path, None, keys=elsewhere, env_id=f"{toys.__file__}:faulty", kwargs=dict(how="raise"))


def test_a_process_that_dies_there_is_restarted(tmp_path, capsys, elsewhere):
    keys, kwargs = elsewhere | {"env_manager.max_restarts": 9}, dict(how="die", every=7, at=3)
    run = train(tmp_path, None, steps=16, keys=keys, env_id=f"{heavy.__file__}:Fragile", kwargs=kwargs)
    assert check_steps(run.rollouts[0]).any() and "exited with status 9" in capsys.readouterr().err


@pytest.mark.parametrize(
    "env_fn, env, message",
    [
        (toys.Single, {}, "env_fn cannot be sent"),
        (None, dict(env_id="games/two_step"), "The family 'games' cannot run"),
        (None, dict(env_id="gymnasium:Env"), "could not import the environment: No module named 'gymnasium'"),
        (None, dict(env_id="pinned_simulator:Pair", kwargs=dict(pay=object())), "object cannot be sent"),
        (None, dict(env_id="pinned_simulator:Pear"), "has no attribute 'Pear'"),
        (
            None,
            dict(env_id="pinned_simulator:Discrete", kwargs=dict(n=2)),
            "returned a Discrete, which is not",
        ),
    ],
)
def test_what_cannot_run_there_is_refused(tmp_path, bare, env_fn, env, message):
    with pytest.raises(ConfigError, match=message):
        train(tmp_path, env_fn, keys={"env_manager.python": bare}, **env)


def test_a_wrong_interpreter_is_named(tmp_path):
    with pytest.raises(ConfigError, match="env_manager.python is '.*', which cannot be run"):
        train(tmp_path, None, keys={"env_manager.python": tmp_path}, env_id="CartPole-v1")


@pytest.mark.parametrize("name", ["server.py", "wire.py"])
def test_what_runs_there_is_written_for_old_pythons(name):
    ast.parse(Path(foreign.__file__).with_name(name).read_text(), feature_version=(3, 8))
