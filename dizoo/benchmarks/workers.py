"""How much faster `env_manager.type=auto` collects than one process, when a step takes 1 ms of CPU.

python -m dizoo.benchmarks.workers [--copies 16] [--rounds 40]
"""

import argparse
import contextlib
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ding_marl import Trainer
from ding_marl.machine import cpu_allowance
from dizoo.benchmarks.speed import spread

_STEPS = 256


def work(turns: int) -> int:
    """A fixed amount of arithmetic. Waiting for a clock would hide cores that slow each other."""
    return sum(turn % 7 for turn in range(turns))


class Busy(ParallelEnv):
    def __init__(self, turns: int) -> None:
        self.possible_agents, self._turns = ["a", "b", "c"], turns
        self._seen, self._moves = spaces.Box(0, 1, (16,)), spaces.Discrete(5)

    def observation_space(self, agent: str) -> spaces.Box:
        return self._seen

    def action_space(self, agent: str) -> spaces.Discrete:
        return self._moves

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        self.agents, self._steps, self._rng = self.possible_agents.copy(), 0, np.random.default_rng(seed)
        return self._observe(), {}

    def step(self, actions: dict[str, int]) -> Any:
        work(self._turns)
        self._steps += 1
        flags = [dict.fromkeys(self.agents, flag) for flag in (False, self._steps == 100)]
        self.agents = self.agents if self._steps < 100 else []
        return self._observe(), {agent: float(move) for agent, move in actions.items()}, *flags, {}

    def _observe(self) -> dict[str, np.ndarray]:
        return dict(zip(self.possible_agents, self._rng.random((3, 16), np.float32)))


def seconds_for(job: Callable[[], object]) -> float:
    began = time.perf_counter()
    job()
    return time.perf_counter() - began


def collecting(stack: contextlib.ExitStack, manager: str, copies: int, turns: int) -> Callable[[], object]:
    """A function that collects `_STEPS` steps, as a run of `mappo` does."""
    config = {
        "env": {"env_id": f"{__spec__.name}:Busy", "kwargs": {"turns": turns}, "collector_env_num": copies},
        "env_manager": {"type": manager},
        "policy": {"type": "mappo", "collect": {"n_sample": _STEPS}},
        "plan": False,
        "log": {"quiet": True},
    }
    trainer = stack.enter_context(Trainer(config, out_dir=stack.enter_context(tempfile.TemporaryDirectory())))
    trainer.step()
    return lambda: trainer.stages.built_in["collector"](trainer.ctx)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=40)
    arguments, cores = parser.parse_args(), cpu_allowance()
    turns = round(1000 / np.median([seconds_for(lambda: work(1_000_000)) for _ in range(40)]))
    with contextlib.ExitStack() as stack:
        pool = stack.enter_context(ProcessPoolExecutor(cores))
        jobs = [
            *(collecting(stack, manager, arguments.copies, turns) for manager in ("base", "auto")),
            lambda: work(turns * _STEPS),
            lambda: list(pool.map(work, [turns * _STEPS // cores] * cores)),
        ]
        jobs[-1]()  # which starts its processes
        # Short turns, so that a computer whose speed drifts slows all four alike.
        alone, auto, bare, shared = np.array(
            [list(map(seconds_for, jobs)) for _ in range(arguments.rounds)]
        ).T
    print(f"steps a second, one process {spread(list(_STEPS / alone), 0)}")
    print(f"auto over one process       {spread(list(alone / auto), 2)}")
    print(f"{cores} bare processes over one   {spread(list(bare / shared), 2)}")


if __name__ == "__main__":
    main()
