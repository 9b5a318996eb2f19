"""Short seeded runs of every policy, whose results a change of structure must not move.

`recorded.jsonl` was written by release 9035946: `python -m tests.runs.recorded` in a checkout of it, with
this file copied in. So this file may use only what that release has. The runs are in plain PyTorch,
since a kernel may change its rounding to gain speed.
"""

import hashlib
import json
import math
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np
import threadpoolctl
import torch
from llvmlite import binding
from torch import nn

from ding_marl import load_metrics, serial_pipeline
from ding_marl.model import HAVAC, ActorCritic, WithLosses
from ding_marl.runs.checkpoint import read_checkpoint
from tests import tasks
from tests.helpers import brief

FILE = Path(__file__).with_suffix(".jsonl")
VALUE = ("qmix", "vdn", "iql", "wqmix", "qtran", "qplex", "pqn")
ON_POLICY = ("mappo", "ippo", "happo", "hatrpo", "mat", "coma")
SPREAD = {"env.env_id": "mpe/simple_spread", "env.kwargs.max_cycles": 10}
CONTINUOUS = SPREAD | {"env.kwargs.continuous_actions": True}
PLAIN = {"policy.fused": False}
ICM = {"reward_model.type": "icm"}
PRIORITIZED = {"policy.other.replay_buffer.type": "prioritized", "policy.learn.target_update_steps": 128}


class Pulled(nn.Linear):
    def forward(self, rows):
        return WithLosses(super().forward(rows), {"pull": self.weight.square().mean()})


# For each run: the policy, its settings, the environment's class, and a function that makes its model.
RUNS = {
    **{name: (name, SPREAD, None, None) for name in (*VALUE, *ON_POLICY, "masac", "hasac")},
    **{
        f"{name} continuous": (name, CONTINUOUS, None, None) for name in ("maddpg", "matd3", "masac", "happo")
    },
    **{f"{name} turns": (name, {}, tasks.Nim, None) for name in ("iql", "pqn", "ippo", "mappo", "masac")},
    **{f"{name} deaths": (name, {}, tasks.Mortal, None) for name in ("qplex", "happo", "coma", "mat")},
    **{f"{name} mixed": (name, {}, tasks.Steering, None) for name in ("hatrpo", "hasac")},
    **{f"{name} images": (name, {}, tasks.Pictures, None) for name in ("qmix", "mappo")},
    "qmix options": ("qmix", SPREAD | ICM | PRIORITIZED | {"policy.last_action": True}, None, None),
    "mappo options": ("mappo", SPREAD | ICM | {"policy.critic": "per_agent", "threads": 2}, None, None),
    "masac recurrent": ("masac", CONTINUOUS | {"policy.model.use_lstm": True, "policy.nstep": 3}, None, None),
    **{
        f"{name} own actor": (name, {}, tasks.Ragged, lambda spec: Pulled(3, 3))
        for name in ("vdn", "happo", "coma", "masac")
    },
    "mappo own critic": ("mappo", {}, tasks.Ragged, lambda spec: ActorCritic(Pulled(3, 3), Pulled(6, 1))),
    "happo own havac": ("happo", {}, tasks.Ragged, lambda spec: HAVAC(3, 6, 3, 2, use_lstm=True)),
}


def arithmetic():
    """What decides the last bits of a result."""
    packages = ("torch", "numpy", "scipy", "numba")
    features = hashlib.sha256(binding.get_host_cpu_features().flatten().encode()).hexdigest()[:8]
    processor = [binding.get_host_cpu_name(), features, torch.backends.cpu.get_cpu_capability()]
    blas = {each["architecture"] for each in threadpoolctl.threadpool_info() if "architecture" in each}
    return [
        *processor,
        *sorted(blas),
        *platform.libc_ver(),
        *(f"{name} {version(name)}" for name in packages),
    ]


def leaves(state, path=""):
    if isinstance(state, dict | list):
        for key, member in sorted(state.items()) if isinstance(state, dict) else enumerate(state):
            yield from leaves(member, f"{path}/{key}")
    else:
        yield path, state


def train(name, folder, changes=None, as_released=lambda state: None):
    """The run's rows, the names and the exact contents of its saved state, and the size of its weights."""
    policy, settings, env_fn, model = RUNS[name]
    common = {"threads": 1, "log.every_steps": 128, "policy.learn.anneal": True} | (changes or {})
    serial_pipeline(
        brief(policy, common | settings), 7, env_fn=env_fn, model=model, max_env_step=256, out_dir=folder
    )
    state = read_checkpoint(Path(folder, "ckpt", "latest.safetensors"), ["policy", "stages", "global_rng"])
    del state["stages"]["Logger"]["last"]["wall_seconds"]
    as_released(state)
    keys, contents = hashlib.sha256(), hashlib.sha256()
    for path, value in leaves(state):
        keys.update(f"{path}\n".encode())
        contents.update(value.tobytes() if isinstance(value, np.ndarray) else repr(value).encode())
    weights = [value for key, value in state["policy"]["modules"].items() if "weight" in key]
    return {
        "name": name,
        "rows": [{k: v for k, v in row.items() if not k.startswith("time/")} for row in load_metrics(folder)],
        "keys": keys.hexdigest()[:16],
        "contents": contents.hexdigest()[:16],
        "weights": math.fsum(float(np.abs(each).sum(dtype=np.float64)) for each in weights),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        records = [arithmetic(), *(train(name, Path(scratch, name), PLAIN) for name in RUNS)]
    FILE.write_text("".join(json.dumps(record) + "\n" for record in records), encoding="utf-8")
