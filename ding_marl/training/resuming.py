"""What must hold for a run to go on from a checkpoint, or to start from another's weights."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from ding_marl.config.files import parse_yaml, to_yaml
from ding_marl.config.options import flatten
from ding_marl.envs import EnvSpec
from ding_marl.errors import ConfigError, notice
from ding_marl.policy import Policy
from ding_marl.policy.base import load_weights
from ding_marl.runs.folder import RunFolder
from ding_marl.training.config import Config, load_config


def checkpoint_header(config: Config, spec: EnvSpec, arguments: Iterable[str]) -> dict[str, Any]:
    """`arguments` names those that were given from Python."""
    values, left_out = config.recordable()
    if left_out:
        notice(
            f"config.yaml cannot hold the objects in {', '.join(left_out)}. To resume, build them in "
            "`env_fn` or `model`."
        )
    if tuples := [key for key in config.keys_with_tuples() if key not in left_out]:
        notice(
            f"config.yaml records the tuples in {', '.join(tuples)} as lists, which resume and eval will "
            "pass. A list never equals a tuple, so convert them in the environment, or give lists."
        )
    given = {"env_fn" if key.startswith("env.") else "model" for key in left_out} | set(arguments)
    return {"config": to_yaml(values), "spec": spec.description, "given": sorted(given)}


def config_to_continue(folder: RunFolder, saved: dict[str, Any], budgets: Mapping[str, Any]) -> Config:
    """The run's config with any new budgets. Also reopens `saved` if it had stopped and may now go on."""
    values = parse_yaml(saved["header"]["config"])
    if "max_env_step" in budgets:  # a new budget replaces one in minutes, which may be spent
        budgets = {**budgets, "max_minutes": None}
    config = load_config(folder.config if folder.config.exists() else values, budgets).with_fixed_horizons()
    before = dict(flatten(Config.parse(values).recordable()[0]))
    now = dict(flatten(config.recordable()[0]))
    for key in before | now:
        if before.get(key) != now.get(key) and not Config.is_marked(key, "editable"):
            raise ConfigError(
                f"'{folder.config}' has {key}: {now.get(key)}, but the run was trained with "
                f"{before.get(key)}. Put it "
                f"back, or start a new run from these weights with init_from={folder.path}."
            )
    counters = saved["context"]
    limits = ("max_env_step", "max_train_iter", "max_minutes", "env.stop_value")
    if any(before[key] != now[key] for key in limits):
        if config.max_env_step < min(counters["env_step"], before["max_env_step"]):
            raise ConfigError(
                f"The run is already at step {counters['env_step']:,}. The budget counts from its start; "
                "give a larger one."
            )
        if counters["train_iter"] >= (config.max_train_iter or math.inf):
            notice(
                f"The run has used its max_train_iter of {config.max_train_iter:,}. Raise that too, in "
                f"'{folder.config}'."
            )
        counters["stop_reason"] = None
    elif counters["stop_reason"] is not None:
        if counters["stop_reason"] in ("max_env_step", "max_train_iter", "max_minutes", "stop_value"):
            notice(
                f"This run has finished ({counters['stop_reason']}). Give a larger budget to train it "
                "further."
            )
        else:
            counters["stop_reason"] = None
    horizon = config.policy.learn.anneal_steps
    if horizon is not None and config.max_env_step > max(horizon, before["max_env_step"]):
        notice(
            f"The learning rate anneals until step {horizon:,} as first planned, and stays at 2% from "
            "there. init_from starts a new schedule."
        )
    return config


def check_same_env(then: EnvSpec, now: EnvSpec) -> None:
    now.require_agents_of(then, "the environment now", "the checkpoint")
    for key, what in (
        ("env_agents", "agents"),
        ("groups", "agents' groups"),
        ("state", "global state"),
        ("turn_based", "turns"),
    ):
        if then.description[key] != now.description[key]:
            raise ConfigError(
                f"The environment has changed since the checkpoint, in its {what}: it was "
                f"{dict(then.summary())} "
                f"and is {dict(now.summary())}. Restore the environment, or start a new run."
            )


def start_from_weights(policy: Policy, run: str) -> None:
    """Networks and normalisers come from `run`. Optimisers, replay, counters and schedules start afresh."""
    saved = RunFolder.existing(run).load_latest(["header", "policy"])
    then = EnvSpec(saved["header"]["spec"])
    policy.spec.require_agents_of(then, "this environment", f"the run '{run}'")
    if policy.spec.agents[: then.agent_num] != then.agents:
        notice(
            f"The agents are {policy.spec.agents} here, and were {then.agents} in the run '{run}'. Weights "
            "go by position, so list them in the same order to keep each agent's own."
        )
    if parse_yaml(saved["header"]["config"])["policy"]["obs_norm"] != policy.options.obs_norm:
        raise ConfigError(
            f"policy.obs_norm differs from that of the run '{run}', whose weights expect its inputs. Use "
            "the same."
        )
    fresh = {
        name: tensor for name, tensor in policy.modules.state_dict().items() if name.startswith("rewards.")
    }
    kept = {
        name: array for name, array in saved["policy"]["modules"].items() if not name.startswith("rewards.")
    }
    load_weights(policy.modules, kept | fresh)  # the new task's rewards may have another offset
