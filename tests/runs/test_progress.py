"""What a run shows of its pace and its returns."""

import types

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

from ding_marl import Trainer
from ding_marl.middleware import Context
from ding_marl.middleware.progress import ProgressDisplay
from ding_marl.training import trainer as trainer_module
from tests.runs.small import GAME, at


def test_the_line_has_the_step_and_the_latest_return(capsys):
    display, ctx = ProgressDisplay(4000), Context(None)
    display.start(ctx)
    for ctx.env_step, returns in [(500, [0.0]), (1000, [9.0, 11.0])]:
        ctx.episodes = types.SimpleNamespace(returns=np.array(returns))
        ctx.wall_seconds += 10
        display(ctx)
    line = capsys.readouterr().err.splitlines()[-1]
    assert line == "step 1,000/4,000  return 10  eval -  50 steps/s  0:01:00 left"


def test_compiling_is_not_training_time(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(trainer_module, "time", types.SimpleNamespace(perf_counter=lambda: now[0]))
    monkeypatch.setattr("numba.core.event.timer", lambda: now[0])

    def compile_and_work():
        with global_compiler_lock:
            now[0] += 40
        now[0] += 2

    with Trainer(GAME, stages=[at(64, compile_and_work)], out_dir=tmp_path) as trainer:
        ctx = trainer.step()
    assert (ctx.wall_seconds, ctx.compile_seconds, sum(ctx.stage_seconds.values())) == (2, 40, 2)
