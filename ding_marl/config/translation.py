"""The bookkeeping of a translation from another library's config, in which no key is lost in silence."""

import fnmatch
import functools
import itertools
import math
import numbers
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from ding_marl.config.files import merge, nest
from ding_marl.config.options import flatten
from ding_marl.errors import ConfigError

_SAME = object()


class Translation:
    """Dotted keys on their way from the file to our config, and what became of each."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.stated = {key: value for key, value in flatten(values) if not isinstance(value, Mapping)}
        self._unplaced = dict(self.stated)
        self._placed: dict[str, tuple[Any, str | None]] = {}  # our key: its value, and the key it came from
        self._lines: dict[str, list[str]] = {"renamed": [], "reinterpreted": [], "added": []}
        self._ignored: dict[str, list[str]] = defaultdict(list)

    def number(self, key: str, default: float | None = None, positive: bool = True) -> Any:
        value: Any = self.stated.get(key, default)
        is_number = isinstance(value, numbers.Real) and not isinstance(value, bool) and math.isfinite(value)
        if not is_number or (positive and value <= 0):
            raise ConfigError(f"{key}: Expected a {'positive ' * positive}number, got {value!r}.")
        return value

    def move(
        self, key: str, to: str | None = None, default: Any = _SAME, value: Any = _SAME, why: str = ""
    ) -> None:
        """Give `key`'s value, or DI-engine's `default`, to our key `to`; or give it `value`, for a reason."""
        to, written = to or key, self.stated.get(key, default)
        if written is _SAME and value is _SAME:
            return
        value = written if value is _SAME else value
        self._placed[to] = value, key if key in self.stated else None
        self._unplaced.pop(key, None)
        if key in self.stated and (why or to != key or value != written):
            line = f"{key}={written} -> {'' if to == key else f'{to}='}{value}"
            self._lines["reinterpreted" if why else "renamed"].append(f"{line}: {why}" if why else line)

    def assume(self, section: str, **defaults: Any) -> None:
        """What DI-engine does where the file says nothing."""
        self._placed |= {section + key: (value, None) for key, value in defaults.items()}

    def add(self, key: str, value: Any, why: str) -> None:
        """A setting of ours that DI-engine has nothing like. The file's own value for it wins."""
        if key not in self.stated:
            self._unplaced[key] = value
            self._lines["added"].append(f"{key}={value}: {why}")

    def ignore(self, why: str, *patterns: str) -> None:
        for key in [key for key in self._unplaced if any(fnmatch.fnmatchcase(key, p) for p in patterns)]:
            self._ignored[why].append(key)
            del self._unplaced[key]

    def result(self) -> dict[str, Any]:
        for key in self._unplaced.keys() & self._placed.keys():
            if (source := self._placed[key][1]) is not None:
                raise ConfigError(f"'{source}' and '{key}' set the same thing. Keep one.")
        values = {key: value for key, (value, _) in self._placed.items()} | self._unplaced
        return functools.reduce(merge, itertools.starmap(nest, values.items()), {})

    def report(self, *differences: str) -> str:
        assumed: dict[str, list[str]] = defaultdict(list)
        for key, (value, source) in self._placed.items():
            if source is None and key not in self._unplaced:
                section, _, name = key.rpartition(".")
                assumed[section].append(f"{name}={value}")
        lines = self._lines | {
            "ignored": [f"{', '.join(keys)}: {why}" for why, keys in self._ignored.items()],
            "assumed": [f"{section}: {', '.join(each)}" for section, each in assumed.items()],
            "differs": list(differences),
        }
        return "\n".join(f"  {label:<13}  {line}" for label, each in lines.items() for line in each)
