"""A private Ray node, which listens on loopback and contacts nothing else.

`ray.init()` and `ray start` cannot give one. Whatever their options say, they start an API server that
asks cloud metadata addresses where it is, and they find their own address by a route to a public DNS
server. So a process of ours builds the node from Ray's parts. It has its own session, since Ctrl-C must
leave workers to finish the iteration, and it takes the node down when its standard input closes.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, Self
from unittest import mock

from ding_marl.errors import ConfigError
from ding_marl.processes import kill_tree, python_calling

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
            self._process: Any = subprocess.Popen(
                [*python_calling(main), json.dumps([cpus, join, str(self._folder)])],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(library)},
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )
        try:
            answer: Any = self._process.stdout
            with answer:
                self.address = answer.readline().decode().strip()
            if not self.address:
                self._process.wait()
                raise ConfigError(
                    f"{log.read_text(errors='replace')[-2000:]}\nA private Ray instance did not start. "
                    "Start one yourself with `ray start --head`, and set RAY_ADDRESS."
                )
        except BaseException:
            self.kill()
            raise

    def close(self) -> None:
        try:
            self._process.stdin.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_STOP_SECONDS)
        finally:
            self.kill()

    def kill(self) -> None:
        """End every process of the node without warning, as a power cut would."""
        if self._process.poll() is None:
            kill_tree(self._process.pid)
        self._process.wait()
        self._process.stdin.close()
        shutil.rmtree(self._folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def main() -> None:
    cpus, join, folder = json.loads(sys.argv[1])
    answer, orders = os.fdopen(os.dup(1), "w"), os.dup(0)
    os.dup2(2, 1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        node = _start(cpus, join, folder)
        with contextlib.suppress(OSError), answer:
            print(node.gcs_address, file=answer)
        os.read(orders, 1)
    finally:
        kill_tree(os.getpid(), spare_root=True)
    shutil.rmtree(folder, ignore_errors=True)
    os._exit(0)  # Ray's client would wait for the server that is gone


def _start(cpus: int, join: str | None, folder: str) -> Any:
    from ray._common.network_utils import get_localhost_ip
    from ray._private import accelerators, utils
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    ensure_token_if_auth_enabled(create_token_if_missing=True)
    settings = RayParams(
        gcs_address=join,
        node_ip_address=get_localhost_ip(),
        num_cpus=cpus,
        num_gpus=0,
        temp_dir=folder,
        include_dashboard=False,
        no_monitor=True,  # the autoscaler
        dashboard_agent_listen_port=0,
        node_manager_port=0,
    )
    # If a later Ray renames one of these, `patch` raises, and nothing starts unguarded.
    with (
        mock.patch.object(Node, "start_api_server"),
        mock.patch.object(accelerators, "get_all_accelerator_resource_names", set),  # TPUs: metadata again
        mock.patch.object(utils, "get_dashboard_dependency_error", ImportError),  # an agent with no servers
    ):
        return Node(settings, head=join is None, shutdown_at_exit=False, ray_init_cluster=join is None)
