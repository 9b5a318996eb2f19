"""A stand-in for an environment in another interpreter, which adapters read like the real one."""

import builtins
import inspect
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import gymnasium
import numpy as np

from ding_marl.children import Child, ChildExited
from ding_marl.envs.blame import call
from ding_marl.envs.foreign import wire
from ding_marl.errors import ConfigError

_CLOSE_SECONDS = 3


class InterpreterEnded(Exception):
    """It counts as the environment's own exception, so the copy can be rebuilt."""


class Link:
    """One process of the other interpreter."""

    def __init__(self, python: str) -> None:
        try:
            self._child = Child([python, "-u", str(Path(__file__).with_name("server.py"))], 0, own_group=True)
        except OSError as error:
            raise ConfigError(
                f"env_manager.python is '{python}', which cannot be run: {error.strerror}. Give the path "
                "of an interpreter, such as VENV/bin/python."
            ) from None
        self._python = python
        self._proxies: dict[int, Proxy] = {}
        self.close = weakref.finalize(self, _end, self._child)

    def ask(self, command: str, *arguments: Any) -> Any:
        self._child.send((command, wire.encode(arguments, _refuse)))
        try:
            failure, result = self._child.receive()
        except ChildExited as error:
            call(_raise, InterpreterEnded(f"the environment's process, in '{self._python}', {error}"))
        if failure is not None:
            name, built_in, message = failure
            base = getattr(builtins, built_in, Exception)
            # Of the same name and family, since adapters tell a missing method from a broken one.
            kind = type(name, (base,), {"__init__": Exception.__init__, "__str__": Exception.__str__})
            call(_raise, kind(message))
        return wire.decode(result, self._decoded)

    def _decoded(self, kind: str, *parts: Any) -> Any:
        if kind == "method":
            return _Method(*parts)
        if kind == "space":
            return _space(parts[0], wire.decode(parts[1], self._decoded))
        if kind == "opaque":
            return _named([("", name) for name in parts[0][:-1]], _Opaque)()
        number, classes, module_of_last = parts
        if number not in self._proxies:
            proxy_class = _named(classes, Proxy)
            if module_of_last is not None:
                proxy_class.last = _Last(module_of_last)
            self._proxies[number] = proxy_class(self, number)
        return self._proxies[number]


class Proxy:
    """Attributes are fetched each time, and methods once."""

    __slots__ = ("__weakref__", "_proxy_link", "_proxy_methods", "_proxy_number")

    def __init__(self, link: Link, number: int) -> None:
        for name, value in (("link", link), ("number", number), ("methods", {"close": link.close})):
            object.__setattr__(self, f"_proxy_{name}", value)

    def __getattr__(self, name: str) -> Any:
        if name not in self._proxy_methods:
            value = self._proxy_link.ask("get", self._proxy_number, name)
            if not isinstance(value, _Method):
                return value
            self._proxy_methods[name] = value.bound(self._proxy_link, self._proxy_number, name)
        return self._proxy_methods[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self._proxy_link.ask("set", self._proxy_number, name, value)

    @property
    def __dict__(self) -> Any:  # type: ignore[override]
        return _OwnAttributes(self)


class _OwnAttributes(Mapping):
    """What `vars` gives, by which an attribute is traced to the wrapper that holds it."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy, self._names = proxy, proxy._proxy_link.ask("names", proxy._proxy_number)

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return getattr(self._proxy, name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class _Last:
    """A turn-based game's class is asked who wrote its `last`."""

    def __init__(self, module: str) -> None:
        self._on_class = SimpleNamespace(__module__=module)

    def __get__(self, proxy: Proxy | None, _: type) -> Any:
        return self._on_class if proxy is None else proxy.__getattr__("last")


class _Method:
    def __init__(self, module: str | None, parameters: list[tuple[str, Any, bool]] | None) -> None:
        self._module, self._parameters = module, parameters or []

    def bound(self, link: Link, number: int, name: str) -> Callable[..., Any]:
        def method(*arguments: Any, **keywords: Any) -> Any:
            return link.ask("call", number, name, arguments, keywords)

        method.__module__ = self._module or ""
        method.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [
                inspect.Parameter(each, kind, default=None if optional else inspect.Parameter.empty)
                for each, kind, optional in self._parameters
            ]
        )
        return method


class _Opaque:
    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"


def _named(classes: list[tuple[str, str]], base: type) -> Any:
    """A class whose ancestors have these modules and names, which is how libraries are recognised."""
    for module, name in reversed(classes):
        base = type(name, (base,), {"__module__": module, "__slots__": ()})
    return base


def _space(kind: str, fields: dict[str, Any]) -> Any:
    spaces = gymnasium.spaces
    if kind == "MultiBinary":
        return spaces.MultiBinary(fields["shape"])
    if kind == "Sequence":
        return spaces.Sequence(fields["feature_space"], stack=fields.get("stack", False))
    if kind not in ("Dict", "Tuple"):
        return getattr(spaces, kind)(
            **fields | ({"dtype": np.dtype(fields["dtype"])} if kind == "Box" else {})
        )
    space: Any = spaces.Dict() if kind == "Dict" else spaces.Tuple(())
    space.spaces = fields["spaces"]  # afterwards, to keep the order, and members that are only named
    return space


def _end(child: Child) -> None:
    child.ask_to_stop()
    child.end(_CLOSE_SECONDS)


def _raise(error: Exception) -> NoReturn:
    """Through `call`, which puts the blame on the environment."""
    raise error


def _refuse(value: Any) -> NoReturn:
    raise ConfigError(
        f"A {type(value).__name__} cannot be sent to env_manager.python. Give numbers, text, lists and "
        "dicts in env.kwargs, and make other objects inside the factory."
    )
