"""Values as built-in types, since two interpreters' NumPys may not read each other's pickles.

The other interpreter runs this file too, so it needs only NumPy and Python 3.8.
"""

from __future__ import annotations

from collections.abc import Callable, KeysView, Mapping, Sequence
from typing import Any

import numpy as np

_ATOMS: tuple[Any, ...] = (bool, int, float, str, bytes)


def encode(value: Any, other: Callable[[Any], Any]) -> Any:
    """An atom, or a tuple that starts with its kind. `other` encodes what is not plain data."""
    if value is None or type(value) in _ATOMS:
        return value
    if hasattr(type(value), "sample"):  # a space, which may also be a mapping or a sequence
        return other(value)
    if hasattr(type(value), "__array__"):
        array = np.asarray(value)
        if array.dtype.hasobject:
            return encode(array.tolist(), other)
        return (
            "scalar" if isinstance(value, np.generic) else "array",
            array.dtype.str,
            array.shape,
            array.tobytes(),
        )
    for atom in _ATOMS:
        if isinstance(value, atom):  # such as a member of an enumeration
            return atom(getattr(value, "value", value))
    if isinstance(value, Mapping):
        return "dict", [(encode(key, other), encode(member, other)) for key, member in value.items()]
    for kind, name in ((tuple, "tuple"), (set, "set"), (Sequence, "list"), (KeysView, "list")):
        if isinstance(value, kind):
            return name, [encode(member, other) for member in value]
    return other(value)


def decode(value: Any, other: Callable[..., Any] | None = None) -> Any:
    """`other` takes the members of a tuple that `encode` left to its own `other`."""
    if type(value) is not tuple:
        return value
    kind, *parts = value
    if kind in ("array", "scalar"):
        dtype, shape, data = parts
        array = np.frombuffer(data, dtype).reshape(shape).copy()
        return array if kind == "array" else array[()]
    if kind == "dict":
        return {decode(key, other): decode(member, other) for key, member in parts[0]}
    if kind in ("tuple", "set", "list"):
        return {"tuple": tuple, "set": set, "list": list}[kind](decode(member, other) for member in parts[0])
    return other(*value) if other else value
