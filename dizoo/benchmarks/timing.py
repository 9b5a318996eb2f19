"""One measurement of ding-marl or of a bare environment. `speed.py` runs each in a process of its own."""

import json
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ding_marl import serial_pipeline
from ding_marl.config.files import merge
from ding_marl.middleware import Context
from ding_marl.middleware.collector import Collector
from dizoo.benchmarks.workloads import WORKLOADS
from dizoo.mpe.envs.spread import SimpleSpread

_WARM_UP_STEPS = 3200
_COPIES = 128
# The workloads' state is the observations concatenated; mpe2's `state()` would compute them all again.
_REAL = dict(env=dict(env_id="mpe2.simple_spread_v4:parallel_env", global_state="observations"))


def train(
    seconds: float, workload: str, *changes: dict[str, Any], collecting_only: bool = False
) -> dict[str, float]:
    config = WORKLOADS[workload]
    for change in changes:
        config = merge(config, change)
    marks: list[tuple[float, int, int]] = []
    collecting = [0.0]
    collect = Collector.__call__

    def timed_collect(collector: Collector, ctx: Context) -> None:
        began = time.perf_counter()
        collect(collector, ctx)
        collecting[0] += time.perf_counter() - began

    def mark(ctx: Context) -> None:
        if ctx.env_step >= _WARM_UP_STEPS:
            marks.append(
                (collecting[0] if collecting_only else time.perf_counter(), ctx.env_step, ctx.train_iter)
            )
            if marks[-1][0] - marks[0][0] >= seconds:
                ctx.stop()

    Collector.__call__ = timed_collect  # type: ignore[method-assign, assignment]
    with tempfile.TemporaryDirectory() as folder:
        serial_pipeline(config, stages=[mark], out_dir=folder)
    elapsed, steps, updates = (last - first for first, last in zip(marks[0], marks[-1]))
    return {"steps_per_second": steps / elapsed, "updates_per_step": updates / steps}


def bare(seconds: float, play_episodes: Callable[[np.ndarray], int]) -> dict[str, float]:
    moves = np.random.default_rng(0).integers(5, size=(25, _COPIES, 3, 1))
    play_episodes(moves)
    began, steps = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        steps += play_episodes(moves)
    return {"steps_per_second": steps / (time.perf_counter() - began)}


def bare_mpe2(seconds: float) -> dict[str, float]:
    from mpe2 import simple_spread_v4

    env = simple_spread_v4.parallel_env()

    def play(moves: np.ndarray) -> int:
        env.reset()
        for joint in moves[:, 0, :, 0].tolist():
            env.step(dict(zip(env.possible_agents, joint)))
        return len(moves)

    return bare(seconds, play)


def bare_compiled(seconds: float) -> dict[str, float]:
    env, copies, active = SimpleSpread(_COPIES), np.arange(_COPIES), np.ones(_COPIES, bool)

    def play(moves: np.ndarray) -> int:
        env.reset(copies, copies)
        for joint in moves:
            env.step([joint], active)
        return len(moves) * _COPIES

    return bare(seconds, play)


def workers(seconds: float, count: int) -> dict[str, float]:
    return train(
        seconds,
        "mappo",
        _REAL,
        dict(env_manager=dict(type="subprocess", worker_num=count)),
        collecting_only=True,
    )


MEASUREMENTS: dict[str, Callable[[float], dict[str, float]]] = {
    "bare mpe2": bare_mpe2,
    "bare compiled": bare_compiled,
    "qmix": lambda seconds: train(seconds, "qmix"),
    "mappo": lambda seconds: train(seconds, "mappo"),
    "qmix on mpe2": lambda seconds: train(seconds, "qmix", _REAL),
    "mappo on mpe2": lambda seconds: train(seconds, "mappo", _REAL),
    "1 worker": lambda seconds: workers(seconds, 1),
    "2 workers": lambda seconds: workers(seconds, 2),
}

if __name__ == "__main__":
    print("\n" + json.dumps(MEASUREMENTS[sys.argv[1]](float(sys.argv[2]))))
