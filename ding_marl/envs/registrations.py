"""Taking Gymnasium ids to a worker, which never runs the script that registered them."""

import contextlib
import dataclasses
import pickle
import sys
from typing import Any

import cloudpickle
import gymnasium


def portable(spec: Any) -> Any:
    """A worker has another `__main__`, so a class of the script must travel by value."""
    module, _, name = spec.entry_point.partition(":") if isinstance(spec.entry_point, str) else ("", "", "")
    if module == "__main__" and hasattr(sys.modules[module], name):
        return dataclasses.replace(spec, entry_point=getattr(sys.modules[module], name))
    return spec


def gather() -> dict[str, bytes]:
    """Each apart, since one that nobody uses may be unable to travel."""
    pickles = {}
    for name, spec in gymnasium.registry.items():
        with contextlib.suppress(Exception):
            pickles[name] = cloudpickle.dumps(portable(spec))
    return pickles


def install(pickles: dict[str, bytes]) -> None:
    for name in pickles.keys() - gymnasium.registry.keys():
        with contextlib.suppress(Exception):
            gymnasium.registry[name] = pickle.loads(pickles[name])
