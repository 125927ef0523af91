"""The cores and memory that this process may use. In a container those are fewer than the machine's."""

import math
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = [*_limits("cpu.max", "cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us")]
    return min(cores, math.ceil(quota[0] / quota[1])) if len(quota) == 2 else cores


def usable_memory() -> int:
    """In bytes."""
    installed = (
        os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else sys.maxsize
    )
    return min([installed, *_limits("memory.max", "memory/memory.limit_in_bytes")])


def _limits(*names: str) -> Iterator[int]:
    """The numbers in these files of either version of cgroups. Without a limit they say max, or -1."""
    for name in names:
        with suppress(OSError):
            yield from (int(word) for word in (_CGROUP / name).read_text().split() if word.isdecimal())
