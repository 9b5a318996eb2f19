"""Taking an EnvSource to a process of our own."""

import pickle
import sys
from collections.abc import Sequence

import cloudpickle

from ding_marl.config.imports import file_modules
from ding_marl.config.sent_files import load_file_modules
from ding_marl.envs.copy_numbers import keep_to
from ding_marl.envs.source import EnvSource
from ding_marl.errors import ConfigError

# Of built-in types, since the thread that reads a child's requests must import nothing while it starts.
Parcel = tuple[list[str], dict[str, str], bytes]


def pack(source: EnvSource) -> Parcel:
    """Lambdas, and classes defined in a script or a notebook, travel by value."""
    try:
        return sys.path.copy(), file_modules(), cloudpickle.dumps(source)
    except Exception as error:
        raise ConfigError(
            f"The environment's factory cannot be sent to a worker: {error}. "
            "Make such objects inside the factory, or set env_manager.type=base."
        ) from error


def unpack(parcel: Parcel, numbers: Sequence[int]) -> EnvSource:
    """In the other process, whose copies get these `numbers`."""
    sys.path[:], modules, source = parcel
    load_file_modules(modules)
    keep_to(numbers)
    return pickle.loads(source)
