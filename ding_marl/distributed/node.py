"""A private Ray node, which listens on loopback and contacts nothing else.

A process of ours holds it, and takes it down when asked to stop. That process has its own session, since
Ctrl-C must leave workers to finish the iteration.
"""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Self

from ding_marl.children import Child, Parent
from ding_marl.distributed.network_guard import start_node
from ding_marl.errors import ConfigError, RunError
from ding_marl.processes import kill_tree

_STOP_SECONDS = 20
_LONGEST_TEMP_DIR = 20  # Ray puts Unix sockets under it, and their paths may have about 100 characters
_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on every system: the node's address is loopback
    "RAY_ENABLE_AUTO_CONNECT": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_open_telemetry": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_enable_worker_prestart": "0",
    "RAY_prestart_worker_first_driver": "0",
    "RAY_worker_niceness": "0",  # Ray's default would starve workers on a busy computer
}
_OTHER_SERVERS = ("RAY_ADDRESS", "RAY_REDIS_ADDRESS", "RAY_JOB_CONFIG_JSON_ENV_VAR")


class LocalNode:
    """A new instance with `cpus` places for workers, or one more node for the instance at `join`."""

    def __init__(self, cpus: int, join: str | None = None) -> None:
        parent = tempfile.gettempdir()
        if len(parent) > _LONGEST_TEMP_DIR and os.name == "posix" and os.access("/tmp", os.W_OK):
            parent = "/tmp"
        self._folder = Path(tempfile.mkdtemp(prefix="ding-marl-", dir=parent))
        environment = {key: value for key, value in os.environ.items() if key not in _OTHER_SERVERS}
        library = [str(Path(__file__).parents[2]), *filter(None, [os.environ.get("PYTHONPATH")])]
        if Path(library[0]).name in ("site-packages", "dist-packages"):
            del library[0]
        log = self._folder / "node.log"
        with log.open("wb") as errors:
            self._child = Child(
                main,
                _STOP_SECONDS,
                stderr=errors,
                env=environment | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(library)},
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        try:
            self._child.send((cpus, join, str(self._folder)))
            self.address = self._child.receive()
        except BaseException as error:
            printed = log.read_text(errors="replace")[-2000:]
            self.kill()
            if not isinstance(error, RunError):
                raise
            raise ConfigError(
                f"{printed}{error}\nA private Ray instance did not start. "
                "Start one yourself with `ray start --head`, and set RAY_ADDRESS."
            ) from None

    def close(self) -> None:
        try:
            self._child.ask_to_stop()
            self._child.end(_STOP_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        """End every process of the node without warning, as a power cut would."""
        self._child.end()
        shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def main(parent: Parent) -> None:
    cpus, join, folder = parent.receive()
    try:
        node = start_node(cpus, join, folder)
        parent.send(node.gcs_address)
        parent.asked_to_stop.wait()
    finally:
        kill_tree(os.getpid(), spare_root=True)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # Ray's client would wait for the server that is gone
