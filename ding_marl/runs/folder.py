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
from ding_marl.runs.files import draft_of, write_text

PathLike = str | os.PathLike[str]


class NoCheckpoint(ConfigError):
    """Neither the latest checkpoint nor the one before it is there."""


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

    def kept(self, step: int) -> Path:
        return self.latest.with_name(f"step_{step}.safetensors")

    def kept_steps(self) -> list[int]:
        steps = (file.stem.removeprefix("step_") for file in self.latest.parent.glob("step_*.safetensors"))
        return sorted(int(step) for step in steps if step.isdecimal())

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
            self._remove_drafts()
            yield
        finally:
            lock.release()

    def _remove_drafts(self) -> None:
        """Those that a kill left. safetensors names its own `.tmp` and six characters."""
        files = (self.config, self.metrics, self.summary, self.latest, self.previous, self.best)
        for draft in (*map(draft_of, files), *self.latest.parent.glob(".tmp??????")):
            with contextlib.suppress(OSError):
                draft.unlink()

    def save_latest(self, state: Mapping[str, Any]) -> None:
        write_checkpoint(self.latest, state, keep_old_as=None if self._latest_is_damaged else self.previous)
        self._latest_is_damaged = False

    def load_latest(self, keys: Iterable[str] | None = None) -> dict[str, Any]:
        """The newest checkpoint that is whole, with its `context` among the keys."""
        problems = []
        for file in (self.latest, self.previous):
            try:
                if not file.exists():
                    problems.append(f"'{file}' is missing.")
                    continue
                state = read_checkpoint(file, keys and {*keys, "context"})
            except DamagedCheckpoint as error:
                problems.append(str(error))
                continue
            if problems:
                step = state["context"]["env_step"]
                notice(f"{problems[0]} Using the checkpoint before it, from step {step:,}.")
                self._latest_is_damaged = True
            return state
        advice = "Restore the run's ckpt/ folder from a copy, or train again."
        if (best := self.load_best(["team"])) is not None:
            advice = (
                f"The best team, from step {best['team']['env_step']:,}, is whole, but it is not enough to "
                f"resume from. Score or export it, or start a new run from it with init_from={self.path}."
            )
        if self.latest.exists() or self.previous.exists():
            raise DamagedCheckpoint("\n".join([*problems, advice]))
        raise NoCheckpoint(f"'{self.path}' has no checkpoint of the whole run. {advice}")

    def load_best(self, keys: Iterable[str] | None = None) -> dict[str, Any] | None:
        """What the best team's file holds, if it is there and whole."""
        try:
            return read_checkpoint(self.best, keys) if self.best.exists() else None
        except DamagedCheckpoint as error:
            notice(str(error))
            return None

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
