"""What this process may use of the machine."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# By the controllers of a control group, version 2 and version 1: their mount, limit, usage and cache.
_MEMORY_FILES = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}

# The options of glibc's mallopt, with the most free bytes that it keeps and the largest block that it takes from them.
_KEEPING = {"M_TRIM_THRESHOLD": (-1, 1 << 29), "M_MMAP_THRESHOLD": (-3, 1 << 25)}


def keep_freed_memory() -> None:
    """For the rest of the process. glibc would hand each layer's values back, and the next would fault them in anew."""
    if platform.libc_ver()[0] == "glibc":
        for option, size in _KEEPING.values():
            ctypes.CDLL(None).mallopt(option, size)


def usable_cores() -> int:
    """A cluster's scheduler or `taskset` may grant fewer cores than the machine has."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def free_host_bytes(root: Path = Path("/")) -> int:
    """A container or a cluster's job may grant less memory than the machine has free."""
    import psutil

    return min([psutil.virtual_memory().available, *_room_in_control_groups(root)])


def _room_in_control_groups(root: Path) -> Iterator[int]:
    """Each group above the process limits it too. Files that are only cached count as used, but give way."""
    listing = root / "proc/self/cgroup"
    if not listing.exists():
        return
    for line in listing.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if files := _MEMORY_FILES.get(controllers):
            mount, limit, usage, cached = files
            for folder in (root / mount / each.relative_to("/") for each in (Path(group), *Path(group).parents)):
                with suppress(OSError, ValueError):  # it is outside the container, or its limit is "max"
                    counts = dict(row.split() for row in (folder / "memory.stat").read_text().splitlines())
                    most, used = (int((folder / name).read_text()) for name in (limit, usage))
                    yield max(most - used + int(counts.get(cached, 0)), 0)
