"""The sizes that networks are built for."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ding_marl.envs.codec import Description, Part


@dataclass(frozen=True)
class Attention:
    """The sizes of the networks that read sets."""

    width: int = 32
    blocks: int = 1
    heads: int = 1
    hops: int = 2


@dataclass(frozen=True)
class SetShape:
    """`count` rows of `width` features, each followed by 1 if an entity is there and else by 0."""

    name: str
    count: int
    width: int
    varies: bool = False  # some rows may be empty
    actions: range = range(0)  # the choices that pick its entities
    joins: str | None = None  # the nodes whose places are the last two features of these edges
    members: "InputShape | None" = None  # if the features are themselves a vector with sets
    kept: bool = False  # each entity's own token is wanted, beside the set's summary

    @classmethod
    def of(cls, found: Description) -> Self:
        """A set that can only be empty gets one empty row, since not all operations take an empty axis."""
        first = found.get("actions", 0)
        return cls(
            found["name"],
            max(found["count"], 1),
            sum(width for _, width in found["blocks"]),
            "present" in found,
            range(first, first + found.get("choices", 0)),
            found.get("joins"),
            kept="actions" in found,
        )

    @property
    def size(self) -> int:
        return self.count * (self.width + 1)


@dataclass(frozen=True)
class InputShape:
    """A vector, which may be empty, and any number of (C, H, W) images. The vector begins with any sets."""

    vector: int
    images: tuple[tuple[int, ...], ...] = ()
    sets: tuple[SetShape, ...] = ()
    attention: Attention = Attention()
    convolutions: bool = True  # or else the built-in networks flatten the images

    @classmethod
    def of(
        cls, parts: Sequence[Part], entities: Sequence[Description] = (), attention: Attention | None = None
    ) -> Self:
        """As a normaliser gives them: the sets, the other columns, and the size of each set that varies."""
        sets = tuple(map(SetShape.of, entities))
        own = parts[0].shape[0] - sum(found["count"] * each.width for found, each in zip(entities, sets))
        vector = own + sum(each.size + each.varies for each in sets)
        return cls(vector, tuple(part.shape for part in parts[1:]), sets, attention or Attention())

    def read_like(self, other: "InputShape") -> "InputShape":
        return dataclasses.replace(self, attention=other.attention, convolutions=other.convolutions)

    @property
    def own(self) -> int:
        """The columns after the sets."""
        return self.vector - sum(each.size for each in self.sets)

    def widened(self, extra: int) -> "InputShape":
        return dataclasses.replace(self, vector=self.vector + extra)

    def without_actions(self) -> "InputShape":
        """For a network whose outputs are not the agent's choices."""
        sets = tuple(dataclasses.replace(each, actions=range(0), kept=False) for each in self.sets)
        return dataclasses.replace(self, sets=sets)

    def __str__(self) -> str:
        return " + ".join(map(str, ([self.vector] if self.vector else []) + list(self.images)))


@dataclass(frozen=True)
class OutputShape:
    """The choices of each discrete branch, and the number of continuous dimensions."""

    branches: tuple[int, ...] = ()
    continuous: int = 0
