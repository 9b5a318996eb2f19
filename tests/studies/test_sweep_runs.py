"""Sweeps that train, in real processes. Each process takes seconds to start, so there are few."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from ding_marl import ConfigError, load_metrics, sweep
from ding_marl.cli import main
from ding_marl.config.imports import load_module
from ding_marl.runs.folder import RunFolder
from tests.helpers import brief

DOCS = Path(__file__).parents[2] / "docs"
SMALL = {
    "policy": {"type": "mappo", "collect": {"n_sample": 80}},
    "env": {"n_evaluator_episode": 2},
    "plan": False,
}

# While the file `slow` exists a run crawls, so that a signal is sure to find it training.
FAULTY = f"""
import os, sys, time
sys.path.append({str(DOCS / "examples")!r})
from study_crews import Crews

class Faulty(Crews):
    def __init__(self, fault=None):
        super().__init__()
        self.fault, self.creaked = fault, False

    def step(self, actions):
        if not self.creaked and "pytest" not in sys.modules:  # only in a run's own process
            self.creaked = True
            print("note: The crane creaks.", file=sys.stderr)
        if self.fault == "raise" and not os.path.exists("mended"):
            raise ValueError("the crane fell over")
        if self.fault == "crash":
            os._exit(9)
        if os.path.exists("slow"):
            time.sleep(0.005)
        return super().step(actions)
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """The command line, in this process and a new folder. Gives the status and both outputs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["ding-marl", *words])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def faulty(tmp_path):
    """The start of a sweep's command."""
    (tmp_path / "faulty.py").write_text(FAULTY)
    (tmp_path / "small.json").write_text(json.dumps(SMALL))
    return ["sweep", "small.json", "--env", "faulty.py:Faulty", "--out", "out"]


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


def docs_block(language):
    page = (DOCS / "studies.md").read_text("utf-8")
    block = re.search(f"```{language}\n(.*?)```", page, re.DOTALL)[1]
    for full, tiny in (("10240", "200"), ("0-4", "0"), ("range(5)", "[0]"), ("1000", "10"), (", 3e-3", "")):
        block = block.replace(full, tiny)
    return block


