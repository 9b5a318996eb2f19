"""The oldest packages and the newest Python that the project allows, and a Python that is too old."""

import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import ROOT

NEWEST_PYTHON = "3.14"  # PettingZoo and numba allow no later one


def run(*words, **options):
    done = subprocess.run([*map(str, words)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-4000:]
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("python", "resolution", "exports"),
    [("3.11", "lowest-direct", False), ("3.11", "lowest-direct", True), (NEWEST_PYTHON, "highest", True)],
)
def test_a_fresh_install_trains_resumes_exports_and_reports(tmp_path, python, resolution, exports):
    """The extra `export` raises PyTorch's floor, so the floors are tried with it and without.

    On Linux this downloads PyTorch with CUDA, unless UV_TORCH_BACKEND is cpu.
    """
    uv, venv = [sys.executable, "-m", "uv"], tmp_path / "venv"
    if subprocess.run([*uv, "venv", "--no-project", "--python", python, venv]).returncode:
        pytest.skip(f"uv can neither find nor download Python {python}")
    program = venv / ("Scripts" if os.name == "nt" else "bin") / "ding-marl"
    env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def ding_marl(*words):
        return run(program, *words, cwd=tmp_path, env=env)

    try:
        install = [*uv, "pip", "install", "--python", venv]
        extras = [*["--extra", "export"] * exports, "--extra", "report", "--extra", "video"]
        run(*install, "--resolution", resolution, "-r", ROOT / "pyproject.toml", *extras)
        run(*install, "--no-deps", ROOT)
        shutil.copy(ROOT / "docs" / "examples" / "corridor.py", tmp_path)
        assert "check-env" in ding_marl("--help")
        ding_marl("check-env", "corridor.py:Corridor")
        for policy in ("qmix", "happo"):
            ding_marl(
                "train",
                "--env",
                "corridor.py:Corridor",
                "--policy",
                policy,
                "--max-env-step",
                2048,
                "--out",
                policy,
            )
            ding_marl("resume", policy, "--max-env-step", 4096)
            summary = json.loads((tmp_path / policy / "summary.json").read_text())
            assert summary["env_step"] >= 4096 and summary["train_iter"] > 0
            if exports:
                assert "differ by at most" in ding_marl("export", policy, f"{policy}.onnx")
        ding_marl(
            "eval", "--actor", "random", "--env", "mpe/simple_spread", "--episodes", 1, "--video", "team.mp4"
        )
        ding_marl("report", "qmix", "happo", "--out", "report.html")
        assert (tmp_path / "team.mp4").stat().st_size and (tmp_path / "report.html").stat().st_size
    finally:
        shutil.rmtree(venv)  # gigabytes, which pytest would keep


@pytest.mark.skipif(shutil.which("make") is None or os.name == "nt", reason="needs make and a shell")
def test_make_names_a_python_that_is_too_old_and_builds_nothing(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import platform, sys\nsys.version_info = (3, 9, 6)\nplatform.python_version = lambda: '3.9.6'"
    )
    words = ["make", "demo", f"PYTHON={sys.executable}", f"VENV={tmp_path / 'venv'}"]
    done = subprocess.run(
        words, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(tmp_path)}, capture_output=True, text=True
    )
    assert done.returncode and "is Python 3.9.6, and ding-marl needs 3.11" in done.stderr
    assert not (tmp_path / "venv").exists()
