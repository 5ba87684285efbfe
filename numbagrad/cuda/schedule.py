"""Tasks made ready to run on a GPU. Running them only fills its stream; a long list is replayed as a CUDA graph."""

from __future__ import annotations

import ctypes
import itertools
import struct
import weakref
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from typing import Any

from numbagrad.cuda import driver, loops, products, routines, template
from numbagrad.cuda.driver import call, returned
from numbagrad.cuda.gpu import Gpu
from numbagrad.cuda.launches import GpuLaunch, KernelLaunch
from numbagrad.cuda.scalars import ScalarRewriter
from numbagrad.ir.memory_planning import plan_memory
from numbagrad.ir.tasks import Access, Buffer, ControlFlow, Loop, Product, Task

_WORTH_A_GRAPH = 4  # tasks
_GRAPHS = 16  # per schedule. Addresses are part of a graph, and a training loop goes round a few sets of them


def _launches(task: Task, name: str, gpu: Gpu) -> list[GpuLaunch]:
    assert not isinstance(task, ControlFlow)  # for a GPU, the host runs loops and branches
    if isinstance(task, Loop):
        return loops.launches(task, name, gpu)
    return products.launches(task, name, gpu) if isinstance(task, Product) else routines.launches(task, name, gpu)


class GpuSchedule:
    """Like CpuSchedule. The word of each of `complexes` is the address, on the host, of a Python scalar."""

    def __init__(
        self,
        tasks: Sequence[tuple[str, Task]],
        arguments: Sequence[Buffer],
        floats: Collection[Buffer],
        complexes: Collection[Buffer],
        gpu: Gpu,
    ) -> None:
        self._gpu, self._replays = gpu, len(tasks) >= _WORTH_A_GRAPH
        memory = Buffer(0) if self._replays else None
        scalars = ScalarRewriter(floats, complexes, memory)
        self._launches_by_task = [_launches(scalars.rewritten(task), name, gpu) for name, task in tasks]
        launches = [launch for each in self._launches_by_task for launch in each]
        # The slots are the workspace, the arguments, and the scalars' words.
        buffers = [*arguments, *(scalar.buffer for scalar in scalars.words)]
        places = {buffer: (1 + k, 0) for k, buffer in enumerate(buffers)}
        self._scalars = [(places[scalar.source][0], scalar.encode) for scalar in scalars.words]
        self._addresses = [0, *(places[b][0] for b in arguments if b not in floats and b not in complexes)]
        touched = [[word.buffer for word in launch.words if isinstance(word, Access)] for launch in launches]
        temporaries = [[b for b in each if b is not None and b not in places] for each in touched]
        throughout = [memory] if memory is not None else []  # first, so at the start of the workspace
        offsets, self.workspace_bytes = plan_memory([throughout, *temporaries, throughout], alignment=256)
        places.update((buffer, (0, offset)) for buffer, offset in offsets.items())
        self._enqueues = [launch.prepared(places) for launch in launches]
        self._can_fail = any(isinstance(launch, KernelLaunch) and launch.can_fail for launch in launches)
        self._allocate = gpu.pool.allocator(self.workspace_bytes) if self.workspace_bytes else None
        self._graphs: dict[tuple[int, ...], int] = {}  # by addresses; 0 for those that were seen just once
        weakref.finalize(self, _retire_graphs, gpu, self._graphs)

    def launcher(self) -> Callable[..., Any]:
        return self._run

    def sources(self, task: int) -> Iterator[str]:
        """Of the generated kernels of a task."""
        for launch in self._launches_by_task[task]:
            if isinstance(launch, KernelLaunch) and launch.kernel.recipe.make is template.kernel_of:
                yield template.generate(*launch.kernel.recipe.statics).source

    def _slots(self, words: Sequence[Any]) -> tuple[list[Any], Any]:
        """With the workspace, which is to be held until all is in the stream. Call it within `with gpu:`."""
        workspace = self._allocate and self._allocate()
        slots = [workspace.address if workspace else 0, *words]
        scalars = [encode(slots[slot]) for slot, encode in self._scalars]
        self._gpu.may_have_failed |= self._can_fail
        if self._replays and scalars:
            packed = struct.pack(f"{len(scalars)}q", *scalars)
            call.cuMemcpyHtoDAsync_v2(slots[0], packed, len(packed), self._gpu.stream)
        return slots + scalars, workspace

    def _run(self, *words: Any) -> None:
        with self._gpu as gpu:
            slots, _workspace = self._slots(words)
            if self._replays and (graph := self._graph_for(slots)):
                call.cuGraphLaunch(graph, gpu.stream)
                return
            for enqueue in self._enqueues:
                enqueue(slots, gpu.stream)

    def one_by_one(self, *words: Any) -> Iterator[Callable[[], Any]]:
        with self._gpu:
            slots, _workspace = self._slots(words)
        remaining = iter(self._enqueues)

        def run(count: int) -> None:
            with self._gpu as gpu:
                gpu.may_have_failed |= self._can_fail
                for enqueue in itertools.islice(remaining, count):
                    enqueue(slots, gpu.stream)

        for launches in self._launches_by_task:
            yield partial(run, len(launches))

    def _graph_for(self, slots: Sequence[int]) -> int:
        """Captured when the same addresses come a second time, as capturing costs more than launching."""
        key = tuple([slots[slot] for slot in self._addresses])
        graph = self._graphs.pop(key, None)
        self._graphs[key] = 0 if graph is None else graph or self._captured(slots)
        if len(self._graphs) > _GRAPHS and (oldest := self._graphs.pop(next(iter(self._graphs)))):
            call.cuGraphExecDestroy(oldest)
        return self._graphs[key]

    def _captured(self, slots: Sequence[int]) -> int:
        stream, graph = self._gpu.capturing_stream, ctypes.c_void_p()
        call.cuStreamBeginCapture_v2(stream, driver.CU_STREAM_CAPTURE_MODE_RELAXED)
        try:
            try:
                for enqueue in self._enqueues:
                    enqueue(slots, stream)
            finally:
                call.cuStreamEndCapture(stream, ctypes.byref(graph))
            return returned(call.cuGraphInstantiateWithFlags, graph, 0)
        finally:
            if graph:
                call.cuGraphDestroy(graph)


def _retire_graphs(gpu: Gpu, graphs: dict[Any, int]) -> None:
    """The collector may run at any moment, when the driver must not be called."""
    gpu.retired_graphs += filter(None, graphs.values())
