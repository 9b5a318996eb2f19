"""Continuing a run."""

import json
import shutil
import signal
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from ding_marl import ConfigError, Interrupted, Trainer, load_actor, load_metrics, resume, serial_pipeline
from ding_marl.config.options import flatten
from ding_marl.runs.checkpoint import read_checkpoint
from dizoo.benchmarks import kills
from tests import tasks
from tests.helpers import GLIDING, brief, command, same_weights
from tests.runs.small import Crash, at, crash, game, untimed

SPREAD = {
    "env.env_id": "mpe/simple_spread",
    "policy.eval.every_steps": 192,
    "log.every_steps": 128,
    "max_env_step": 768,
}
RUNS = {
    "prioritized": brief(
        "qmix",
        SPREAD
        | {
            "policy.other.replay_buffer": dict(type="prioritized", replay_buffer_size=150),
            "policy.collect.unroll_len": 10,
            "policy.last_action": True,
            "policy.learn.target_update_steps": 256,
            "policy.learn.optimizer": "rmsprop",
        },
    ),
    "recurrent_happo": brief(
        "happo",
        SPREAD
        | {"policy.model.lstm_type": "lstm", "policy.learn.batch_size": 32, "policy.critic": "per_agent"},
    ),
    "shared_noise": brief(
        "happo", SPREAD | {"policy.collect.shared_noise_steps": 500, "policy.critic": "local"}
    ),
    "correlated_noise": brief("mappo", SPREAD | GLIDING | {"policy.collect.noise_correlation": 0.5}),
    "icm": brief("qmix", SPREAD | {"reward_model": dict(type="icm", decay=500)}),
    "rnd": brief(
        "ippo", SPREAD | {"env.env_id": "sparse/switch_door", "reward_model": dict(type="rnd", scope="team")}
    ),
    "episodes": brief(
        "iql", SPREAD | {"env.env_id": "games/two_step", "policy.collect": dict(n_sample=None, n_episode=32)}
    ),
}


def assert_same_state(first, second, keys=("policy", "stages", "global_rng")):
    states = [
        dict(flatten(read_checkpoint(folder / "ckpt" / "latest.safetensors", keys)))
        for folder in (first, second)
    ]
    np.testing.assert_equal(
        *({key: value for key, value in state.items() if "Logger" not in key} for state in states)
    )


@pytest.mark.parametrize("name", RUNS)
def test_an_interrupted_run_ends_bit_for_bit_as_an_uninterrupted_one(tmp_path, name):
    serial_pipeline(RUNS[name], out_dir=tmp_path / "whole")
    with pytest.raises(Interrupted):
        serial_pipeline(
            RUNS[name], stages=[at(448, lambda: signal.raise_signal(signal.SIGINT))], out_dir=tmp_path / "cut"
        )
    assert json.loads((tmp_path / "cut" / "summary.json").read_text())["env_step"] == 448
    moved = (tmp_path / "cut").rename(tmp_path / "moved élsewhere")
    resume(moved)
    assert_same_state(tmp_path / "whole", moved)
    assert untimed(tmp_path / "whole") == untimed(moved)
    assert same_weights(load_actor(tmp_path / "whole").network, load_actor(moved).network)


@pytest.mark.parametrize("name", ["icm", "recurrent_happo"])
def test_n_steps_and_n_more_equal_two_n(tmp_path, name):
    """Case R3."""
    serial_pipeline(RUNS[name], out_dir=tmp_path / "whole")
    serial_pipeline(RUNS[name], max_env_step=384, out_dir=tmp_path / "halves")
    resume(tmp_path / "halves", 768)
    assert_same_state(tmp_path / "whole", tmp_path / "halves")


def test_rows_written_after_the_last_checkpoint_are_not_duplicated(tmp_path):
    with pytest.raises(Crash):
        serial_pipeline(RUNS["icm"], stages=[at(576, crash)], out_dir=tmp_path)
    assert len(load_metrics(tmp_path)) > 2
    with (tmp_path / "metrics.jsonl").open("a") as file:
        file.write('{"env_step": 57')
    resume(tmp_path)
    steps = [128, 192, 256, 384, 512, 576, 640, 768]
    assert [row["env_step"] for row in load_metrics(tmp_path)] == steps
    assert [
        event.step
        for event in EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("progress/train_iter")
    ] == steps


