"""Reading and writing configs as plain nested dicts: Python, YAML, JSON, TOML and KEY=VALUE."""

import io
import json
import tomllib
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from ding_marl.config.imports import load_module
from ding_marl.errors import ConfigError

SUFFIXES = (".py", ".yaml", ".yml", ".json", ".toml")


def read_file(path: Path) -> dict[str, Any]:
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise ConfigError(f"Cannot tell the format of '{path}'. Use one of {', '.join(SUFFIXES)}.")
    if suffix == ".py":
        module = load_module(str(path))
        if not hasattr(module, "main_config"):
            raise ConfigError(f"'{path}' defines no 'main_config'. Add one, and optionally 'create_config'.")
        return merge(
            _as_mapping(module.main_config, path), _as_mapping(getattr(module, "create_config", {}), path)
        )
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))  # honours UTF-8 and UTF-16 byte-order marks
        if suffix == ".json":
            values = json.loads(text, object_pairs_hook=_without_duplicates)
        else:
            values = tomllib.loads(text) if suffix == ".toml" else parse_yaml(text)
    except (OSError, ValueError, YAMLError, RecursionError) as error:
        cause = " ".join(
            str(error).split("To suppress this check")[0].replace('in "<unicode string>",', "at").split()
        )
        raise ConfigError(f"Could not read '{path}': {cause}") from None
    return merge({}, _as_mapping(values, path))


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
        if not equals or not all(key.strip().split(".")):
            raise ConfigError(
                f"Expected KEY=VALUE, such as policy.learn.learning_rate=3e-4, got '{override}'."
            )
        values = merge(values, nest(key.strip(), parse_value(text)))
    return values


def parse_value(text: str) -> Any:
    """A value typed on the command line, read as YAML."""
    if text == "None":
        return None
    if not text or text[0] not in "[{'\"":
        # Anything but a plain number, boolean or null stays the text that was typed.
        try:
            value = parse_yaml(text) if "#" not in text and text else text
        except (YAMLError, ValueError):
            return text
        return value if value is None or isinstance(value, int | float) else text
    try:
        return parse_yaml(text)
    except YAMLError:
        raise ConfigError(f"Could not read the value '{text}'. Close its brackets and quotes.") from None


def parse_yaml(text: str) -> Any:
    return _yaml().load(text)


def to_yaml(values: Mapping[str, Any]) -> str:
    yaml, text = _yaml(), io.StringIO()
    yaml.default_flow_style = False
    yaml.width = 4096
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda _: True
    yaml.dump(values, text)
    return text.getvalue()


def _yaml() -> YAML:
    # YAML 1.2, in which 5e-4 is a number and a duplicate key is an error.
    return YAML(typ="safe", pure=True)


def _as_mapping(values: object, path: Path) -> Mapping[str, Any]:
    if not isinstance(values, Mapping):
        found = "nothing" if values is None else f"a {type(values).__name__}"
        raise ConfigError(f"'{path}' holds {found}. A config is a mapping with 'env' and 'policy' sections.")
    return values


def _without_duplicates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"the key '{key}' appears twice. Keep one")
        values[key] = value
    return values
