"""Run folders between the driver's disk and a trial's, so that a cluster needs no shared storage."""

import contextlib
import os
from pathlib import Path
from typing import Any

import ray

from ding_marl.distributed.cluster import sharing_a_cpu
from ding_marl.runs.folder import RunFolder

_PIECE_BYTES = 2**25


class Archive:
    """An actor on the driver's node. It holds each run's job, and reads and writes its folder."""

    def __init__(self) -> None:
        self._jobs: dict[str, bytes] = {}
        self._stopping: set[str] = set()

    @classmethod
    def beside_driver(cls) -> Any:
        here = sharing_a_cpu(ray.get_runtime_context().get_node_id(), or_elsewhere=False)
        actors: Any = ray.remote(cls)
        return actors.options(**here).remote()

    def offer(self, folder: str, job: bytes) -> None:
        self._jobs[folder] = job

    def take(self, folder: str) -> tuple[bytes, list[str]]:
        """The job, and the files that an earlier attempt left."""
        return self._jobs[folder], _file_names(Path(folder))

    def forget(self, folder: str) -> None:
        del self._jobs[folder]

    def ask_to_stop(self, folder: str) -> None:
        self._stopping.add(folder)

    def must_stop(self, folder: str) -> bool:
        return folder in self._stopping

    def read(self, folder: str, name: str, offset: int) -> bytes:
        with Path(folder, name).open("rb") as file:
            file.seek(offset)
            return file.read(_PIECE_BYTES)

    def write_draft(self, folder: str, name: str, piece: bytes, first: bool) -> None:
        draft = _draft(Path(folder, name))
        draft.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb" if first else "ab") as file:
            file.write(piece)
            file.flush()
            os.fsync(file.fileno())

    def commit(self, folder: str, names: list[str]) -> None:
        """Put the drafts in place together, so that a trial lost while sending leaves the folder whole."""
        run = RunFolder(folder)
        for path in (run.path / name for name in names):
            if path == run.latest and path.exists():
                path.replace(run.previous)
            if path.parent == run.tensorboard:  # a resumed run writes its events again, under a new name
                for events in run.tensorboard.glob("events.*"):
                    events.unlink()
            _draft(path).replace(path)


class WorkingCopy:
    """A trial's own copy, at `path`, of the run folder that the archive knows as `folder`."""

    def __init__(self, archive: Any, folder: str, path: Path) -> None:
        self._archive, self._folder, self._run = archive, folder, RunFolder(path)
        self._sent: dict[str, tuple[int, ...]] = {}

    def fetch(self) -> bytes:
        """Bring what the folder holds, and give the job."""
        job, names = ray.get(self._archive.take.remote(self._folder))
        for name in names:
            path = self._run.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                while piece := ray.get(self._archive.read.remote(self._folder, name, file.tell())):
                    file.write(piece)
            self._sent[name] = _version(path.stat())
        return job

    def send_changes(self) -> bool:
        """Whether there were any. The run may be writing meanwhile."""
        run = self._run
        # Opened in this order, metrics reach at least as far as the checkpoint, and that as the summary.
        paths = [run.summary] * run.summary.exists() + [run.latest] * run.latest.exists()
        paths += [
            path
            for name in _file_names(run.path)
            if (path := run.path / name) not in (run.summary, run.latest, run.previous)
        ]
        if run.latest not in paths and run.holds_a_run():
            return False  # between two checkpoints
        with contextlib.ExitStack() as stack:
            try:
                files = {
                    path.relative_to(run.path).as_posix(): stack.enter_context(path.open("rb"))
                    for path in paths
                }
            except FileNotFoundError:
                return False
            versions = {name: _version(os.fstat(file.fileno())) for name, file in files.items()}
            changed = [name for name in files if versions[name] != self._sent.get(name)]
            for name in changed:
                first = True
                while (piece := files[name].read(_PIECE_BYTES)) or first:
                    ray.get(self._archive.write_draft.remote(self._folder, name, piece, first))
                    first = False
        if changed:
            # The summary says that a run has finished, so it goes last.
            changed.sort(key=lambda name: name == run.summary.name)
            ray.get(self._archive.commit.remote(self._folder, changed))
            self._sent |= versions
        return bool(changed)


def _file_names(folder: Path) -> list[str]:
    """Without the lock and drafts, whose names begin with a dot."""
    return [
        path.relative_to(folder).as_posix() for path in sorted(folder.rglob("[!.]*")) if not path.is_dir()
    ]


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _draft(path: Path) -> Path:
    return path.with_name(f".{path.name}.part")
