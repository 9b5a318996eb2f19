"""The program that holds one environment in another interpreter, and answers for it.

It is run as a script, where this library cannot be imported, and needs only NumPy and Python 3.8. It speaks
as a child of `ding_marl.children` does.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import importlib.util
import inspect
import os
import pickle
import queue
import random
import runpy
import signal
import sys
import threading
import time
import traceback
from pathlib import Path
from typing import Any

_GRACE_SECONDS = 5
_SPACE_FIELDS = {
    "Box": ("low", "high", "shape"),
    "Discrete": ("n", "start"),
    "MultiDiscrete": ("nvec", "start"),
    "MultiBinary": ("shape",),
    "Dict": ("spaces",),
    "Tuple": ("spaces",),
    "Sequence": ("feature_space", "stack"),
    "Graph": ("node_space", "edge_space"),
}


class Server:
    def __init__(self) -> None:
        self._wire = runpy.run_path(str(Path(__file__).with_name("wire.py")))
        self._objects: dict[int, Any] = {}
        self.env: Any = None

    def answer(self, command: str, arguments: Any) -> Any:
        return getattr(self, f"_{command}")(*self._wire["decode"](arguments))

    def _make(self, source: str, name: str, is_id: bool, kwargs: dict[str, Any], seed: int) -> Any:
        random.seed(seed)
        importlib.import_module("numpy").random.seed(seed)
        module = _load(source) if source else None
        if is_id:
            library = "gymnasium" if importlib.util.find_spec("gymnasium") else "gym"
            factory = functools.partial(importlib.import_module(library).make, name)
        else:
            factory = functools.reduce(getattr, name.split("."), module)  # type: ignore[arg-type]
        # For a video the other side asks for this without knowing the factory's signature.
        if kwargs.get("render_mode") == "rgb_array":
            try:
                inspect.signature(factory).bind_partial(render_mode=None)
            except TypeError:
                del kwargs["render_mode"]
        self.env = factory(**kwargs)
        return self._reference(self.env)

    def _get(self, number: int, name: str) -> Any:
        value = getattr(self._objects[number], name)
        if callable(value) and not hasattr(value, "step"):
            return "method", getattr(value, "__module__", None), _parameters(value)
        encoded = self._wire["encode"](value, self._described)
        return self._reference(value) if type(encoded) is tuple and encoded[0] == "opaque" else encoded

    def _set(self, number: int, name: str, value: Any) -> None:
        setattr(self._objects[number], name, value)

    def _names(self, number: int) -> list[str]:
        return list(vars(self._objects[number]))

    def _call(self, number: int, name: str, arguments: tuple, keywords: dict[str, Any]) -> Any:
        result = getattr(self._objects[number], name)(*arguments, **keywords)
        return self._wire["encode"](result, self._described)

    def _reference(self, value: Any) -> Any:
        self._objects[id(value)] = value
        classes = [(each.__module__, each.__name__) for each in type(value).__mro__[:-1]]
        return "object", id(value), classes, getattr(getattr(type(value), "last", None), "__module__", None)

    def _described(self, value: Any) -> Any:
        """A space. Other objects, as in a step's info, are not kept, since they would pile up."""
        names = [each.__name__ for each in type(value).__mro__]
        if not hasattr(type(value), "sample") or hasattr(value, "step"):
            return "opaque", names
        kind = next((name for name in names if name in _SPACE_FIELDS), None)
        if kind is None:
            return "opaque", names
        fields = {key: getattr(value, key) for key in _SPACE_FIELDS[kind] if hasattr(value, key)}
        if kind == "Box":
            fields["dtype"] = value.dtype.name
        return "space", kind, self._wire["encode"](fields, self._described)


def _load(source: str) -> Any:
    if not source.lower().endswith(".py"):
        return importlib.import_module(source)
    path = Path(source).expanduser().resolve()
    sys.path.append(str(path.parent))  # the file may import its neighbours
    module = sys.modules["_ding_marl_file"] = type(sys)("_ding_marl_file")
    module.__file__ = str(path)
    exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    return module


def _parameters(function: Any) -> list[tuple[str, int, bool]] | None:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return None
    return [(each.name, int(each.kind), each.default is not each.empty) for each in parameters]


def _failure(error: BaseException) -> tuple[str, str, str]:
    """The name of its class, that of the built-in class that it extends, and its message with its place."""
    built_in = next(each for each in type(error).__mro__ if each.__module__ == "builtins")
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if frame.filename != __file__ and "importlib" not in frame.filename
    ]
    place = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
    return type(error).__name__, built_in.__name__, f"{error}{place}"


def _listen(pipe: Any, requests: queue.SimpleQueue) -> None:
    """Runs beside the work, so that a stuck environment cannot outlive the run."""
    with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
        while True:
            requests.put(pickle.load(pipe)[1])
    requests.put(None)
    time.sleep(_GRACE_SECONDS)
    os._exit(1)


def main() -> None:
    # The run needs its copies to finish the iteration that it will save.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for name in {"SIGTERM", "SIGHUP", "SIGBREAK"} & set(dir(signal)):
        signal.signal(getattr(signal, name), lambda *_: None)
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)  # what the environment prints must stay out of the replies
    sys.path[:] = [each for each in sys.path if each != str(Path(__file__).parent)] + [str(Path.cwd())]
    requests: queue.SimpleQueue = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(incoming, requests), daemon=True).start()
    server = None
    for request in iter(requests.get, None):
        try:
            server = server or Server()
            reply = None, server.answer(*request)
        except Exception as error:
            reply = _failure(error), None  # type: ignore[assignment]
        pickle.dump(("reply", reply), outgoing, protocol=4)
        outgoing.flush()
    if server and hasattr(server.env, "close"):
        server.env.close()


if __name__ == "__main__":
    main()
