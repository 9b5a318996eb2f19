"""Applying one function to every array of a record. Records nest named tuples and lists; None is a gap."""

from collections.abc import Callable
from typing import Any, TypeVar

Tree = TypeVar("Tree")


def map_arrays(function: Callable[..., Any], tree: Tree, *others: Any) -> Tree:
    """A record like `tree` that holds `function` of the matching arrays of `tree` and `others`."""
    if tree is None:
        return tree
    if not isinstance(tree, list | tuple):
        return function(tree, *others)
    children = [map_arrays(function, *nodes) for nodes in zip(tree, *others)]
    rebuild: Any = getattr(tree, "_make", type(tree))
    return rebuild(children)


def arrays(tree: Any) -> list[Any]:
    """Every array of a record, in a fixed order."""
    if tree is None:
        return []
    if not isinstance(tree, list | tuple):
        return [tree]
    return [array for node in tree for array in arrays(node)]


def refill(tree: Tree, values: list[Any]) -> Tree:
    """The inverse of `arrays`: a record shaped like `tree` that holds `values`."""
    remaining = iter(values)
    return map_arrays(lambda _: next(remaining), tree)


def index(tree: Tree, where: Any) -> Tree:
    return map_arrays(lambda array: array[where], tree)


def assign(tree: Any, where: Any, source: Any) -> None:
    for target, value in zip(arrays(tree), arrays(source)):
        target[where] = value
