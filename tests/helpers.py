"""Ways to train briefly, and to look inside a run."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from ding_marl import serial_pipeline
from ding_marl.config.files import merge, nest
from ding_marl.data import tree
from ding_marl.registry import POLICY_REGISTRY

ROOT = Path(__file__).parents[1]
POLICIES = ("qmix", "vdn", "iql", "happo", "mappo", "ippo")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GLIDING = {"env.env_id": "mpe/simple_spread", "env.kwargs.continuous_actions": True}


def config(policy, settings=None):
    """With the defaults as they are declared. `planned` gives what a user gets."""
    values = {"policy": {"type": policy}, "plan": False, "log": {"quiet": True}}
    for key, value in (settings or {}).items():
        values = merge(values, nest(key, value))
    return values


def planned(policy, settings=None):
    return config(policy, {"plan": True} | (settings or {}))


def brief(policy, settings=None):
    """A config that updates from the first iteration, and evaluates only at the end."""
    quick = {
        "env.collector_env_num": 4,
        "env.n_evaluator_episode": 2,
        "policy.collect.n_sample": 64,
        "policy.eval.every_steps": 0,
    }
    if POLICY_REGISTRY.get(policy).off_policy:
        quick["policy.learn.learning_starts"] = 0
    return config(policy, quick | (settings or {}))


def rollouts(values, out_dir, iterations=1, **arguments):
    """The trained policy, and a copy of each iteration's rollout as NumPy arrays."""
    kept = []

    def keep(ctx):
        kept.append(copy.deepcopy(ctx.rollout))
        if len(kept) == iterations:
            ctx.stop()

    return serial_pipeline(values, stages=[keep], out_dir=out_dir, **arguments), kept


def gaussian_noise(rollout):
    """[T, B, n, K] how many deviations the first group's continuous actions were from their means."""
    action, output = np.asarray(rollout.steps.action[0]), np.asarray(rollout.output[0])
    mean, log_sigma = np.split(output, 2, -1)
    return (action - mean) / np.exp(log_sigma)


def tensors(record):
    return tree.map_arrays(lambda array: torch.tensor(np.asarray(array)), record)


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def command(*words, cwd=ROOT, **options):
    """Run the real program in a process of its own."""
    return subprocess.run(
        [sys.executable, "-m", "ding_marl", *map(str, words)],
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=300,
        **options,
    )
