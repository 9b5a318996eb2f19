"""The checkpoint file: nested dicts and lists of arrays and JSON values, in one safetensors file.

Nothing in it is code, and nothing is unpickled. docs/runs.md describes it.
"""

import contextlib
import functools
import json
import math
import re
import zlib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from ding_marl.errors import ConfigError, RunError
from ding_marl.runs.files import replacing
from ding_marl.runs.outages import once_released

FORMAT_VERSION = 1
_ARRAY = "$array"
_MAPPED_FROM = 2**24  # elements
_IN_REPLAY = re.compile(r"stages/[^/]+/replay/(?!chunker/)")


class DamagedCheckpoint(ConfigError):
    """The file is torn, altered, or not a checkpoint at all."""


def write_checkpoint(path: Path, state: Mapping[str, Any], keep_old_as: Path | None = None) -> None:
    arrays: dict[str, np.ndarray] = {}
    text = json.dumps(_pack(state, "", arrays))
    metadata = {
        "ding_marl_format": str(FORMAT_VERSION),
        "state": text,
        "crc32": str(zlib.crc32(text.encode())),
    }
    with contextlib.suppress(OSError):  # the write will say what is wrong
        path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, keep_old_as) as draft:
        try:
            safetensors.numpy.save_file(arrays, draft, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(str(error)) from error


def read_checkpoint(path: Path, keys: Iterable[str] | None = None) -> dict[str, Any]:
    """The saved state, or only its top-level `keys`. Every array that is read is verified."""
    try:
        once_released(lambda: path.open("rb")).close()  # safetensors does not say why it cannot open a file
    except PermissionError as error:
        raise ConfigError(
            f"Cannot read '{path}': {error.strerror}. Ask its owner for access (chmod -R a+rX on the run's "
            "folder), or close the program that holds it."
        ) from None
    except OSError as error:
        raise DamagedCheckpoint(f"Cannot read '{path}': {error.strerror}.") from None
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if "ding_marl_format" not in metadata:
                raise DamagedCheckpoint(f"'{path}' is not a ding-marl checkpoint.")
            if int(metadata["ding_marl_format"]) > FORMAT_VERSION:
                raise ConfigError(
                    f"'{path}' has checkpoint format {metadata['ding_marl_format']}, and this version of "
                    f"ding-marl reads up to {FORMAT_VERSION}. Upgrade ding-marl."
                )
            if str(zlib.crc32(metadata["state"].encode())) != metadata["crc32"]:
                raise ValueError("its index fails its checksum")
            state = json.loads(metadata["state"])
            return {
                key: _unpack(state[key], functools.partial(_read_array, file, path)) for key in keys or state
            }
    except ConfigError:
        raise
    except (safetensors.SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise DamagedCheckpoint(f"The checkpoint '{path}' is damaged, or is not one: {error}.") from None


def _pack(value: Any, name: str, arrays: dict[str, np.ndarray]) -> Any:
    if hasattr(value, "detach"):
        value = value.detach().cpu().numpy()
    if isinstance(value, np.ndarray):
        name += "'" * (name in arrays)
        arrays[name] = np.asarray(value, order="C")
        return {_ARRAY: name, "crc32": _checksum(arrays[name])}
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _pack(item, f"{name}/{key}".lstrip("/"), arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_pack(item, f"{name}/{number}", arrays) for number, item in enumerate(value)]
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, str | int | float):
        return value
    raise RunError(
        f"'{name}' cannot be saved: it is a {type(value).__name__}. A state_dict may hold arrays, tensors, "
        "numbers, strings, None, lists, and dicts with string keys."
    )


def _read_array(file: Any, path: Path, name: str) -> np.ndarray:
    """A replay's large array is mapped, not read, so that it never needs memory for two of itself.

    Nothing else is, since its owner might keep it, and Windows cannot replace a file that is mapped.
    """
    part = file.get_slice(name)
    if not _IN_REPLAY.match(name) or math.prod(part.get_shape()) < _MAPPED_FROM:
        return file.get_tensor(name)
    with path.open("rb") as raw:
        size = int.from_bytes(raw.read(8), "little")
        start = 8 + size + json.loads(raw.read(size))[name]["data_offsets"][0]
    return np.memmap(path, part[:1].dtype, "c", start, tuple(part.get_shape()))


def _unpack(value: Any, read: Callable[[str], np.ndarray]) -> Any:
    if isinstance(value, list):
        return [_unpack(item, read) for item in value]
    if not isinstance(value, dict):
        return value
    if _ARRAY not in value:
        return {key: _unpack(item, read) for key, item in value.items()}
    array = read(value[_ARRAY])
    if _checksum(array) != value["crc32"]:
        raise ValueError(f"'{value[_ARRAY]}' fails its checksum")
    return array


def _checksum(array: np.ndarray) -> int:
    return zlib.crc32(
        array.reshape(-1).view(np.uint8).data, zlib.crc32(f"{array.dtype.name}{array.shape}".encode())
    )
