"""How time and memory grow with the size of a run, and what checkpoints cost.

python -m dizoo.benchmarks.scaling
"""

import tempfile
import time
from pathlib import Path

import psutil

from ding_marl import serial_pipeline
from ding_marl.middleware import Context
from ding_marl.middleware.checkpointer import Checkpointer, CheckpointOptions
from ding_marl.training.config import load_config
from dizoo.benchmarks.speed import measure, ours

_ROLLOUT = "policy.collect.n_sample=32000 policy.learn.batch_size=32000"
# Each keeps the updates per step, and the steps in them, as they are: (config, changes, agents).
CASES = {
    "mappo": ("speed_mappo", "", 3),
    "mappo, 10 x envs": ("speed_mappo", f"env.collector_env_num=1280 {_ROLLOUT}", 3),
    "mappo, 10 x episode": ("speed_mappo", f"env.kwargs.max_cycles=250 {_ROLLOUT}", 3),
    "mappo, 10 agents": ("speed_mappo", "env.kwargs.N=10", 10),
    "mappo, 30 agents": ("speed_mappo", "env.kwargs.N=30", 30),
    "qmix": ("speed_qmix", "policy.other.replay_buffer.replay_buffer_size=10000", 3),
    "qmix, 10 x replay": ("speed_qmix", "policy.other.replay_buffer.replay_buffer_size=100000", 3),
    "qmix, 10 x envs": (
        "speed_qmix",
        "env.collector_env_num=80 policy.collect.n_sample=2000 policy.learn.update_per_collect=10",
        3,
    ),
    "qmix, 10 x episode": (
        "speed_qmix",
        "env.kwargs.max_cycles=250 policy.collect.unroll_len=250 policy.collect.n_sample=2000",
        3,
    ),
    "qmix, 10 agents": ("speed_qmix", "env.kwargs.N=10", 10),
    "qmix, 30 agents": ("speed_qmix", "env.kwargs.N=30", 30),
}


def long_run(capacity: int = 20_000) -> None:
    """QMIX with default settings but a smaller replay, for ten times its capacity."""
    memory, process = {}, psutil.Process()

    def watch(ctx: Context) -> None:
        memory[ctx.env_step] = process.memory_info().rss / 2**20

    changes = dict(
        policy=dict(other=dict(replay_buffer=dict(replay_buffer_size=capacity))), log=dict(quiet=True)
    )
    with tempfile.TemporaryDirectory() as folder:
        serial_pipeline(
            load_config("speed_qmix", changes).as_dict(),
            stages=[watch],
            max_env_step=10 * capacity,
            out_dir=folder,
        )
    print(
        f"memory at 1 and 10 times the replay's capacity: {memory[capacity]:.0f} and "
        f"{memory[10 * capacity]:.0f} MiB"
    )


def checkpoint_cost() -> None:
    """The last save of a default QMIX run whose replay is full."""
    seconds, save = [], Checkpointer.save

    def timed_save(checkpointer: Checkpointer, ctx: Context) -> None:
        began = time.perf_counter()
        save(checkpointer, ctx)
        seconds.append(time.perf_counter() - began)

    Checkpointer.save = timed_save  # type: ignore[method-assign, assignment]
    policy = dict(type="qmix", learn=dict(learning_starts=109_000), eval=dict(every_steps=0))
    with tempfile.TemporaryDirectory() as folder:
        serial_pipeline(
            dict(env=dict(env_id="mpe/simple_spread"), policy=policy, log=dict(quiet=True)),
            max_env_step=110_000,
            out_dir=folder,
        )
        size = Path(folder, "ckpt", "latest.safetensors").stat().st_size / 2**20
    print(
        f"a checkpoint of {size:.0f} MiB takes {seconds[-1]:.2f} s, "
        f"{seconds[-1] / CheckpointOptions().every_seconds:.2%} of the interval"
    )


if __name__ == "__main__":
    for name, (config, words, agents) in CASES.items():
        result = measure(ours(f"train {config} threads=1 {words}"), 11 if "replay" in words else 3)
        print(
            f"{name:<22}{1e6 / result['steps_per_second'] / agents:8.1f} µs an "
            f"agent-step{result['peak_mib']:8.0f} MiB",
            flush=True,
        )
    long_run()
    checkpoint_cost()
