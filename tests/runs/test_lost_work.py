"""Folders that lack files, crashed, were moved, or are opened by someone else."""

import os
import shutil
import stat
import sys
from pathlib import Path

import pytest

from ding_marl import ConfigError, evaluate, load_actor, report, resume, serial_pipeline
from ding_marl.runs import checkpoint, outages
from tests import tasks
from tests.helpers import same_weights
from tests.runs.small import GAME, Crash, at, crash, game, summary, untimed
from tests.runs.systems import Clock

SELDOM_SAVED = {"checkpoint.every_seconds": 1e9}
OWN_ENV = {"env.env_id": None}


def remove(run, *names):
    for name in names:
        (run / f"ckpt/{name}.safetensors").unlink()


def paying(offset):
    """An environment in which every team scores 5 + 10 * offset."""

    def make():
        env = tasks.Constant()
        env.offset = offset
        return env

    return make


def test_without_the_latest_checkpoint_the_step_that_is_used_is_said(cli, finished):
    """Case N7."""
    remove(finished, "latest")
    for words in (["eval", finished, "--which", "latest"], ["resume", finished]):
        result = cli(*words)
        assert result.status == 0 and "latest.safetensors' is missing" in result.err
        assert "from step 256" in result.err


def test_untrained_weights_never_stand_in_silently(tmp_path, capsys):
    """Case N7. The checkpoint before the last is that of the start."""
    serial_pipeline(game(SELDOM_SAVED), out_dir=tmp_path)
    remove(tmp_path, "latest", "best")
    assert load_actor(tmp_path).env_step == 0
    assert "from step 0, before any training" in capsys.readouterr().err


def test_a_best_team_alone_can_be_played_and_started_from(finished, tmp_path, capsys):
    """Case N7."""
    best = load_actor(finished)
    remove(finished, "latest", "previous")
    assert same_weights(load_actor(finished, "latest").network, best.network)
    assert f"best team, from step {best.env_step}" in capsys.readouterr().err
    with pytest.raises(ConfigError, match=f"from step {best.env_step}, is whole.*init_from"):
        resume(finished, 1000)
    settings = {"init_from": finished, "policy.learn.learning_starts": 1000}
    new = serial_pipeline(game(settings), 1, max_env_step=64, out_dir=tmp_path / "new")
    assert same_weights(new.acting.network, best.network.network)
    assert f"best team, of step {best.env_step}" in capsys.readouterr().err


@pytest.mark.parametrize("released", [False, True])
def test_a_best_team_from_after_the_checkpoint_survives_a_resume(tmp_path, capsys, released):
    """Case N7. The resumed run ends before it can find that team again."""
    settings = game(SELDOM_SAVED | {"env.env_id": None, "policy.learn.update_per_collect": 20})
    with pytest.raises(Crash):
        serial_pipeline(settings, env_fn=tasks.Task, stages=[at(320, crash)], out_dir=tmp_path)
    best, file = load_actor(tmp_path), tmp_path / "ckpt/best.safetensors"
    if released:
        checkpoint.write_checkpoint(file, checkpoint.read_checkpoint(file, ["header", "team"]))
    resume(tmp_path, 64, env_fn=tasks.Task)
    said, facts = capsys.readouterr().err, summary(tmp_path)
    assert f"later, from step {best.env_step}, and is kept" in said and "has changed" not in said
    assert same_weights(load_actor(tmp_path).network, best.network)
    assert facts["best_eval_step"] == best.env_step > 64
    assert facts["final_eval_return"] < facts["best_eval_return"]
    assert facts["best_eval_return"] == evaluate(best, tasks.Task, 2, facts["eval_seed"]).mean_return


def test_a_new_best_at_the_step_of_a_kept_one_replaces_its_weights(tmp_path):
    settings = game(SELDOM_SAVED | OWN_ENV)
    with pytest.raises(Crash):
        serial_pipeline(settings, env_fn=paying(0), stages=[at(128, crash)], out_dir=tmp_path)
    old = load_actor(tmp_path)
    new = resume(tmp_path, 64, env_fn=paying(1))
    assert not same_weights(new.acting, old.network)
    assert same_weights(load_actor(tmp_path).network, new.acting)


@pytest.mark.parametrize("share", [None, 0.5])
def test_a_best_from_before_the_environment_changed_is_scored_again(tmp_path, capsys, share):
    """Case N7."""
    settings = game(OWN_ENV | {"policy.eval.share": share})
    serial_pipeline(settings, env_fn=paying(1), max_env_step=64, out_dir=tmp_path)
    resume(tmp_path, 192, env_fn=paying(0))
    assert capsys.readouterr().err.count("step 64, scored 15 before the resume and 5 now") == 1
    assert (summary(tmp_path)["best_eval_return"], load_actor(tmp_path).env_step) == (5, 192)


