"""Applying a function to every array of a record: nested tuples, lists and dicts, with None for a gap."""

from collections.abc import Callable
from typing import Any, TypeVar

from ding_marl.errors import checkpoint_misfit

Tree = TypeVar("Tree")
_NODES = (list, tuple, dict)


def map_arrays(function: Callable[..., Any], tree: Tree, *others: Any) -> Tree:
    """A record like `tree` that holds `function` of the matching arrays of `tree` and `others`."""
    if tree is None:
        return tree
    if not isinstance(tree, _NODES):
        return function(tree, *others)
    if isinstance(tree, dict):
        return type(tree)({key: map_arrays(function, *(t[key] for t in (tree, *others))) for key in tree})
    if others:
        children = [map_arrays(function, *nodes) for nodes in zip(tree, *others)]
    else:  # with no call for each leaf, since every iteration walks dozens of records
        children = [
            map_arrays(function, node) if node is None or isinstance(node, _NODES) else function(node)
            for node in tree
        ]
    rebuild: Any = getattr(tree, "_make", type(tree))
    return rebuild(children)


def arrays(tree: Any) -> list[Any]:
    """Every array of a record, in a fixed order."""
    if tree is None:
        return []
    if not isinstance(tree, _NODES):
        return [tree]
    found = []
    for node in tree.values() if isinstance(tree, dict) else tree:
        if isinstance(node, _NODES):
            found += arrays(node)
        elif node is not None:
            found.append(node)
    return found


def refill(tree: Tree, values: list[Any]) -> Tree:
    """The inverse of `arrays`: a record shaped like `tree` that holds `values`."""
    _require_as_many(arrays(tree), values)
    remaining = iter(values)
    return map_arrays(lambda _: next(remaining), tree)


def index(tree: Tree, where: Any) -> Tree:
    return map_arrays(lambda array: array[where], tree)


def assign(tree: Any, where: Any, source: Any) -> None:
    for target, value in zip(arrays(tree), arrays(source), strict=True):
        target[where] = value


def restore(tree: Any, saved: list[Any], where: Any = ...) -> None:
    """As `assign`, from a checkpoint: nothing is broadcast, so each array must have its exact shape."""
    _require_as_many(arrays(tree), saved)
    for target, value in zip(arrays(tree), saved):
        if target[where].shape != value.shape:
            raise checkpoint_misfit(
                f"an array has shape {tuple(value.shape)}, not {tuple(target[where].shape)}"
            )
        target[where] = value


def _require_as_many(wanted: list[Any], saved: list[Any]) -> None:
    if len(wanted) != len(saved):
        raise checkpoint_misfit(f"a record has {len(saved)} arrays, not {len(wanted)}")
