"""Case N10: a run that cannot fit is refused before it trains, and the refusal's advice can be followed."""

import re
import subprocess
import sys

import pytest
from torch import nn

from ding_marl import ConfigError, Trainer, serial_pipeline
from ding_marl.config.files import parse_yaml
from ding_marl.machine import MEMORY_VARIABLE
from ding_marl.training import memory
from tests import tasks
from tests.helpers import ROOT, brief, config, same_weights

MIB = 2**20
AT_ONCE = {"policy.learn.learning_starts": 0, "policy.learn.update_per_collect": 1}


@pytest.fixture
def free(monkeypatch):
    return lambda mib: monkeypatch.setenv(MEMORY_VARIABLE, str(mib / 1024))


def crowd(policy, agents, settings=None):
    task = {"env.env_id": "tests.tasks:Crowd", "env.kwargs.agents": agents, "env.n_evaluator_episode": 1}
    return config(policy, task | {"policy.eval.every_steps": 0, "threads": 1} | (settings or {}))


def refusal(values, folder, **arguments):
    with pytest.raises(ConfigError, match="memory (that )?is free") as error:
        Trainer(values, out_dir=folder / "refused", **arguments).close()  # which would not yet have trained
    assert not (folder / "refused").exists()
    return str(error.value)


def advised(message):
    return {key: parse_yaml(value) for key, value in re.findall(r"(\w+\.[\w.]+)=(\w+)", message)}


def test_coma_with_300_agents_is_refused(free, tmp_path):
    """Its critic's input alone is 1,024 steps x 300 agents x 3,370 numbers, or 3.9 GiB."""
    free(4096)
    message = refusal(crowd("coma", 300), tmp_path)
    assert 3.9 < float(re.search(r"about ([\d.]+) GiB", message)[1]) < 10
    assert "policy.collect.n_sample" in advised(message)


@pytest.mark.parametrize(
    ("policy", "settings", "key"),
    [
        ("coma", {}, "policy.collect.n_sample"),
        ("mappo", {"policy.collect.n_episode": 500, "env.time_limit": 8}, "policy.collect.n_episode"),
        ("pqn", {"policy.collect.n_sample": 4096, "env.collector_env_num": 2048}, "env.collector_env_num"),
        ("qmix", AT_ONCE | {"policy.learn.batch_size": 10**6}, "policy.learn.batch_size"),
        ("masac", AT_ONCE, "policy.other.replay_buffer.replay_buffer_size"),
    ],
)
def test_the_advised_settings_train(free, tmp_path, policy, settings, key):
    free(16)
    advice = advised(refusal(crowd(policy, 20, settings), tmp_path))
    assert key in advice
    with Trainer(crowd(policy, 20, settings | advice), max_train_iter=1, out_dir=tmp_path) as trainer:
        trainer.run()
    assert trainer.ctx.train_iter > 0


@pytest.mark.parametrize("width", [4000, 10**9])
def test_wide_networks_are_refused_before_they_are_filled(free, tmp_path, width):
    free(64)
    model = {"model": lambda spec: nn.Sequential(nn.Linear(width, width), nn.Linear(width, 5))}
    assert "Lower the widths" in refusal(crowd("mappo", 2), tmp_path, **model)


def test_a_model_of_the_users_is_measured(free, tmp_path):
    class Swelling(nn.Linear):  # few weights, and large activations
        def forward(self, rows):
            return super().forward(rows)[..., None].repeat_interleave(5000, -1).tanh().mean(-1)

    free(64)
    Trainer(crowd("mappo", 4), model=lambda spec: nn.Linear(5, 5), out_dir=tmp_path / "plain").close()
    assert advised(refusal(crowd("mappo", 4), tmp_path, model=lambda spec: Swelling(5, 5)))


def test_a_resume_with_little_memory_loses_nothing_and_offers_a_way_on(free, tmp_path):
    run = serial_pipeline(crowd("qmix", 20, AT_ONCE), max_env_step=128, out_dir=tmp_path / "run").run_dir
    before = {path: path.read_bytes() for path in run.rglob("*.safetensors")}
    free(16)
    with pytest.raises(ConfigError, match="A resume cannot change that.*init_from") as error:
        Trainer.resume(run, 256)
    assert {path: path.read_bytes() for path in run.rglob("*.safetensors")} == before
    settings = AT_ONCE | advised(str(error.value)) | {"init_from": str(run)}
    assert serial_pipeline(crowd("qmix", 20, settings), max_env_step=128, out_dir=tmp_path / "next").env_step
    free(1024)
    assert Trainer.resume(run, 256).run().env_step == 256


@pytest.mark.parametrize("policy", ["happo", "qmix", "masac"])
def test_measuring_changes_nothing_that_is_learned(monkeypatch, tmp_path, capsys, policy):
    def train(name):
        return serial_pipeline(brief(policy), env_fn=tasks.Mortal, max_env_step=64, out_dir=tmp_path / name)

    unmeasured = train("unmeasured")
    monkeypatch.setattr(memory, "_SLACK", 10**12)
    assert same_weights(train("measured").modules, unmeasured.modules)
    assert "Could not tell" not in capsys.readouterr().err


def test_a_policy_that_cannot_be_measured_is_said_to_be(monkeypatch, tmp_path, capsys):
    class Unique(nn.Linear):
        def __deepcopy__(self, _):
            raise TypeError("there can be only one")

    monkeypatch.setattr(memory, "_SLACK", 10**12)
    Trainer(crowd("mappo", 2), model=Unique(5, 5), out_dir=tmp_path).close()
    assert "Could not tell whether an update fits in memory: TypeError" in capsys.readouterr().err


PEAK = """
import re, sys
from pathlib import Path
from ding_marl import Trainer

def status(name):
    return 1024 * int(re.search(name + r":\\s+(\\d+)", Path("/proc/self/status").read_text())[1])

small, large = eval(sys.argv[1])
Trainer(small, max_train_iter=1, out_dir="small").run()  # loads the libraries and the kernels
before = status("VmRSS")
Trainer(large, max_train_iter=1, out_dir="large").run()
print(status("VmHWM") - before)
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("policy", "agents", "settings"),
    [
        ("coma", 80, {}),
        ("mappo", 300, {}),
        ("qmix", 100, AT_ONCE | {"env.time_limit": 8, "policy.learn.batch_size": 2000}),
    ],
)
def test_the_advised_run_really_fits(free, monkeypatch, tmp_path, policy, agents, settings):
    free(400)
    advice = advised(refusal(crowd(policy, agents, settings), tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    runs = repr((crowd(policy, 2, settings), crowd(policy, agents, settings | advice)))
    grown = subprocess.check_output([sys.executable, "-c", PEAK, runs], cwd=tmp_path)
    assert 80 * MIB < int(grown.split()[-1]) < 400 * MIB
