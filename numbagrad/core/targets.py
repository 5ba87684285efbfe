"""Chooses between the CPU and a GPU, by a device's name. Nothing above this knows how either runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from numbagrad.base import dtypes, storage
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Layout, Shape, is_gpu
from numbagrad.cpu import schedule as cpu
from numbagrad.cuda.gpu import gpu_named
from numbagrad.ir.tasks import Access, Body, Buffer, Displacement, Task


class Schedule(Protocol):
    workspace_bytes: int

    def launcher(self) -> Callable[..., Any]:
        """A function of the arguments' words that runs the tasks. Keep this Schedule while you use it."""

    def one_by_one(self, *words: Any) -> Iterator[Callable[[], Any]]:
        """For a profiler: a function for each task, to be called in turn."""

    def sources(self, task: int) -> Iterator[str]:
        """Of the generated kernels of a task."""


class Target(Protocol):
    """The algorithms and sizes that differ by kind of device. The modules `cpu.target` and `cuda.target` have them."""

    MERGE_CHUNK: int  # the results that one call of a sort's kernel makes: a power of two
    SEARCH_CHUNK: int  # and of a binary search's
    ATTENTION_MIN_QUERIES: int  # in a block of attention
    ATTENTION_WEIGHTS: int  # up to this many weights, a block takes more queries

    def scan(self, step: Body, dtype: DType, shape: Shape, values: Access, factors: Access, out: Access) -> list[Task]:
        """Along the last axis, `out[0] = values[0]` and `out[i] = step(out[i - 1], values[i], factors[i])`.

        The accesses have strides for all axes.
        """

    def true_positions(self, mask: Access, length: int, out: Access, count: int) -> list[Task]:
        """Fill a contiguous int64 vector with the positions of the `count` true elements of a vector of bools."""

    def keep_last(self, shape: Shape, displacements: Access, indexed: Shape, displacement: Displacement) -> list[Task]:
        """What must run before a scatter by `displacements`, so that among repeated indices the last wins.

        The indices have `shape`, and point into axes of the sizes `indexed`.
        """


def target_of(device: str) -> Target:
    """Each is imported on demand, as most programs start without needing it."""
    if is_gpu(device):
        from numbagrad.cuda import target as cuda_target

        return cuda_target
    from numbagrad.cpu import target as cpu_target

    return cpu_target


def attention_block(batch: Shape, key_count: int, device: str) -> int:
    """How many queries attention takes at a time."""
    target = target_of(device)
    return max(target.ATTENTION_MIN_QUERIES, target.ATTENTION_WEIGHTS // max(1, math.prod(batch) * key_count))


def allocator(nbytes: int, device: str) -> Callable[[], storage.Storage]:
    """A function that returns new Storage of at least `nbytes`, not initialized."""
    return gpu_named(device).pool.allocator(nbytes) if is_gpu(device) else storage.allocator(nbytes)


def schedule(
    tasks: Sequence[tuple[str, Task]], arguments: Sequence[Buffer], scalars: Mapping[Buffer, Layout], device: str
) -> Schedule:
    """`arguments` get a word at each run: an address, or for those that are Python's `scalars`, what Weak holds."""
    floats = {buffer for buffer, layout in scalars.items() if layout.dtype is dtypes.float64}
    if not is_gpu(device):
        return cpu.CpuSchedule(tasks, arguments, floats)
    from numbagrad.cuda import schedule as cuda  # on demand, to keep the start quick

    complexes = {buffer for buffer, layout in scalars.items() if layout.dtype.kind == "complex"}
    return cuda.GpuSchedule(tasks, arguments, floats, complexes, gpu_named(device))
