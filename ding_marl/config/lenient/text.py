"""What every format of config shares: encodings, limits, and faults that name their line."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

MOST_BYTES = 16 * 2**20
MOST_LEVELS = 50
MOST_ALIASED = 1_000_000  # characters that YAML's aliases may stand for, all together

TOO_DEEP = f"it nests more than {MOST_LEVELS} levels deep, or contains itself. Flatten it"
BACKSLASH = "In quotes a backslash can begin an escape, so write a path with /"
SPLIT_NUMBER = (
    "a number has a comma or a space in it. Write a fraction as 0.5, a large number as 1_000_000, "
    "a list in [brackets], and text in quotes"
)
# Such as 0,5 and 2,5e-4, or 1,000,000 and 1 000 000.
_SPLIT_NUMBER = re.compile(r"[-+]?\d[\d.]*(,\d[\d.]*|[ '\u00a0\u202f]\d{3}(?!\d))+([eE][-+]?\d+)?")
ODD_SPACES = "\u00a0\u202f\u200b\u3000"
# Before a key or its value, where YAML would make it a part of either.
_ODD_SPACE = re.compile(rf"""^[ \t]*+(?:"?[\w.-]++"?[ \t]*+[:=][ \t]*+)?[{ODD_SPACES}]""", re.MULTILINE)


class TextError(ValueError):
    """Something wrong in a config's text. The caller adds the file's name."""

    def __init__(self, cause: str, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause, self.line = cause, line


def repeated(key: object, first: int, line: int) -> TextError:
    return TextError(f"duplicate key '{key}', which is also on line {first}. Keep one", line)


def is_split_number(value: object) -> bool:
    return isinstance(value, str) and _SPLIT_NUMBER.fullmatch(value) is not None


def likely_typo(value: object) -> str | None:
    """Why text that no declaration checks may not be what was meant."""
    if isinstance(value, str) and re.fullmatch(r"[-+]?\d++(\.\d++)?([eE][-+]?\d++)?|(?i:true|false)", value):
        return "Remove its quotes unless the environment wants text"
    return BACKSLASH if isinstance(value, str) and re.match(r"[A-Za-z]:[\a-\r]\w", value) else None


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def is_wide(data: bytes) -> bool:
    """UTF-16 or UTF-32, with or without a byte-order mark."""
    return not json.detect_encoding(data).startswith("utf-8")


def decode(data: bytes, errors: str = "strict") -> str:
    """The text, without a byte-order mark and with plain line ends."""
    return re.sub(r"\r+\n|\r", "\n", data.decode(json.detect_encoding(data), errors)).lstrip("\ufeff")


def check_pasted(text: str) -> None:
    """Name what comes along when a config is copied from a web page."""
    if text.lstrip().startswith("```"):
        raise TextError("``` is a part of Markdown. Remove both such lines", line_at(text, text.find("```")))
    if space := _ODD_SPACE.search(text):
        cause = f"U+{ord(space[0][-1]):04X} only looks like a space. Type a plain one"
        raise TextError(cause, line_at(text, space.start()))


def members(values: Any) -> Iterator[Any]:
    """Everything within `values`, keys included. Refuses what is too deep to recurse into."""
    level = [values]
    for _ in range(MOST_LEVELS + 1):
        yield from level
        containers = {id(each): each for each in level if isinstance(each, Mapping | list | tuple)}
        if not containers:
            return
        level = [member for each in containers.values() for member in each]
        level += [each[key] for each in containers.values() if isinstance(each, Mapping) for key in each]
    raise TextError(TOO_DEEP)


def check_nesting(values: Any) -> None:
    for _ in members(values):
        pass
