"""JSON, TOML and Python as people write them. Each function raises a TextError for what has two meanings."""

import ast
import itertools
import json
import re
import tomllib
from typing import Any

from ding_marl.config.lenient.text import MOST_LEVELS, SPLIT_NUMBER, TOO_DEEP, TextError, line_at, repeated

# A string or comment that is never closed runs to the end, so that no text is scanned twice.
_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_JSON_HABITS = re.compile(
    rf"{_STRING}|(?P<comment>(?://|#)[^\n]*|/\*(?s:.*?)(?:\*/|\Z))"
    r"|\b(?P<word>None|True|False)\b|(?P<spare>(?<=\d)_(?=\d))"
)
_JSON_LAST_COMMA = re.compile(rf"{_STRING}|(?P<spare>,(?=\s*+[\]}}]))")
_JSON_KEYS = re.compile(rf"(?P<key>{_STRING})(?P<colon>\s*+:)?|[{{}}]")
_JSON_WORDS = {"None": "null", "True": "true", "False": "false"}

_TOML_HABITS = re.compile(
    r'"""(?s:[^\\]|\\.)*?(?:"{3,5}|\\?\Z)|'
    r"'''(?s:.*?)(?:'{3,5}|\Z)|"
    rf"{_STRING}|'[^'\n]*'?|#[^\n]*|(?<==)[ \t]*+(?P<word>None|null|True|False)\b"
    rf"""|(?P<deep>(?:\.[ \t]*+(?:[\w-]++|{_STRING}|'[^'\n]*+')[ \t]*+){{{MOST_LEVELS}}})"""
)
# TOML has no null. This float stands for it, since the parser shows `parse_float` each one's spelling.
_TOML_NULL = "0.0_0_0e-0_0_0"
_TOML_WORDS = {"None": _TOML_NULL, "null": _TOML_NULL, "True": "true", "False": "false"}
_TOML_REPEATS = ("Cannot overwrite", "Cannot declare", "Cannot redefine", "Cannot mutate", "Duplicate")


def read_json(text: str) -> Any:
    """JSON that may have comments, trailing commas, and Python's spelling of constants and numbers."""

    def standard(match: re.Match[str]) -> str:
        if match.lastgroup == "comment":
            return " " + "\n" * match[0].count("\n")
        return {"word": _JSON_WORDS.get(match[0], ""), "spare": ""}.get(str(match.lastgroup), match[0])

    text = _JSON_LAST_COMMA.sub(standard, _JSON_HABITS.sub(standard, text))
    try:
        values = json.loads(text)
    except json.JSONDecodeError as error:
        raise _syntax_fault(error.msg, text, error.lineno, error.colno) from None
    sections: list[dict[str, int]] = []
    for match in _JSON_KEYS.finditer(text):
        if match[0] == "{":
            sections.append({})
        elif match[0] == "}":
            sections.pop()
        elif match["colon"]:
            key, here = json.loads(match["key"]), match.start()
            if (first := sections[-1].setdefault(key, here)) != here:
                raise repeated(key, line_at(text, first), line_at(text, here))
    return values


def read_toml(text: str) -> Any:
    """TOML in which a key's value may also be `None`, `null`, `True` or `False`."""

    def standard(match: re.Match[str]) -> str:
        if match["deep"]:  # the parser's time and memory grow with the square of a key's parts
            raise TextError(TOO_DEEP, line_at(text, match.start()))
        return _TOML_WORDS[match["word"]] if match["word"] else match[0]

    text = _TOML_HABITS.sub(standard, text) + "\n"
    try:
        return tomllib.loads(text, parse_float=lambda spelt: None if spelt == _TOML_NULL else float(spelt))
    except tomllib.TOMLDecodeError as error:
        cause, _, place = str(error).rpartition(" (at ")
        line, column = map(int, re.findall(r"\d+", place) or (text.rstrip().count("\n") + 1, 1))
        if cause.startswith(_TOML_REPEATS):
            raise TextError("duplicate key or table: it was already given above. Keep one", line) from None
        raise _syntax_fault(cause, text, line, column) from None


def check_python(source: str | bytes, text: str) -> None:
    """Look for what Python would take without a word. `text` is `source`, for showing."""
    try:
        tree = ast.parse(source)
        compile(tree, "<config>", "exec", dont_inherit=True)  # finds dict(a=1, a=2)
    except SyntaxError as error:
        cause = error.msg.replace("keyword argument repeated:", "duplicate key")
        if cause == "too many nested parentheses":
            raise TextError(TOO_DEEP, error.lineno) from None
        if cause.startswith("positional argument follows"):  # which Python reports at the call's end
            split = re.compile(r"=\s*-?\d+,\d").finditer(text)
            lines = [line for each in split if (line := line_at(text, each.start())) <= (error.lineno or 0)]
            if lines:
                raise TextError(SPLIT_NUMBER, lines[-1]) from None
        raise _syntax_fault(cause, text, error.lineno or 1, error.offset or 1) from None
    except MemoryError:  # the parser's own stack
        raise TextError(TOO_DEEP) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            seen: dict[object, ast.Constant] = {}
            for key in node.keys:
                if isinstance(key, ast.Constant) and (first := seen.setdefault(key.value, key)) is not key:
                    raise repeated(key.value, first.lineno, key.lineno)
        elif isinstance(node, ast.Assign) and _assigns_split_number(node):
            raise TextError(SPLIT_NUMBER, node.lineno)


def _assigns_split_number(node: ast.Assign) -> bool:
    """`rate = 0,5`: numbers with no brackets around them and no spaces between."""
    if not isinstance(node.value, ast.Tuple) or isinstance(node.targets[0], ast.Tuple | ast.List):
        return False
    parts = node.value.elts
    return (
        len(parts) > 1
        and parts[0].col_offset == node.value.col_offset
        and all(re.fullmatch(r"-?\d[\d.e+-]*", ast.unparse(part)) for part in parts)
        and all(a.end_col_offset == b.col_offset - 1 for a, b in itertools.pairwise(parts))
    )


def _syntax_fault(cause: str, text: str, line: int, column: int) -> TextError:
    """The parser's complaint, or the likelier cause if it stopped at a number that is split."""
    written = "".join(text.split("\n")[line - 1 : line])
    for number in re.finditer(r"(?<=[:=])\s*[-+]?\d[\d.]*+(,\d++|[ '\u00a0\u202f]\d{3})++", written):
        if number.start() <= column <= number.end() + 1:
            return TextError(SPLIT_NUMBER, line)
    return TextError(cause.removesuffix(" at").removesuffix(" starting"), line)
