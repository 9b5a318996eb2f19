"""Every use of Ray's private parts. They keep Ray from contacting anything that it was not asked to.

`ray.init()` and `ray start` cannot give one. Whatever their options say, they start an API server that
asks cloud metadata addresses where it is, and they find their own address by a route to a public DNS
server. So the node is built from Ray's parts.
"""

import contextlib
import logging
import pkgutil
from importlib.metadata import version
from typing import Any
from unittest import mock

from ding_marl.errors import ConfigError, notice
from ding_marl.processes import keeping_signal_handlers

_CHECKED_VERSION = "2.61"  # the extra `ray` in pyproject.toml is held to it
_TO_JOIN = (
    "_private.ray_constants:ENABLE_RAY_CLUSTER",
    "_private.ray_constants:RAY_ENABLE_UV_RUN_RUNTIME_ENV",
)
_TO_START = (
    "_common.network_utils:get_localhost_ip",
    "_private.accelerators:get_all_accelerator_resource_names",
    "_private.authentication.authentication_token_setup:ensure_token_if_auth_enabled",
    "_private.node:Node.start_api_server",
    "_private.parameter:RayParams",
    "_private.utils:get_dashboard_dependency_error",
)


def require_guard(private: bool) -> None:
    """Refuse a Ray that lacks a part used below. Going on unguarded is for the user to choose."""
    for part in _TO_JOIN + _TO_START * private:
        try:
            pkgutil.resolve_name(f"ray.{part}")
        except (ImportError, AttributeError):
            raise ConfigError(
                f"Ray {version('ray')} has no ray.{part.replace(':', '.')}, with which ding-marl keeps it "
                f'off the network. Run pip install "ray[tune]=={_CHECKED_VERSION}.*". Or call ray.init() '
                "yourself before training from Python, and that Ray is used as it is."
            ) from None
    if not version("ray").startswith(f"{_CHECKED_VERSION}."):
        notice(
            f"ding-marl keeps Ray off the network by changing private parts of Ray {_CHECKED_VERSION}, and "
            f"this is Ray {version('ray')}. If this version makes new connections, they are not stopped."
        )


def connect(address: str, private: bool) -> None:
    import ray
    from ray._private import ray_constants

    with contextlib.ExitStack() as stack:
        stack.enter_context(keeping_signal_handlers())  # Ray puts in its own for SIGTERM
        # Or Ray would swap a loopback address for the one that it finds by a route to a public server.
        stack.enter_context(mock.patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
        if private:  # under `uv run`, each worker would install the project again
            stack.enter_context(mock.patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False))
        ray.init(address, logging_level=logging.ERROR)


def start_node(cpus: int, join: str | None, folder: str) -> Any:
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
