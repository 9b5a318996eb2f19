"""Averaging named numbers."""

from collections import defaultdict
from statistics import fmean
from typing import Any


class Meter:
    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)

    def add(self, /, **metrics: Any) -> None:
        """Each is a number, or a tensor of one."""
        for name, value in metrics.items():
            self._values[name].append(value.item() if hasattr(value, "item") else value)

    def take(self) -> dict[str, float]:
        """Each name's mean since the last call."""
        values, self._values = self._values, defaultdict(list)
        return {name: fmean(values[name]) for name in sorted(values)}
