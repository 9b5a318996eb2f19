"""Reading and writing configs as plain nested dicts: Python, YAML, JSON, TOML and KEY=VALUE."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ding_marl.config.formats import check_python, read_json, read_toml
from ding_marl.config.imports import load_module
from ding_marl.config.text import (
    BACKSLASH,
    MOST_BYTES,
    MOST_LEVELS,
    TOO_DEEP,
    Fault,
    check_nesting,
    check_pasted,
    decode,
    is_wide,
    line_at,
    members,
)
from ding_marl.config.yaml_text import parse_yaml, read_yaml, to_yaml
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

_READERS = {".yaml": read_yaml, ".yml": read_yaml, ".json": read_json, ".toml": read_toml}
SUFFIXES = (".py", *_READERS)
_UNREADABLE = "\ufffd"  # what decoding leaves in place of a byte that it cannot read


def read_file(path: Path) -> dict[str, Any]:
    suffix, text = path.suffix.lower(), ""
    if suffix not in SUFFIXES:
        raise ConfigError(f"Cannot tell the format of '{path}'. Use one of {', '.join(SUFFIXES)}.")
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise Fault(f"it is larger than {MOST_BYTES // 2**20} MiB. Keep data in files of their own")
        text = decode(data, "replace")
        if suffix == ".py":
            halves = _run(path, data, text)
        else:
            check_pasted(text)
            halves = [_READERS[suffix](text) if text.strip() else None]
        for half in halves:
            # Bytes of another encoding do no harm in a comment.
            garbled = [each for each in members(half) if isinstance(each, str) and _UNREADABLE in each]
            if garbled and text != decode(data, "ignore"):
                place = text.find(garbled[0]) if garbled[0] in text else text.find(_UNREADABLE)
                raise Fault("the text is not UTF-8. Save the file as UTF-8", line_at(text, place))
    except ConfigError:
        raise
    except RecursionError:
        raise _unreadable(path, text, Fault(TOO_DEEP)) from None
    except (OSError, ValueError) as error:
        raise _unreadable(path, text, error if isinstance(error, Fault) else Fault(str(error))) from None
    return read_mappings(*(_as_mapping(half, path) for half in halves))


def read_mappings(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """A caller's mappings as one plain dict, each laid over the one before."""
    values: dict[str, Any] = {}
    for layer in layers:
        try:
            check_nesting(layer)
        except Fault as fault:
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


def _run(path: Path, data: bytes, text: str) -> list[Any]:
    check_python(text if is_wide(data) else data, text)
    module = load_module(str(path))
    if not hasattr(module, "main_config"):
        raise ConfigError(f"'{path}' defines no 'main_config'. Add one, and optionally 'create_config'.")
    return [module.main_config, getattr(module, "create_config", {})]


def _unreadable(path: Path, text: str, fault: Fault) -> ConfigError:
    if fault.line is None:
        return ConfigError(f"Could not read '{path}': {fault.cause}.")
    written = "".join(text.split("\n")[fault.line - 1 : fault.line]).strip(" \t")[:200]
    shown = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in written)
    hint = f" {BACKSLASH}." if "\\" in written and re.search("escape|hex", fault.cause) else ""
    return ConfigError(
        f"Could not read '{path}', line {fault.line}: {fault.cause}.{hint}\n    {shown}".rstrip()
    )


def _as_mapping(values: object, path: Path) -> Mapping[str, Any]:
    if not isinstance(values, Mapping):
        found = "nothing" if values is None else f"a {type(values).__name__}"
        raise ConfigError(f"'{path}' holds {found}. A config is a mapping with 'env' and 'policy' sections.")
    return values
