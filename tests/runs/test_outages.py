"""Runs whose terminal, disk or display fails, and runs under Windows' rules for files."""

import contextlib
import io
import mmap
import os
import signal
import subprocess
import sys
import tempfile

import numpy as np
import pytest
import tensorboardX.record_writer
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ding_marl import Interrupted, RunError, Trainer, load_actor, load_metrics, resume, serial_pipeline
from ding_marl.envs.managers import shared
from ding_marl.middleware.progress import ProgressDisplay
from ding_marl.runs import checkpoint, outages
from tests import tasks
from tests.helpers import ROOT, same_weights
from tests.runs.small import GAME, Crash, at, crash, game, summary, untimed
from tests.runs.systems import Clock, follow_windows_rules, no_file_beyond

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals and limits")
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
STEPS = [64, 128, 192, 256, 320]


class Chatty(tasks.Task):
    def step(self, actions):
        print("stepping", flush=True)
        return super().step(actions)


def event_steps(run):
    return [
        event.step
        for event in EventAccumulator(str(run / "tensorboard")).Reload().Scalars("progress/train_iter")
    ]


@posix
@pytest.mark.parametrize("name", ["SIGINT", pytest.param("SIGHUP", marks=pytest.mark.slow)])
def test_a_run_is_saved_when_its_reader_dies_with_the_signal(tmp_path, name):
    """Case N5: Ctrl-C under `2>&1 | tee log`, and a terminal that closes."""
    (tmp_path / "env.py").write_text(
        "from tests.tasks import Task\n"
        "class Chatty(Task):\n"
        "    def step(self, actions):\n"
        "        print('stepping', flush=True)\n"
        "        return super().step(actions)\n"
    )
    words = ["--env", f"{tmp_path}/env.py:Chatty", "--policy", "vdn", "--out", tmp_path / "run"]
    with subprocess.Popen(
        [sys.executable, "-m", "ding_marl", "train", *words, "policy.eval.every_steps=64"],
        cwd=ROOT,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    ) as process:
        try:
            next(line for line in process.stdout if line.startswith(b"step "))
        finally:
            process.stdout.close()
            process.send_signal(getattr(signal, name))
    assert process.returncode == 128 + getattr(signal, name)
    assert load_actor(tmp_path / "run", "latest").env_step == summary(tmp_path / "run")["env_step"] > 0


@posix
@pytest.mark.parametrize("names", [["SIGINT"], ["SIGBREAK"], ["SIGHUP", "SIGHUP", "SIGTERM"]])
def test_each_stop_signal_saves_a_script_whose_output_has_gone(tmp_path, monkeypatch, names):
    """Case N5. The environment prints after the signal, and so does the display."""
    monkeypatch.setattr(signal, "SIGBREAK", signal.SIGUSR1, raising=False)

    def close_terminal():
        os.close(reader)
        for name in names:
            signal.raise_signal(getattr(signal, name))

    reader, writer = os.pipe()
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup
    with (
        os.fdopen(writer, "w") as pipe,
        contextlib.redirect_stdout(pipe),
        contextlib.redirect_stderr(pipe),
        Trainer(game({"log.quiet": False}), env_fn=Chatty, out_dir=tmp_path) as trainer,
    ):
        trainer.stages.insert_before("collector", at(64, close_terminal))
        with pytest.raises(Interrupted, match="saved at step 128"):
            trainer.run()
    signal.signal(signal.SIGHUP, before)
    assert load_actor(tmp_path, "latest").env_step == 128


@posix
def test_a_run_under_nohup_ignores_a_hang_up(tmp_path):
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        serial_pipeline(GAME, stages=[at(64, lambda: signal.raise_signal(signal.SIGHUP))], out_dir=tmp_path)
    finally:
        signal.signal(signal.SIGHUP, before)
    assert summary(tmp_path)["env_step"] == 320


@pytest.mark.parametrize(
    ("owner", "name", "words"),
    [
        (ProgressDisplay, "start", "display failed"),
        (ProgressDisplay, "__call__", "display failed"),
        (ProgressDisplay, "finish", "display failed"),
        (tensorboardX.record_writer, "masked_crc32c", "tensorboardX failed"),
    ],
)
def test_a_display_or_tensorboard_that_fails_is_named_and_left(
    tmp_path, undisturbed, monkeypatch, capsys, owner, name, words
):
    monkeypatch.setattr(owner, name, lambda *_: crash())
    serial_pipeline(game({"log.quiet": False}), out_dir=tmp_path)
    assert capsys.readouterr().err.count(words) == 1
    assert untimed(tmp_path) == untimed(undisturbed)


def test_a_metric_that_is_no_number_is_named_and_left_out(tmp_path, undisturbed, capsys):
    odd = {"phase": "early", "each": np.zeros(2)}
    serial_pipeline(GAME, stages=[lambda ctx: ctx.metrics.update(odd)], out_dir=tmp_path)
    assert capsys.readouterr().err.count("not one number") == 2
    assert untimed(tmp_path) == untimed(undisturbed)


def test_a_tracker_that_fails_at_the_end_does_not_cost_the_save(tmp_path):
    class Tracker:
        def __call__(self, ctx):
            pass

        def finish(self, ctx):
            crash()

    with pytest.raises(Crash):
        serial_pipeline(game({"checkpoint.every_seconds": 1e9}), stages=[Tracker()], out_dir=tmp_path)
    assert load_actor(tmp_path, "latest").env_step == load_metrics(tmp_path)[-1]["env_step"] == 320