def test_a_larger_budget_moves_no_schedule(cli, tmp_path):
    serial_pipeline(
        brief("mappo", SPREAD | {"policy.learn.anneal": True}), max_env_step=128, out_dir=tmp_path / "run"
    )
    assert "has finished" in cli("resume", "run").err
    assert "already at step 128" in cli("resume", "run", "--max-env-step", 64).err
    result = cli("resume", "run", "--max-env-step", 256)
    assert result.status == 0 and "256 steps" in result.out and "until step 128" in result.err
    assert all(
        line in (tmp_path / "run/config.yaml").read_text()
        for line in ("anneal_steps: 128", "max_env_step: 256")
    )


@pytest.mark.parametrize(
    ("every_steps", "evaluated"), [(None, [64, 192, 320]), (64, [64, 128, 192, 256, 320])]
)
def test_default_intervals_follow_a_larger_budget(tmp_path, every_steps, evaluated):
    serial_pipeline(game({"policy.eval.every_steps": every_steps}), max_env_step=64, out_dir=tmp_path)
    with Trainer.resume(tmp_path, 20 * 160) as trainer:
        while trainer.step().env_step < 320:
            pass
    assert [row["env_step"] for row in load_metrics(tmp_path) if "eval/returns" in row] == evaluated


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"policy.type": "vdn"}, "It had policy.type=qmix (here vdn). Use the same"),
        ({"policy.model.hidden_size_list": [8]}, "(here [8]). Use the same"),
    ],
)
def test_weights_that_do_not_fit_are_explained_by_the_key_that_differs(finished, tmp_path, settings, words):
    with pytest.raises(ConfigError) as refusal:
        serial_pipeline(game(settings | {"init_from": finished}), out_dir=tmp_path / "new")
    assert words in str(refusal.value) and "state_dict" not in str(refusal.value)


def test_other_environments_restart_their_episodes_and_say_so(tmp_path, capsys):
    serial_pipeline(
        brief("ippo", {"policy.collect.n_sample": 12}), env_fn=tasks.Nim, max_env_step=24, out_dir=tmp_path
    )
    clocks = []
    resume(
        tmp_path,
        48,
        env_fn=tasks.Nim,
        stages=[lambda ctx: clocks.append(ctx.rollout.observed.clock[0].tolist())],
    )
    assert clocks[0] == [0] * 4 and len(clocks) == 2
    assert "running episodes restart" in capsys.readouterr().err


def test_a_stage_of_ones_own_keeps_its_state(tmp_path):
    class Count:
        calls = 0

        def __call__(self, ctx):
            self.calls += 1
            ctx.metrics["calls"] = self.calls

        def state_dict(self):
            return {"calls": self.calls}

        def load_state_dict(self, state):
            self.calls = state["calls"]

    serial_pipeline(brief("vdn"), env_fn=tasks.Task, stages=[Count()], max_env_step=128, out_dir=tmp_path)
    resume(tmp_path, 192, env_fn=tasks.Task, stages=[Count()])
    assert [row["calls"] for row in load_metrics(tmp_path)] == [1, 2, 3]


@pytest.mark.parametrize("at_first", [True, False])
def test_a_stage_named_logger_can_be_left_out_or_added(tmp_path, at_first):
    class Logger:
        def __call__(self, ctx):
            pass

        def state_dict(self):
            return {}

        def load_state_dict(self, state):
            pass

    first, later = ([Logger()], []) if at_first else ([], [Logger()])
    serial_pipeline(brief("vdn"), env_fn=tasks.Task, stages=first, max_env_step=128, out_dir=tmp_path)
    resume(tmp_path, 192, env_fn=tasks.Task, stages=later)
    assert [row["env_step"] for row in load_metrics(tmp_path)] == [64, 128, 192]


def test_a_new_run_can_start_from_anothers_weights(tmp_path):
    old = serial_pipeline(brief("qmix", SPREAD), max_env_step=128, out_dir=tmp_path / "old")
    settings = SPREAD | {"init_from": tmp_path / "old", "policy.learn.learning_starts": 1000}
    new = serial_pipeline(brief("qmix", settings), 1, max_env_step=64, out_dir=tmp_path / "new")
    assert new.env_step == 64 and same_weights(old.online, new.online)
    with pytest.raises(ConfigError, match="do not fit"):
        serial_pipeline(brief("mappo", SPREAD | {"init_from": tmp_path / "old"}), out_dir=tmp_path / "other")


