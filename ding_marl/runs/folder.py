"""The run folder: its files, its lock, and its checkpoints with their fallback."""

import contextlib
import itertools
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Self

import filelock

from ding_marl.errors import ConfigError, notice
from ding_marl.runs.checkpoint import DamagedCheckpoint, read_checkpoint, write_checkpoint
from ding_marl.runs.files import write_text

PathLike = str | os.PathLike[str]


class RunFolder:
    def __init__(self, path: PathLike) -> None:
        self.path = Path(path).expanduser().absolute()
        self.config = self.path / "config.yaml"
        self.metrics = self.path / "metrics.jsonl"
        self.summary = self.path / "summary.json"
        self.tensorboard = self.path / "tensorboard"
        self.latest, self.previous, self.best = (
            self.path / "ckpt" / f"{name}.safetensors" for name in ("latest", "previous", "best")
        )
        self._latest_is_damaged = False

    @classmethod
    def numbered(cls, name: str) -> Self:
        """A new, empty folder under `runs/`."""
        stem = re.sub(r"[^\w.-]+", "_", name).strip("._")[:80] or "run"
        with _refusing_os_errors(Path("runs")):
            Path("runs").mkdir(exist_ok=True)
            taken = [path.name[len(stem) + 1 :] for path in Path("runs").glob(f"{stem}-*")]
            for number in itertools.count(max((int(n) for n in taken if n.isdecimal()), default=0) + 1):
                with contextlib.suppress(FileExistsError):
                    Path("runs", f"{stem}-{number}").mkdir()
                    break
        return cls(Path("runs", f"{stem}-{number}"))

    @classmethod
    def existing(cls, path: PathLike) -> Self:
        folder = cls(path)
        if not folder.holds_a_run():
            state = "holds no run" if folder.path.exists() else "does not exist"
            raise ConfigError(f"'{path}' {state}. Give the folder that has config.yaml and ckpt/ in it.")
        return folder

    def holds_a_run(self) -> bool:
        with _refusing_os_errors(self.path):
            return any(
                file.exists()
                for file in (self.config, self.metrics, self.summary, self.latest, self.previous, self.best)
            )

    def require_unused(self) -> None:
        if self.holds_a_run() or any(self.tensorboard.glob("events.out.tfevents.*")):
            raise ConfigError(
                f"'{self.path}' already exists and holds a run, or a file that a run would write. Choose "
                f"another output folder, or continue it with: ding-marl resume {self.path}"
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system releases the lock if this one dies."""
        lock = filelock.FileLock(self.path / ".lock")
        with _refusing_os_errors(self.path):
            self.path.mkdir(parents=True, exist_ok=True)
            if not os.access(self.path, os.W_OK):
                raise PermissionError(13, "it is read-only")
            try:
                lock.acquire(blocking=False)
            except filelock.Timeout:
                raise ConfigError(
                    f"Another process is training in '{self.path}'. Wait for it, or stop it."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def save_latest(self, state: Mapping[str, Any]) -> None:
        self.latest.parent.mkdir(exist_ok=True)
        write_checkpoint(self.latest, state, keep_old_as=None if self._latest_is_damaged else self.previous)
        self._latest_is_damaged = False

    def load_latest(self, keys: Iterable[str] | None = None) -> dict[str, Any]:
        """The newest checkpoint that is whole."""
        damage = []
        for file in (self.latest, self.previous):
            if file.exists():
                try:
                    state = read_checkpoint(file, keys)
                except DamagedCheckpoint as error:
                    damage.append(str(error))
                    continue
                if damage:
                    notice(f"{damage[0]} Using the one before it.")
                    self._latest_is_damaged = True
                return state
        if damage:
            raise DamagedCheckpoint(
                "\n".join([*damage, "Restore the run's ckpt/ folder from a copy, or train again."])
            )
        raise ConfigError(
            f"'{self.path}' has no checkpoint. Give the folder of a training run, with its ckpt/."
        )

    def write_summary(self, summary: Mapping[str, Any]) -> None:
        write_text(self.summary, json.dumps(summary, indent=2) + "\n")


@contextlib.contextmanager
def _refusing_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise ConfigError(
            f"Cannot use the folder '{path}': {error.strerror}. Choose, or copy the run to, a writable "
            "folder."
        ) from None
