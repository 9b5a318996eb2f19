"""Between an environment's own values and flat arrays.

A codec is built from a JSON description of a space. This file needs NumPy alone, because it is
also shipped with every exported team.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

Description = dict[str, Any]


class Part(NamedTuple):
    """One array of an encoded observation."""

    shape: tuple[int, ...]
    dtype: str


def leaves(node: Description, path: tuple = ()) -> Iterator[tuple[tuple, Description]]:
    if node["kind"] in ("dict", "tuple"):
        for key, child in zip(node["keys"], node["children"]):
            yield from leaves(child, (*path, key))
    else:
        yield path, node


def _field(what: str, path: tuple) -> str:
    return what + "".join(f"[{key!r}]" for key in path)


def _follow(value: Any, path: tuple, what: str) -> Any:
    try:
        for key in path:
            value = value[key]
    except (KeyError, IndexError, TypeError):
        raise ValueError(f"{_field(what, path)} is missing") from None
    return value


def _read(value: Any, path: tuple, leaf: Description, what: str) -> np.ndarray:
    array = np.asarray(_follow(value, path, what))
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{_field(what, path)} is not numeric: {str(array)[:60]}")
    if list(array.shape) != leaf["shape"] and not array.size == 1 == math.prod(leaf["shape"]):
        raise ValueError(
            f"{_field(what, path)} has shape {array.shape}, but its space has {tuple(leaf['shape'])}"
        )
    return array


def _read_choices(value: Any, path: tuple, leaf: Description, what: str) -> list[int]:
    """The zero-based index of each of a discrete leaf's elements."""
    bare = type(value) is int and leaf["scalar"] and not path
    values = [value] if bare else _read(value, path, leaf, what).ravel().tolist()
    for number, start, size in zip(values, leaf["start"], leaf["sizes"]):
        if not start <= number < start + size or number != int(number):
            raise ValueError(
                f"{_field(what, path)} is {number}, outside its space of {start} to {start + size - 1}"
            )
    return [int(number) - start for number, start in zip(values, leaf["start"])]


