"""CUDA graphs, each of which has the addresses that it was captured with."""

from __future__ import annotations

import ctypes
import weakref
from collections import deque
from collections.abc import Hashable, Sequence

from numbagrad.cuda import driver
from numbagrad.cuda.driver import call, returned
from numbagrad.cuda.gpu import Gpu
from numbagrad.cuda.launches import Enqueue

_MOST_GRAPHS = 16  # a training loop goes round a few sets of addresses
MOST_TASKS = 1 << 16  # in all the graphs of one list of launches, as the driver takes some kilobytes for each


class Graphs:
    """Of one list of launches. None makes way for another, as capturing costs many times what launching does."""

    def __init__(self, gpu: Gpu, enqueues: Sequence[Enqueue], task_count: int) -> None:
        self._gpu, self._enqueues, self._room = gpu, enqueues, min(_MOST_GRAPHS, MOST_TASKS // task_count)
        self._graphs: dict[Hashable, int] = {}
        self._recent: deque[Hashable] = deque(maxlen=_MOST_GRAPHS)
        weakref.finalize(self, _retire, gpu, self._graphs)

    def find(self, key: Hashable, slots: Sequence[int]) -> int:
        """The graph for these slots, which is captured when their key comes a second time; or else 0."""
        if key not in self._graphs and len(self._graphs) < self._room:
            if key in self._recent:
                self._graphs[key] = self._gpu.pool.making_room(lambda: self._captured(list(slots)))
            self._recent.append(key)
        return self._graphs.get(key, 0)

    def _captured(self, slots: list[int]) -> int:
        self._gpu.destroy_retired_graphs()
        stream, graph = self._gpu.capturing_stream, ctypes.c_void_p()
        try:
            try:
                call.cuStreamBeginCapture_v2(stream, driver.CU_STREAM_CAPTURE_MODE_RELAXED)
                for enqueue in self._enqueues:
                    enqueue(slots, stream)
            finally:
                call.cuStreamEndCapture(stream, ctypes.byref(graph))
            return returned(call.cuGraphInstantiateWithFlags, graph, 0)
        finally:
            if graph:
                call.cuGraphDestroy(graph)


def _retire(gpu: Gpu, graphs: dict[Hashable, int]) -> None:
    """The collector may run at any moment, when the driver must not be called."""
    gpu.retired_graphs += graphs.values()
