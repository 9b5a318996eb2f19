"""Copies that cannot be open together, and steps that never return."""

import signal
import threading
import time

import numpy as np
import pytest

from ding_marl import ConfigError, resume
from ding_marl.envs import clashes, watchdog
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.source import EnvSource
from ding_marl.errors import EnvError
from tests.envs import heavy, toys
from tests.envs.harness import command, same, train, weights
from tests.envs.test_env_restarts import check_steps
from tests.envs.test_env_workers import no_worker_is_left, workers  # noqa: F401

interrupts = pytest.mark.skipif(not hasattr(signal, "SIGVTALRM"), reason="needs POSIX signals")


@pytest.fixture(autouse=True)
def probing(monkeypatch, probe):
    monkeypatch.setattr(clashes, "probe", probe)


def probe(env_fn, **options):
    return clashes.find_clash(EnvSource(EnvOptions.parse(options), env_fn))


@pytest.mark.parametrize(
    "how, keys, reason",
    [
        ("shares", None, "stepping one changes the episode of another"),
        ("refuses", workers(1), "opening a second failed with RuntimeError: the engine is taken"),
    ],
)
def test_copies_that_clash_train_in_processes_of_their_own(tmp_path, capsys, monkeypatch, how, keys, reason):
    """Case S2."""
    run = train(tmp_path, heavy.Embedded, copies=2, keys=keys, kwargs=dict(how=how))
    assert (run.rollouts[0].steps.team_reward == 1).all() and run.last_row["eval/returns"] == [4]
    err = capsys.readouterr().err
    assert reason in err and "Each of the 3 gets a process" in err
    assert "process_per_copy: true" in (run.policy.run_dir / "config.yaml").read_text()
    if keys is None:
        monkeypatch.setattr(clashes, "probe", None)  # the run remembers
        resume(run.policy.run_dir, 24, env_fn=heavy.Embedded)
        assert run.last_row["env_step"] == 24 and run.last_row["train/mean_return"] == 4


@pytest.mark.parametrize("how, reason", [("hangs", "gave no answer"), ("dies", "exited with status 9")])
@pytest.mark.slow
def test_the_probe_survives_what_it_finds(monkeypatch, how, reason):
    """Case S2."""
    monkeypatch.setattr(clashes, "_LEAST_PATIENCE", 2)
    clash = probe(heavy.Embedded, kwargs=dict(how=how))
    assert reason in clash.reason and not clash.between_processes


def test_the_user_may_decide(tmp_path):
    together = {"env_manager.process_per_copy": False}
    assert not train(tmp_path, heavy.Embedded, copies=2, keys=together).steps.team_reward.all()
    with pytest.raises(ConfigError, match="(?s)engine is taken.*process_per_copy=true.*env.copy_arg"):
        train(tmp_path, heavy.Embedded, keys=together, kwargs=dict(how="refuses"))


@pytest.mark.slow
def test_check_env_warns_of_a_clash(capsys):
    """Case S2."""
    status, out, _ = command(capsys, "check-env", f"{heavy.__file__}:Embedded", "--seconds", 300)
    assert status == 0 and "clash in one process: stepping one" in out


@pytest.mark.slow
def test_copies_that_need_numbers_are_told_from_those_that_need_processes(tmp_path):
    """Case S3."""
    (seats := tmp_path / "seats").mkdir()
    with pytest.raises(ConfigError, match="even in separate processes.*FileExistsError.*copy_arg.*_num=0"):
        train(tmp_path, heavy.Licensed, kwargs=dict(folder=str(seats)))
    assert probe(heavy.Licensed, kwargs=dict(folder=str(seats)), copy_arg="port") is None
    assert not list(seats.iterdir())


@pytest.mark.parametrize("env_fn", [heavy.seeding_the_global_generator, heavy.repeating_by_luck])
def test_loose_seeding_is_no_clash(env_fn):
    assert probe(env_fn) is None


def test_a_crash_that_does_not_come_again_is_no_clash(tmp_path):
    def flaky():
        (tmp_path / str(made := len(list(tmp_path.iterdir())))).touch()
        return toys.Scripted(length=3 // (made != 2))  # the probe's second copy

    assert probe(flaky) is None and len(list(tmp_path.iterdir())) == 5


def test_the_probe_leaves_no_trace_in_a_run(tmp_path):
    def gambler():
        return toys.Scripted(reward=lambda env, agent: np.random.random())

    probed, plain = (
        train(tmp_path, gambler, keys={"env_manager.process_per_copy": each}) for each in (None, False)
    )
    assert same(probed.rollouts, plain.rollouts) and same(weights(probed.policy), weights(plain.policy))


def test_a_probe_that_cannot_be_made_says_so(tmp_path, capsys):
    lock = threading.Lock()
    train(tmp_path, lambda: lock and toys.Single())
    assert "not checked, because the factory cannot be sent" in capsys.readouterr().err
    with pytest.raises(clashes.Unsure, match="a single copy in another process failed with OSError: no fuel"):
        probe(toys.faulty, kwargs=dict(how="raise"))
    with pytest.raises(clashes.Unsure, match="time ran out"):
        clashes.find_clash(EnvSource(EnvOptions.parse({"kwargs": {"how": "block"}}), toys.faulty), 0)


UNPROBED = {"env_manager.process_per_copy": False}


@pytest.mark.parametrize("batched", [False, True])
def test_a_stuck_step_is_noted_and_waited_for(tmp_path, monkeypatch, batched):
    notes = []
    monkeypatch.setattr(watchdog, "NOTICE_SECONDS", 0.3)
    monkeypatch.setattr(watchdog, "notice", notes.append)

    class Dawdler(toys.Counters if batched else toys.Single):
        def step(self, *arguments):
            deadline = time.monotonic() + 60
            while not notes and time.monotonic() < deadline:
                time.sleep(0.01)
            return super().step(*arguments)

    assert train(tmp_path, Dawdler, keys=UNPROBED).last_row["env_step"] == 6
    assert "may be stuck" in notes[0] and f'{__file__}", line' in notes[0]


@interrupts
def test_a_step_past_its_limit_ends_the_run(tmp_path):
    handler = signal.getsignal(signal.SIGVTALRM)
    with pytest.raises(EnvError, match=r"step 2 .* is stuck: no answer in 1 s \(.*toys.py.*step_timeout"):
        train(
            tmp_path, toys.faulty, kwargs=dict(how="block"), keys=UNPROBED | {"env_manager.step_timeout": 1}
        )
    assert signal.getsignal(signal.SIGVTALRM) == handler


@pytest.mark.parametrize("manager", [pytest.param("base", marks=interrupts), "subprocess"])
def test_a_stuck_copy_is_rebuilt(tmp_path, capsys, manager):
    keys = UNPROBED | {"env_manager": dict(type=manager, step_timeout=1, max_restarts=20)}
    run = train(tmp_path, lambda: heavy.Fragile("block", 7, 3), steps=16, keys=keys)
    assert check_steps(run.rollouts[0]).any() and "is stuck" in capsys.readouterr().err
