"""Starting, joining and leaving Ray, and what is refused before that."""

import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from ray_tasks import living, wait_until

from ding_marl import load_metrics
from ding_marl.distributed import cluster
from tests.helpers import ROOT

TRAIN = ["train", "--env", "mpe/simple_spread", "--policy", "mappo", "--out", "run"]
SWEEP = ["sweep", "--env", "mpe/simple_spread", "--policy", "mappo", "--out", "run"]
RAY = "collector.type=ray"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*TRAIN, "collector.worker_num=4"], "collector.type is not ray"),
        ([*TRAIN, RAY, "collector.worker_num=0"], "greater than or equal to 1"),
        ([*TRAIN, RAY, "collector.worker_num=17"], "share env.collector_env_num, which is 16"),
        ([*TRAIN, RAY, "policy.collect.n_episode=1"], "share policy.collect.n_episode"),
        ([*TRAIN, RAY, "collector.overlap=true"], "'mappo' is on-policy"),
        ([*TRAIN, RAY, "collector.worker_num=90000", "env.collector_env_num=90000"], "Ask for fewer"),
        ([*TRAIN, RAY, "collector.address=6379"], "collector.address"),
        ([*TRAIN, RAY, "collector.address=127.0.0.1"], "host:port"),
        ([*TRAIN, RAY, "collector.address=127.0.0.1:99999"], "host:port"),
        ([*SWEEP, "--trials", 3], "Add --ray"),
        ([*SWEEP, "policy.learn.learning_rate=0.1..0.2"], "add --ray --trials"),
        ([*SWEEP, "--ray", "--trials", 0], "1 or more"),
        ([*SWEEP, "--ray", "--trials", 3], "nothing to search"),
        ([*SWEEP, "--ray", "--trials", 3, "policy.learn.learning_rate=0.2..0.1"], "lower end first"),
        ([*SWEEP, "--ray", "--trials", 3, "policy.learn.learning_rate=log:0..0.1"], "above 0"),
        ([*SWEEP, "--ray", "--trials", 3, "policy.learn.learning_rate=0.1..0.2,0.5"], "among other values"),
        ([*SWEEP, "--ray", "--trials", 3, "policy.learn.discount_factor=0.5..1.5"], "discount_factor"),
        ([*SWEEP, "--ray", "--trials", 3, "max_env_step=10..20"], "cannot vary"),
    ],
)
def test_mistakes_are_refused_before_ray_starts(cli, words, message, monkeypatch):
    monkeypatch.delattr(cluster, "LocalNode")
    done = cli(*words)
    assert done.status == 2 and message in done.err and not Path("run").exists()


@pytest.mark.parametrize(
    ("missing", "words"),
    [
        ("ray", [*TRAIN, RAY]),
        ("ray", [*SWEEP, RAY]),
        ("ray.tune", [*SWEEP, "--ray"]),
        ("optuna", [*SWEEP, "--ray", "--trials", 2, "policy.learn.batch_size=8..64"]),
    ],
)
def test_a_missing_package_names_the_extra(cli, monkeypatch, missing, words):
    monkeypatch.setitem(sys.modules, missing, None)
    done = cli(*words)
    assert done.status == 2 and "ding-marl[ray]" in done.err


@pytest.mark.parametrize("listens", [False, True])
def test_a_closed_or_silent_port_is_an_error_and_no_hang(cli, monkeypatch, listens):
    monkeypatch.setattr(cluster, "_ANSWER_SECONDS", 3)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if listens:
            held.listen()
        address = f"127.0.0.1:{held.getsockname()[1]}"
        monkeypatch.setenv("RAY_ADDRESS", address)
        done = cli(*TRAIN, RAY)
        assert "not supported" in cli(*TRAIN, RAY, f"collector.address=ray://{address}").err
    assert done.status == 2 and f"Could not join the Ray cluster at '{address}'" in done.err
    assert ("no answer in 3 s" if listens else "refused") in done.err and not Path("run").exists()


def is_loopback(address):
    ip = ipaddress.ip_address(address.ip)
    return (getattr(ip, "ipv4_mapped", None) or ip).is_loopback


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("send", "number", "status"),
    [
        ("killpg", "SIGINT", 130),  # Ctrl-C reaches the whole group
        ("kill", "SIGTERM", 143),
        ("kill", "SIGKILL", -9),
    ],
)
def test_a_private_instance_keeps_to_loopback_and_ends_with_the_run(tmp_path, send, number, status):
    (tmp_path / "mine.py").write_text("from ray_tasks import Paced")
    words = ["--env", "mine.py:Paced", "--policy", "mappo", "--out", "run", "log.every_steps=1"]
    words += [RAY, "collector.worker_num=1", "collector.placement_timeout=120", "policy.collect.n_sample=32"]
    run, path = tmp_path / "run", os.pathsep.join([str(ROOT), str(Path(__file__).parent)])
    process = subprocess.Popen(
        [sys.executable, "-m", "ding_marl", "train", *words],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": path},
        start_new_session=True,
    )
    try:
        wait_until(lambda: (run / "metrics.jsonl").exists() and load_metrics(run), process)
        children = psutil.Process(process.pid).children(recursive=True)
        commands = [child.cmdline() for child in children]
        sockets = [each for one in [psutil.Process(process.pid), *children] for each in one.net_connections()]
        getattr(os, send)(process.pid, getattr(signal, number))
        assert process.wait(120) == status
    finally:
        process.kill()
    programs = {Path(word).name for command in commands for word in command[:3]}
    assert {"raylet", "gcs_server"} <= programs and not {"dashboard.py", "monitor.py"} & programs
    assert any(each.status == psutil.CONN_LISTEN for each in sockets)
    assert all(is_loopback(end) for each in sockets for end in (each.laddr, each.raddr) if end)
    temp_dir = next(word for command in commands for word in command if word.startswith("--temp_dir="))
    if number == "SIGKILL":
        wait_until(lambda: not living(children))
    else:
        assert json.loads((run / "summary.json").read_text())["env_step"] == load_metrics(run)[-1]["env_step"]
    assert not living(children) and not Path(temp_dir.partition("=")[2]).exists()
