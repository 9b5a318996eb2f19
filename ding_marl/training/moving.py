"""A run folder that was moved, or came from elsewhere: its mended paths, and the code that it names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ding_marl.config.files import merge, nest, parse_yaml
from ding_marl.config.options import flatten
from ding_marl.envs.controllers import names_a_controller
from ding_marl.envs.options import ARGUMENT_KEYS
from ding_marl.errors import ConfigError, notice
from ding_marl.runs.folder import RunFolder
from ding_marl.training.config import read_config

_PATHS = ("import_names", "env.env_id", "env.others", "env_manager.python", "teacher.actor")


def with_mended_paths(folder: RunFolder, header: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a checkpoint was trained with, but with the paths that config.yaml has now."""
    values = parse_yaml(header["config"])
    try:
        edited = dict(flatten(read_config(folder.config))) if folder.config.exists() else {}
    except ConfigError as error:
        notice(f"{error} Using the config in the checkpoint.")
        return values
    then = dict(flatten(values))
    for key, now in edited.items():
        if key in _PATHS or accept_moved_data(key, then.get(key), now):
            values = merge(values, nest(key, now))
        elif key.startswith("env.") and key != "env.stop_value" and then.get(key, now) != now:
            notice(f"'{folder.config}' has {key}: {now}, but the run's own {then[key]} is used.")
    return values


def accept_moved_data(key: str, then: Any, now: Any) -> bool:
    """Whether an argument of the environment names its files in another folder. If so, a notice says it."""
    moved = key.startswith(ARGUMENT_KEYS) and then != now and _same_names(then, now)
    if moved:
        notice(f"{key} was {then}, and is now {now}. That is taken to be the same data, moved.")
    return moved


def _same_names(then: Any, now: Any) -> bool:
    if isinstance(then, list) and isinstance(now, list) and len(then) == len(now):
        return all(old == new or _same_names(old, new) for old, new in zip(then, now))
    if not isinstance(then, str) or not isinstance(now, str):
        return False
    name = then.replace("\\", "/").rstrip("/").rpartition("/")[2]  # it may be another system's path
    return name == Path(now).name and Path(now).expanduser().exists()


def announce_code(folder: RunFolder, values: Mapping[str, Any]) -> None:
    """Call this before anything that `values` name is imported."""
    flat = dict(flatten(values))
    imports, env_id, others, python, teacher = (flat.get(key) for key in _PATHS)
    code = [*imports] if isinstance(imports, list) else []
    code += [env_id] if ":" in str(env_id) else []
    code += [each for each in (others, teacher) if names_a_controller(str(each))]
    code += [python] if python else []
    if code:
        notice(
            f"The run's folder names this code, which will now run: {', '.join(map(str, code))}. If it has "
            f"moved, mend '{folder.config}'."
        )