def test_weights_for_agents_in_another_order_get_a_note(tmp_path, capsys):
    class Reversed(tasks.Task):
        possible_agents = ["b", "a"]

    serial_pipeline(brief("happo"), env_fn=tasks.Task, max_env_step=64, out_dir=tmp_path / "old")
    for task in (tasks.Task, Reversed):
        settings = brief("happo", {"init_from": tmp_path / "old"})
        serial_pipeline(settings, env_fn=task, max_env_step=64, out_dir=tmp_path / task.__name__)
        assert ("by position" in capsys.readouterr().err) == (task is Reversed)


def test_a_changed_environment_or_config_is_refused_and_nothing_is_touched(tmp_path):
    serial_pipeline(brief("mappo"), env_fn=tasks.Task, max_env_step=64, out_dir=tmp_path)
    before = (tmp_path / "ckpt/latest.safetensors").read_bytes()
    with pytest.raises(ConfigError, match=r"Box\(3\).*Box\(4\)"):
        resume(tmp_path, 128, env_fn=tasks.Lock)
    with pytest.raises(ConfigError, match="changed since the checkpoint"):
        resume(tmp_path, 128, env_fn=tasks.Mortal)
    config = tmp_path / "config.yaml"
    config.write_text(config.read_text().replace("clip_ratio: 0.2", "clip_ratio: 0.3"))
    with pytest.raises(ConfigError, match="clip_ratio: 0.3"):
        resume(tmp_path, 128, env_fn=tasks.Task)
    assert (tmp_path / "ckpt/latest.safetensors").read_bytes() == before


def test_a_second_signal_quits_at_once(tmp_path):
    def twice():
        signal.raise_signal(signal.SIGINT)
        signal.raise_signal(signal.SIGINT)

    before = signal.getsignal(signal.SIGINT)
    with pytest.raises(Interrupted, match="at once"):
        serial_pipeline(RUNS["icm"], stages=[at(128, twice)], out_dir=tmp_path)
    assert load_actor(tmp_path, "latest").env_step == 0
    assert signal.getsignal(signal.SIGINT) is before


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_and_sets_the_status_and_a_live_run_is_locked(tmp_path, number):
    words = [
        "train",
        "two_step_qmix",
        "--max-env-step",
        "1e9",
        "policy.eval.every_steps=256",
        "--out",
        tmp_path,
    ]
    with subprocess.Popen(
        [sys.executable, "-m", "ding_marl", *words], stderr=subprocess.PIPE, text=True
    ) as process:
        try:
            next(line for line in process.stderr if line.startswith("step "))
            with pytest.raises(ConfigError, match="Another process"):
                resume(tmp_path)
        finally:
            process.send_signal(number)
        assert "ding-marl resume" in process.stderr.read().splitlines()[-1]
    assert process.returncode == 128 + number
    assert load_actor(tmp_path, "latest").env_step >= 256


def test_a_run_survives_sigkill(tmp_path):
    assert kills.survives(tmp_path, kills=3, seed=0).identical


def test_memory_is_flat_once_the_replay_is_full(tmp_path):
    """Case R2, for what Python and NumPy hold."""
    held = {}

    def measure(ctx):
        held[ctx.env_step] = tracemalloc.get_traced_memory()[0]

    settings = {
        "policy.other.replay_buffer.replay_buffer_size": 6400,
        "env.collector_env_num": 128,
        "policy.collect.n_sample": 3200,
        "policy.eval.every_steps": 0,
        "log.every_steps": 3200,
    }
    serial_pipeline(brief("qmix", SPREAD | settings), max_env_step=1, out_dir=tmp_path / "imports")
    tracemalloc.start()
    try:
        serial_pipeline(
            brief("qmix", SPREAD | settings), stages=[measure], max_env_step=64000, out_dir=tmp_path / "run"
        )
    finally:
        tracemalloc.stop()
    assert held[64000] < 1.05 * held[6400]


@pytest.mark.slow
def test_the_command_resumes_from_another_folder(tmp_path):
    shutil.copy(tasks.__file__, tmp_path / "my env.py")
    words = ["--env", "my env.py:Task", "--policy", "vdn", "--max-env-step", 128, "--out", "run"]
    assert command("train", *words, cwd=tmp_path).returncode == 0
    assert resume(tmp_path / "run", 256).env_step == 256