class ObservationCodec:
    """Encodes an observation as one float32 vector, then one [C, H, W] array for each image."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self.numbers: list[tuple[tuple, Description, int]] = []  # each with its offset in the vector
        self._lists: dict[tuple, _Rows] = {}
        self._images: list[tuple[tuple, Description]] = []
        self._mask_path: tuple | None = None
        self.size = 0
        for path, leaf in leaves(description):
            if leaf["kind"] in ("box", "choice"):
                self.numbers.append((path, leaf, self.size))
                self.size += sum(leaf["sizes"]) if leaf["kind"] == "choice" else math.prod(leaf["shape"])
            elif leaf["kind"] in ("sequence", "graph"):
                self.numbers.append((path, leaf, self.size))
                self._lists[path] = _Rows(leaf)
                self.size += self._lists[path].size
            elif leaf["kind"] == "image":
                self._images.append((path, leaf))
            elif leaf["kind"] == "mask":
                self._mask_path = path
        images = [Part(tuple(leaf["encoded_shape"]), leaf["dtype"]) for _, leaf in self._images]
        self.parts = [Part((self.size,), "float32"), *images]
        self.plain_shape = (
            (self.size,) if description["kind"] == "box" and len(description["shape"]) == 1 else None
        )

    def encode(self, value: Any, out: Sequence[np.ndarray], what: str = "observation") -> None:
        vector = out[0]
        if type(value) is np.ndarray and value.shape == self.plain_shape:
            vector[:] = value
            return
        for path, leaf, offset in self.numbers:
            if leaf["kind"] == "box":
                array = _read(value, path, leaf, what)
                vector[offset : offset + array.size] = array.ravel()
                continue
            if (rows := self._lists.get(path)) is not None:
                rows.encode(
                    _follow(value, path, what), vector[offset : offset + rows.size], _field(what, path)
                )
                continue
            for index, size in zip(_read_choices(value, path, leaf, what), leaf["sizes"]):
                vector[offset : offset + size] = 0
                vector[offset + index] = 1
                offset += size
        for (path, leaf), image in zip(self._images, out[1:]):
            pixels = _read(value, path, leaf, what)
            if leaf["dtype"] == "uint8" and pixels.dtype != np.uint8 and not _are_bytes(pixels):
                raise ValueError(
                    f"{_field(what, path)} has a uint8 space, but its pixels are not all whole numbers "
                    "from 0 to 255. Give it a float space"
                )
            image[:] = _channels_first(pixels, leaf)

    def name_element(self, index: Sequence[int]) -> str:
        """What the environment calls the element at `index` of the vector, or of an image."""
        if len(index) > 1:
            return "a pixel of the observation"
        path, _, offset = next(entry for entry in reversed(self.numbers) if entry[2] <= index[0])
        return _field("observation", (*path, index[0] - offset))

    def find_mask(self, value: Any, info: Any) -> Any:
        """The action mask, from the observation or else from `info`; None if there is none."""
        if self._mask_path is not None:
            return _follow(value, self._mask_path, "observation")
        return info.get("action_mask") if info and isinstance(info, Mapping) else None


class _Rows:
    """Encodes a Sequence, or a Graph's nodes and then its edges, as rows that each begin with a 1.

    Unused rows are 0. An edge's row ends with the places of its two nodes.
    """

    def __init__(self, leaf: Description) -> None:
        self._leaf, self._members = leaf, ObservationCodec(leaf["member"])
        self._edges = ObservationCodec(leaf["edge"]) if leaf.get("edge") else None
        self._nodes_size = leaf["room"] * leaf["width"]
        self.size = self._nodes_size + leaf.get("edge_room", 0) * leaf.get("edge_width", 0)

    def encode(self, value: Any, out: np.ndarray, what: str) -> None:
        out[:] = 0
        rows = out[: self._nodes_size].reshape(self._leaf["room"], -1)
        if self._leaf["kind"] == "sequence":
            self._fill(rows, self._members, value, what, "entities")
            return
        names = ("nodes", "edges", "edge_links")
        try:
            nodes, edges, links = (value.get(name) for name in names) if isinstance(value, Mapping) else value
        except (TypeError, ValueError):
            raise ValueError(f"{what} is not a graph of {', '.join(names)}") from None
        count = self._fill(rows, self._members, nodes, f"{what}.nodes", "nodes")
        links = np.asarray(() if links is None else links)
        if links.size and (links.shape[1:] != (2,) or not np.isin(links, np.arange(count)).all()):
            raise ValueError(f"{what}.edge_links must be pairs of places among its {count} nodes")
        rows = out[self._nodes_size :].reshape(self._leaf["edge_room"], -1)
        self._require_room(len(links), len(rows), what, "edges")
        rows[: len(links), 0], rows[: len(links), -2:] = 1, links.reshape(-1, 2)
        if self._edges is not None:
            given = self._fill(
                rows[:, :-2], self._edges, () if edges is None else edges, f"{what}.edges", "edges"
            )
            if given != len(links):
                raise ValueError(f"{what} has {given} edges, but {len(links)} edge_links")

    def _fill(self, rows: np.ndarray, codec: ObservationCodec, value: Any, what: str, noun: str) -> int:
        """Gives how many there are."""
        try:
            members = _unstacked(value, codec.description) if self._leaf.get("stacked") else value
            count = len(members)
        except (KeyError, IndexError, TypeError):
            raise ValueError(f"{what} is not a sequence of its space's values") from None
        self._require_room(count, len(rows), what, noun)
        rows[:count, 0] = 1
        if isinstance(members, np.ndarray) and codec.description == {
            "kind": "box",
            "shape": [*members.shape[1:]],
        }:
            rows[:count, 1:] = members.reshape(count, codec.size)
        else:
            for place, member in enumerate(members):
                codec.encode(member, [rows[place, 1:]], f"{what}[{place}]")
        return count

    def _require_room(self, count: int, room: int, what: str, noun: str) -> None:
        if count > room:
            raise ValueError(
                f"{what} has {count} {noun}, and there is room for {room}. Raise env.max_entities to "
                f"{math.ceil(count * self._leaf['room'] / room)} or more; trained weights still fit, in eval "
                "and with init_from"
            )


def _unstacked(value: Any, member: Description) -> Any:
    """The members of a stacked Sequence, which is a Dict or Tuple of columns if they are."""
    if member["kind"] not in ("dict", "tuple"):
        return value
    columns = [_unstacked(value[key], child) for key, child in zip(member["keys"], member["children"])]
    return [dict(zip(member["keys"], row)) for row in zip(*columns, strict=True)]


def _are_bytes(pixels: np.ndarray) -> bool:
    in_range = pixels.min() >= 0 and pixels.max() <= 255
    return bool(in_range and (pixels.dtype.kind != "f" or (pixels == pixels.round()).all()))


def _channels_first(image: np.ndarray, leaf: Description) -> np.ndarray:
    if image.ndim == 2:
        image = image[..., None]
    elif leaf["channels_first"]:
        image = image.transpose(1, 2, 0)
    channels, height, width = leaf["encoded_shape"]
    down, across = leaf["shrink"]
    if down * across > 1:  # the mean of each block; summing rows first is much the faster order
        rows = image[: height * down, : width * across].reshape(height, down, -1).sum(1, dtype=np.float32)
        image = rows.reshape(height, width, across, channels).sum(2) / (down * across)
        image = image.round() if leaf["dtype"] == "uint8" else image
    return image.transpose(2, 0, 1)


class ActionCodec:
    """An action is an index for each discrete branch, then continuous values scaled to [-1, 1]."""

    def __init__(self, description: Description) -> None:
        self.description = description
        self._leaves = list(leaves(description))
        self.branches = tuple(size for _, leaf in self._leaves for size in leaf.get("sizes", ()))
        self.continuous = sum(len(leaf["low"]) for _, leaf in self._leaves if leaf["kind"] == "box")
        self.choices = sum(self.branches)
        self.width = len(self.branches) + self.continuous
        self.output_size = self.choices + 2 * self.continuous
        self.dtype = "float32" if self.continuous else "int64"
        is_one_choice = description["kind"] == "choice" and description["scalar"]
        self._first_choice = description["start"][0] if is_one_choice else None
        self._bounds = {path: _Bounds(leaf) for path, leaf in self._leaves if "low" in leaf}

    @property
    def kind(self) -> str:
        if self.continuous:
            return "continuous"
        return "discrete" if len(self.branches) == 1 else "multi_discrete"

    def decode(self, action: np.ndarray) -> Any:
        """The environment's own value for `action` [K]; always inside the space."""
        if self._first_choice is not None:
            return int(action.item(0)) + self._first_choice  # a Python int: some environments insist
        values = action.tolist()
        return self._build(self.description, (), iter(values), iter(values[len(self.branches) :]))

    def decode_each(self, actions: np.ndarray) -> Sequence[Any]:
        """`decode` for each row of `actions` [B, K]; in one pass, unless the space is nested."""
        if self._first_choice is not None:
            return (actions[:, 0].astype(np.int64) + self._first_choice).tolist()
        if self.description.get("shape"):
            return list(self.decode_rows(actions))
        return [self.decode(action) for action in actions]

    def decode_rows(self, actions: np.ndarray) -> np.ndarray:
        """`decode` for each row of `actions` [B, K], as one array. For a space that is not nested."""
        leaf = self.description
        if leaf["kind"] == "choice":
            values = actions + np.array(leaf["start"])
        else:
            bins = leaf["kind"] == "bins"
            values = self._bounds[()].unscale(
                2 * actions / (np.array(leaf["sizes"]) - 1) - 1 if bins else actions
            )
        return values.astype(leaf["dtype"]).reshape(len(actions), *leaf["shape"])

    def encode(self, value: Any) -> np.ndarray:
        """The inverse of `decode`, in float64 so that the round trip is exact."""
        indices: list[float] = []
        reals: list[float] = []
        for path, leaf in self._leaves:
            if leaf["kind"] == "choice":
                indices += _read_choices(value, path, leaf, "action")
                continue
            scaled = self._bounds[path].scale(_read(value, path, leaf, "action").ravel())
            if leaf["kind"] == "box":
                reals += scaled.tolist()
            else:
                indices += np.rint((scaled.clip(-1, 1) + 1) / 2 * (np.array(leaf["sizes"]) - 1)).tolist()
        return np.array(indices + reals, np.float64 if reals else np.int64)

    def has_choice(self, mask: np.ndarray) -> Any:
        """[...] whether `mask` [..., A] leaves something legal in every branch."""
        if len(self.branches) == 1:
            return mask.any(-1)
        return np.logical_or.reduceat(mask, np.cumsum((0, *self.branches[:-1])), axis=-1).all(-1)

    def _build(self, node: Description, path: tuple, indices: Iterator[float], reals: Iterator[float]) -> Any:
        if node["kind"] in ("dict", "tuple"):
            built = {
                key: self._build(child, (*path, key), indices, reals)
                for key, child in zip(node["keys"], node["children"])
            }
            return built if node["kind"] == "dict" else tuple(built.values())
        if node["kind"] == "choice":
            chosen = [int(next(indices)) + start for start in node["start"]]
            return chosen[0] if node["scalar"] else np.array(chosen, node["dtype"]).reshape(node["shape"])
        if node["kind"] == "bins":
            scaled = [2 * next(indices) / (size - 1) - 1 for size in node["sizes"]]
        else:
            scaled = [next(reals) for _ in node["low"]]
        return self._bounds[path].unscale(np.array(scaled)).astype(node["dtype"]).reshape(node["shape"])


class _Bounds:
    """Maps [-1, 1] onto each bounded dimension of a Box. Other dimensions are only clipped."""

    def __init__(self, leaf: Description) -> None:
        self._low = np.array([-np.inf if bound is None else bound for bound in leaf["low"]])
        self._high = np.array([np.inf if bound is None else bound for bound in leaf["high"]])
        bounded = np.isfinite(self._low) & np.isfinite(self._high)
        low, high = np.where(bounded, self._low, -1), np.where(bounded, self._high, 1)
        self._centre = np.where(bounded, (low + high) / 2, np.clip(0, self._low, self._high))
        self._reach = np.where(high > low, (high - low) / 2, 1)

    def unscale(self, scaled: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(self._centre + self._reach * scaled, self._low), self._high)

    def scale(self, values: np.ndarray) -> np.ndarray:
        return (values - self._centre) / self._reach
