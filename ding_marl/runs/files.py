"""Writing a file so that a crash leaves either the old one or the new one."""

import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path

from ding_marl.errors import ConfigError
from ding_marl.runs.outages import cannot_write, once_released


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
    draft = draft_of(path)
    try:
        draft.touch()
        mode = stat.S_IMODE(draft.stat().st_mode)  # as the umask has it
        yield draft
        with contextlib.suppress(OSError):  # some file systems have no modes
            draft.chmod(mode)  # safetensors puts a private file in the draft's place
        with once_released(lambda: draft.open("r+b")) as file:
            os.fsync(file.fileno())
        if keep_old_as is not None and path.exists():
            once_released(lambda: path.replace(keep_old_as))
        once_released(lambda: draft.replace(path))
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


def draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.part")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8", newline="\n")


class GrowingFile:
    """Appends to a file. What the disk does not take stays in `pending`, for the next `flush`."""

    def __init__(self, path: Path, keep_bytes: int) -> None:
        self.path, self.pending = path, bytearray()
        self._cut_at: int | None = keep_bytes

    def flush(self, durably: bool = False) -> None:
        try:
            self.path.parent.mkdir(exist_ok=True)
            with self.path.open("ab", buffering=0) as file:
                if self._cut_at is not None:  # in place, which Windows allows while others read the file
                    file.truncate(self._cut_at)
                    self._cut_at = None
                while self.pending:
                    del self.pending[: file.write(bytes(self.pending))]
                if durably:
                    os.fsync(file.fileno())
        except OSError as error:
            raise cannot_write(self.path, error) from None
