"""The numbers that an environment reports in `info`."""

import math
import numbers
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from ding_marl.envs.masks import MASK_NAMES
from ding_marl.errors import notice

_NOT_METRICS = ("action_mask", "TimeLimit.truncated")
_MOST_NAMES, _MOST_ALIKE = 500, 100


def info_numbers(team_info: Mapping | None, infos: Mapping) -> dict[str, float]:
    """The numbers in a step's info; the mean where several agents report one name."""
    reports: dict[str, list[float]] = {}
    for info in (team_info, *infos.values()):
        if info is not None and isinstance(info, (dict, Mapping)) and info:  # dict first, for speed
            _gather(info, "", reports)
    if not all(isinstance(info, dict) for info in infos.values()):
        beside_agents = {key: value for key, value in infos.items() if not isinstance(value, Mapping)}
        _gather(beside_agents, "", reports)
    return {name: sum(values) / len(values) for name, values in reports.items()}


def _gather(info: Mapping, prefix: str, reports: dict[str, list[float]]) -> None:
    for key, value in info.items():
        if not isinstance(key, str) or key.startswith("_") or key in _NOT_METRICS:
            continue
        if isinstance(value, float | numbers.Real | np.bool_):
            reports.setdefault(prefix + key, []).append(float(value))
        elif key in MASK_NAMES:
            continue
        elif isinstance(value, Mapping):
            _gather(value, f"{prefix}{key}.", reports)
        elif _holds_one(value) and isinstance(number := value.item(), numbers.Real):
            reports.setdefault(prefix + key, []).append(float(number))


def _holds_one(value: Any) -> bool:
    """Whether `value` is an array or tensor of one element."""
    return hasattr(value, "item") and hasattr(value, "shape") and math.prod(value.shape) == 1


class InfoNames:
    """Bounds the names that are logged, since keys that hold a step or an id never stop coming."""

    def __init__(self, wanted: Collection[str]) -> None:
        self._kept = set(wanted)
        self._alike: Counter[str] = Counter()  # so that one such family cannot crowd out the other names
        self._told = False

    def admit(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self._kept or self._admit_new(name)]

    def _admit_new(self, name: str) -> bool:
        family = re.sub(r"[\da-f.-]*\d[\da-f.-]*", "#", name)
        if len(self._kept) < _MOST_NAMES and self._alike[family] < _MOST_ALIKE:
            self._kept.add(name)
            self._alike[family] += 1
            return True
        if not self._told:
            self._told = True
            notice(
                f"`info` keeps bringing new keys, such as '{name}'. Only {_MOST_NAMES} are logged, and only "
                f"{_MOST_ALIKE} that differ by a number. Use fixed keys, or name those that you need in "
                "env.info_metrics."
            )
        return False
