"""Networks that read sets against flat ones, and teams at other sizes.

python -m dizoo.benchmarks.entities [TRIAL ...] [--seeds 201 202 203]

Results are kept in --out, so a command that was stopped goes on where it was. `highway` needs highway-env.
"""

import argparse
import functools
import json
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from statistics import mean, median
from typing import Any

import gymnasium
import torch

from ding_marl import evaluate, load_actor, serial_pipeline
from ding_marl.config.files import merge, parse_overrides
from ding_marl.model.kernels.sets import FusedSets
from ding_marl.model.sets import SetAttention
from ding_marl.model.shapes import Attention, SetShape
from dizoo.benchmarks.first_try import SCORING_SEED
from dizoo.mpe.envs.spread import SimpleSpread
from dizoo.mpe.scripted import SpreadTeam

SPREAD, MPE2 = "mpe/simple_spread", "mpe2.simple_spread_v4:parallel_env"
HIGHWAY = "dizoo.benchmarks.entities:make_highway"
FLAT = "policy.entities.use=false"
AS_FOR_SETS = "policy.learn.epoch_per_collect=3", "policy.learn.learning_rate=0.001"  # as planned for battles
Figures = dict[str, float]


def train(folder: Path, seed: int, env_id: str, steps: int, *words: str, **env: Any) -> float:
    """In one process and on one thread. Gives the CPU minutes."""
    shutil.rmtree(folder, ignore_errors=True)
    values = {"env": {"env_id": env_id} | env, "env_manager": {"type": "base"}, "threads": 1}
    began = time.process_time()
    config = merge(values, parse_overrides(["log.quiet=true", *words]))
    serial_pipeline(config, seed, max_env_step=steps, out_dir=folder)
    return (time.process_time() - began) / 60


def in_mpe2(folder: Path) -> float:
    return evaluate(load_actor(folder), MPE2, 320, SCORING_SEED).mean_return


def spread_return(actor: Any, agents: int) -> float:
    return evaluate(actor, SPREAD, 320, SCORING_SEED, env_options={"kwargs": {"N": agents}}).mean_return


def share_of_the_way(folder: Path, agents: int) -> float:
    """From a random team to the scripted one."""
    ours, random, scripted = (
        spread_return(each, agents) for each in (load_actor(folder), "random", SpreadTeam)
    )
    return (ours - random) / (scripted - random)


def spread(folder: Path, seed: int) -> Figures:
    small, large = folder / "3", folder / "10"
    figures = {"CPU minutes": train(small, seed, SPREAD, 100_000), "return": in_mpe2(small)}
    figures |= {f"share with {agents}": share_of_the_way(small, agents) for agents in (6, 10)}
    train(large, seed, SPREAD, 10_000, f"init_from={small}", kwargs={"N": 10})
    return figures | {"share with 10, trained on": share_of_the_way(large, 10)}


def one_spread(env_id: str, steps: int, *words: str, **env: Any) -> Callable[[Path, int], Figures]:
    return lambda folder, seed: {
        "CPU minutes": train(folder, seed, env_id, steps, *words, **env),
        "return": in_mpe2(folder),
    }


def battle(name: str, steps: int, words: tuple[str, ...], folder: Path, seed: int) -> Figures:
    """The last team's win rate."""
    minutes = train(folder, seed, f"smax/{name}", steps, "policy.eval.every_steps=0", *words)
    played = evaluate(load_actor(folder), f"smax/{name}", 4000, SCORING_SEED)
    return {"CPU minutes": minutes, "wins": played.metrics["battle_won"]}


def make_highway() -> gymnasium.Env:
    """Two cars, each of which sees a row for itself and for the four nearest vehicles."""
    observation = {"type": "MultiAgentObservation", "observation_config": {"type": "Kinematics"}}
    action = {"type": "MultiAgentAction", "action_config": {"type": "DiscreteMetaAction"}}
    config = {"controlled_vehicles": 2, "observation": observation, "action": action}
    return gymnasium.make("highway_env:highway-fast-v0", config=config)


def highway(entities: dict[str, Any], folder: Path, seed: int) -> Figures:
    minutes = train(
        folder,
        seed,
        HIGHWAY,
        4000,
        "policy.eval.every_steps=0",
        "env.n_evaluator_episode=1",
        entities=entities,
    )
    return {"CPU minutes": minutes} | drive(load_actor(folder))


def drive(actor: Any) -> Figures:
    played = evaluate(actor, HIGHWAY, 50, SCORING_SEED)
    return {"return": played.mean_return, "steps before a crash": mean(played.lengths)}


def cost(folder: Path, seed: int) -> Figures:
    """Milliseconds for a forward and backward pass over 1,024 observations with room for 64 entities."""
    torch.manual_seed(seed)
    torch.set_num_threads(1)
    module, figures = SetAttention([SetShape("things", 64, 4, varies=True)], 4, Attention()), {}
    for present in (4, 16, 64):
        rows = torch.cat(
            [torch.randn(1024, 64, 4), (torch.arange(64) < present).expand(1024, 64)[..., None]], -1
        )
        vector = torch.cat([rows.flatten(1), torch.randn(1024, 4)], -1)
        for name, function in dict[str, Any](fused=FusedSets(module), plain=module.plain).items():
            seconds = []
            for _ in range(6):
                began = time.process_time()
                torch.autograd.grad(function(vector).sum(), list(module.parameters()))
                seconds.append(time.process_time() - began)
            figures[f"{name}, {present} present"] = 1000 * median(seconds)
    return figures


TRIALS: dict[str, Callable[[Path, int], Figures]] = {
    "spread": spread,
    "spread_long": one_spread(SPREAD, 1_000_000),
    "mpe2": one_spread(MPE2, 100_000, entities=SimpleSpread.metadata["entities"]),
    **{
        f"{name}{ending}": functools.partial(battle, name, steps, words)
        for name in ("3s_vs_5z", "5m_vs_6m")
        for ending, steps, words in (
            ("", 1_000_000, ()),
            ("_flat", 2_000_000, (FLAT,)),
            ("_flat_alike", 2_000_000, (FLAT, *AS_FOR_SETS)),
        )
    },
    "highway": functools.partial(highway, {"vehicles": {"start": 5, "present": 0}}),
    "highway_flat": functools.partial(highway, {}),
    "highway_random": lambda folder, seed: drive("random"),
    "cost": cost,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trials", nargs="*", metavar="TRIAL", help=f"Default: all of {', '.join(TRIALS)}")
    parser.add_argument("--seeds", nargs="+", type=int, default=[201, 202, 203])
    parser.add_argument("--out", type=Path, default=Path("runs/entities"))
    arguments = parser.parse_args()
    if unknown := [name for name in arguments.trials if name not in TRIALS]:
        parser.error(f"There is no trial {unknown[0]}. Choose from: {', '.join(TRIALS)}.")
    for name in arguments.trials or TRIALS:
        files = [arguments.out / name / f"seed_{seed}.json" for seed in arguments.seeds]
        for seed, file in zip(arguments.seeds, files):
            if not file.exists():
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text(json.dumps(TRIALS[name](file.with_suffix(""), seed)), encoding="utf-8")
        results = [json.loads(file.read_bytes()) for file in files]
        for figure in results[0]:
            values = [result[figure] for result in results]
            each = ", ".join(f"{value:.4g}" for value in values)
            print(f"{name:<16}{figure:<28}{median(values):.4g} ({each})", flush=True)


if __name__ == "__main__":
    main()
