"""Chooses between the CPU and a GPU, by a device's name. Nothing above this knows how either runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from numbagrad.base import dtypes, storage
from numbagrad.base.layout import Layout, is_gpu
from numbagrad.cpu import schedule as cpu
from numbagrad.cuda.gpu import gpu_named
from numbagrad.ir.tasks import Buffer, Task


class Schedule(Protocol):
    workspace_bytes: int

    def launcher(self) -> Callable[..., Any]:
        """A function of the arguments' words that runs the tasks. Keep this Schedule while you use it."""

    def one_by_one(self, *words: Any) -> Iterator[Callable[[], Any]]:
        """For a profiler: a function for each task, to be called in turn."""

    def sources(self, task: int) -> Iterator[str]:
        """Of the generated kernels of a task."""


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