def test_scoring_the_best_again_changes_nothing_in_an_unchanged_run(tmp_path, capsys):
    """Continuous actions would show any rounding, and the share any step that was charged."""
    settings = game(
        {
            "env.env_id": "mpe/simple_spread",
            "env.kwargs": {"continuous_actions": True, "max_cycles": 8},
            "env.n_evaluator_episode": None,
            "policy.type": "maddpg",
            "policy.eval.share": 0.5,
        }
    )
    whole, cut = tmp_path / "whole", tmp_path / "cut"
    serial_pipeline(settings, out_dir=whole)
    with pytest.raises(Crash):
        serial_pipeline(settings, stages=[at(192, crash)], out_dir=cut)
    resume(cut)
    assert "has changed" not in capsys.readouterr().err and untimed(cut) == untimed(whole)
    states = [checkpoint.read_checkpoint(run / "ckpt/latest.safetensors") for run in (whole, cut)]
    assert states[0]["stages"]["Evaluator"] == states[1]["stages"]["Evaluator"]
    assert same_weights(load_actor(cut).network, load_actor(whole).network)


@pytest.mark.skipif(sys.platform == "win32", reason="has no umask")
@pytest.mark.parametrize(("umask", "mode"), [(0o002, 0o664), (0o027, 0o640)])
def test_a_runs_files_follow_the_umask(tmp_path, umask, mode):
    """Case N8."""
    before = os.umask(umask)
    try:
        serial_pipeline(GAME, max_env_step=64, out_dir=tmp_path)
    finally:
        os.umask(before)
    files = [file for file in tmp_path.rglob("*") if file.is_file() and file.name != ".lock"]
    assert [stat.S_IMODE(file.stat().st_mode) for file in files] == [mode] * 7


def test_a_checkpoint_that_may_not_be_read_is_not_called_damaged(cli, finished, monkeypatch):
    """Case N8. Real permissions would not bind root."""

    def private(path, *arguments, **options):
        if path.suffix == ".safetensors":
            raise PermissionError(13, "Permission denied")
        return real_open(path, *arguments, **options)

    real_open = Path.open
    monkeypatch.setattr(Path, "open", private)
    monkeypatch.setattr(outages, "time", Clock())
    result = cli("eval", finished)
    assert result.status == 2 and "Ask its owner" in result.err and "damaged" not in result.err


def test_a_resume_removes_what_a_kill_left_and_nothing_else(finished):
    """Case N8."""
    (finished / "ckpt/.notes").touch()
    before = set(finished.rglob(".*"))
    for name in ("ckpt/.tmpA1b2C3", "ckpt/.previous.safetensors.part", ".metrics.jsonl.part"):
        (finished / name).write_bytes(b"half")
    resume(finished)
    assert set(finished.rglob(".*")) == before


def test_a_crash_is_recorded_and_not_ranked_until_it_is_resumed(finished, tmp_path, capsys):
    """Case N9."""
    run = tmp_path / "crashed"
    with pytest.raises(Crash):
        serial_pipeline(game(SELDOM_SAVED | {"policy.type": "vdn"}), stages=[at(192, crash)], out_dir=run)
    facts = summary(run)
    assert (facts["env_step"], facts["stop_reason"]) == (192, None)
    assert facts["error"] == "Crashed with Crash: the licence server has gone"
    result = report([finished, run])
    assert [row["env_step"] for row in result.table] == [320]
    assert "crashed at step 192" in capsys.readouterr().err
    with pytest.raises(ConfigError, match="crashed at step 192"):
        report([run])
    resume(run)
    assert "error" not in summary(run) and len(report([finished, run]).table) == 2


@pytest.fixture
def moved(tmp_path):
    """A run whose environment, hook and data have moved from `old` to `new`."""
    old = tmp_path / "old"
    old.mkdir()
    (old / "offset.txt").write_text("1")
    (old / "hook.py").write_text("import sys; print('hook runs', file=sys.stderr)")
    (old / "env.py").write_text(
        "from pathlib import Path\nfrom tests.tasks import Task\n"
        "def make(data): return Task(scale=0, offset=float(Path(data).read_text()))\n"
    )
    settings = {
        "env.env_id": f"{old / 'env.py'}:make",
        "env.kwargs.data": str(old / "offset.txt"),
        "import_names": [str(old / "hook.py")],
    }
    serial_pipeline(game(settings), max_env_step=64, out_dir=old / "run")
    return Path(shutil.move(old, tmp_path / "new")) / "run"


@pytest.mark.parametrize("words", [["eval"], ["resume", "--max-env-step", 128]])
def test_a_moved_run_names_its_code_first_and_honours_mended_paths(cli, moved, tmp_path, words):
    """Case N11."""
    old, new, config = tmp_path / "old", tmp_path / "new", moved / "config.yaml"
    result = cli(words[0], moved, *words[1:])
    assert result.status == 2 and f"mend '{config}'" in result.err
    config.write_text(config.read_text().replace(str(old), str(new)))
    result = cli(words[0], moved, *words[1:])
    named = f"will now run: {new / 'hook.py'}, {new / 'env.py'}:make."
    assert result.status == 0 and result.err.index(named) < result.err.index("hook runs")
    assert "the same data, moved" in result.err
    assert load_actor(moved).env_options.kwargs == {"data": str(new / "offset.txt")}


def test_eval_says_when_it_ignores_an_edit_or_a_broken_config(cli, finished):
    config = finished / "config.yaml"
    config.write_text(config.read_text().replace("time_limit: null", "time_limit: 1"))
    assert "env.time_limit: 1, but the run's own None is used" in cli("eval", finished).err
    config.write_text("env: [")
    result = cli("eval", finished)
    assert result.status == 0 and "Using the config in the checkpoint" in result.err
