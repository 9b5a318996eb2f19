"""Reading a config file of any format, or saying what is wrong with it and where."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ding_marl.config.imports import load_module
from ding_marl.config.lenient.formats import check_python, read_json, read_toml
from ding_marl.config.lenient.text import (
    BACKSLASH,
    MOST_BYTES,
    TOO_DEEP,
    TextError,
    check_pasted,
    decode,
    is_wide,
    line_at,
    members,
)
from ding_marl.config.lenient.yaml_text import read_yaml
from ding_marl.errors import ConfigError

_READERS = {".yaml": read_yaml, ".yml": read_yaml, ".json": read_json, ".toml": read_toml}
SUFFIXES = (".py", *_READERS)
_UNREADABLE = "\ufffd"  # what decoding leaves in place of a byte that it cannot read


def read_layers(path: Path) -> list[Mapping[str, Any]]:
    """The file's mapping; or of a Python file, its `main_config` and `create_config`."""
    suffix, text = path.suffix.lower(), ""
    if suffix not in SUFFIXES:
        raise ConfigError(f"Cannot tell the format of '{path}'. Use one of {', '.join(SUFFIXES)}.")
    try:
        with path.open("rb") as file:
            data = file.read(MOST_BYTES + 1)
        if len(data) > MOST_BYTES:
            raise TextError(f"it is larger than {MOST_BYTES // 2**20} MiB. Keep data in files of their own")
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
                raise TextError("the text is not UTF-8. Save the file as UTF-8", line_at(text, place))
    except ConfigError:
        raise
    except RecursionError:
        raise _unreadable(path, text, TextError(TOO_DEEP)) from None
    except (OSError, ValueError) as error:
        raise _unreadable(
            path, text, error if isinstance(error, TextError) else TextError(str(error))
        ) from None
    return [_as_mapping(half, path) for half in halves]


def _run(path: Path, data: bytes, text: str) -> list[Any]:
    check_python(text if is_wide(data) else data, text)
    module = load_module(str(path))
    if not hasattr(module, "main_config"):
        raise ConfigError(f"'{path}' defines no 'main_config'. Add one, and optionally 'create_config'.")
    return [module.main_config, getattr(module, "create_config", {})]


def _unreadable(path: Path, text: str, fault: TextError) -> ConfigError:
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
