"""Limits of memory and CPUs, on mock trees of control groups; macOS; and numba's cache."""

import collections
import os

import numba
import psutil
import pytest

from ding_marl import ConfigError, machine
from ding_marl.config.imports import load_module
from ding_marl.envs import compiled

GIB = 2**30
UNLIMITED = 9223372036854771712
JOB = "slurm/uid_7/job_42"


@pytest.fixture
def computer(tmp_path, monkeypatch):
    """Gives a computer of 64 CPUs and 100 GiB the groups, the mounts (root, folder, kind) and the files."""
    memory = collections.namedtuple("Memory", "available")(100 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(machine, "_PROC", tmp_path)
    monkeypatch.delenv(machine.MEMORY_VARIABLE, raising=False)

    def set_up(groups, mounts, files):
        lines = ["22 1 8:1 / / rw - ext4 /dev/sda1 rw"]
        for root, folder, kind in mounts:
            top = (tmp_path / folder).as_posix().replace(" ", r"\040")
            lines.append(f"30 22 0:26 {root} {top} rw,nosuid shared:4 - {kind}")
        for name, text in (files | {"cgroup": groups, "mountinfo": "\n".join(lines)}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return machine.cpu_allowance(), machine.free_memory() / GIB

    return set_up


def v2(folder, limit, used, cached=0):
    stat = f"anon 5\nactive_file {cached * GIB // 2}\ninactive_file {cached * GIB // 2}"
    files = {"max": limit * GIB if limit else "max", "current": used * GIB, "stat": stat}
    return {f"{folder}/memory.{name}": text for name, text in files.items()}


def v1(folder, limit, used, cached=0, inherited=UNLIMITED):
    stat = f"inactive_file 0\ntotal_inactive_file {cached * GIB}\nhierarchical_memory_limit {inherited}"
    files = {"limit_in_bytes": limit * GIB or UNLIMITED, "usage_in_bytes": used * GIB, "stat": stat}
    return {f"{folder}/memory.{name}": text for name, text in files.items()}


def quota(folder, microseconds):
    return {f"{folder}/cpu.cfs_quota_us": microseconds, f"{folder}/cpu.cfs_period_us": 100_000}


def test_a_v2_container_counts_its_other_processes_but_not_its_cached_files(computer):
    files = v2("c g", 8, 7, cached=4) | {"c g/cpu.max": "250000 100000"}
    assert computer("0::/", [("/", "c g", "cgroup2 cgroup2 rw")], files) == (3, 5)


def test_the_tightest_of_nested_v2_groups_holds(computer):
    files = v2(f"cg/{JOB}/task_0", 0, 1) | v2(f"cg/{JOB}", 16, 2) | v2("cg/slurm", 64, 60)
    files |= v2("cg/slurm/uid_8", 1, 1)  # a neighbour's
    files |= {f"cg/{JOB}/task_0/cpu.max": "max 100000", f"cg/{JOB}/cpu.max": "400000 100000"}
    assert computer(f"0::/{JOB}/task_0", [("/", "cg", "cgroup2 cgroup2 rw")], files) == (4, 4)


def test_a_slurm_job_in_v1_beside_an_empty_v2_tree(computer):
    groups = f"5:cpuset:/other\n4:memory:/{JOB}/step_0\n3:cpu,cpuacct:/{JOB}\n0::/"
    mounts = [("/", "memory", "cgroup cgroup rw,memory"), ("/", "cpu", "cgroup cgroup rw,cpu,cpuacct")]
    files = v1(f"memory/{JOB}/step_0", 0, 1) | v1(f"memory/{JOB}", 4, 3, cached=1) | v1("memory", 0, 50)
    files |= quota(f"cpu/{JOB}", 200_000) | quota("cpu", -1) | quota("cpu/other", 100_000)
    assert computer(groups, [*mounts, ("/", "unified", "cgroup2 cgroup2 rw")], files) == (2, 2)


def test_a_v1_container_whose_own_group_is_mounted_as_the_top(computer):
    mounts = [("/docker/abc", "memory", "cgroup cgroup rw,memory"), ("/host", "cpu", "cgroup cgroup rw,cpu")]
    files = v1("memory/inner", 0, 1, inherited=3 * GIB) | v1("memory", 6, 1) | quota("cpu", 50_000)
    assert computer("4:memory:/docker/abc/inner\n3:cpu:/", mounts, files) == (1, 2)


def test_a_limit_with_no_statistics_counts_this_process(computer):
    _, free = computer("0::/", [("/", "cg", "cgroup2 cgroup2 rw")], {"cg/memory.max": 50 * GIB})
    assert free == pytest.approx(50 - psutil.Process().memory_info().rss / GIB, abs=0.01)


def test_a_system_without_groups(computer):
    assert (machine.cpu_allowance(), machine.free_memory()) == (64, 100 * GIB)


def test_macos_counts_what_it_would_compress(computer, monkeypatch):
    memory = collections.namedtuple("Memory", "total available wired")(64 * GIB, 3 * GIB, 4 * GIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    assert 50 * GIB < machine.free_memory() < 60 * GIB


def test_the_user_can_say_what_is_free(monkeypatch):
    monkeypatch.setenv(machine.MEMORY_VARIABLE, "1.5")
    assert machine.free_memory() == 1.5 * GIB
    monkeypatch.setenv(machine.MEMORY_VARIABLE, "8GB")
    with pytest.raises(ConfigError, match="is '8GB'. Give a number of GiB"):
        machine.free_memory()


@pytest.mark.parametrize(
    ("macos", "given", "held"), [(True, None, "1"), (True, "6", "6"), (False, None, None)]
)
def test_a_command_limits_accelerate_unless_the_user_has(cli, monkeypatch, macos, given, held):
    monkeypatch.setattr(psutil, "MACOS", macos)
    monkeypatch.setattr(os, "environ", {"VECLIB_MAXIMUM_THREADS": given} if given else {})
    assert cli("--version").status == 0
    assert os.environ.get("VECLIB_MAXIMUM_THREADS") == held


def test_two_kinds_of_processor_share_no_cache_file(tmp_path, monkeypatch):
    (tmp_path / "cached_twice.py").write_text("def twice(x):\n    return 2 * x\n")
    twice = load_module(str(tmp_path / "cached_twice.py")).twice
    monkeypatch.setattr(compiled, "_processor", compiled._processor.__wrapped__)
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    here = compiled.compiled(twice)
    with monkeypatch.context() as patch:
        patch.setattr(compiled.binding, "get_host_cpu_name", lambda: "another")
        there = compiled.compiled(twice)
    again = compiled.compiled(twice)
    assert [each(2) for each in (here, there, again)] == [4, 4, 4]
    assert [len(each.stats.cache_hits) for each in (here, there, again)] == [0, 0, 1]
    assert here.__qualname__ == twice.__qualname__ == "twice"


def test_having_nowhere_to_cache_is_said_once(monkeypatch, capsys):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])
    compiled._note_no_cache.cache_clear()
    for _ in range(2):
        compiled.compiled(lambda x: x)
    assert capsys.readouterr().err.count("NUMBA_CACHE_DIR") == 1
