"""One run of a sweep, in a process of its own.

A crash or a leak ends with it. What a script or a notebook defines travels to it by value.
"""

import os
import pickle
import re
from collections.abc import Mapping
from pathlib import Path

from ding_marl.children import Child, ChildExited, ChildFailed, ChildSilent
from ding_marl.config.sent_files import COPIES_VARIABLE, UserFiles
from ding_marl.machine import limit_accelerate
from ding_marl.studies.sweep.worker import GRACE_SECONDS, main

LOG_NAME = "train.log"


class RunProcess(Child):
    def __init__(
        self, folder: Path, cwd: str | None = None, environment: Mapping[str, str] | None = None
    ) -> None:
        self._folder = folder.absolute()
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / LOG_NAME).open("ab") as log:
            variables = {
                **os.environ,
                "PYTHONIOENCODING": "utf-8",
                **limit_accelerate(),
                **(environment or {}),
            }
            super().__init__(main, GRACE_SECONDS, stderr=log, cwd=cwd, env=variables)

    def train(self, path: list[str], modules: dict[str, str], job: bytes) -> None:
        """`path` becomes its `sys.path`, and `modules` are the files that it loads first."""
        self.send((path, modules, job, self._folder))

    def error(self) -> str | None:
        """Once it has ended."""
        if self.process.returncode == 0:
            return None
        try:
            return self.receive(1)
        except ChildFailed as error:
            return str(error)
        except (ChildExited, ChildSilent):
            return f"Its process {self.ending()}: it crashed, ran out of memory or was killed."


def notes_in(folder: Path) -> list[str]:
    """What the run in `folder` has told its log with `notice`."""
    try:
        log = (folder / LOG_NAME).read_text(encoding="utf-8", errors="replace")
    except OSError:  # it never started, which its error says
        return []
    return re.findall(r"^note: (.*)", log, re.MULTILINE)


def start_on_node(parcel: bytes, folder: Path, copies: Path) -> RunProcess:
    """Start a run on a cluster's node, which may have none of the user's files."""
    files: UserFiles
    files, job, address = pickle.loads(parcel)
    cwd = files.cwd if Path(files.cwd).is_dir() else None
    # With the address, a run's own rollout workers come from the same cluster.
    process = RunProcess(folder, cwd, {COPIES_VARIABLE: str(copies), "RAY_ADDRESS": address})
    process.train(files.unpack(copies), files.modules, job)
    return process
