import os

import pytest

from puna import OutOfMemoryError
from puna.backends.cpu.machine import allocate, available_memory, default_threads


@pytest.fixture
def system(tmp_path, monkeypatch):
    """Sixteen CPUs on eight cores, of which the process may use twelve on six."""

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return tmp_path

    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {*range(6), *range(8, 14)}, raising=False)
    siblings = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    write({siblings.format(cpu): f"{cpu % 8},{cpu % 8 + 8}" for cpu in range(16)})
    return write


def test_threads_are_the_allowed_physical_cores(system):
    assert default_threads(system({"proc/self/cgroup": "0::/", "sys/fs/cgroup/cpu.max": "max 100000"})) == 6


def test_the_quota_of_a_parent_group_counts(system):
    assert (
        default_threads(system({"proc/self/cgroup": "0::/a/b", "sys/fs/cgroup/a/cpu.max": "250000 100000"}))
        == 3
    )


@pytest.mark.parametrize(("quota", "threads"), [(50000, 1), (-1, 6)])
def test_quota_in_the_older_layout(system, quota, threads):
    group = "sys/fs/cgroup/cpu,cpuacct"
    files = {f"{group}/cpu.cfs_quota_us": quota, f"{group}/cpu.cfs_period_us": 100000}
    assert default_threads(system({"proc/self/cgroup": "3:cpu,cpuacct:/docker/1", **files})) == threads


def test_memory_is_what_the_group_has_left_besides_cached_files(system):
    files = {"sys/fs/cgroup/memory.max": 5000, "sys/fs/cgroup/memory.stat": "anon 1000\nfile 3000"}
    assert available_memory(system({"proc/self/cgroup": "0::/", **files})) == 4000


def test_memory_that_the_system_refuses():
    with pytest.raises(OutOfMemoryError, match="refuses"):
        allocate(2**60)
