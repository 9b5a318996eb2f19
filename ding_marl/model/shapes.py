"""The sizes that networks are built for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from ding_marl.envs.codec import Part


@dataclass(frozen=True)
class InputShape:
    """A vector, which may be empty, and any number of (C, H, W) images."""

    vector: int
    images: tuple[tuple[int, ...], ...] = ()

    @classmethod
    def of(cls, parts: Sequence[Part]) -> Self:
        return cls(parts[0].shape[0], tuple(part.shape for part in parts[1:]))

    def widened(self, extra: int) -> "InputShape":
        return InputShape(self.vector + extra, self.images)

    def __str__(self) -> str:
        return " + ".join(map(str, ([self.vector] if self.vector else []) + list(self.images)))


@dataclass(frozen=True)
class OutputShape:
    """The choices of each discrete branch, and the number of continuous dimensions."""

    branches: tuple[int, ...] = ()
    continuous: int = 0
