"""Writing a file so that a crash leaves either the old one or the new one."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from ding_marl.errors import ConfigError, RunError


def require_output(path: Path, *suffixes: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise ConfigError(f"Cannot tell the format of '{path}'. End its name with {' or '.join(suffixes)}.")
    if not path.absolute().parent.is_dir():
        raise ConfigError(f"Cannot write '{path}': its folder does not exist. Make it first.")
    if path.is_dir():
        raise ConfigError(f"Cannot write '{path}': it is a folder. Choose another name.")


@contextlib.contextmanager
def replacing(path: Path, keep_old_as: Path | None = None) -> Iterator[Path]:
    """Gives a path to write to, and then durably moves that file to `path`."""
    draft = path.with_name(f".{path.name}.part")
    try:
        yield draft
        with draft.open("r+b") as file:
            os.fsync(file.fileno())
        if keep_old_as is not None and path.exists():
            path.replace(keep_old_as)
        draft.replace(path)
    except OSError as error:
        raise cannot_write(path, error) from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink(missing_ok=True)
    with contextlib.suppress(OSError):  # Windows cannot open a folder, and has no need to
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def cannot_write(path: Path, error: OSError) -> RunError:
    return RunError(
        f"Could not write '{path}': {error.strerror or error}. What was saved before is intact. "
        "Free some disk space or make the folder writable, then try again or resume."
    )
