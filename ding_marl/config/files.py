"""Reading and writing configs as plain nested dicts: Python, YAML, JSON, TOML and KEY=VALUE."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ding_marl.config.lenient.reader import SUFFIXES, read_layers
from ding_marl.config.lenient.text import MOST_LEVELS, TOO_DEEP, TextError, check_nesting
from ding_marl.config.lenient.yaml_text import parse_yaml, read_yaml, to_yaml
from ding_marl.errors import ConfigError

__all__ = [
    "SUFFIXES",
    "merge",
    "nest",
    "parse_overrides",
    "parse_value",
    "parse_yaml",
    "read_file",
    "read_mappings",
    "to_yaml",
]


def read_file(path: Path) -> dict[str, Any]:
    return read_mappings(*read_layers(path))


def read_mappings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """A caller's mappings as one plain dict, each laid over the one before."""
    values: dict[str, Any] = {}
    for layer in layers:
        try:
            check_nesting(layer)
        except TextError as fault:
            raise ConfigError(f"Could not read the config: {fault}.") from None
        values = merge(values, layer)
    return values


def merge(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    """`over` laid on `base`, as new plain dicts. Neither input changes."""
    merged: dict[str, Any] = {}
    for source in (base, over):
        # Indexed, because an EasyDict with a key called "items" hides the method.
        for key in source:
            value, below = source[key], merged.get(key)
            if isinstance(value, Mapping):
                value = merge(below if isinstance(below, Mapping) else {}, value)
            merged[key] = value
    return merged


def nest(key: str, value: Any) -> dict[str, Any]:
    """`nest("a.b", 1)` is `{"a": {"b": 1}}`."""
    head, _, rest = key.partition(".")
    return {head: nest(rest, value) if rest else value}


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals or not all(key.strip().split(".")) or key.count(".") >= MOST_LEVELS:
            raise ConfigError(
                f"Expected KEY=VALUE, such as policy.learn.learning_rate=3e-4, got '{override}'."
            )
        values = merge(values, nest(key.strip(), parse_value(text)))
    return values


def parse_value(text: str) -> Any:
    """A value typed on the command line, read as YAML."""
    if text.startswith(("[", "{", "'", '"')):
        try:
            return read_yaml(text)
        except (ValueError, RecursionError) as error:
            cause = TOO_DEEP if isinstance(error, RecursionError) else error
            raise ConfigError(
                f"Could not read the value '{text[:200]}': {cause}. Check its brackets and quotes."
            ) from None
    # Anything but a plain number, boolean or null stays the text that was typed.
    try:
        value = read_yaml(text) if "#" not in text and text else text
    except (ValueError, RecursionError):
        return text
    return value if value is None or isinstance(value, int | float) else text
