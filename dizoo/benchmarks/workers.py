"""How much faster `env_manager.type=auto` collects than one process, when a step takes 1 ms of CPU.

python -m dizoo.benchmarks.workers [--copies 16] [--rounds 5]
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from ding_marl.machine import cpu_allowance
from dizoo.benchmarks.speed import measure, ours, spread

_SECONDS = 4


def work(turns: int) -> int:
    """A fixed amount of arithmetic. Waiting for a clock would hide cores that slow each other."""
    return sum(turn * turn % 7 for turn in range(turns))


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


def bare_rate(turns: int) -> float:
    began, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < _SECONDS:
        work(turns)
        steps += 1
    return steps / elapsed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--copies", type=int, default=16)
    parser.add_argument("--rounds", type=int, default=5)
    arguments, cores = parser.parse_args(), cpu_allowance()
    turns = round(bare_rate(10_000) * 10)
    words = f"collect defaults policy.type=mappo env.env_id={__spec__.name}:Busy env.kwargs.turns={turns}"
    words += f" env.collector_env_num={arguments.copies} env_manager.type="
    gains, limits = [], []
    with ProcessPoolExecutor(cores) as pool:
        for _ in range(arguments.rounds):
            alone, auto = (
                measure(ours(words + manager, one_core=False), _SECONDS)["steps_per_second"]
                for manager in ("base", "auto")
            )
            gains.append(auto / alone)
            limits.append(sum(pool.map(bare_rate, [turns] * cores)) / bare_rate(turns))
            print(f"{alone:,.0f} steps/s in one process, {auto:,.0f} with auto", flush=True)
    print(f"auto over one process     {spread(gains, 2)}")
    print(f"{cores} bare processes over one {spread(limits, 2)}")


if __name__ == "__main__":
    main()
