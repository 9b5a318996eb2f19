"""A real cluster of two nodes on this computer, each with one CPU."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from ray_tasks import wait_until

from ding_marl import load_metrics, serial_pipeline
from ding_marl.distributed.node import LocalNode
from tests.helpers import ROOT, brief, config
from tests.tasks import Memory

pytestmark = pytest.mark.slow

# Notes which node makes each copy.
LOGGED = """
import psutil
from neighbour import Tagged

def make(log, **kwargs):
    with open(log, "a") as file:
        print(*(each.pid for each in psutil.Process().parents() if each.name() == "raylet"), file=file)
    return Tagged(**kwargs)
"""


@pytest.fixture(scope="module")
def head(_no_outside_cluster):
    with LocalNode(1) as node:
        yield node


@pytest.fixture
def second(head):
    with LocalNode(1, head.address) as node:
        yield node


@pytest.mark.parametrize(("policy", "steps"), [("happo", 30_000), ("qmix", 20_000)])
def test_a_recurrent_team_with_curiosity_learns_though_a_node_is_killed(
    head, second, policy, steps, tmp_path
):
    settings = {
        "collector": dict(type="ray", address=head.address, overlap=policy == "qmix", placement_timeout=120),
        "reward_model": dict(type="icm", weight=0.01),
        "policy.model.use_lstm": True,
    }
    if policy == "qmix":
        settings["policy.other.eps.decay"] = 8000

    def kill(ctx):
        if ctx.iteration == 5:
            second.kill()

    serial_pipeline(
        config(policy, settings), env_fn=Memory, stages=[kill], max_env_step=steps, out_dir=tmp_path
    )
    last = load_metrics(tmp_path)[-1]
    assert last["collector/replaced_workers"] == 1 and last["eval/mean_return"] == 2


@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
def test_a_sweep_uses_both_nodes_and_goes_on_after_ctrl_c_and_a_lost_node(head, second, tmp_path):
    (tmp_path / "logged.py").write_text(LOGGED)
    (tmp_path / "neighbour.py").write_text("from ray_tasks import Tagged")
    pause, log, out = tmp_path / "pause", tmp_path / "nodes", tmp_path / "out"
    env = dict(env_id="logged.py:make", kwargs=dict(log=str(log), pause=str(pause)))
    (tmp_path / "a.json").write_text(json.dumps(brief("mappo", {"env": env, "checkpoint.every_seconds": 1})))
    words = ["a.json", "policy.learn.learning_rate=0.001,0.003", "--seeds", "0-2", "--max-env-step", "3200"]

    def start():
        path = os.pathsep.join([str(ROOT), str(Path(__file__).parent)])
        return subprocess.Popen(
            [sys.executable, "-m", "ding_marl", "sweep", *words, "--ray", "--out", "out"],
            cwd=tmp_path,
            env=os.environ | {"RAY_ADDRESS": head.address, "PYTHONPATH": path},
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def steps():
        return {
            file.parent: json.loads(file.read_text())["env_step"] for file in out.glob("*/*/summary.json")
        }

    def under_way():
        return {run: step for run, step in steps().items() if 0 < step < 3200}

    process = start()
    try:
        wait_until(lambda: list(steps().values()).count(3200) >= 2, process)
        pause.touch()
        wait_until(lambda: len(under_way()) == 2, process)
        os.killpg(process.pid, signal.SIGINT)
        assert "Run it again" in process.communicate(timeout=120)[1] and process.returncode == 130
        stopped, before = under_way(), {run: load_metrics(run) for run in steps()}
        assert len(stopped) == 2 and all(before[run][-1]["env_step"] == step for run, step in stopped.items())
        assert len(set(log.read_text().split())) == 2
        finished = {run: (run / "train.log").stat().st_mtime_ns for run, n in steps().items() if n == 3200}

        process = start()
        wait_until(lambda: all(steps()[run] > step for run, step in stopped.items()), process)
        (tmp_path / "logged.py").unlink()  # from here on, nodes have only what they are sent
        (tmp_path / "neighbour.py").unlink()
        second.kill()
        pause.unlink()
        errors = process.communicate(timeout=600)[1]
    finally:
        process.kill()
    assert process.returncode == 0 and f"Finished before: {len(finished)}." in errors, errors
    assert "lost its process or node" in errors and (out / "report.html").exists() and len(steps()) == 6
    assert finished == {run: (run / "train.log").stat().st_mtime_ns for run in finished}
    for run in steps():
        rows = load_metrics(run)
        assert rows[: len(before.get(run, []))] == before.get(run, [])  # timings too, so none began again
        assert [row["env_step"] for row in rows] == list(range(64, 3201, 64))
        assert len(list((run / "tensorboard").iterdir())) == 1
