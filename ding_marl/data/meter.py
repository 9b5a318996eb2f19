"""Averaging named numbers."""

from collections import defaultdict
from statistics import fmean
from typing import Any


class Meter:
    def __init__(self) -> None:
        self._values: dict[str, list[float]] = defaultdict(list)
        self._sums_on_gpu: dict[str, Any] = {}  # reading one waits for the GPU, so all are read at once

    def add(self, /, **metrics: Any) -> None:
        """Each is a number, or a tensor of one."""
        for name, value in metrics.items():
            if getattr(value, "is_cuda", False):
                self._sums_on_gpu[name] = self._sums_on_gpu.get(name, 0) + value.detach().double().reshape(())
                value = 0.0  # so that it is counted
            self._values[name].append(value.item() if hasattr(value, "item") else value)

    def take(self) -> dict[str, float]:
        """Each name's mean since the last call."""
        values, self._values = self._values, defaultdict(list)
        sums, self._sums_on_gpu = self._sums_on_gpu, {}
        if sums:
            totals = next(iter(sums.values())).new_empty(len(sums))  # this package does not import PyTorch
            for place, total in enumerate(sums.values()):
                totals[place] = total
            for name, total in zip(sums, totals.tolist()):
                values[name][0] += total
        return {name: fmean(values[name]) for name in sorted(values)}
