"""What must hold for a run to go on from a checkpoint, or to start from another's weights."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import nn

from ding_marl.config.files import parse_yaml, to_yaml
from ding_marl.config.options import flatten
from ding_marl.envs import EnvSpec
from ding_marl.errors import ConfigError, notice
from ding_marl.model.mixers import TeamValue
from ding_marl.policy import Policy
from ding_marl.policy.base import load_weights
from ding_marl.registry import POLICY_REGISTRY
from ding_marl.runs.checkpoint import DamagedCheckpoint
from ding_marl.runs.folder import NoCheckpoint, RunFolder
from ding_marl.training.config import build_config, read_config
from ding_marl.training.moving import accept_moved_data, announce_code
from ding_marl.training.schema import Config
from ding_marl.training.seating import explaining, require_transfer, why_weights_differ

_INTERVALS = ("policy.eval.every_steps", "log.every_steps")
# The new task's rewards may have another offset, and it may limit other costs.
_OF_THE_TASK = ("rewards.", "cost_", "critic_cost_", "target_cost_")
_NOT_OF_NETWORKS = (
    "policy.learn.",
    "policy.collect.",
    "policy.eval.",
    "policy.other.",
    "policy.cuda",
    "policy.fused",
    "policy.team_spirit",
)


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


def open_intervals(config: Config) -> list[str]:
    """The intervals that the user left to follow the budget."""
    values = dict(flatten(config.as_dict()))
    return [key for key in _INTERVALS if values[key] is None]


def config_to_continue(folder: RunFolder, saved: dict[str, Any], budgets: Mapping[str, Any]) -> Config:
    """The run's config with any new budgets. Also reopens `saved` if it had stopped and may now go on."""
    values = parse_yaml(saved["header"]["config"])
    if "max_env_step" in budgets:  # a new budget replaces one in minutes, which may be spent
        budgets = {**budgets, "max_minutes": None}
    if "robust_norm" not in values["policy"]:  # 0.1.0 had no such thing
        values["policy"]["robust_norm"], budgets = False, {**budgets, "policy": {"robust_norm": False}}
    if "plan" not in values:
        values["plan"], budgets = False, {**budgets, "plan": False}
    if not folder.config.exists():
        notice(f"'{folder.config}' is missing. Using the config in the checkpoint.")
    written = read_config(folder.config if folder.config.exists() else values)
    announce_code(folder, written)
    config = build_config(written, budgets).with_fixed_horizons()
    before = dict(flatten(Config.parse(values).recordable()[0]))
    now = dict(flatten(config.recordable()[0]))
    for key in before | now:
        free = Config.is_marked(key, "editable") or accept_moved_data(key, before.get(key), now.get(key))
        if before.get(key) != now.get(key) and not free:
            raise ConfigError(
                f"'{folder.config}' has {key}: {now.get(key)}, but the run was trained with "
                f"{before.get(key)}. Put it "
                f"back, or start a new run from these weights with init_from={folder.path}."
            )
    following = [key for key in saved["header"].get("open_intervals", ()) if before[key] == now[key]]
    saved["header"]["open_intervals"] = following
    if config.max_env_step != before["max_env_step"]:
        # An annealing that nobody asked for must not leave a longer run with no learning rate.
        if any("policy.learn.anneal" in decision.keys for decision in config.planned):
            following = [*following, "policy.learn.anneal_steps"]
        config = config.changed(dict.fromkeys(following)).with_fixed_horizons()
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
    now = now if then.has_entities else now.without_entities()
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


def start_from_weights(policy: Policy, config: Config, run: str) -> None:
    """Networks and normalisers come from `run`. Optimisers, replay, counters and schedules start afresh."""
    saved = _latest_weights(RunFolder.existing(run))
    then = EnvSpec(saved["header"]["spec"])
    name = parse_yaml(saved["header"]["config"])["policy"]["type"]
    if name in POLICY_REGISTRY and POLICY_REGISTRY.get(name).needs_teacher and not policy.needs_teacher:
        raise ConfigError(
            f"The run '{run}' only imitated, so it has no critic. Use it as teacher.actor instead."
        )
    try:
        policy.spec.require_agents_of(then, "this environment", f"the run '{run}'")
        if policy.spec.agent_num != then.agent_num:
            then.require_agents_of(policy.spec, f"the run '{run}'", "this environment")
    except ConfigError as misfit:
        with explaining(misfit):
            _start_another_team(policy, config, saved)
        return
    if policy.spec.agents != then.agents:
        notice(
            f"The agents are {policy.spec.agents} here, and were {then.agents} in the run '{run}'. Weights "
            "go by position, so list them in the same order to keep each agent's own."
        )
    _require_same_inputs(policy, saved["header"])
    try:
        if "policy" not in saved:
            load_weights(policy.acting, saved["team"]["weights"])
            return
        fresh = {
            name: each for name, each in policy.modules.state_dict().items() if name.startswith(_OF_THE_TASK)
        }
        kept = {
            name: each
            for name, each in saved["policy"]["modules"].items()
            if not name.startswith(_OF_THE_TASK)
        }
        load_weights(policy.modules, kept | fresh)
        # Again, since a fresh critic of a cost shares the state's normaliser with the others.
        policy.modules.load_state_dict(
            {name: torch.as_tensor(each) for name, each in kept.items()}, strict=False
        )
    except ConfigError:
        why = _why_unlike(policy, config, saved["header"])
        raise ConfigError(f"The weights of the run '{run}' do not fit these networks. {why}") from None


