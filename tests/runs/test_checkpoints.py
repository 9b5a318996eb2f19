"""The checkpoint files: damage, failed writes, and the formats of earlier releases."""

import errno
import os
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from ding_marl import ConfigError, RunError, load_actor, resume, serial_pipeline
from ding_marl.runs import checkpoint, outages
from tests.helpers import brief, same_weights
from tests.runs.released import FORMAT_1, check_opens_whole
from tests.runs.systems import Clock

GAME = {"env.env_id": "games/two_step", "checkpoint.every_seconds": 0, "max_env_step": 192}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return serial_pipeline(brief("qmix", GAME), out_dir=tmp_path_factory.mktemp("trained")).run_dir


@pytest.fixture
def run(trained, tmp_path):
    return Path(shutil.copytree(trained, tmp_path / "run"))


def contents(folder):
    return {path.name: path.read_bytes() for path in (folder / "ckpt").iterdir()}


def flip_a_bit(data):
    return data[:-2000] + bytes([data[-2000] ^ 1]) + data[-1999:]


DAMAGE = {
    "torn": lambda data: data[: len(data) // 2],
    "empty": lambda data: b"",
    "bit": flip_a_bit,
    "index": lambda data: data.replace(b'\\"env_step\\": 192', b'\\"env_step\\": 193'),
    "pickle": lambda data: pickle.dumps({"model": 1}),
    "foreign": lambda data: safetensors.numpy.save({"weight": np.zeros(3)}),
}


def test_values_come_back_as_they_went_in(tmp_path):
    state = {
        "a": [np.arange(6).reshape(2, 3).T, np.array(1.5), np.zeros((0, 2), bool)],
        "b": {"c": 2**100, "d": None, "e": "é"},
    }
    checkpoint.write_checkpoint(tmp_path / "file", state)
    loaded = checkpoint.read_checkpoint(tmp_path / "file")
    np.testing.assert_equal(loaded, state)
    assert [(array.shape, array.dtype) for array in loaded["a"]] == [
        (array.shape, array.dtype) for array in state["a"]
    ]
    with pytest.raises(RunError, match="'b/c' cannot be saved"):
        checkpoint.write_checkpoint(tmp_path / "file", {"b": {"c": object()}})


def test_disk_use_is_three_files(trained):
    assert sorted(contents(trained)) == ["best.safetensors", "latest.safetensors", "previous.safetensors"]


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_is_named_and_the_checkpoint_before_is_used(run, trained, capsys, kind):
    latest, good = run / "ckpt/latest.safetensors", contents(run)["previous.safetensors"]
    latest.write_bytes(DAMAGE[kind](latest.read_bytes()))
    policy = resume(run)
    assert "latest.safetensors" in capsys.readouterr().err
    assert same_weights(policy.acting, load_actor(trained, "latest").network)
    assert contents(run)["previous.safetensors"] == good


def test_with_no_whole_checkpoint_nothing_is_touched(cli, run):
    for file in (run / "ckpt").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    before = contents(run)
    for words in (["resume", run], ["eval", run]):
        result = cli(*words)
        assert result.status == 2 and "previous.safetensors' is damaged" in result.err
    assert contents(run) == before


def test_a_damaged_best_has_a_copy(run, trained):
    best = run / "ckpt/best.safetensors"
    best.write_bytes(flip_a_bit(best.read_bytes()))
    assert same_weights(load_actor(run).network, load_actor(trained).network)


def test_a_newer_format_is_refused_and_not_replaced(run, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", checkpoint.FORMAT_VERSION + 1)
        checkpoint.write_checkpoint(run / "ckpt/latest.safetensors", {})
    before = contents(run)
    with pytest.raises(ConfigError, match="Upgrade ding-marl"):
        resume(run, 1000)
    assert contents(run) == before


def test_a_full_disk_is_named_and_the_last_checkpoint_stays(cli, run, monkeypatch):
    save = safetensors.numpy.save_file

    def fill_up(arrays, path, metadata):
        if "latest" not in path.name:
            return save(arrays, path, metadata)
        path.write_bytes(b"half a checkpoint")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(run)
    monkeypatch.setattr(safetensors.numpy, "save_file", fill_up)
    monkeypatch.setattr(outages, "time", Clock())
    result = cli("resume", run, "--max-env-step", 1000)
    assert result.status == 1 and "No space left" in result.err.splitlines()[-1]
    assert contents(run).keys() == before.keys()
    assert contents(run)["latest.safetensors"] == before["latest.safetensors"]


def test_a_read_only_run_can_be_loaded_but_not_resumed(cli, run, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: mode != os.W_OK)  # permissions would not bind root
    assert cli("eval", run, "--episodes", 1).status == 0
    result = cli("resume", run, "--max-env-step", 1000)
    assert result.status == 2 and "read-only" in result.err


def test_load_actor_runs_no_code_that_the_folder_names(tmp_path):
    (tmp_path / "hook.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    serial_pipeline(
        brief("vdn", GAME | {"import_names": [str(tmp_path / "hook.py")]}), out_dir=tmp_path / "run"
    )
    (tmp_path / "ran").unlink()
    (tmp_path / "hook.py").write_text((tmp_path / "hook.py").read_text() + "\n")  # so that it would run again
    load_actor(tmp_path / "run")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", sorted({run.name for run in FORMAT_1.iterdir()} - {"ray", "own_logger"}))
def test_a_format_1_run_opens_whole(tmp_path, name):
    check_opens_whole(name, tmp_path)


def test_a_format_1_run_with_a_stage_called_logger_opens_whole(tmp_path):
    """The release gave this stage the key of the built-in logger."""

    class Logger:
        def __call__(self, ctx):
            self.calls = ctx.metrics["calls"] = self.calls + 1

        def state_dict(self):
            return {"calls": self.calls}

        def load_state_dict(self, state):
            self.calls = state["calls"]

    check_opens_whole("own_logger", tmp_path, [Logger()])


def test_a_large_replay_is_mapped_not_read(run, monkeypatch):
    read = checkpoint.read_checkpoint(run / "ckpt/latest.safetensors")
    monkeypatch.setattr(checkpoint, "_MAPPED_FROM", 100)
    mapped = checkpoint.read_checkpoint(run / "ckpt/latest.safetensors")
    assert isinstance(mapped["stages"]["Learner"]["replay"]["rows"][0], np.memmap)
    np.testing.assert_equal(mapped, read)


def test_anothers_tensorboard_events_are_not_replaced(tmp_path):
    (tmp_path / "tensorboard").mkdir()
    (tmp_path / "tensorboard/events.out.tfevents.1").touch()
    with pytest.raises(ConfigError, match="already exists"):
        serial_pipeline(brief("vdn", GAME), out_dir=tmp_path)


MISFITS = {
    "a stage": lambda state: state["stages"].pop("Learner"),
    "an array of the replay": lambda state: state["stages"]["Learner"]["replay"]["rows"].pop(),
    "an array's shape": lambda state: state["stages"]["Collector"]["runner"]["arrays"].__setitem__(
        -1, np.zeros(1)
    ),
    "an optimiser": lambda state: state["policy"]["optimizers"].clear(),
    "a counter": lambda state: state["policy"].pop("copied_at"),
    "an unknown part": lambda state: state["policy"].update(multiplier=1),
}


@pytest.mark.parametrize("kind", MISFITS)
def test_a_checkpoint_that_lacks_or_adds_state_is_refused_and_kept(run, kind):
    state = checkpoint.read_checkpoint(run / "ckpt/latest.safetensors")
    MISFITS[kind](state)
    checkpoint.write_checkpoint(run / "ckpt/latest.safetensors", state)
    before = contents(run)
    with pytest.raises(ConfigError, match="does not fit this run"):
        resume(run, 1000)
    assert contents(run) == before
