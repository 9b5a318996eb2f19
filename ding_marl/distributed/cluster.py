"""Joining a Ray cluster, or a private instance, and finding room on it."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from ding_marl.children import Child, ChildSilent, Parent
from ding_marl.distributed.network_guard import connect, require_guard
from ding_marl.distributed.node import LocalNode
from ding_marl.errors import ConfigError, RunError, import_extra
from ding_marl.machine import format_bytes, free_memory
from ding_marl.processes import keeping_signal_handlers

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 18
_PROCESS_BYTES = 250 * 2**20  # of a Python with PyTorch in it


@contextlib.contextmanager
def connected(address: str | None, cpus: int) -> Iterator[None]:
    """Ray is initialised inside this: as the caller had it, or else on the cluster at `address` or at
    RAY_ADDRESS, or else on a private instance of `cpus` CPUs. It never looks for a cluster unasked.
    """
    ray = import_extra("ray", "ray")
    if ray.is_initialized():
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS") or "local"
    require_guard(private := address == "local")
    with contextlib.ExitStack() as stack:
        if private:
            _require_memory(cpus)
            address = stack.enter_context(LocalNode(cpus)).address
        else:
            _require_answer(address)
        stack.callback(_disconnect)
        connect(address, private)
        yield


def reserve(count: int, resources: Mapping[str, float], seconds: float) -> list[Any]:
    """`count` placement groups of `resources` each, with None for those that found no room in time."""
    from ray import util

    groups = [util.placement_group([dict(resources)]) for _ in range(count)]
    waiting, deadline = groups, time.monotonic() + seconds
    try:
        while waiting and time.monotonic() < deadline:
            time.sleep(0.02)
            waiting = [group for group in waiting if util.placement_group_table(group)["state"] != "CREATED"]
    except BaseException:
        release(groups)
        raise
    release(waiting)
    return [None if group in waiting else group for group in groups]


def sharing_a_cpu(node: str, or_elsewhere: bool) -> dict[str, Any]:
    """Options for an actor on `node` that reserves no CPU."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Ray routes an actor that asks for nothing through a random node, which may have just died.
    place = NodeAffinitySchedulingStrategy(node, soft=or_elsewhere)
    return dict(num_cpus=0, memory=2**20, scheduling_strategy=place)


def release(groups: list[Any]) -> None:
    from ray import util

    for group in groups:
        if group is not None:
            util.remove_placement_group(group)


def _disconnect() -> None:
    import ray

    with keeping_signal_handlers():  # Ray puts in the default for SIGTERM
        ray.shutdown()


def _require_memory(processes: int) -> None:
    if (needed := processes * _PROCESS_BYTES) > free_memory():
        raise ConfigError(
            f"{processes:,} Ray workers on this computer need about {format_bytes(needed)}, "
            f"but only {format_bytes(free_memory())} of memory is free. Ask for fewer, or set RAY_ADDRESS to "
            "join a cluster."
        )


def _require_answer(address: str) -> None:
    """Ray would try a silent address for many minutes, and cannot be stopped, so a child tries first."""
    try:
        if address != "auto":
            socket.create_connection(_host_and_port(address), _CONNECT_SECONDS).close()
        child = Child(try_address, 0, stderr=subprocess.DEVNULL)
        try:
            child.send(address)
            if (cause := child.receive(_ANSWER_SECONDS)) is None:
                return
        finally:
            child.end()
    except OSError as error:
        cause = str(error.strerror or error)
    except ChildSilent:
        cause = f"it gave no answer in {_ANSWER_SECONDS} s, or this computer is not one of its nodes"
    except RunError as error:
        cause = f"the process that tried it {error}"
    raise ConfigError(
        f"Could not join the Ray cluster at '{address}': {cause.rstrip('.')}.\nCheck `ray status` on this "
        "computer. To use a private instance, unset RAY_ADDRESS and collector.address."
    )


def _host_and_port(address: str) -> tuple[str, int]:
    with contextlib.suppress(ValueError):
        parts = urlsplit(f"//{address}")
        if parts.netloc == address and parts.hostname and parts.port:
            parts.hostname.encode("idna")
            return parts.hostname, parts.port
    raise ConfigError(
        f"'{address}' is not a Ray address that ding-marl can join. Write the head's host:port, such as "
        "10.0.0.1:6379, and run on one of the cluster's nodes. Ray Client (ray://) is not supported."
    )


def try_address(parent: Parent) -> None:
    """The reply is what went wrong, or None."""
    try:
        connect(parent.receive(), private=True)
        _disconnect()
    except Exception as error:
        parent.send(str(error.__cause__ or error).strip()[-1000:])
    else:
        parent.send(None)
