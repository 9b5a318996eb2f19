"""Taking a user's Python files to a computer that may not have them."""

import os
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from ding_marl.config.imports import file_modules, is_file_name, load_module
from ding_marl.errors import ConfigError, notice

# An environment variable, so that child processes have it: the folder under which copies lie.
COPIES_VARIABLE = "DING_MARL_SENT_FILES"


class UserFiles(NamedTuple):
    """What this process has imported from outside Python's own folders, and where it stands."""

    sources: dict[str, dict[str, bytes]]  # by the folder that they are imported from, then by path in it
    modules: dict[str, str]  # as `file_modules` gives them
    cwd: str

    @classmethod
    def gather(cls) -> Self:
        sources: dict[str, dict[str, bytes]] = defaultdict(dict)
        installed = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib"))
        by_path, left_out = file_modules(), {"ding_marl", "__main__"}
        for name, module in sys.modules.copy().items():
            file, top = getattr(module, "__dict__", {}).get("__file__"), name.partition(".")[0]
            if name in by_path:
                sources[str(Path(by_path[name]).parent)][Path(by_path[name]).name] = module.__source__
            elif (
                isinstance(file, str)
                and top not in left_out
                and not file.startswith(installed)
                and (root := _import_root(name, Path(file))) is not None
            ):
                files = [Path(file)]
                if (root / top / "__init__.py").is_file():  # whole, since parts may be imported later
                    left_out.add(top)
                    files = [each for each in (root / top).rglob("*.py") if each.is_file()]
                sources[str(root)] |= {each.relative_to(root).as_posix(): each.read_bytes() for each in files}
        return cls(dict(sources), by_path, str(Path.cwd()))

    def unpack(self, copies: Path) -> list[str]:
        """Gives `sys.path` with the files on it. A folder that is here and unchanged is used where it is,
        so that the data beside its code is found. Any other is written under `copies`.
        """
        path = sys.path.copy()
        for root, files in self.sources.items():
            folder = Path(root)
            if not all((folder / n).is_file() and (folder / n).read_bytes() == b for n, b in files.items()):
                folder = _copy_of(folder, copies)
                for name, content in files.items():
                    (folder / name).parent.mkdir(parents=True, exist_ok=True)
                    (folder / name).write_bytes(content)
            if str(folder) not in path:
                path.insert(path.index(root) if root in path else len(path), str(folder))
        return path

    def install(self, copies: Path) -> None:
        """Make this process ready to unpickle what the files define."""
        sys.path[:] = self.unpack(copies)
        os.environ[COPIES_VARIABLE] = str(copies)
        if Path(self.cwd).is_dir():
            os.chdir(self.cwd)
        load_file_modules(self.modules)


def load_file_modules(modules: Mapping[str, str]) -> None:
    """Another process's `file_modules`. If one has since been broken or removed, only work that needs it
    may fail.
    """
    for name, file in modules.items():
        try:
            sys.modules[name] = load_module(relocated(file))
        except ConfigError as error:
            notice(f"A file that was loaded earlier no longer loads, and is left out. {error}")


def relocated(reference: str) -> str:
    """`path/file.py`, with or without `:name`, as the copy that was sent here if there is one."""
    source, colon, name = (reference, "", "") if is_file_name(reference) else reference.rpartition(":")
    if COPIES_VARIABLE in os.environ and is_file_name(source):
        copy = _copy_of(Path(source), Path(os.environ[COPIES_VARIABLE]))
        if copy.is_file():
            return f"{copy}{colon}{name}"
    return reference


def _copy_of(path: Path, copies: Path) -> Path:
    return copies / path.relative_to(path.anchor)


def _import_root(name: str, file: Path) -> Path | None:
    """The folder from which `import name` finds `file`; None for a package that pip installed."""
    tail = Path(*name.split("."), "__init__.py" if file.name == "__init__.py" else "")
    if (
        file.with_suffix("").parts[-len(tail.parts) :] != tail.with_suffix("").parts
        or file.suffix != ".py"
        or {"site-packages", "dist-packages"} & set(file.parts)
        or not file.is_file()
    ):
        return None
    return file.absolute().parents[len(tail.parts) - 1]
