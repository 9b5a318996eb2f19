"""Finding the factory that the `env` section of a config names."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import gymnasium

from ding_marl.config.imports import is_file_name, load_module, load_object
from ding_marl.config.sent_files import relocated
from ding_marl.envs import foreign, registrations
from ding_marl.envs.adapters.base import Adapter
from ding_marl.envs.options import EnvOptions
from ding_marl.errors import ConfigError
from ding_marl.registry import ENV_REGISTRY

_PACKAGE_OF_PREFIX = {
    "Foraging": "lbforaging",
    "rware": "rware",
    "MiniGrid": "minigrid",
    "BabyAI": "minigrid",
}
_NAME_A_FACTORY = "Set env.env_id to FILE.py:FACTORY, MODULE:FACTORY or a Gymnasium id."


def resolve(
    options: EnvOptions, env_fn: Callable[..., Any] | None
) -> tuple[Callable[..., Any], type[Adapter] | None]:
    """The factory, and the adapter if the config names one."""
    if env_fn is not None:
        if options.python is not None:
            raise ConfigError(f"env_fn cannot be sent to env_manager.python. {_NAME_A_FACTORY}")
        if not callable(env_fn):
            raise ConfigError("env_fn must make an environment, not be one. Pass `lambda: MyEnv()`.")
        named = ENV_REGISTRY.get(options.type) if options.type and options.type in ENV_REGISTRY else None
        return env_fn, named if _is_adapter(named) else None
    family, task = options.type, options.env_id
    if family is None and task is not None and task.partition("/")[0] in ENV_REGISTRY and ":" not in task:
        family, _, task = task.partition("/")
    entry = None if family is None else ENV_REGISTRY.get(family)
    if entry is not None and not _is_adapter(entry):
        if options.python is not None:
            raise ConfigError(f"The family '{family}' cannot run in env_manager.python. {_NAME_A_FACTORY}")
        return (functools.partial(entry, task) if task else entry), None
    if not task:
        raise ConfigError(
            "No environment is given. Set env.env_id (--env on the command line), or pass env_fn."
        )
    return _find_factory(task, options.python), entry


def _is_adapter(entry: Any) -> bool:
    return isinstance(entry, type) and issubclass(entry, Adapter)


def _find_factory(env_id: str, python: str | None) -> Callable[..., Any]:
    source, _, name = env_id.rpartition(":")
    is_object = bool(source) and all(word.isidentifier() for word in name.split("."))
    package = source or _PACKAGE_OF_PREFIX.get(name.partition("-")[0])
    if python is not None and not is_file_name(env_id):
        return functools.partial(foreign.make, python, package or "", name, not is_object)
    if is_file_name(env_id) or is_object:
        factory = load_object(relocated(env_id))
        if not callable(factory):
            raise ConfigError(
                f"'{env_id}' is a {type(factory).__name__}. "
                "Name a function or class that makes an environment."
            )
        return factory
    if package:
        load_module(relocated(package))
    try:
        return functools.partial(_make_registered, registrations.portable(gymnasium.spec(name)))
    except gymnasium.error.Error as error:
        raise ConfigError(
            f"Unknown environment '{env_id}': {error}\nWrite package.module:factory, path/file.py:factory, "
            "a Gymnasium id (package:Id-v0 imports the package first), or a task such as mpe/simple_spread."
        ) from None


def _make_registered(registered: Any, /, **kwargs: Any) -> Any:
    # Gymnasium would keep this argument for a wrapper, and the environment would still stop at its default.
    if (limit := "max_episode_steps") in registered.kwargs and limit in kwargs:
        registered = dataclasses.replace(registered, kwargs=registered.kwargs | {limit: kwargs.pop(limit)})
    return gymnasium.make(registered, **{"disable_env_checker": True} | kwargs)
