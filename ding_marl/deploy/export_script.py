"""The standalone Python file of an exported team, put together from the library's own source."""

import ast
import hashlib
import importlib.resources
import json
import pprint
from typing import Any

Import = ast.Import | ast.ImportFrom

# In order of dependence. These import nothing of the library but each other.
_MODULES = ("envs.codec", "envs.masks", "envs.translator", "exploration.base", "deploy.export_template")
_SLOT = "TEAM: dict[str, Any] = {}"
_STAMP = "# Written by `ding-marl export`, which replaces this file only while it is unedited. Checksum: "


def make_script(team: dict[str, Any]) -> str:
    """The file's text. `team` becomes the template's `TEAM`."""
    docstrings, imports, bodies = zip(*map(_take_apart, _MODULES))
    before, after = "\n\n\n".join(bodies).split(_SLOT)
    # Through JSON first, so that only plain values are left, whose reprs are literals.
    literal = pprint.pformat(json.loads(json.dumps(team)), width=110, compact=True, sort_dicts=False)
    head = f'"""{docstrings[-1]}\n"""\n\n{_merged([node for nodes in imports for node in nodes])}'
    return _stamped(f"{head}\n\n{before}{_SLOT.removesuffix('{}')}{literal}{after}\n")


def is_unedited_script(text: str) -> bool:
    """Whether `text` is just as some call of `make_script` gave it."""
    return text == _stamped(text.partition("\n")[2])


def _stamped(text: str) -> str:
    return f"{_STAMP}{hashlib.sha256(text.encode()).hexdigest()[:12]}\n{text}"


def _take_apart(module: str) -> tuple[str | None, list[Import], str]:
    """A module's docstring, its imports from outside the bundle, and the text after its imports."""
    source = (importlib.resources.files("ding_marl") / f"{module.replace('.', '/')}.py").read_text("utf-8")
    tree = ast.parse(source)
    imports = [node for node in tree.body if isinstance(node, Import)]
    bundled = [f"ding_marl.{name}" for name in _MODULES]
    outside = [node for node in imports if getattr(node, "module", None) not in bundled]
    return ast.get_docstring(tree), outside, "\n".join(source.split("\n")[imports[-1].end_lineno :]).strip()


def _merged(imports: list[Import]) -> str:
    """Import statements in which each name comes once."""
    lines = sorted({ast.unparse(node) for node in imports if isinstance(node, ast.Import)})
    names: dict[str, set[str]] = {}
    for node in imports:
        if isinstance(node, ast.ImportFrom):
            names.setdefault(str(node.module), set()).update(map(ast.unparse, node.names))
    return "\n".join(lines + [f"from {key} import {', '.join(sorted(names[key]))}" for key in sorted(names)])
