"""DI-engine's own files, and RLlib's own test."""

import os
import subprocess
import sys
import zipfile

import pytest

from ding_marl import evaluate, load_actor, load_metrics, serial_pipeline
from ding_marl.config.files import parse_overrides
from ding_marl.training.config import load_config

pytestmark = pytest.mark.slow

THREE_AGENTS = {"qmix": 440_000, "mappo": 99_200, "happo": 195_200, "maddpg": 44_800, "masac": 36_800}
FIVE_AGENTS = {"vdn": 1_000_000, "wqmix": 1_000_000, "qtran": 86_000, "coma": 400_000}
BUDGETS = THREE_AGENTS | FIVE_AGENTS


@pytest.fixture(scope="module")
def their_file(tmp_path_factory):
    """From the wheel that DI_ENGINE_WHEEL names, or else from the package index. Nothing is installed."""
    folder = tmp_path_factory.mktemp("di_engine")
    if (wheel := os.environ.get("DI_ENGINE_WHEEL")) is None:
        download = ["download", "--no-deps", "--only-binary", ":all:", "-d", folder, "di-engine==0.5.3"]
        subprocess.run([sys.executable, "-m", "pip", *download], check=True, capture_output=True)
        (wheel,) = folder.glob("*.whl")
    with zipfile.ZipFile(wheel) as files:
        yield lambda name: files.extract(
            f"dizoo/petting_zoo/config/ptz_simple_spread_{name}_config.py", folder
        )


@pytest.mark.parametrize("name", BUDGETS)
def test_each_of_di_engines_files_trains_unchanged(cli, their_file, name):
    result = cli("train", their_file(name), "threads=1", "--max-env-step", 6400, "--out", "run")
    assert result.status == 0, result.err
    assert "reward scale" in result.err
    assert load_config("run/config.yaml").policy.type == name
    assert load_metrics("run")[-1]["train_iter"] > 0


@pytest.mark.parametrize("name", BUDGETS)
def test_it_improves_on_random(their_file, name, tmp_path):
    config = load_config(their_file(name), {"threads": 1})
    serial_pipeline(config.as_dict(), max_env_step=BUDGETS[name], out_dir=tmp_path)
    trained, random = (
        evaluate(actor, "mpe/simple_spread", 200, env_options={"kwargs": config.env.kwargs}).mean_return
        for actor in (load_actor(tmp_path, "latest"), "random")
    )
    assert trained > random + (3 if name in THREE_AGENTS else 100)


def test_rllibs_two_step_test(tmp_path):
    """A mean return of 8 while training, within 70,000 steps, with epsilon ending at 0."""

    def stop_at_eight(ctx):
        if ctx.env_step % 1000 == 0 and load_metrics(tmp_path)[-1].get("train/mean_return") == 8:
            ctx.stop()

    overrides = parse_overrides(["policy.other.eps.end=0", "log.every_steps=500"])
    serial_pipeline(
        load_config("two_step_qmix_rllib", overrides).as_dict(), stages=[stop_at_eight], out_dir=tmp_path
    )
    passed = [row["env_step"] for row in load_metrics(tmp_path) if row.get("train/mean_return") == 8]
    print(f"a mean return of 8 at step {passed[:1]}")
    assert passed and passed[0] <= 70_000