@pytest.mark.slow
def test_the_three_commands_of_the_docs(command):
    shutil.copy(DOCS / "examples" / "study_crews.py", ".")
    results = [command(*shlex.split(line)[1:]) for line in docs_block("sh").splitlines()]
    assert [status for status, _, _ in results] == [0, 0, 0], results
    table = {line.split()[1]: line.split()[3] for line in results[1][1].splitlines()[2:6]}
    folders = {name: f"{name}/seed-0" for name in ("qmix", "mappo", "happo")} | {"Dispatcher": "rule"}
    assert {name: float(score) for name, score in table.items()} == {
        name: pytest.approx(summary(f"runs/crews/{folder}")["final_eval_return"], abs=1e-3)
        for name, folder in folders.items()
    }
    assert "Dispatcher" in Path("runs/crews/report.html").read_text("utf-8")
    assert "HAPPO" in results[2][1] and Path("runs/crews.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.slow
def test_the_script_of_the_docs_with_its_classes_in_main_and_no_matplotlib(tmp_path):
    parts = [
        "import sys; sys.modules['matplotlib'] = None",
        (DOCS / "examples" / "study_crews.py").read_text(),
        "from ding_marl.model.mixers import VDNMixer\nfrom ding_marl.registry import MIXER_REGISTRY",
        "@MIXER_REGISTRY.register('mine')\nclass Mine(VDNMixer): pass",
        docs_block("python")
        .replace("from study_crews import Crews", "")
        .replace('"qmix"', '"qmix", "mixer": {"type": "mine"}'),
    ]
    (tmp_path / "script.py").write_text("\n".join(parts))
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[2].split()[:3] == ["1", "qmix", "1"]
    assert done.stdout.splitlines()[-1] == "5.0"
    assert "ding-marl[report]" in done.stderr and "Then: ding-marl report" in done.stderr
    assert not (tmp_path / "runs" / "rates" / "report.html").exists()


@pytest.mark.slow
def test_a_failure_spares_the_rest_and_a_rerun_does_only_what_is_left(command, faulty, monkeypatch):
    words = [*faulty, "env.kwargs.fault=raise,null", "--jobs", "2", "--max-env-step", "160"]
    status, out, err = command(*words)
    bad, good = Path("out/small_fault=raise/seed-0"), Path("out/small_fault=null/seed-0")
    assert status == 1
    assert "the crane fell over" in err and err.splitlines()[-1].startswith("error: 1 of 2 runs failed")
    assert "final IQM" in out and f"Failed: {bad}" in out and Path("out/report.html").exists()
    assert "Traceback" in (bad / "train.log").read_text()
    assert err.count("note: The crane creaks.") == 1  # both runs said it
    saved = (good / "ckpt" / "latest.safetensors").stat().st_mtime_ns

    Path("mended").touch()
    status, _, err = command(*words)
    assert status == 0 and "Finished before: 1. To train: 1." in err
    assert summary(bad)["stop_reason"] == "max_env_step"
    assert (good / "ckpt" / "latest.safetensors").stat().st_mtime_ns == saved

    status, _, err = command(*words, "policy.learn.learning_rate=0.5")
    assert status == 2 and "learning_rate=0.001, but this sweep asks for 0.5" in err
    status, _, err = command(*words, "policy.eval.every_steps=7")
    assert status == 2 and "but this sweep asks for 7" in err
    status, _, err = command(*words, "import_names=[json]")
    assert status == 2 and "trained with import_names=" in err
    status, _, err = command(*words[:-1], "80")
    assert status == 2 and "max_env_step=160, but this sweep asks for 80" in err
    with pytest.raises(ConfigError, match="trained with no `model`"):
        grid = {"env.env_id": "faulty.py:Faulty", "env.kwargs.fault": ["raise", None]}
        sweep("small.json", grid, out_dir="out", max_env_step=160, model=print)
    with RunFolder("out").locked():
        assert "Another process" in command(*words)[2]

    shutil.rmtree(good / "ckpt")
    assert command(*words, "checkpoint.every_seconds=5")[0] == 0
    asked = []
    monkeypatch.setattr("ding_marl.studies.sweep.api.train_locally", lambda runs, *_: asked.extend(runs))
    assert "has no checkpoint" in command(*words[:-1], "320")[2]
    shutil.rmtree(good)
    command(*words[:-1], "320")
    assert [(run.path, run.config.max_env_step) for run in asked] == [(bad, 320), (good, 320)]


@pytest.mark.slow
def test_a_crash_is_reported_and_a_larger_budget_continues(command, faulty):
    status, out, err = command(*faulty, "env.kwargs.fault=crash", "--max-env-step", "80")
    assert status == 1 and "exited with status 9" in err and "final IQM" not in out
    shutil.rmtree("out")
    assert command(*faulty, "--max-env-step", "80")[0] == 0
    before = load_metrics("out/small/seed-0")
    assert command(*faulty, "--max-env-step", "160")[0] == 0
    first, second = load_metrics("out/small/seed-0")
    assert [first] == before and second["env_step"] == 160


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals")
@pytest.mark.parametrize(
    ("send", "number", "status"),
    [
        ("killpg", "SIGINT", 130),  # Ctrl-C reaches the whole group
        ("kill", "SIGTERM", 143),
        ("killpg", "SIGTERM", 143),
        ("kill", "SIGKILL", -9),
    ],
)
def test_an_interrupted_sweep_saves_leaves_no_process_and_finishes_on_a_rerun(
    command, faulty, send, number, status
):
    words, run = [*faulty, "--max-env-step", "1600"], Path("out/small/seed-0")
    Path("slow").touch()
    process = subprocess.Popen([sys.executable, "-m", "ding_marl", *words], start_new_session=True)
    try:
        deadline = time.monotonic() + 120
        while not ((run / "metrics.jsonl").exists() and load_metrics(run)):
            assert process.poll() is None and time.monotonic() < deadline
            time.sleep(0.05)
        children = psutil.Process(process.pid).children(recursive=True)
        getattr(os, send)(process.pid, getattr(signal, number))
        assert process.wait(60) == status
    finally:
        process.kill()
    if number == "SIGKILL":
        while any(child.is_running() and child.status() != psutil.STATUS_ZOMBIE for child in children):
            assert time.monotonic() < deadline
            time.sleep(0.05)
    else:
        assert children and not any(child.is_running() for child in children)
    stopped, before = summary(run), load_metrics(run)
    assert stopped["stop_reason"] is None and 0 < before[-1]["env_step"] <= stopped["env_step"] < 1600

    Path("slow").unlink()
    assert command(*words)[0] == 0
    after = load_metrics(run)
    assert after[: len(before)] == before  # timings too, so it did not start again
    assert [row["env_step"] for row in after] == list(range(80, 1601, 80))


@pytest.mark.slow
def test_a_file_that_was_loaded_and_then_broken_spoils_no_later_sweep(tmp_path):
    draft = tmp_path / "draft.py"
    draft.write_text("main_config = {}")
    load_module(str(draft))
    draft.write_text("main_config = {")
    values = brief("vdn", {"env.env_id": "games/two_step", "max_env_step": 64})
    sweep([values], seeds=[0], out_dir=tmp_path / "out")
    assert json.loads(next(tmp_path.rglob("summary.json")).read_text())["env_step"] == 64
