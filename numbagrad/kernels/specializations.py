"""The table of specializations: every kernel that this process has loaded, found by what it computes."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from numbagrad.base.dtypes import DType
from numbagrad.base.locks import fork_safe_lock

Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class Specialization:
    """A compiled kernel. Operators that compute the same thing share one, named after the first."""

    operator: str
    device: str
    type_flags: tuple[int, ...]  # of what it reads
    layout: str
    compiled: bool  # by this process; otherwise it came from the disk cache
    seconds: float  # spent compiling or loading it


llvm_lock = fork_safe_lock()  # held by the thread that runs LLVM for the holder of `lock`
lock = fork_safe_lock()
loaded: dict[Hashable, Any] = {}
_specializations: list[Specialization] = []


def specializations() -> list[Specialization]:
    """The kernels that this process has compiled or loaded, in that order."""
    return list(_specializations)


def find(
    key: Hashable,
    load: Callable[[], tuple[Loaded, bool]],
    name: str,
    device: str,
    reads: Sequence[DType],
    layout: str,
    spent: float = 0,
) -> Loaded:
    """What `load` returns for `key`, once, with whether it had to compile. The other arguments only describe it.

    `spent` is the seconds that have gone into it already.
    """
    if (kernel := loaded.get(key)) is not None:
        return kernel
    with lock:
        if key not in loaded:
            started = time.perf_counter() - spent
            kernel, compiled = load()
            flags, seconds = tuple(dtype.flag for dtype in reads), time.perf_counter() - started
            _specializations.append(Specialization(name, device, flags, layout, compiled, seconds))
            loaded[key] = kernel
        return loaded[key]
