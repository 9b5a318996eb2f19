"""What Ray workers gain, what they survive, and where one learner saturates, for docs/clusters.md.

python -m dizoo.benchmarks.clusters [learning] [waiting] [mpe2] [learner]

`waiting` and `mpe2` go by the clock, and need an idle computer.
"""

import argparse
import contextlib
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import gymnasium

from ding_marl import load_metrics, serial_pipeline
from ding_marl.config.files import parse_overrides
from ding_marl.distributed.cluster import connected
from ding_marl.distributed.collector import RayCollector
from ding_marl.distributed.node import LocalNode
from ding_marl.middleware import Context
from ding_marl.middleware.collector import Collector
from ding_marl.middleware.learner import Learner
from ding_marl.training.config import load_config

SEEDS = (101, 102, 103)  # not used for tuning
_DOOR = ("switch_door_qmix_icm", "switch_door_happo_icm")
_RAY = "collector.type=ray collector.placement_timeout=120"
_MPE2 = (
    "env.env_id=mpe2.simple_spread_v4:parallel_env env.collector_env_num=16 policy.collect.n_sample=1600 "
    "env.n_evaluator_episode=1"
)


class Waiting(gymnasium.Wrapper):
    """Waits 10 ms in each step, as for a simulator in another process."""

    def __init__(self) -> None:
        super().__init__(gymnasium.make("CartPole-v1"))

    def step(self, action: Any) -> Any:
        time.sleep(0.01)
        return super().step(action)


def train(config: Any, changes: str, **arguments: Any) -> list[dict[str, Any]]:
    values = load_config(config, parse_overrides(f"threads=1 log.quiet=true {changes}".split())).as_dict()
    with tempfile.TemporaryDirectory() as folder:
        return load_metrics(serial_pipeline(values, out_dir=Path(folder, "run"), **arguments).run_dir)


@contextlib.contextmanager
def timed(stage: Any, clock: Callable[[], float]) -> Iterator[list[float]]:
    """Gives a list that fills with the seconds of each call of a stage, for each step of its rollout."""
    call, seconds = stage.__call__, []

    def timed_call(self: Any, ctx: Context) -> None:
        began = clock()
        call(self, ctx)
        seconds.append((clock() - began) / (ctx.env_step - ctx.previous_env_step))

    with mock.patch.object(stage, "__call__", timed_call):
        yield seconds


def collecting_rate(config: Any, changes: str, **arguments: Any) -> float:
    """Steps a second by the clock: the median over iterations, without the first."""
    with timed(RayCollector if _RAY in changes else Collector, time.perf_counter) as seconds:
        train(config, f"policy.eval.every_steps=0 {changes}", **arguments)
    return 1 / median(seconds[1:])


def learning(seeds: Sequence[int] = SEEDS, configs: Sequence[str] = _DOOR) -> None:
    """The sparse door, which is not solved without curiosity. One of two nodes is killed in each run."""
    with LocalNode(1) as head, connected(head.address, 0):
        for seed in seeds:
            for config in configs:
                _print_learning(f"{config}, seed {seed}, one process", train(config, "", seed=seed))
                with LocalNode(1, head.address) as second:

                    def kill(ctx: Context, node: LocalNode = second) -> None:
                        if ctx.previous_env_step < 100_000 <= ctx.env_step:
                            node.kill()

                    rows = train(config, _RAY, seed=seed, stages=[kill])
                _print_learning(f"{config}, seed {seed}, two nodes", rows)


def _print_learning(title: str, rows: list[dict[str, Any]]) -> None:
    first = next((row["env_step"] for row in rows if row.get("train/mean_return", 0) > 0), None)
    print(
        f"{title}: final return {rows[-1]['eval/mean_return']:g}, first success at {first}, "
        f"{rows[-1].get('collector/replaced_workers', 0):g} workers replaced",
        flush=True,
    )


def waiting() -> None:
    changes = (
        "env.collector_env_num=8 policy.collect.n_sample=256 env.n_evaluator_episode=1 env.time_limit=50"
    )
    with connected(None, 8):
        one, eight = (
            collecting_rate(
                {"policy": {"type": "mappo"}},
                f"{changes} {_RAY} collector.worker_num={workers}",
                env_fn=Waiting,
                max_env_step=256 * iterations,
            )
            for workers, iterations in ((1, 3), (8, 10))
        )
    print(f"waiting 10 ms: 1 worker {one:.1f} steps/s, 8 workers {eight:.1f}: {eight / one:.2f} times")


def mpe2() -> None:
    rates = {
        name: collecting_rate("speed_mappo", f"{_MPE2} {changes}", max_env_step=8 * 1600)
        for name, changes in (
            ("subprocess", "env_manager.type=subprocess env_manager.worker_num=2"),
            ("ray", f"{_RAY} collector.worker_num=2"),
        )
    }
    print(
        f"mpe2: subprocess {rates['subprocess']:,.0f} steps/s, 2 Ray workers {rates['ray']:,.0f}: "
        f"{rates['ray'] / rates['subprocess']:.2f} times"
    )


def learner() -> None:
    """CPU time of the training process, all its threads, for the learner and for dealing with workers."""
    sizes: dict[str, float] = {}

    def weigh(ctx: Context) -> None:
        weights = {name: tensor.numpy() for name, tensor in ctx.policy.acting.state_dict().items()}
        sizes["steps"] = ctx.env_step - ctx.previous_env_step
        sizes["rollout"] = len(pickle.dumps((ctx.rollout, ctx.episodes))) / sizes["steps"]
        sizes["weights"] = len(pickle.dumps(weights))

    def cpu_seconds(config: str, changes: str, steps: int) -> tuple[float, float]:
        with timed(Learner, time.process_time) as learns, timed(RayCollector, time.process_time) as gathers:
            train(config, f"{_RAY} {changes}", stages=[weigh], max_env_step=steps)
        return median(learns[len(learns) // 2 :]), median(gathers[1:])

    with connected(None, 4):
        for config, steps in (("speed_mappo", 96_000), ("speed_happo", 64_000), ("speed_qmix", 20_000)):
            learning, gathering = cpu_seconds(config, "collector.worker_num=1", steps)
            print(
                f"{config}: {sizes['steps']:,} steps of {sizes['rollout']:,.0f} bytes, weights "
                f"{sizes['weights']:,} bytes; learning {learning * 1e6:.1f} us a step ({1 / learning:,.0f} "
                f"steps/s); gathering {gathering * 1e6:.2f} us a step",
                flush=True,
            )
            if config == "speed_mappo":
                more = cpu_seconds(config, "collector.worker_num=4", steps)[1] - gathering
                print(
                    f"each further worker: {more * sizes['steps'] / 3 * 1e3:.2f} ms an iteration", flush=True
                )


def main() -> None:
    parts = {part.__name__: part for part in (learning, waiting, mpe2, learner)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="|".join(parts), help="Default: all.")
    names = parser.parse_args().parts or list(parts)
    if unknown := set(names) - set(parts):
        parser.error(f"unknown part: {', '.join(unknown)}")
    for name in names:
        parts[name]()


if __name__ == "__main__":
    main()
