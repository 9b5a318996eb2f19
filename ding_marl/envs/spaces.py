"""Describing Gymnasium's and gym's spaces as the JSON that codecs are built from."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ding_marl.envs.codec import Description, ObservationCodec, leaves

_MOST_CHOICES = 100_000
_MOST_INTEGER_ACTIONS = 1_000
MAX_ENTITIES, _EDGES_FOR_A_NODE = 64, 4
_UNBOUNDED = 1e30  # environments write float32's largest value for "no bound"


def kind_of(space: Any) -> str:
    """The name of the standard space that `space` is. By name, since gym's classes are not Gymnasium's."""
    standard: tuple[str, ...] = (
        "Box",
        "Discrete",
        "MultiDiscrete",
        "MultiBinary",
        "Dict",
        "Tuple",
        "Text",
        "MissionSpace",
    )
    standard += ("Sequence", "Graph") * hasattr(space, "sample")  # a Tuple space is a Sequence of Python's
    for ancestor in type(space).__mro__:
        if ancestor.__name__ in standard:
            return ancestor.__name__
    return "Tuple" if isinstance(space, list | tuple) else type(space).__name__


def children(space: Any) -> Any:
    return getattr(space, "spaces", space)


def describe_observation(
    space: Any, image_size: int, layout: str = "auto", key: object = None, room: int = MAX_ENTITIES
) -> Description:
    kind = kind_of(space)
    if key == "action_mask":
        return {"kind": "mask"}
    if kind in ("Dict", "Tuple"):
        return _container(
            space, lambda child, key: describe_observation(child, image_size, layout, key, room)
        )
    if kind in ("Sequence", "Graph"):
        return _rows(space, room)
    if kind in ("Discrete", "MultiDiscrete"):
        return _choice(space)
    if kind in ("Box", "MultiBinary"):
        shape = [int(size) for size in space.shape]
        return _image(shape, np.dtype(space.dtype), image_size, layout) or {"kind": "box", "shape": shape}
    if kind in ("Text", "MissionSpace") and key is not None:
        return {"kind": "text"}
    raise ValueError(
        f"{space!r} has no fixed size as numbers. Encode it in the environment as a Box, Discrete, "
        "MultiDiscrete or MultiBinary, or a Dict, Tuple, Sequence or Graph of those"
    )


def describe_action(space: Any, bins: int | None, sort: bool = True) -> Description:
    """Without `sort`, a Dict's keys stay in the space's own order."""
    kind = kind_of(space)
    if kind in ("Dict", "Tuple"):
        return _container(space, lambda child, _: describe_action(child, bins, sort), sort)
    if kind in ("Discrete", "MultiDiscrete", "MultiBinary") or (kind == "Box" and space.dtype.kind != "f"):
        return _choice(space)
    if kind != "Box":
        raise ValueError(
            f"{space!r} is not an action that a network can give. Use Discrete, MultiDiscrete, "
            "MultiBinary or Box, or a Dict or Tuple of those"
        )
    low, high = (
        [None if abs(x) > _UNBOUNDED else x for x in bound.ravel().tolist()]
        for bound in (space.low, space.high)
    )
    box = {
        "kind": "box",
        "shape": [int(size) for size in space.shape],
        "dtype": space.dtype.name,
        "low": low,
        "high": high,
    }
    if bins is None:
        return box
    if None in low + high:
        raise ValueError(f"env.action_bins cannot divide {space!r}. Give the space finite bounds")
    return box | {"kind": "bins", "sizes": [bins] * len(low)}


def summarize(node: Description) -> str:
    """A description in a few words, for people."""
    kind = node["kind"]
    if kind in ("dict", "tuple"):
        named = (f"{key}: {summarize(child)}" for key, child in zip(node["keys"], node["children"]))
        return "{" + ", ".join(named) + "}"
    if kind == "choice":
        start = f", start={node['start'][0]}" if node["start"][0] else ""
        return f"Discrete({node['sizes'][0]}{start})" if node["scalar"] else f"MultiDiscrete({node['sizes']})"
    if kind == "sequence":
        return f"Sequence of up to {node['room']} {summarize(node['member'])}"
    if kind == "graph":
        edges = f"{node['edge_room']} edges" + (f" {summarize(node['edge'])}" if node["edge"] else "")
        return f"Graph of up to {node['room']} {summarize(node['member'])} and {edges}"
    if kind in ("mask", "text"):
        return "mask" if kind == "mask" else "text (ignored)"
    shape = "x".join(map(str, node["shape"]))
    if kind == "image":
        shrunk = " shrunk to {1}x{2}".format(*node["encoded_shape"]) if math.prod(node["shrink"]) > 1 else ""
        return f"{node['dtype']} image({shape}){shrunk}"
    return f"Box({shape})" + (f" in {node['sizes'][0]} bins" if kind == "bins" else "")


def _container(space: Any, describe: Callable[[Any, object], Description], sort: bool = True) -> Description:
    members = children(space)
    is_dict = kind_of(space) == "Dict"
    keys = (sorted(members, key=str) if sort else list(members)) if is_dict else list(range(len(members)))
    if not all(isinstance(key, str | int) for key in keys):
        raise ValueError(f"{space!r} has keys that are neither strings nor integers. Rename them")
    return {
        "kind": "dict" if is_dict else "tuple",
        "keys": keys,
        "children": [describe(members[key], key) for key in keys],
    }


def _rows(space: Any, room: int) -> Description:
    def member(inner: Any) -> tuple[Description, int]:
        found = describe_observation(inner, 0, "flat")
        if any(leaf["kind"] in ("sequence", "graph", "mask") for _, leaf in leaves(found)):
            raise ValueError(
                f"the members of {space!r} hold a Sequence, a Graph or a mask. Give each member a fixed size"
            )
        return found, 1 + ObservationCodec(found).size

    if kind_of(space) == "Sequence":
        found, width = member(space.feature_space)
        stacked = bool(getattr(space, "stack", False))
        return {"kind": "sequence", "member": found, "room": room, "width": width, "stacked": stacked}
    found, width = member(space.node_space)
    edge, edge_width = (None, 1) if space.edge_space is None else member(space.edge_space)
    edges = {"edge": edge, "edge_room": _EDGES_FOR_A_NODE * room, "edge_width": edge_width + 2}
    return {"kind": "graph", "member": found, "room": room, "width": width, "stacked": True} | edges


def _choice(space: Any) -> Description:
    kind = kind_of(space)
    shape = [int(size) for size in space.shape]
    if kind == "Box":
        start = [int(bound) for bound in space.low.ravel()]
        sizes = [int(bound) - low + 1 for bound, low in zip(space.high.ravel(), start)]
        if max(sizes) > _MOST_INTEGER_ACTIONS:
            raise ValueError(
                f"{space!r} has over {_MOST_INTEGER_ACTIONS:,} whole numbers to choose from. "
                "Make it a float Box and round in the environment"
            )
    else:
        counts = {"Discrete": "n", "MultiDiscrete": "nvec"}
        sizes = np.ravel(getattr(space, counts[kind])).tolist() if kind in counts else [2] * math.prod(shape)
        start = np.broadcast_to(np.ravel(getattr(space, "start", 0)), len(sizes)).tolist()
    if sum(sizes) > _MOST_CHOICES:
        raise ValueError(
            f"{space!r} has over {_MOST_CHOICES:,} values. Split it into a MultiDiscrete, or use a Box"
        )
    dtype = np.dtype(space.dtype).name
    return {
        "kind": "choice",
        "shape": shape,
        "dtype": dtype,
        "scalar": kind == "Discrete",
        "sizes": sizes,
        "start": start,
    }


def _image(shape: list[int], dtype: np.dtype, image_size: int, layout: str) -> Description | None:
    """An image is three axes of which two are 5 or longer, or two uint8 axes of 8 or longer."""
    if layout == "flat":
        return None
    channels_first = len(shape) == 3 and (
        layout == "first" or (layout == "auto" and _is_channels_first(shape))
    )
    if len(shape) == 3:
        channels, height, width = shape if channels_first else (shape[2], *shape[:2])
    elif len(shape) == 2 and dtype == np.uint8 and min(shape) >= 8:
        channels, height, width = 1, *shape
    else:
        return None
    if min(height, width) < 5:
        return None
    factor = math.ceil(max(height, width) / image_size)
    shrink = [min(factor, height), min(factor, width)]
    return {
        "kind": "image",
        "shape": shape,
        "dtype": "uint8" if dtype in (np.uint8, np.bool_) else "float32",
        "channels_first": channels_first,
        "shrink": shrink,
        "encoded_shape": [channels, height // shrink[0], width // shrink[1]],
    }


def is_doubtful(image: Description) -> bool:
    """Whether an image's shape leaves open which axis holds its channels."""
    if len(image["shape"]) < 3:
        return False
    first, middle, last = image["shape"]
    return min(first, last) > 4 and (first == middle) == (middle == last)


def layout_in_words(image: Description) -> str:
    channels, *_ = image["encoded_shape"]
    side = "first" if image["channels_first"] else "last"
    shape = "x".join(map(str, image["shape"]))
    return f"{shape} as an image of {channels} channel(s)" + (
        f", channels {side}" if len(image["shape"]) > 2 else ""
    )


def _is_channels_first(shape: list[int]) -> bool:
    first, middle, last = shape
    if min(first, last) > 4 and (first == middle) != (middle == last):
        return middle == last  # a square board with many feature planes
    return first < last
