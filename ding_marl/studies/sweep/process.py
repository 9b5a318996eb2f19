"""One run of a sweep, in a process of its own.

Each run gets a new interpreter, so a crash or a leak ends with it. That interpreter never imports the
user's `__main__`: scripts need no main guard, and what they or a notebook define travels by value.
"""

import contextlib
import os
import pickle
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ding_marl.config.sent_files import COPIES_VARIABLE, UserFiles
from ding_marl.processes import kill_tree, python_calling
from ding_marl.studies.sweep.worker import FAILURE, main

LOG_NAME = "train.log"


class RunProcess:
    def __init__(
        self, folder: Path, cwd: str | None = None, environment: Mapping[str, str] | None = None
    ) -> None:
        self._folder, self._log = folder.absolute(), folder / LOG_NAME
        folder.mkdir(parents=True, exist_ok=True)
        with self._log.open("ab") as log:
            self._log_start = log.tell()
            self._process: Any = subprocess.Popen(
                python_calling(main),
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=cwd,
                env={**os.environ, "PYTHONIOENCODING": "utf-8", **(environment or {})},
            )

    def send(self, path: list[str], modules: dict[str, str], job: bytes) -> None:
        """`path` becomes its `sys.path`, and `modules` are the files that it loads first."""
        with contextlib.suppress(OSError):  # it has died, which `error` reports
            self._process.stdin.write(pickle.dumps((path, modules, job, self._folder)))
            self._process.stdin.flush()

    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            self._process.stdin.close()

    def end(self) -> None:
        if not self.has_ended():
            kill_tree(self._process.pid)
        self._process.wait()
        self.ask_to_stop()

    def error(self) -> str | None:
        status = self._process.returncode
        if status == 0:
            return None
        with contextlib.suppress(OSError), self._log.open("rb") as log:
            log.seek(max(self._log_start, self._log.stat().st_size - 2**16))
            _, found, message = log.read().decode(errors="replace").rpartition(f"\n{FAILURE}")
            if found and status == 1:
                return message.strip()
        ending = f"was ended by signal {-status}" if status < 0 else f"exited with status {status}"
        return f"Its process {ending}: it crashed, ran out of memory or was killed."


def start_on_node(parcel: bytes, folder: Path, copies: Path) -> RunProcess:
    """Start a run on a cluster's node, which may have none of the user's files."""
    files: UserFiles
    files, job, address = pickle.loads(parcel)
    cwd = files.cwd if Path(files.cwd).is_dir() else None
    # With the address, a run's own rollout workers come from the same cluster.
    process = RunProcess(folder, cwd, {COPIES_VARIABLE: str(copies), "RAY_ADDRESS": address})
    process.send(files.unpack(copies), files.modules, job)
    return process
