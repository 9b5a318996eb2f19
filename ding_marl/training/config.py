"""Finding a config, laying overrides over it, and validating it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ding_marl.config.di_engine import is_di_engine, translate
from ding_marl.config.files import SUFFIXES, merge, read_file, read_mappings
from ding_marl.config.imports import absolute, load_module
from ding_marl.config.lenient.text import likely_typo
from ding_marl.config.options import flatten
from ding_marl.config.sent_files import relocated
from ding_marl.envs.controllers import names_a_controller
from ding_marl.envs.options import ARGUMENT_KEYS
from ding_marl.errors import ConfigError, notice, suggest
from ding_marl.registry import (
    CONFIG_REGISTRY,
)
from ding_marl.runs.folder import RunFolder
from ding_marl.training.schema import Config

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | tuple | list
_IN_A_FULL_LISTING = {"policy.fused", "collector.placement_timeout", "checkpoint.every_seconds"}


def load_config(source: ConfigSource, *overrides: Mapping[str, Any]) -> Config:
    """Read a zoo name, a file, a mapping, or the pair (main_config, create_config); then validate it."""
    return build_config(read_config(source), *overrides)


def read_config(source: ConfigSource) -> dict[str, Any]:
    """A source's values, in our keys and with absolute paths. Prints any notices about the source."""
    values, folder = _read(source)
    if dict(flatten(values)).keys() >= _IN_A_FULL_LISTING:  # one from 0.1.0 has no such key, and is settled
        values = {"plan": False} | values
    return _anchored(translate(values) if is_di_engine(values) else values, folder)


def build_config(values: dict[str, Any], *overrides: Mapping[str, Any]) -> Config:
    """Validate what `read_config` gave, with `overrides` laid over it."""
    if any(each.get("max_minutes") not in (None, "None") for each in overrides):
        values = {key: value for key, value in values.items() if key != "max_env_step"}  # it is replaced
    for override in overrides:
        values = merge(values, _anchored(merge({}, override), Path.cwd()))
    if isinstance(names := values.get("import_names"), list | tuple):
        for name in names:
            load_module(relocated(str(name)))
    config = Config.parse(values).remembering(values, False) if _names_a_policy(values) else _auto(values)
    if config.env.seed_globals is None and config.env_manager.type == "auto":
        config = config.changed({"env.seed_globals": True})
    if config.constraints:
        config = _with_costs(config)
    if config.exp_name is None:
        task = Path(
            (config.env.env_id or config.env.type or "env").replace(".py:", "_").replace(":", "_")
        ).name
        config = config.changed({"exp_name": f"{task}_{'auto' if config.is_auto else config.policy.type}"})
    return config


def _with_costs(config: Config) -> Config:
    """A limited number reaches the batch, is summed over an episode, and is judged as it was trained."""
    env, costs = config.env, dict.fromkeys(config.constraints, "sum")
    for name in costs:
        if env.info_metrics.get(name, "sum") != "sum":
            raise ConfigError(f"constraints.{name} limits an episode's sum. Remove env.info_metrics.{name}.")
    values = {"env.info_keys": list(dict.fromkeys([*env.info_keys, *costs])), "env.info_metrics": costs}
    if "policy.eval.actions" not in dict(flatten(config.as_given())):
        values["policy.eval.actions"] = "sampled"
    return config.changed(values)


def _names_a_policy(values: dict[str, Any]) -> bool:
    policy = values.get("policy") or {}
    return not isinstance(policy, Mapping) or policy.get("type") not in (None, "auto")


def _auto(values: dict[str, Any]) -> Config:
    """Nothing was released that names no policy, so its environment may leave the user's process."""
    policy = {key: value for key, value in (values.get("policy") or {}).items() if key != "type"}
    config = Config.parse(values | {"policy": policy | {"type": "mappo"}})
    config.remembering(values | {"policy": policy}, True)
    if config.collector.type == "local" and "type" not in (values.get("env_manager") or {}):
        return config.changed({"env_manager.type": "auto"})
    return config


def _read(source: ConfigSource) -> tuple[dict[str, Any], Path]:
    if isinstance(source, Mapping):
        return read_mappings(source), Path.cwd()
    if (
        isinstance(source, tuple | list)
        and len(source) == 2
        and all(isinstance(half, Mapping) for half in source)
    ):
        return read_mappings(*source), Path.cwd()
    if not isinstance(source, str | os.PathLike):
        raise ConfigError(
            "A config is a zoo name, a path, a mapping, or (main_config, create_config); got a "
            f"{type(source).__name__}."
        )
    path = Path(source).expanduser()
    if not path.is_file() and source in CONFIG_REGISTRY:
        path = CONFIG_REGISTRY.get(str(source))
    elif path.is_dir():
        raise ConfigError(f"'{source}' is a folder. Give a config file, such as '{path / 'config.yaml'}'.")
    elif not path.exists():
        if path.suffix.lower() in SUFFIXES:
            raise ConfigError(f"There is no config file '{source}'. Check the path.")
        hint = suggest(str(source), CONFIG_REGISTRY.names())
        raise ConfigError(
            f"'{source}' is neither a file nor a zoo config.{hint} `ding-marl list` shows the zoo."
        )
    values = read_file(path)
    for key, value in flatten(values):
        if key.startswith(ARGUMENT_KEYS) and (why := likely_typo(value)):
            notice(f"{key} is the text {value!r}. {why}.")
    return merge({"exp_name": path.stem}, values), path.parent


def _anchored(values: dict[str, Any], folder: Path) -> dict[str, Any]:
    """With paths made absolute, so that the run can be resumed and scored from any folder."""
    if isinstance(names := values.get("import_names"), list | tuple):
        values["import_names"] = [absolute(name, folder) if isinstance(name, str) else name for name in names]
    env = values["env"] if isinstance(values.get("env"), dict) else {}
    if isinstance(env.get("env_id"), str):
        env["env_id"] = absolute(env["env_id"], folder)
    teacher = values["teacher"] if isinstance(values.get("teacher"), dict) else {}
    folders = [(values, "init_from"), (teacher, "data")]
    for section, key in ((env, "others"), (teacher, "actor")):
        if isinstance(name := section.get(key), str) and names_a_controller(name):
            section[key] = absolute(name, folder)
        else:
            folders.append((section, key))
    for section, key in folders:
        if isinstance(run := section.get(key), str | os.PathLike) and run not in ("random", "None"):
            if (key, run) == ("others", "pool") and not RunFolder(folder / run).holds_a_run():
                continue
            section[key] = str(
                (folder / run if (folder / run).exists() else Path(run).expanduser()).resolve()
            )
    return values
