"""One measurement of ding-marl or of a bare environment, as a line of JSON. Each needs a process of its own.

python -m dizoo.benchmarks.timing train|collect CONFIG [KEY=VALUE ...] SECONDS
python -m dizoo.benchmarks.timing mpe2|lbforaging|compiled|multiply SECONDS
"""

import json
import sys
import tempfile
import time
from collections.abc import Callable

import numpy as np
import psutil

from ding_marl.config.files import parse_overrides

_COPIES = 128
_UNDISTURBED = [
    "max_env_step=1e9",
    "log.quiet=true",
    "policy.eval.every_steps=0",
    "env.n_evaluator_episode=1",
]


def train(seconds: float, words: list[str], collecting_only: bool) -> dict[str, float]:
    """The steady state: from the end of the first iteration that learns."""
    from ding_marl import serial_pipeline
    from ding_marl.middleware import Context
    from ding_marl.middleware.collector import Collector
    from ding_marl.training.config import load_config

    marks: list[tuple[float, int, int]] = []
    process, collect = psutil.Process(), Collector.__call__
    found = {"collecting": 0.0, "peak_mib": 0.0}

    def timed_collect(collector: Collector, ctx: Context) -> None:
        began = time.perf_counter()
        collect(collector, ctx)
        found["collecting"] += time.perf_counter() - began

    def mark(ctx: Context) -> None:
        found["peak_mib"] = max(found["peak_mib"], process.memory_info().rss / 2**20)
        if ctx.train_iter:
            found.setdefault("start_seconds", time.time() - process.create_time())
            marks.append(
                (
                    found["collecting"] if collecting_only else time.perf_counter(),
                    ctx.env_step,
                    ctx.train_iter,
                )
            )
            if marks[-1][0] - marks[0][0] >= seconds:
                ctx.stop()

    Collector.__call__ = timed_collect  # type: ignore[method-assign, assignment]
    with tempfile.TemporaryDirectory() as folder:
        serial_pipeline(
            load_config(words[0], parse_overrides([*_UNDISTURBED, *words[1:]])).as_dict(),
            stages=[mark],
            out_dir=folder,
        )
    elapsed, steps, updates = (last - first for first, last in zip(marks[0], marks[-1]))
    return {"steps_per_second": steps / elapsed, "updates_per_step": updates / steps} | found


def repeat(seconds: float, work: Callable[[], int]) -> dict[str, float]:
    work()
    began, done = time.perf_counter(), 0
    while time.perf_counter() - began < seconds:
        done += work()
    return {"steps_per_second": done / (time.perf_counter() - began)}


def mpe2() -> Callable[[], int]:
    from mpe2 import simple_spread_v4

    env, moves = simple_spread_v4.parallel_env(), np.random.default_rng(0).integers(5, size=(25, 3)).tolist()

    def play() -> int:
        env.reset()
        for joint in moves:
            env.step(dict(zip(env.possible_agents, joint)))
        return len(moves)

    return play


def lbforaging() -> Callable[[], int]:
    import gymnasium

    env: gymnasium.Env = gymnasium.make("lbforaging:Foraging-8x8-2p-2f-v3", disable_env_checker=True)
    moves = np.random.default_rng(0).integers(6, size=(1000, 2)).tolist()
    env.reset(seed=0)

    def play() -> int:
        for joint in moves:
            if any(env.step(joint)[2:4]):
                env.reset()
        return len(moves)

    return play


def compiled() -> Callable[[], int]:
    from dizoo.mpe.envs.spread import SimpleSpread

    env, copies, active = SimpleSpread(_COPIES), np.arange(_COPIES), np.ones(_COPIES, bool)
    moves = np.random.default_rng(0).integers(5, size=(25, _COPIES, 3, 1))

    def play() -> int:
        env.reset(copies, copies)
        for joint in moves:
            env.step([joint], active)
        return len(moves) * _COPIES

    return play


def multiply() -> Callable[[], int]:
    """Counts MFLOP, in place of steps."""
    matrix, product = np.ones((2, 1000, 1000), np.float32)

    def work() -> int:
        np.dot(matrix, matrix, product)
        return 2000

    return work


if __name__ == "__main__":
    kind, *words, duration = sys.argv[1:]
    if kind in ("train", "collect"):
        result = train(float(duration), words, kind == "collect")
    else:
        bare = {each.__name__: each for each in (mpe2, lbforaging, compiled, multiply)}
        result = repeat(float(duration), bare[kind]())
    print("\n" + json.dumps(result))
