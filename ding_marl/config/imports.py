"""Loading a user's Python by module name or file path."""

import functools
import hashlib
import importlib
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from ding_marl.config.lenient.text import decode, is_wide
from ding_marl.errors import ConfigError, how_to_install, suggest

_FILE_PREFIX = "_ding_marl_file_"
_IN_ENVS_EXTRA = (
    "gymnasium_robotics",
    "lbforaging",
    "minigrid",
    "mpe2",
    "mujoco",
    "pygame",
    "pymunk",
    "rware",
)


def is_file_name(name: str) -> bool:
    return name.lower().endswith(".py")


def load_module(name: str) -> ModuleType:
    """Import `package.module` or `path/file.py`."""
    try:
        if is_file_name(name):
            return _load_file(Path(name).expanduser().resolve())
        _make_importable(Path.cwd())  # as `python -m` does, but the `ding-marl` script does not
        return importlib.import_module(name)
    except ConfigError:
        raise
    except (Exception, SystemExit) as error:
        advice = "Check the name, and that it and its dependencies are installed."
        if isinstance(error, ModuleNotFoundError) and error.name in _IN_ENVS_EXTRA:
            advice = how_to_install("envs")
        raise ConfigError(f"Could not import '{name}': {describe_failure(error)}\n{advice}") from error


def load_object(reference: str) -> Any:
    """The object that `package.module:name` or `path/file.py:name` refers to."""
    source, _, name = reference.rpartition(":")
    if not source or is_file_name(name):
        raise ConfigError(f"'{reference}' names no object. Write '{reference}:NAME'.")
    module = load_module(source)
    try:
        return functools.reduce(getattr, name.split("."), module)
    except AttributeError:
        raise ConfigError(f"'{source}' has no '{name}'.{suggest(name, dir(module))}") from None


def file_modules() -> dict[str, str]:
    """The files that `load_module` has run, under the module names that pickles know them by."""
    return {
        name: str(module.__file__)
        for name, module in sys.modules.copy().items()
        if name.startswith(_FILE_PREFIX) and "__source__" in module.__dict__
    }


def absolute(reference: str, folder: Path) -> str:
    """Anchor a reference to a file, with or without `:name`, so that it works from any folder."""
    source, colon, name = (reference, "", "") if is_file_name(reference) else reference.rpartition(":")
    if not is_file_name(source):
        return reference
    beside = folder / Path(source).expanduser()
    return f"{(beside if beside.exists() else Path(source).expanduser()).resolve()}{colon}{name}"


def describe_failure(error: BaseException) -> str:
    """One line for an exception in a user's code, with the place where it was raised."""
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if "importlib" not in frame.filename and not frame.filename.startswith(str(Path(__file__).parents[1]))
    ]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{place}"


def _load_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise ConfigError(f"There is no file '{path}'. Check the path.")
    source = path.read_bytes()
    name = f"{_FILE_PREFIX}{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    if name in sys.modules and sys.modules[name].__dict__.get("__source__") == source:
        return sys.modules[name]
    _make_importable(path.parent)  # the file may import its neighbours
    module = ModuleType(name)
    module.__file__ = str(path)
    sys.modules[name] = module
    # Compiled here because a cached .pyc misses an edit made within the same second.
    exec(compile(decode(source) if is_wide(source) else source, path, "exec"), module.__dict__)
    module.__dict__["__source__"] = source
    return module


def _make_importable(folder: Path) -> None:
    if str(folder) not in sys.path:
        sys.path.append(str(folder))
