"""Facts about the computer."""

import contextlib
import math
import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

from ding_marl.errors import ConfigError

MEMORY_VARIABLE = "DING_MARL_FREE_GIB"
_PROC = Path("/proc/self")
# A group's limit, its use, and the prefix of its statistics: in cgroup v2, and in v1.
_MEMORY_FILES = (
    ("memory.max", "memory.current", ""),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
)


def cpu_allowance() -> int:
    """The CPUs that this process may use: its affinity, and the quota of its container or job."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    for group in _control_groups("cpu"):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
            with contextlib.suppress(OSError, ValueError):  # the other version's files, or "max"
                quota, period = (int(word) for name in names for word in _read(group / name).split())
                if quota > 0:
                    count = min(count, math.ceil(quota / period))
    return count


def free_memory() -> int:
    """Bytes that this process could still take, within the limit of its container or job."""
    if stated := os.environ.get(MEMORY_VARIABLE):
        if not re.fullmatch(r"\d*\.?\d+", stated.strip()):
            raise ConfigError(
                f"{MEMORY_VARIABLE} is '{stated}'. Give a number of GiB, such as 12, or unset it."
            )
        return int(float(stated) * 2**30)
    memory = psutil.virtual_memory()
    free = memory.available
    # On macOS, `available` omits all that the system would compress or page out.
    if (wired := getattr(memory, "wired", None)) is not None:
        free = max(free, memory.total - wired - psutil.Process().memory_info().rss)
    return max(min([int(free), *_room_in_control_groups()]), 0)


def limit_accelerate() -> dict[str, str]:
    """Environment variables that hold macOS's BLAS to one thread, which threadpoolctl cannot do.

    They must be set before a process loads NumPy. The user's own setting is kept.
    """
    name = "VECLIB_MAXIMUM_THREADS"
    return {name: os.environ.get(name, "1")} if psutil.MACOS else {}


def format_bytes(size: float) -> str:
    for unit in ("bytes", "KiB", "MiB", "GiB"):
        if size < 1024:
            return f"{size:,.0f} {unit}" if unit == "bytes" else f"{size:.1f} {unit}"
        size /= 1024
    return f"{size:,.1f} TiB"


def _room_in_control_groups() -> Iterator[int]:
    for group in _control_groups("memory"):
        for limit_file, use_file, prefix in _MEMORY_FILES:
            with contextlib.suppress(OSError, ValueError):
                limit = int(_read(group / limit_file))
                stat, used = {}, psutil.Process().memory_info().rss  # a sandbox may show the limit alone
                with contextlib.suppress(OSError):
                    stat = {k: int(n) for k, n in map(str.split, _read(group / "memory.stat").splitlines())}
                    # Cached files count as used, but give way before anything is killed.
                    cached = stat.get(f"{prefix}active_file", 0) + stat.get(f"{prefix}inactive_file", 0)
                    used = int(_read(group / use_file)) - cached
                yield min(limit, stat.get("hierarchical_memory_limit", limit)) - used


def _control_groups(controller: str) -> Iterator[Path]:
    """The folders of this process's group and of all above it, since Slurm limits the job, not the task."""
    try:
        groups = [line.split(":", 2) for line in _read(_PROC / "cgroup").splitlines()]
        mounts = [line.split() for line in _read(_PROC / "mountinfo").splitlines() if " - cgroup" in line]
    except OSError:  # not Linux
        return
    for mount in mounts:
        wanted = "" if "cgroup2" in mount[-3:-1] else controller  # v2's one tree names no controller
        if wanted and wanted not in mount[-1].split(","):
            continue
        root, top = (re.sub(r"\\([0-7]{3})", lambda code: chr(int(code[1], 8)), each) for each in mount[3:5])
        for own in (PurePosixPath(path) for _, names, path in groups if wanted in names.split(",")):
            # A container may see its own group as the top, under another name.
            below = own.relative_to(root) if own.is_relative_to(root) else PurePosixPath()
            yield from (Path(top, each) for each in (below, *below.parents))


def _read(path: Path) -> str:
    return os.fsdecode(path.read_bytes())
