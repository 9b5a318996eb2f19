"""The real program, in processes of its own."""

import json
import os
import subprocess
import sys
import tomllib

import pytest

from ding_marl import load_actor, load_metrics, serial_pipeline
from ding_marl.registry import CONFIG_REGISTRY
from tests.helpers import ROOT, brief, command, same_weights

MPE2 = "mpe2.simple_spread_v4:parallel_env"


def python(code, *arguments, cwd=ROOT):
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        cwd=cwd,
        capture_output=True,
        text=True,
        check=True,
    ).stdout


def test_help_does_not_import_torch():
    code = "import sys, atexit; atexit.register(lambda: print('torch' in sys.modules))"
    code += "; import ding_marl.__main__"
    output = python(code, "--help")
    assert "check-env" in output and output.endswith("False\n")


def test_the_version_is_the_projects(cli):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    assert cli("--version").out == f"ding-marl {project['version']}\n"


def test_list_shows_the_zoo_and_the_registries(cli):
    assert all(
        name in cli("list").out
        for name in ("spread_happo", "two_step_vdn", "havac", "ippo", "soft_q", "prioritized", "icm")
    )


@pytest.mark.slow
def test_the_hash_seed_changes_nothing(tmp_path):
    """Case R7, and what the program prints where."""
    words = [
        "--env",
        "tests.tasks:Nested",
        "--policy",
        "happo",
        "--max-env-step",
        "1e3",
        "env.n_evaluator_episode=2",
    ]
    for seed in "12":
        result = command("train", *words, "--out", tmp_path / seed, env=os.environ | {"PYTHONHASHSEED": seed})
        assert result.returncode == 0, result.stderr
    assert same_weights(load_actor(tmp_path / "1").network, load_actor(tmp_path / "2").network)
    assert result.stdout.splitlines()[-1] == str(tmp_path / "2")
    assert all(
        word in result.stderr for word in ("agents", "Discrete(3)", "state", "parameters", "steps/s", "left")
    )
    assert "\x1b" not in result.stderr


@pytest.mark.slow
def test_a_fresh_process_plays_as_the_evaluator_did(tmp_path):
    """Case R4: load, reset and act, with nothing else of the library."""
    serial_pipeline(
        brief("qmix", {"env.env_id": MPE2, "policy.last_action": True}), max_env_step=256, out_dir=tmp_path
    )
    code = """
import sys
from mpe2 import simple_spread_v4
from ding_marl import load_actor
from ding_marl.envs.episodes import episode_seeds
actor, env = load_actor(sys.argv[1]), simple_spread_v4.parallel_env()
for seed in episode_seeds(int(sys.argv[2]), 2).tolist():
    (observations, infos), total = env.reset(seed=seed), 0
    actor.reset()
    while env.agents:
        observations, rewards, _, _, infos = env.step(actor.act(observations, infos))
        total += sum(rewards.values())
    print(total)
"""
    returns = python(
        code, tmp_path, json.loads((tmp_path / "summary.json").read_text())["eval_seed"]
    ).split()[-2:]
    assert list(map(float, returns)) == pytest.approx(load_metrics(tmp_path)[-1]["eval/returns"])


@pytest.mark.slow
def test_a_zoo_config_runs_as_a_script(tmp_path):
    subprocess.run(
        [sys.executable, CONFIG_REGISTRY.get("two_step_vdn")], cwd=tmp_path, check=True, capture_output=True
    )
    result = command(
        "eval", "runs/two_step_vdn-1", "--which", "latest", "--json", "--episodes", 3, cwd=tmp_path
    )
    assert json.loads(result.stdout)["returns"] == [7, 7, 7]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_a_progress_bar(tmp_path):
    import pty

    ours, theirs = pty.openpty()
    words = [
        sys.executable,
        "-m",
        "ding_marl",
        "train",
        "two_step_vdn",
        "--max-env-step",
        "256",
        "--out",
        tmp_path,
    ]
    subprocess.run(
        words,
        stderr=theirs,
        stdout=subprocess.DEVNULL,
        check=True,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
    )
    shown = os.read(ours, 65536).decode(errors="replace")
    assert "━" in shown and "100%" in shown and "steps/s" in shown


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["wheel", "git"])
def test_an_installed_copy_trains_outside_the_checkout(tmp_path, kind):
    pip, source = [sys.executable, "-m", "pip"], f"git+{ROOT.as_uri()}"
    if kind == "wheel":
        subprocess.run([*pip, "wheel", "--no-deps", "-w", tmp_path, source], check=True, capture_output=True)
        (source,) = tmp_path.glob("*.whl")
    subprocess.run(
        [*pip, "install", "--no-deps", "--target", tmp_path / "site", source], check=True, capture_output=True
    )
    # With -S the checkout's editable install is not hooked in, while the dependencies are still found.
    path = os.pathsep.join(
        [str(tmp_path / "site"), *(folder for folder in sys.path if folder.endswith("site-packages"))]
    )
    words = [sys.executable, "-S", "-m", "ding_marl", "train", "spread_happo", "--max-env-step", "10000"]
    subprocess.run(
        words, cwd=tmp_path, env=os.environ | {"PYTHONPATH": path}, check=True, capture_output=True
    )
    assert load_actor(tmp_path / "runs" / "spread_happo-1").env_step >= 10000
    assert not (tmp_path / "site" / "dizoo" / "__init__.py").exists()
