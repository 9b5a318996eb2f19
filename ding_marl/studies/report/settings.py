"""Which settings make a task, which make a config, and how they are shown."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from ding_marl.config.files import merge
from ding_marl.config.options import flatten
from ding_marl.config.planned import planned_settings

Settings = dict[str, Any]

# These decide what a score means, so runs that differ in one are not ranked together.
_TASK_KEYS = ("type", "env_id", "team_reward", "time_limit", "team", "others")
AS_IN_FIRST_RELEASE = [
    ("plan", False),
    ("policy.robust_norm", True),  # it matters only on a glitch
    ("policy.critic_clock", False),
    ("policy.convolutions", True),
    ("policy.eval.actions", "greedy"),
    ("policy.entities.width", 32),
    ("policy.entities.blocks", 1),
    ("policy.entities.heads", 1),
    ("policy.entities.hops", 2),
    ("policy.model.critic_utilities", False),
    ("policy.mixer.least_weight", 0),
    ("policy.least_lambda", 0),
    ("policy.team_spirit", 0),
    ("policy.team_spirit_steps", 0),
    ("policy.collect.noise_correlation", 0),
    ("policy.collect.shared_noise_steps", 0),
    ("policy.learn.advantage_from_return", False),
    ("policy.learn.probability_floor", 0),
    ("policy.learn.value_ceiling", False),
]


def task_settings(config: Mapping[str, Any]) -> Settings:
    """The environment as it is evaluated."""
    env = config["env"]
    kwargs = merge(env.get("kwargs") or {}, env.get("eval_kwargs") or {})
    scenarios = env.get("eval_scenarios") or env.get("scenarios") or {}
    limits = {
        f"constraints.{key}.limit": each["limit"] for key, each in (config.get("constraints") or {}).items()
    }
    arguments = flatten({"kwargs": kwargs, "eval_scenarios": scenarios}, "env.")
    return (
        {f"env.{key}": env.get(key) for key in _TASK_KEYS}
        | limits
        | {key: v for key, v in arguments if v != {} or key.count(".") > 1}
    )


def defines_task(key: str) -> bool:
    section, _, rest = key.partition(".")
    return section == "env" and rest.partition(".")[0] in (
        *_TASK_KEYS,
        "kwargs",
        "eval_kwargs",
        "eval_scenarios",
    )


def learning_settings(config: Mapping[str, Any]) -> Settings:
    """A run that is older than a key lacks it, which counts as an empty value or, in `env`, the default."""
    from ding_marl.envs.options import EnvOptions
    from ding_marl.training.schema import Config  # loads PyTorch

    return {
        key: value
        for key, value in flatten({**config, "env": merge(EnvOptions().model_dump(), config["env"])})
        if key not in ("seed", "env.n_evaluator_episode")
        and not Config.is_marked(key, "incidental")
        and value not in ({}, [], None)
        and (key, value) not in AS_IN_FIRST_RELEASE
    }


def asked_settings(config: Mapping[str, Any]) -> Settings:
    """Without what the plan chose, which can differ between seeds, since each has a probe of its own."""
    planned = planned_settings(config)
    settings = {key: value for key, value in learning_settings(config).items() if key not in planned}
    if "policy.type" not in planned:
        return settings
    from ding_marl.registry import POLICY_REGISTRY

    # Seeds may have chosen different algorithms, so only departures from each one's defaults count.
    usual = dict(
        flatten(
            POLICY_REGISTRY.get(config["policy"]["type"]).Options().model_dump(serialize_as_any=True),
            "policy.",
        )
    )
    changed = {key: value for key, value in settings.items() if value != usual.get(key)}
    return {key: value for key, value in changed.items() if key != "policy.learn.anneal_steps"} | {
        "policy.type": "auto"
    }


def differing(many: Sequence[Settings]) -> list[str]:
    """The keys whose values are not the same everywhere. An absent key counts as null."""
    keys = dict.fromkeys(key for settings in many for key in settings)
    return [key for key in keys if any(settings.get(key) != many[0].get(key) for settings in many)]


def short_key(key: str, others: Collection[str]) -> str:
    """The shortest ending of a dotted key that none of `others` shares. `mixer.type` is `mixer`."""
    parts = key.removesuffix(".type").split(".")
    rivals = [f".{other.removesuffix('.type')}" for other in others if other != key]
    for start in reversed(range(len(parts))):
        ending = ".".join(parts[start:])
        if not any(rival.endswith(f".{ending}") for rival in rivals):
            return ending
    return key


def show_value(value: Any) -> str:
    if isinstance(value, str):
        return printable(value)
    return printable(json.dumps(value, ensure_ascii=False, default=str))


def show_settings(settings: Settings, keys: Collection[str]) -> str:
    return " ".join(f"{short_key(key, keys)}={show_value(settings.get(key))}" for key in keys)


def env_name(task: Settings) -> str:
    """Without the folders of a file's path."""
    name = str(task["env.env_id"] or task["env.type"] or "env_fn")
    return printable(re.split(r"[/\\]", name)[-1] if ".py:" in name else name)


def printable(text: str) -> str:
    """Control characters would break a table's lines, and are not allowed in SVG."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]", " ", text)
