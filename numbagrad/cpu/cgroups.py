"""The limits that Linux's control groups put on this process. A group is bound by those of its ancestors too."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

_PROCESS = Path("/proc/self")
_QUOTAS = (("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"))  # in versions 2 and 1
_MEMORY_LIMITS = (("memory.max",), ("memory.limit_in_bytes",))


def _lines(name: str) -> list[str]:
    try:
        return os.fsdecode((_PROCESS / name).read_bytes()).splitlines()
    except OSError:  # not Linux
        return []


def _groups(controller: str) -> Iterator[Path]:
    """The folders of this process's groups, and of their ancestors as far as those are mounted."""
    memberships = [line.split(":", 2) for line in _lines("cgroup")]
    paths = {name: Path(path) for _, names, path in memberships for name in names.split(",")}  # version 2's is ""
    for line in _lines("mountinfo"):
        _, _, _, root, mount_point, *_, kind, _, options = line.split(" ")
        is_first_version = kind == "cgroup" and controller in options.split(",")
        if (path := paths.get(controller if is_first_version else "")) and (is_first_version or kind == "cgroup2"):
            below = path.relative_to(root) if path.is_relative_to(root) and ".." not in path.parts else Path()
            yield from (mount_point / each for each in (below, *below.parents))


def _limits(controller: str, versions: tuple[tuple[str, ...], ...]) -> Iterator[list[int]]:
    for group in _groups(controller):
        for files in versions:
            with suppress(OSError, ValueError):  # the other version, or "max"
                yield [int(word) for name in files for word in (group / name).read_text().split()]


def core_quota() -> float:
    """How many cores' worth of time it may use."""
    return min((quota / period for quota, period in _limits("cpu", _QUOTAS) if quota > 0), default=math.inf)


@cache
def memory_limit() -> int:
    """In bytes."""
    return min((limit for (limit,) in _limits("memory", _MEMORY_LIMITS)), default=1 << 62)
