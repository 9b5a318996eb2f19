"""Names for the parts that a config can choose."""

import functools
import inspect
from collections.abc import Callable
from importlib import import_module, metadata
from typing import Any, TypeVar

from ding_marl.errors import ConfigError, notice, suggest

_Entry = TypeVar("_Entry")


class Registry:
    """Maps names to classes or factories. Built-in entries and plug-ins load at the first look-up."""

    def __init__(
        self, kind: str, builtin_package: str | None = None, maker: Callable[[Any], Any] = lambda entry: entry
    ) -> None:
        """`maker` gives the function that builds an entry."""
        self.kind = kind
        self._builtin_package, self._maker = builtin_package, maker
        self._entries: dict[str, Any] = {}

    def register(self, name: str) -> Callable[[_Entry], _Entry]:
        """A decorator that files a class or factory under `name`."""

        def add(entry: _Entry) -> _Entry:
            self._load_builtins()
            taken = self._entries.get(name.lower(), entry)
            # The same definition may come again: a notebook cell or a config file can run twice.
            if _defined_as(taken) != _defined_as(entry):
                raise ConfigError(f"The {self.kind} name '{name}' is taken by {taken!r}. Choose another.")
            self._entries[name.lower()] = entry
            return entry

        return add

    def get(self, name: str) -> Any:
        if name not in self:
            known = self.names()
            advice = f"Choose from: {', '.join(known)}" if known else "List its file under import_names"
            raise ConfigError(f"Unknown {self.kind} '{name}'.{suggest(str(name), known)} {advice}.")
        return self._entries[name.lower()]

    def build(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        """Make the part called `name` from these arguments."""
        make = self._maker(self.get(name))
        try:
            return make(*args, **kwargs)
        except TypeError as error:
            takes = ", ".join(inspect.signature(make).parameters) or "nothing"
            raise ConfigError(
                f"Could not build the {self.kind} '{name}': {error}. It takes {takes}."
            ) from error

    def names(self) -> list[str]:
        self._load_builtins()
        _load_plugins()
        return sorted(self._entries)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name.lower() in self.names()

    def _load_builtins(self) -> None:
        if self._builtin_package is not None:
            import_module(self._builtin_package)


def _defined_as(entry: object) -> object:
    return (getattr(entry, "__module__", None), getattr(entry, "__qualname__", entry))


@functools.cache
def _load_plugins() -> None:
    for plugin in metadata.entry_points(group="ding_marl.plugins"):
        try:
            plugin.load()
        except Exception as error:  # one broken plug-in must not disable the rest
            notice(f"The plug-in '{plugin.value}' did not load: {type(error).__name__}: {error}")


CONFIG_REGISTRY = Registry(
    "config", maker=lambda path: lambda: import_module("ding_marl.config.files").read_file(path)
)
ENV_REGISTRY = Registry("env", "ding_marl.envs.adapters")
ENV_MANAGER_REGISTRY = Registry("env_manager", "ding_marl.envs.managers", lambda manager: manager.make)
MODEL_REGISTRY = Registry("model", "ding_marl.model")
MIXER_REGISTRY = Registry("mixer", "ding_marl.model")
POLICY_REGISTRY = Registry("policy", "ding_marl.policy")
EXPLORATION_REGISTRY = Registry("exploration", "ding_marl.exploration")
REWARD_MODEL_REGISTRY = Registry("reward_model", "ding_marl.reward_model")
WORLD_MODEL_REGISTRY = Registry("world_model", "ding_marl.world_model")
BUFFER_REGISTRY = Registry("buffer", "ding_marl.data.replay")
STAGE_REGISTRY = Registry("stage")
SINK_REGISTRY = Registry("sink", "ding_marl.runs.sinks")

REGISTRIES = (
    CONFIG_REGISTRY,
    ENV_REGISTRY,
    ENV_MANAGER_REGISTRY,
    MODEL_REGISTRY,
    MIXER_REGISTRY,
    POLICY_REGISTRY,
    EXPLORATION_REGISTRY,
    REWARD_MODEL_REGISTRY,
    WORLD_MODEL_REGISTRY,
    BUFFER_REGISTRY,
    STAGE_REGISTRY,
    SINK_REGISTRY,
)