def _require_same_inputs(policy: Policy, header: Mapping[str, Any]) -> None:
    if parse_yaml(header["config"])["policy"]["obs_norm"] != policy.options.obs_norm:
        raise ConfigError(
            "policy.obs_norm differs from that of the run in init_from, whose weights expect its inputs. Use "
            "the same."
        )


def _start_another_team(policy: Policy, config: Config, saved: dict[str, Any]) -> None:
    """The actors must fit. A critic or a mixer whose weights depend on the team's size starts afresh."""
    header, has_own_model = saved["header"], policy.networks.given is not None
    require_transfer(EnvSpec(header["spec"]), policy.spec, policy.options, has_own_model)
    _require_same_inputs(policy, header)
    weights = saved["policy"]["modules"] if "policy" in saved else {}
    acting = _under("acting.", weights) or saved["team"]["weights"]
    fresh = []

    def load_what_fits(module: nn.Module, name: str) -> None:
        own = _under(f"{name}.", weights)
        if {k: v.shape for k, v in own.items()} == {k: v.shape for k, v in module.state_dict().items()}:
            load_weights(module, own)
        elif isinstance(module, TeamValue):  # a target's agents must go on matching the online ones
            for part, child in module.named_children():
                load_what_fits(child, f"{name}.{part}")
        elif any(each.requires_grad for each in module.parameters()):
            fresh.append(name)

    for name, module in policy.modules.items():
        if weights and name not in ("acting", "rewards"):
            load_what_fits(module, name)
    try:
        load_weights(policy.acting, acting)
    except ConfigError:
        raise ConfigError(_why_unlike(policy, config, header, why_weights_differ(policy.options))) from None
    if fresh:
        notice(f"These parts depend on the team's size, and start afresh: {', '.join(fresh)}.")


def _under(prefix: str, weights: Mapping[str, Any]) -> dict[str, Any]:
    return {name.removeprefix(prefix): each for name, each in weights.items() if name.startswith(prefix)}


def _latest_weights(folder: RunFolder) -> dict[str, Any]:
    """The latest checkpoint; or the best team's file, if that alone holds trained weights."""
    try:
        saved = folder.load_latest(["header", "policy"])
    except (NoCheckpoint, DamagedCheckpoint):
        if (best := folder.load_best()) is None:
            raise
    else:
        if saved["context"]["iteration"]:
            return saved
        if (best := folder.load_best()) is None:
            notice(f"The checkpoint of '{folder.path}' is from step 0, before any training.")
            return saved
    notice(
        f"'{folder.path}' has no trained checkpoint of the whole run. Starting from its best team, of step "
        f"{best['team']['env_step']:,}; critics, mixers and targets start afresh."
    )
    return best


def _why_unlike(policy: Policy, config: Config, header: Mapping[str, Any], otherwise: str = "") -> str:
    then = dict(flatten(parse_yaml(header["config"])["policy"], "policy."))
    now = dict(flatten(config.recordable()[0]["policy"], "policy."))
    keys = [
        key for key in then if now.get(key, then[key]) != then[key] and not key.startswith(_NOT_OF_NETWORKS)
    ]
    if keys:
        differences = [f"{key}={then[key]} (here {now[key]})" for key in keys]
        shown = differences[keys.index("policy.type")] if "policy.type" in keys else ", ".join(differences)
        return f"It had {shown}. Use the same, or remove init_from."
    if otherwise:
        return otherwise
    if "model" in header["given"]:
        return "It was given a `model` from Python. Give the same one, or remove init_from."
    before, here = (dict(spec.summary()) for spec in (EnvSpec(header["spec"]), policy.spec))
    if before != here:
        return f"Its environment was {before}, and this one is {here}. Use one like it, or remove init_from."
    return "It had another model. Use the one that it was trained with, or remove init_from."
