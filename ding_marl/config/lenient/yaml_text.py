"""YAML: as people write it, and as runs record it."""

import io
from collections.abc import Mapping
from typing import Any, NamedTuple

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode
from ruamel.yaml.reader import ReaderError
from ruamel.yaml.representer import SafeRepresenter
from ruamel.yaml.scanner import Scanner

from ding_marl.config.lenient.text import (
    BACKSLASH,
    MOST_ALIASED,
    MOST_LEVELS,
    ODD_SPACES,
    SPLIT_NUMBER,
    TOO_DEEP,
    TextError,
    is_split_number,
    line_at,
    repeated,
)

_TAG = "tag:yaml.org,2002:"
_UNTYPED = ("kwargs", "eval_kwargs", "schedule", "scenarios", "eval_scenarios")  # whose values are the user's
_OLD_BOOLEANS = {"yes": "true", "on": "true", "no": "false", "off": "false"}  # YAML 1.1's


def parse_yaml(text: str) -> Any:
    """Read what `to_yaml` wrote."""
    return _yaml().load(text)


def to_yaml(values: Mapping[str, Any]) -> str:
    yaml, text = _yaml(), io.StringIO()
    yaml.Representer = _Representer
    yaml.default_flow_style = False
    yaml.width = 4096
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(values, text)
    return text.getvalue()


def read_yaml(text: str) -> Any:
    """Read what a person wrote, or raise a TextError where it has two meanings."""
    yaml = _yaml()
    yaml.Scanner = _Scanner
    try:
        documents = [node for node in yaml.compose_all(text) if node.tag != _TAG + "null"]
        if len(documents) > 1:
            raise TextError("a second document begins. Remove the '---' above it", _line(documents[1]))
        if not documents:
            return None
        _Reading().visit(documents[0], 1, False)
        return yaml.constructor.construct_document(documents[0])
    except MarkedYAMLError as error:
        raise _explained(error) from None
    except ReaderError as error:
        cause = f"it holds the control character U+{error.character:04X}. Remove it"
        raise TextError(cause, line_at(text, error.position)) from None
    except OverflowError:
        raise TextError(f"an escape names no character. {BACKSLASH}") from None
    except (YAMLError, LookupError, TypeError, AssertionError) as error:  # what a wrong !!tag raises
        raise TextError(f"a tag, key or directive is not valid ({error})") from None


class _Extent(NamedTuple):
    characters: int
    levels: int


class _Reading:
    """One pass over the nodes, before any alias is expanded: each is visited once, however often used."""

    def __init__(self) -> None:
        self._extents: dict[int, _Extent | None] = {}  # None while the visit is inside that node
        self._aliased = 0

    def visit(self, node: Node, level: int, untyped: bool) -> _Extent:
        if id(node) in self._extents:
            return self._visit_again(node, level)
        if isinstance(node, ScalarNode):
            _interpret(node, untyped)
            extent = _Extent(len(node.value) + 1, 0)
        elif level > MOST_LEVELS:
            raise TextError(TOO_DEEP, _line(node))
        else:
            self._extents[id(node)] = None
            if isinstance(node, MappingNode):
                _check_keys(node)
                children = [(key, False) for key, _ in node.value]
                children += [(value, untyped or key.value in _UNTYPED) for key, value in node.value]
            else:
                children = [(child, untyped) for child in node.value]
            inner = [self.visit(child, level + 1, loose) for child, loose in children]
            extent = _Extent(
                1 + sum(each.characters for each in inner),
                1 + max((each.levels for each in inner), default=0),
            )
        self._extents[id(node)] = extent
        return extent

    def _visit_again(self, node: Node, level: int) -> _Extent:
        if (extent := self._extents[id(node)]) is None:
            raise TextError(
                f"the anchor &{node.anchor} contains itself. Remove the alias within it", _line(node)
            )
        if level + extent.levels - 1 > MOST_LEVELS:
            raise TextError(TOO_DEEP, _line(node))
        self._aliased += extent.characters
        if self._aliased > MOST_ALIASED:
            cause = f"its aliases expand to more than {MOST_ALIASED:,} characters. Use fewer"
            raise TextError(cause, _line(node))
        return extent


def _check_keys(node: MappingNode) -> None:
    lines: dict[tuple[str | None, str], int] = {}
    for key, value in node.value:
        if not isinstance(key, ScalarNode):
            raise TextError("a key is a list or a section. Make it a name", _line(key))
        if node.flow_style and key.value[:1].isdigit() and value.tag == _TAG + "null" and not value.value:
            raise TextError(SPLIT_NUMBER, _line(key))  # {rate: 0,5} would be {rate: 0, 5: null}
        if (key.tag, key.value) in lines:
            raise repeated(key.value, lines[key.tag, key.value], _line(key))
        lines[key.tag, key.value] = _line(key)


def _interpret(node: ScalarNode, untyped: bool) -> None:
    if node.style:  # quoted, so it means what it says
        return
    if node.value == "None":
        node.tag = _TAG + "null"
    elif node.tag in (_TAG + "timestamp", _TAG + "value"):
        node.tag = _TAG + "str"
    elif is_split_number(node.value):
        raise TextError(SPLIT_NUMBER, _line(node))
    elif untyped and node.tag == _TAG + "str" and (meant := _OLD_BOOLEANS.get(node.value.lower())):
        cause = f"'{node.value}' may be a boolean or text. Write {meant}, or put it in quotes"
        raise TextError(cause, _line(node))


def _explained(error: MarkedYAMLError) -> TextError:
    mark = error.problem_mark or error.context_mark
    cause = ", ".join(filter(None, (error.context, error.problem)))
    if "'\\t'" in cause:
        cause = "YAML takes no tab there. Use spaces"
    elif error.context_mark and error.context_mark.line != mark.line:
        cause += f"; see also line {error.context_mark.line + 1}"
    return TextError(cause, mark.line + 1)


def _line(node: Node) -> int:
    return node.start_mark.line + 1


class _Scanner(Scanner):
    def fetch_flow_collection_start(self, *arguments: Any, **named: Any) -> None:
        """Stops early, since scanning takes time in the square of the brackets that are open."""
        if self.flow_level >= MOST_LEVELS:
            raise TextError(TOO_DEEP, self.reader.line + 1)
        super().fetch_flow_collection_start(*arguments, **named)


class _Representer(SafeRepresenter):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_scalar(self, tag: Any, value: Any, style: Any = None, anchor: Any = None) -> ScalarNode:
        """Quotes the text that `read_yaml` would take for something else."""
        if tag == _TAG + "str" and (
            value == "None" or is_split_number(value) or value.lower() in _OLD_BOOLEANS
        ):
            style = "'"
        elif any(space in value for space in ODD_SPACES):
            style = '"'
        return super().represent_scalar(tag, value, style, anchor)


def _yaml() -> YAML:
    # YAML 1.2, in which 5e-4 is a number.
    return YAML(typ="safe", pure=True)
