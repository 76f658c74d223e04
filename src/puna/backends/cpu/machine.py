"""The cores and memory that this process may use."""

import ctypes
import math
import mmap
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from numpy.typing import NDArray

from puna.errors import OutOfMemoryError

HUGE_PAGE = 2**21


def default_threads(root: Path = Path("/")) -> int:
    """The physical cores that affinity and cgroup quota allow. A core's second thread adds nothing."""
    if not hasattr(os, "sched_getaffinity"):
        return psutil.cpu_count(logical=False) or 1
    topology = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"
    cores = len({_read(root / topology.format(cpu)) or cpu for cpu in os.sched_getaffinity(0)})
    for group in _control_groups(root, "cpu"):
        limit = (
            _read(group / "cpu.max")
            or f"{_read(group / 'cpu.cfs_quota_us')} {_read(group / 'cpu.cfs_period_us')}"
        )
        quota, _, period = limit.partition(" ")
        if quota.isdigit():
            cores = min(cores, math.ceil(int(quota) / int(period)))
    return cores


def available_memory(root: Path = Path("/")) -> int:
    """Bytes that can be had without swapping, or being killed by a cgroup."""
    available = int(psutil.virtual_memory().available)
    for group in _control_groups(root, "memory"):
        limit = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        if limit.isdigit():
            # Cached files count as used too, but they give way.
            usage = dict(line.split() for line in _read(group / "memory.stat").splitlines())
            available = min(available, int(limit) - int(usage.get("anon") or usage.get("total_rss") or 0))
    return available


def allocate(size: int) -> NDArray[np.uint8]:
    """Zeroed memory that costs nothing until it is touched, and is returned as soon as it is dropped."""
    alignment = HUGE_PAGE if size >= HUGE_PAGE else mmap.PAGESIZE
    try:
        if sys.platform == "win32":
            memory = mmap.mmap(-1, size + alignment)
        else:
            memory = mmap.mmap(-1, size + alignment, flags=mmap.MAP_PRIVATE)
    except OSError as error:
        raise OutOfMemoryError(
            f"the system refuses {size / 1e6:,.0f} MB of memory: {error.strerror}"
        ) from None
    if sys.platform == "linux" and alignment == HUGE_PAGE:
        with suppress(OSError):  # A kernel may be built without huge pages.
            memory.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(memory, np.uint8)
    return whole[-whole.ctypes.data % alignment :][:size]


def lock(memory: NDArray[np.uint8]) -> None:
    """Keep it in RAM until it is dropped."""
    extent = ctypes.c_void_p(memory.ctypes.data), ctypes.c_size_t(memory.size)
    if sys.platform == "win32":
        locked = ctypes.windll.kernel32.VirtualLock(*extent)
    else:
        locked = ctypes.CDLL(None).mlock(*extent) == 0
    if not locked:
        raise OutOfMemoryError("the system refuses to lock so much memory; on Unix, see `ulimit -l`")


def _control_groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and of those above it, in both versions of the layout."""
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / each for each in (own, *own.parents))


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
