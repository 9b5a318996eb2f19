"""Prints how many times as fast each compiled task steps as the Python package that it follows.

python -m dizoo.benchmarks.step_rates [TASK ...] [--seconds 2]

Both play random actions, drawn beforehand, and reset when an episode ends. A rate is steps of one
environment for each second of CPU time. SMAX's reference is compiled too, and is not covered here.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from ding_marl.envs import BatchedEnv
from ding_marl.envs.options import EnvOptions
from ding_marl.envs.players import RandomPlayer
from ding_marl.envs.source import EnvSource
from ding_marl.errors import ConfigError, notice
from dizoo.benchmarks.references import reference_of, require_package

COPIES = 128
_DRAWS = 100
_PARTICLE_TASKS = ("simple_spread", "simple_speaker_listener", "simple_reference", "simple_tag")
TASKS: list[tuple[str, dict[str, Any]]] = [
    *((f"mpe/{task}", kwargs) for task in _PARTICLE_TASKS for kwargs in ({}, {"continuous_actions": True})),
    ("mpe/simple_spread", {"N": 10}),
    ("lbf/Foraging-8x8-2p-2f-coop-v3", {}),
    ("lbf/Foraging-2s-15x15-4p-3f-v3", {}),
    ("rware/rware-tiny-2ag-v2", {}),
    ("rware/rware-small-4ag-v2", {}),
]


def random_actions(env: BatchedEnv) -> list[list[np.ndarray]]:
    player, observed, draws = RandomPlayer(env.spec, env.num_envs), env.spec.allocate(env.num_envs), []
    player.reset(np.arange(env.num_envs), np.arange(env.num_envs))
    for draw in range(_DRAWS):
        observed.clock[:] = draw
        draws.append(player.act(observed))
    return draws


def compiled_play(options: EnvOptions) -> Callable[[], int]:
    env = EnvSource(options).make(COPIES)
    draws, active, seeds = random_actions(env), np.ones(COPIES, bool), np.arange(COPIES)
    env.reset(seeds, seeds)

    def play() -> int:
        for actions in draws:
            env.step(actions, active)
            if len(ended := env.outcome.done.nonzero()[0]):
                seeds[ended] += COPIES
                env.reset(ended, seeds[ended])
                env.outcome.done[:] = False
        return _DRAWS * COPIES

    return play


def reference_play(options: EnvOptions) -> Callable[[], int]:
    """The package's own environment, with no adapter in the loop."""
    reference = reference_of(options)
    require_package(reference, None)
    adapted: Any = EnvSource(
        EnvOptions.parse(dict(env_id=reference.env_id, kwargs=reference.kwargs))
    ).make_one()
    env, acts = adapted.adapters[0].env, adapted.observed.acts
    draws = [adapted.spec.decode(actions, acts) for actions in random_actions(adapted)]
    env.reset(seed=0)

    def play() -> int:
        for actions in draws:
            _, _, terminated, truncated, _ = env.step(actions)
            if not env.agents if isinstance(actions, dict) else terminated or truncated:
                env.reset()
        return _DRAWS

    return play


def rate(play: Callable[[], int], seconds: float) -> float:
    play()  # compiles
    began, steps = time.process_time(), 0
    while (spent := time.process_time() - began) < seconds:
        steps += play()
    return steps / spent


def main(words: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tasks", nargs="*", metavar="TASK", help="such as mpe/simple_tag; default: a sample")
    parser.add_argument("--seconds", type=float, default=2, help="of CPU time for each measurement")
    arguments = parser.parse_args(words)
    if not arguments.seconds > 0:
        parser.error("--seconds must be more than 0")
    print(f"| Task | Steps a second, {COPIES} copies | The reference's | Ratio |\n|---|---|---|---|")
    for task, kwargs in [(task, {}) for task in arguments.tasks] or TASKS:
        options = EnvOptions.parse({"env_id": task, "kwargs": kwargs})
        try:
            plays = compiled_play(options), reference_play(options)
        except ConfigError as error:
            notice(f"Skipping {task}. {error}")
            continue
        ours, theirs = (rate(play, arguments.seconds) for play in plays)
        name = ", ".join([f"`{task}`", *(f"`{key}={value}`" for key, value in kwargs.items())])
        print(f"| {name} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
