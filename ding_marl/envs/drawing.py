"""A small canvas, so that batched tasks render with no display and no graphics library."""

import numpy as np

Colour = tuple[int, int, int]
PALETTE: tuple[Colour, ...] = (
    (0, 114, 178),
    (213, 94, 0),
    (0, 158, 115),
    (204, 121, 167),
    (230, 159, 0),
    (86, 180, 233),
)


class Canvas:
    """A picture of the square from `low` to `high`, with y upwards."""

    def __init__(self, low: float, high: float, pixels: int = 320) -> None:
        self._pixel = (high - low) / pixels
        centres = low + self._pixel * (np.arange(pixels) + 0.5)
        self._x, self._y = centres[None, :], centres[::-1, None]
        self._image = np.full((pixels, pixels, 3), 255.0)

    def disc(self, x: float, y: float, radius: float, colour: Colour, opacity: float = 1.0) -> None:
        self._paint(np.hypot(self._x - x, self._y - y) - radius, colour, opacity)

    def box(self, x: float, y: float, half_side: float, colour: Colour) -> None:
        self._paint(np.maximum(np.abs(self._x - x), np.abs(self._y - y)) - half_side, colour, 1.0)

    def image(self) -> np.ndarray:
        return self._image.round().astype(np.uint8)

    def _paint(self, distance: np.ndarray, colour: Colour, opacity: float) -> None:
        cover = opacity * np.clip(0.5 - distance / self._pixel, 0, 1)[..., None]
        self._image += cover * (np.array(colour) - self._image)
