"""Kills a run at random moments, resumes it each time, and compares its end with an undisturbed run's.

python -m dizoo.benchmarks.kills [--kills 50]
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from ding_marl import load_actor, load_metrics, resume, serial_pipeline

# It saves after every short iteration, so much of its time is spent writing checkpoints.
_CONFIG: dict[str, Any] = dict(
    max_env_step=10**9,
    plan=False,  # which would follow the budget, and the undisturbed run has another
    env=dict(env_id="mpe/simple_spread", collector_env_num=4, n_evaluator_episode=2),
    policy=dict(
        type="qmix",
        collect=dict(n_sample=64),
        learn=dict(learning_starts=0, update_per_collect=1, batch_size=4),
        other=dict(replay_buffer=dict(type="prioritized", replay_buffer_size=5000)),
        eval=dict(every_steps=320),
    ),
    checkpoint=dict(every_seconds=0),
    log=dict(every_steps=64),
)


class Outcome(NamedTuple):
    during_writes: int  # kills that left a half-written file
    env_step: int
    identical: bool  # weights, metrics and the best team


def survives(folder: Path, kills: int, seed: int) -> Outcome:
    rng, run, config, during_writes = random.Random(seed), folder / "killed", folder / "config.json", 0
    config.write_text(json.dumps(_CONFIG))
    for kill in range(kills):
        words = ["resume", str(run)] if kill else ["train", str(config), "--out", str(run)]
        with subprocess.Popen(
            [sys.executable, "-m", "ding_marl", *words], stderr=subprocess.PIPE, text=True
        ) as process:
            printed = []
            for line in process.stderr or ():
                printed.append(line)
                if line.startswith("step "):
                    break
            else:
                raise RuntimeError(f"After {kill} kills the run did not go on:\n{''.join(printed)}")
            time.sleep(rng.uniform(0, 0.4))
            process.kill()
        during_writes += any(run.rglob("*.part"))

    end = load_metrics(run)[-1]["env_step"] + 128
    policies = [
        resume(run, end),
        serial_pipeline(_CONFIG | dict(checkpoint={}), max_env_step=end, out_dir=folder / "undisturbed"),
    ]
    killed, undisturbed = (
        (
            [
                {name: tensor.numpy().tobytes() for name, tensor in module.state_dict().items()}
                for module in (policy.modules, load_actor(policy.run_dir).network)
            ],
            [
                {key: value for key, value in row.items() if not key.startswith("time/")}
                for row in load_metrics(policy.run_dir)
            ],
        )
        for policy in policies
    )
    return Outcome(during_writes, end, killed == undisturbed)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        outcome = survives(Path(scratch), arguments.kills, arguments.seed)
    print(
        f"{arguments.kills} kills, {outcome.during_writes} during a write; identical at step "
        f"{outcome.env_step:,}: {outcome.identical}"
    )
    sys.exit(not outcome.identical)
