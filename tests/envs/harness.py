"""Short runs that keep what was collected, and the command line in this process."""

import json
import sys
from typing import Any, NamedTuple
from unittest import mock

import numpy as np

from ding_marl import serial_pipeline
from ding_marl.cli import main
from ding_marl.config.files import merge, nest
from ding_marl.data import tree


class Run(NamedTuple):
    policy: Any
    rollouts: list

    @property
    def seen(self):
        """The first rollout's observations in the first copy, [T + 1, ...]."""
        return tree.index(self.rollouts[0].observed, (slice(None), 0))

    @property
    def steps(self):
        return tree.index(self.rollouts[0].steps, (slice(None), 0))

    @property
    def final(self):
        """The true last observation of the first episode to end."""
        return tree.index(self.rollouts[0].final, 0)

    @property
    def last_row(self):
        return json.loads((self.policy.run_dir / "metrics.jsonl").read_text().splitlines()[-1])


def config(policy="mappo", steps=6, iterations=1, copies=1, keys=None, **env):
    values = dict(
        max_env_step=steps * copies * iterations,
        plan=False,
        env=dict(collector_env_num=copies, evaluator_env_num=1, n_evaluator_episode=1) | env,
        policy=dict(type=policy, collect=dict(n_sample=steps * copies), eval=dict(every_steps=0)),
        log=dict(quiet=True),
    )
    if policy in ("qmix", "vdn", "iql"):
        values["policy"]["learn"] = dict(learning_starts=1, batch_size=2, update_per_collect=1)
        values["policy"]["other"] = dict(replay_buffer=dict(replay_buffer_size=500))
    else:
        values["policy"]["learn"] = dict(epoch_per_collect=1)
    for key, value in (keys or {}).items():
        values = merge(values, nest(key, value))
    return values


def train(folder, env_fn, *arguments, seed=0, stages=(), **options):
    """Train in a new run under `folder`. Takes the arguments of `config`."""
    rollouts = []
    policy = serial_pipeline(
        config(*arguments, **options),
        seed,
        env_fn=env_fn,
        stages=[lambda ctx: rollouts.append(tree.map_arrays(np.copy, ctx.rollout)), *stages],
        out_dir=folder / f"run_{len(list(folder.iterdir()))}",
    )
    return Run(policy, rollouts)


def same(first, second):
    first, second = tree.arrays(first), tree.arrays(second)
    return len(first) == len(second) and all(map(np.array_equal, first, second))


def weights(policy):
    return [value.numpy().copy() for value in policy.model.state_dict().values()]


def command(capsys, *words):
    """The exit status, standard output and standard error of `ding-marl WORDS`."""
    capsys.readouterr()
    status = 0
    with mock.patch.object(sys, "argv", ["ding-marl", *map(str, words)]):
        try:
            main()
        except SystemExit as stop:
            status = stop.code or 0
    return status, *capsys.readouterr()
