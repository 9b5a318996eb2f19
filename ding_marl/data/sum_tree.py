"""Drawing in proportion to weights that keep changing, in a time that hardly grows with their number."""

import numpy as np

_FAN = 16  # wide, so that a draw is a few NumPy calls


class SumTree:
    """Each level holds the sums of blocks of the level below. Sums are recomputed, so none drifts."""

    def __init__(self, size: int) -> None:
        self._levels: list[np.ndarray] = []  # each [blocks, _FAN], from the leaves up
        while not self._levels or size > 1:
            size = -(-size // _FAN)
            self._levels.append(np.zeros((size, _FAN)))

    @property
    def total(self) -> float:
        return float(self._levels[-1].sum())

    def set(self, indices: np.ndarray, weights: np.ndarray | float) -> None:
        for level in self._levels:
            level.put(indices, weights)
            indices = np.unique(indices // _FAN)
            weights = level[indices].sum(1)

    def before(self, index: int) -> float:
        """The sum of the weights before `index`."""
        total = 0.0
        for level in self._levels:
            index, place = divmod(index, _FAN)
            total += level[index, :place].sum()
        return total

    def find(self, masses: np.ndarray) -> np.ndarray:
        """The index at which the running sum passes each of `masses`; never one of weight 0."""
        index, each = np.zeros(len(masses), np.int64), np.arange(len(masses))
        for level in reversed(self._levels):
            sums = level[index].cumsum(1)
            masses = np.minimum(masses, np.nextafter(sums[:, -1], 0))  # against rounding
            place = (sums > masses[:, None]).argmax(1)
            masses = masses - np.where(place > 0, sums[each, place - 1], 0)
            index = index * _FAN + place
        return index
