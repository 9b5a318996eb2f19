"""Scoring a run or an actor that is given by name, as on the command line."""

import dataclasses
import json
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ding_marl.config.files import merge, to_yaml
from ding_marl.config.imports import absolute, load_module, load_object
from ding_marl.deploy.evaluation import Evaluation, playing, score
from ding_marl.envs.controllers import names_a_controller
from ding_marl.envs.options import EnvOnly, EnvOptions
from ding_marl.errors import ConfigError, notice, table
from ding_marl.policy import Actor
from ding_marl.runs.files import write_text
from ding_marl.runs.folder import RunFolder
from ding_marl.training.loading import build_actor, read_team, require_again
from ding_marl.training.moving import announce_code, with_mended_paths


def run_eval(
    run: str | None,
    actor_name: str | None,
    env: str | None,
    overrides: dict[str, Any],
    which: str,
    episodes: int,
    seed: int,
    video: Path | None,
    trace: Path | None,
    out: Path | None,
    as_json: bool,
    sample: bool | None,
) -> str:
    if run is None and (actor_name is None or (env is None and not overrides)):
        raise ConfigError("Give a run folder, or both --actor and --env.")
    folder = None if out is None else RunFolder(out)
    if folder is not None:
        folder.require_unused()
    options, load = named_options(run, which, env, overrides)

    began = time.perf_counter()
    actor = load() if actor_name is None else _named_actor(actor_name)
    if sample is None and getattr(actor, "sampled", None) is True:
        notice("This team draws its actions, as its run scored it. --greedy plays its best actions instead.")
    result = score(playing(actor, sample), options, None, episodes, seed, video, trace)
    if folder is not None:
        name = Path(str(run)).name if actor_name is None else actor_name.rpartition(":")[2]
        _keep(folder, name, options, seed, result, time.perf_counter() - began)
    return json.dumps(dataclasses.asdict(result)) if as_json else _in_words(result)


def run_record(
    actor_name: str,
    env: str | None,
    stray: str | None,
    overrides: dict[str, Any],
    episodes: int,
    seed: int,
    out: Path,
) -> str:
    if stray is not None:
        raise ConfigError(f"'{stray}' is not a KEY=VALUE. To record a run, write --actor {stray}.")
    run = None if actor_name == "random" or names_a_controller(actor_name) else actor_name
    if run is None and env is None and not overrides:
        raise ConfigError("Give --env, which only a run brings with it.")
    options, load = named_options(run, "best", env, overrides, held_out=False)
    result = score(
        load() if run else _named_actor(actor_name), options, None, episodes, seed, None, None, out
    )
    saved = f"{len(result.lengths):,} episodes of {sum(result.lengths):,} steps in all, in {out}"
    return table([("mean return", _mean_in_words(result)), ("saved", saved)])


def named_options(
    run: str | None, which: str, env: str | None, overrides: dict[str, Any], held_out: bool = True
) -> tuple[EnvOptions, Callable[[], Actor]]:
    """A run's environment with what was typed laid over it, and a function that loads the run's team."""
    values: dict[str, Any] = {}
    changes = overrides["env"] if isinstance(overrides.get("env"), dict) else {}
    if run is not None:
        trained = RunFolder.existing(run)
        header, team = read_team(trained, which)
        recorded = with_mended_paths(trained, header)
        if env is None and "env_id" not in changes:
            require_again(header, env_fn=None)
        replaced = dict.fromkeys([*changes, "env_id"] if env else changes)
        announce_code(trained, recorded | {"env": recorded["env"] | replaced})
        for name in recorded["import_names"]:
            load_module(name)
        overrides = merge({"env_manager": {"python": recorded["env_manager"].get("python")}}, overrides)
        # Folded now, so that a typed env.kwargs value wins over all.
        then = EnvOptions.parse(
            recorded["env"] | ({} if held_out else {"eval_kwargs": {}, "eval_scenarios": {}})
        )
        retyped = not changes.keys().isdisjoint(("scenarios", "eval_scenarios"))
        overruled = {*then.eval_kwargs, *(changes.get("kwargs") or ())}
        scenarios = {
            name: {key: value for key, value in arguments.items() if key not in overruled}
            for name, arguments in ({} if retyped else then.evaluated_scenarios()).items()
        }
        values = recorded["env"] | {
            "kwargs": merge(then.kwargs, then.eval_kwargs),
            **{
                key: {}
                for key in ("eval_kwargs", "schedule", "scenarios", "eval_scenarios", "scenario_weights")
            },
            "eval_scenarios" if held_out else "scenarios": scenarios,
        }
        if changes.get("others", "pool") != "pool":
            values["pool"] = {}
    if env is not None:
        values |= {"type": None, "env_id": env, "kwargs": {}, "scenarios": {}, "eval_scenarios": {}}
    elif "env_id" in changes:
        values["type"] = None
    options = EnvOnly.parse(merge({"env": values}, overrides)).env
    return options, lambda: build_actor(header, recorded, team, None)


def _named_actor(name: str) -> Any:
    if name == "random":
        return name
    if ":" not in name:
        raise ConfigError(f"Unknown actor '{name}'. Write random, FILE.py:CLASS or package.module:CLASS.")
    return load_object(name)


def _keep(
    folder: RunFolder, name: str, options: EnvOptions, seed: int, result: Evaluation, seconds: float
) -> None:
    """A run folder with one evaluation and no training."""
    row = {
        "env_step": 0,
        "eval/mean_return": result.mean_return,
        "eval/mean_length": sum(result.lengths) / len(result.lengths),
    }
    row |= {f"eval/agent_return/{agent}": mean for agent, mean in result.agent_returns.items()}
    row |= {f"eval/info/{key}": mean for key, mean in result.metrics.items()}
    for scenario, own in result.scenarios.items():
        row[f"eval/scenario/{scenario}/mean_return"] = own.mean_return
        row |= {f"eval/scenario/{scenario}/info/{key}": mean for key, mean in own.metrics.items()}
    env = options.model_dump() | {"env_id": options.env_id and absolute(options.env_id, Path.cwd())}
    with folder.locked():
        write_text(folder.config, to_yaml({"exp_name": name, "seed": seed, "env": env}))
        write_text(folder.metrics, json.dumps(row | {"eval/returns": result.returns}) + "\n")
        scores = dict.fromkeys(("best_eval_return", "final_eval_return"), result.mean_return)
        folder.write_summary(
            {
                "exp_name": name,
                "seed": seed,
                "reference": True,
                "env_step": 0,
                "train_iter": 0,
                "wall_seconds": seconds,
            }
            | scores
        )


def _in_words(result: Evaluation) -> str:
    lines = [("mean return", _mean_in_words(result))]
    if len(set(result.agent_returns.values())) > 1:
        lines += [(f"  {agent}", f"{mean:.4g}") for agent, mean in result.agent_returns.items()]
    lines += [(name, f"{mean:.4g}") for name, mean in result.metrics.items()]
    for scenario, own in result.scenarios.items():
        numbers = (f"{name} {mean:.4g}" for name, mean in own.metrics.items())
        lines.append((f"scenario {scenario}", ", ".join([_mean_in_words(own), *numbers])))
    return table(lines)


def _mean_in_words(result: Evaluation) -> str:
    count = len(result.returns)
    error = result.std_return / math.sqrt(max(count - 1, 1))
    precision = f"standard error {error:.2g}, {count} episodes" if count > 1 else "one episode"
    return f"{result.mean_return:.4g} ({precision})"