@posix
def test_a_run_outlasts_a_full_disk_and_loses_no_row(tmp_path, undisturbed, capsys):
    """Case N6. The disk fills in the middle of a row."""
    with Trainer(GAME, out_dir=tmp_path) as trainer:
        trainer.step()
        with no_file_beyond((tmp_path / "metrics.jsonl").stat().st_size + 20):
            trainer.step()
            trainer.step()
        assert load_actor(tmp_path, "latest").env_step == 64
        trainer.step()
        assert load_actor(tmp_path, "latest").env_step == 256
        trainer.run()
    said = capsys.readouterr().err
    for what in ("checkpoints", "the metrics", "TensorBoard's events"):
        assert said.count(f"keep trying to write {what}") == said.count(f"Writing {what} works again") == 1
    assert untimed(tmp_path) == untimed(undisturbed) and event_steps(tmp_path) == STEPS
    assert same_weights(load_actor(tmp_path).network, load_actor(undisturbed).network)
    assert len(list((tmp_path / "ckpt").iterdir())) == 3


@posix
@pytest.mark.parametrize("full_seconds", [12, 1000])
def test_the_last_save_waits_for_the_disk_but_not_for_ever(tmp_path, monkeypatch, capsys, full_seconds):
    """Case N6."""
    with contextlib.ExitStack() as disk:
        clock = Clock(lambda now: disk.close() if now >= full_seconds else None)
        monkeypatch.setattr(outages, "time", clock)
        fill = at(320, lambda: disk.enter_context(no_file_beyond(10)))
        with contextlib.nullcontext() if full_seconds == 12 else pytest.raises(RunError, match="intact"):
            serial_pipeline(GAME, stages=[fill], out_dir=tmp_path)
    assert "Trying again for 30 s" in capsys.readouterr().err
    saved = load_actor(tmp_path, "latest").env_step
    assert (clock.now, saved) == ((12, 320) if full_seconds == 12 else (30, 256))
    assert load_metrics(tmp_path)[-1]["env_step"] == saved


def test_rows_that_a_locked_file_could_not_take_are_written_by_a_resume(
    tmp_path, undisturbed, monkeypatch, capsys
):
    """A spreadsheet on Windows keeps writers out of the file that it shows."""

    def locked(file, mode="r", *arguments, **options):
        if str(file).endswith("metrics.jsonl") and "r" not in mode:
            raise PermissionError(13, "Permission denied")
        return real_open(file, mode, *arguments, **options)

    real_open = io.open
    serial_pipeline(GAME, stages=[at(192, lambda: monkeypatch.setattr(io, "open", locked))], out_dir=tmp_path)
    monkeypatch.undo()
    assert "lacks its last 3 rows" in capsys.readouterr().err and len(load_metrics(tmp_path)) == 2
    resume(tmp_path)
    assert untimed(tmp_path) == untimed(undisturbed) and event_steps(tmp_path) == STEPS


@linux
@pytest.mark.parametrize("name", ["latest", "previous", "best"])
def test_on_windows_a_checkpoint_that_is_held_delays_its_save(tmp_path, monkeypatch, capsys, name):
    """Case N6. A scanner holds it for a moment, and then a reader does for a whole iteration."""
    follow_windows_rules(monkeypatch)
    with Trainer(game({"env.env_id": None}), env_fn=tasks.Constant, out_dir=tmp_path) as trainer:
        trainer.step()  # in this task every evaluation ties, and so makes a new best
        file = tmp_path / f"ckpt/{name}.safetensors"
        with file.open("rb") as held:
            monkeypatch.setattr(outages, "time", Clock(lambda now: now > 0.1 and held.close()))
            trainer.step()
            assert held.closed and "Could not write" not in capsys.readouterr().err
        with file.open("rb"):
            trainer.step()
        assert "being used by another process. Training goes on" in capsys.readouterr().err
        assert load_actor(tmp_path, "latest").env_step == (192 if name == "best" else 128)
        trainer.step()
        assert load_actor(tmp_path, "latest").env_step == load_actor(tmp_path).env_step == 256


@linux
def test_on_windows_resumes_hold_no_file_and_add_no_carriage_return(
    tmp_path, undisturbed, monkeypatch, capsys
):
    follow_windows_rules(monkeypatch)
    monkeypatch.setattr(checkpoint, "_MAPPED_FROM", 2)
    monkeypatch.setattr(outages, "time", clock := Clock())
    serial_pipeline(GAME, max_env_step=64, out_dir=tmp_path)
    actor = load_actor(tmp_path, "latest")
    with (tmp_path / "metrics.jsonl").open():  # as a report does
        resume(tmp_path, 192)
    resume(tmp_path, 320)
    assert (clock.now, actor.env_step) == (0, 64) and "Could not" not in capsys.readouterr().err
    assert b"\r" not in (tmp_path / "metrics.jsonl").read_bytes()
    assert untimed(tmp_path) == untimed(undisturbed)


def test_rows_that_the_release_wrote_on_windows_are_kept(finished, undisturbed):
    file = finished / "metrics.jsonl"
    file.write_bytes(file.read_bytes().replace(b"\n", b"\r\r\n"))
    resume(finished, 384)
    assert untimed(finished)[:-1] == untimed(undisturbed) and event_steps(finished) == [*STEPS, 384]


def test_on_windows_the_workers_share_memory_that_has_no_file(tmp_path, monkeypatch):
    def by_name(descriptor, size, tagname):
        assert descriptor == -1
        return named.setdefault((tagname, size), bytearray(size))

    named, record = {}, (np.arange(3.0), np.zeros((2, 2), bool))
    monkeypatch.setattr(shared, "_NAMED", True)
    monkeypatch.setattr(mmap, "mmap", by_name)
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **_: pytest.fail("it could not be removed"))
    with shared.block(record) as (name, ours), shared.block(record) as (_, another_runs):
        shared.attach(name, record)[0][1] = 7
        assert (ours[0].tolist(), another_runs[0].tolist()) == ([0, 7, 2], [0, 1, 2])
