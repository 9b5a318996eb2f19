"""The subprocess manager."""

import contextlib
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

from ding_marl import ConfigError, load_actor
from ding_marl.envs.managers.subprocess import SubprocessEnvs, SubprocessOptions
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.source import EnvSource
from ding_marl.errors import EnvError
from tests.envs import toys
from tests.envs.harness import command, same, train, weights

ROOT = Path(__file__).parents[2]


def workers(count=1, **options):
    return {"env_manager": dict(type="subprocess", worker_num=count, **options)}


@pytest.fixture(autouse=True)
def no_worker_is_left():
    before = set(psutil.Process().children(recursive=True))
    yield
    assert set(psutil.Process().children(recursive=True)) <= before


def test_workers_give_the_same_rollouts_and_weights_as_one_process(tmp_path):
    """Case E15."""
    local, remote = (
        train(tmp_path, toys.eventful, "happo", 7, 3, copies=5, keys=keys) for keys in (None, workers(2))
    )
    assert same(local.rollouts, remote.rollouts) and same(weights(local.policy), weights(remote.policy))
    assert not local.rollouts[0].observed.alive.all() and local.rollouts[0].observed.obs[1][1].any()
    for key in ("eval/returns", "train/info/t"):
        assert local.last_row[key] == remote.last_row[key]


@pytest.mark.skipif(sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two CPUs")
@pytest.mark.parametrize("count", [2, 3])
def test_workers_are_bound_to_cpus_only_if_that_is_even(count):
    everywhere = os.sched_getaffinity(0)
    cpus = sorted(everywhere)[:2]
    os.sched_setaffinity(0, cpus)
    try:
        envs = SubprocessEnvs(EnvSource(EnvOptions(), toys.Single), 3, SubprocessOptions(worker_num=count), 0)
        bound = [sorted(os.sched_getaffinity(worker.process.pid)) for worker in envs._workers]
        envs.close()
    finally:
        os.sched_setaffinity(0, everywhere)
    assert bound == ([cpus[:1], cpus[1:]] if count == 2 else [cpus] * 3)


def test_evaluation_does_not_repeat_trainings_draws_from_the_global_generator(tmp_path):
    def gambler():
        return toys.Scripted(reward=lambda env, agent: np.random.random())

    run = train(tmp_path, gambler, steps=3, keys=workers())
    assert run.last_row["eval/returns"][0] != pytest.approx(run.last_row["train/mean_return"])


@pytest.mark.parametrize(
    "how, words",
    [
        ("raise", ["Traceback", "in misbehave", "OSError: no fuel", "Env copy 0, step 2"]),
        ("exit", ["Worker 0 (env copies 0 to 1) exited with status 3"]),
        ("crash", ["exited with status 4"]),
    ],
)
def test_a_failing_worker_ends_the_command_with_status_1(tmp_path, capsys, how, words):
    """Case E15."""
    status, _, err = command(
        capsys,
        *("train", "--env", f"{toys.__file__}:faulty", "--policy", "mappo", "--out", tmp_path / "run"),
        *(f"env.kwargs.how={how}", "env.collector_env_num=2", "env.evaluator_env_num=1"),
        *("env_manager.type=subprocess", "env_manager.worker_num=1"),
    )
    assert status == 1 and all(word in err for word in words), err
    assert load_actor(tmp_path / "run", "latest").env_step == 0


def test_a_blocked_worker_is_located_and_killed(tmp_path):
    """Case E15."""
    with pytest.raises(EnvError, match="(?s)in misbehave.*is stuck.*env_manager.step_timeout"):
        train(tmp_path, toys.faulty, kwargs=dict(how="block"), keys=workers(step_timeout=2))


def test_a_factory_that_fails_only_in_a_worker_is_refused_at_start_up(tmp_path):
    parent = os.getpid()
    with pytest.raises(ConfigError, match="(?s)workers could not start.*ZeroDivisionError"):
        train(tmp_path, lambda: toys.Single(1 // (os.getpid() == parent)), keys=workers())


def test_one_environment_is_not_shared_by_a_workers_copies(tmp_path):
    env = toys.Single()
    with pytest.raises(ConfigError, match="the same environment each time"):
        train(tmp_path, lambda: env, copies=2, keys=workers())


def test_what_workers_cannot_run_is_refused(tmp_path):
    lock = threading.Lock()
    with pytest.raises(ConfigError, match="cannot be sent to a worker"):
        train(tmp_path, lambda: lock and toys.Single(), keys=workers())
    with pytest.raises(ConfigError, match="already batched"):
        train(tmp_path, toys.Counters, keys=workers())


def test_a_file_in_the_working_folder_hides_no_standard_module(tmp_path, monkeypatch):
    (tmp_path / "queue.py").write_text("class Customers: ...")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [str(ROOT), *filter(None, sys.path)])
    assert train(tmp_path, toys.Single, keys=workers()).last_row["env_step"] == 6


SCRIPT = """
import sys, time
from pathlib import Path
from ding_marl import serial_pipeline
from tests.envs.harness import config
from tests.envs.toys import Single

class Mine(Single):
    def step(self, action):
        print("chatter", flush=True)
        if Path("block").exists():
            Path("blocked").touch()
            time.sleep(600)
        observation, _, *rest = super().step(action)
        return observation, 7, *rest

def stage(ctx):
    print(ctx.rollout.steps.team_reward.sum(), flush=True)
    Path("block").touch()

manager = {"env_manager": dict(type="subprocess", worker_num=1)}
serial_pipeline(config(iterations=2, keys=manager), env_fn=lambda: Mine(), stages=[stage], out_dir="run")
"""


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.slow
def test_a_script_needs_no_main_guard_and_killing_it_leaves_nothing_behind(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        [sys.executable, "script.py"], cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as script:
        try:
            wait_until(lambda: (tmp_path / "blocked").exists() or script.poll() is not None)
            children = psutil.Process(script.pid).children(recursive=True)
            mapped = (
                {each.path for child in children for each in child.memory_maps()} if psutil.LINUX else None
            )
        finally:
            script.kill()
        assert script.stdout.read() == "42.0\n" and len(children) == 2
    wait_until(lambda: all(map(is_gone, children)))
    if mapped is not None:
        files = [Path(name.removesuffix(" (deleted)")) for name in mapped if name.startswith("/dev/shm/")]
        assert len(files) == 2 and not any(file.exists() for file in files)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_of_the_simulator_may_exit_without_ending_its_worker():
    trainer = os.getpid()

    def reward(env, agent):
        if os.getpid() != trainer:
            os.waitpid(os.fork() or sys.exit(), 0)
        return 2.0

    source = EnvSource(EnvOptions(), lambda: toys.Scripted(reward=reward))
    with contextlib.closing(SubprocessEnvs(source, 1, SubprocessOptions(worker_num=1), 0)) as envs:
        envs.reset(np.arange(1), np.arange(1))
        for _ in range(2):
            envs.step(envs.spec.allocate_actions(1), np.ones(1, bool))
        assert (envs.outcome.reward == 2).all()
