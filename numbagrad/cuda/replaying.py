"""Chooses how a list of launches gets into the stream: as a graph, as a graph over staged copies, or one by one."""

from __future__ import annotations

import operator
from array import array
from collections.abc import Mapping, Sequence

from numbagrad.cuda import settings
from numbagrad.cuda.driver import call
from numbagrad.cuda.gpu import Gpu
from numbagrad.cuda.graphs import Graphs
from numbagrad.cuda.launches import Enqueue
from numbagrad.cuda.staging import Extent, Staging

# Copying this much takes less time than a launch does. With more data, the host keeps ahead of the GPU anyway.
_STAGED_BYTES_PER_TASK, _MOST_STAGED_BYTES = 1 << 20, 1 << 28


def upload_words(gpu: Gpu, to: int, words: Sequence[int]) -> None:
    if words:
        call.cuMemcpyHtoDAsync_v2(to, array("q", words).tobytes(), 8 * len(words), gpu.stream)


class Replayer:
    """The first slot is the workspace, which starts with the scalars. A graph depends on it, and on the `keyed`."""

    def __init__(
        self,
        gpu: Gpu,
        enqueues: Sequence[Enqueue],
        task_count: int,
        keyed: Sequence[int],
        extents: Mapping[int, Extent],
    ) -> None:
        self._gpu, self._enqueues, self._task_count, self._extents = gpu, enqueues, task_count, extents
        self._key = operator.itemgetter(0, *keyed)
        self._surroundings: tuple[int, bool] | None = None
        self._previous: Sequence[int] = ()  # the slots of the last run that found no graph of its own
        self._staged: tuple[Staging, Graphs] | None = None
        self._unstaged = sorted(extents, key=lambda slot: extents[slot].size)
        self._moving: list[int] = []
        self._room = min(_STAGED_BYTES_PER_TASK * task_count, _MOST_STAGED_BYTES)

    def run(self, slots: list[int], scalars: list[int]) -> None:
        gpu = self._gpu
        if (surroundings := (slots[0], settings.allows_tf32)) != self._surroundings:
            self._graphs, self._staged = Graphs(gpu, self._enqueues, self._task_count), None
            self._surroundings = surroundings
        graph = self._graphs.find(self._key(slots), slots)
        if not graph and (found := self._staging_for(slots, 8 * len(scalars))):
            staging, graphs = found
            area = staging.allocate()  # held until the graph is in the stream
            staged, table = staging.redirected(slots, area.address)
            if graph := graphs.find(self._key(staged), staged):
                scalars = scalars + table
        upload_words(gpu, slots[0], scalars)
        if graph:
            call.cuGraphLaunch(graph, gpu.stream)
        else:
            for enqueue in self._enqueues:
                enqueue(slots, gpu.stream)

    def _staging_for(self, slots: Sequence[int], table_offset: int) -> tuple[Staging, Graphs] | None:
        """An argument is staged once it has been seen to move, if there is room."""
        previous, self._previous = self._previous or slots, tuple(slots)
        for slot in [slot for slot in self._unstaged if slots[slot] != previous[slot]]:
            self._unstaged.remove(slot)
            if (size := self._extents[slot].size) <= self._room:
                self._room, self._staged = self._room - size, None
                self._moving.append(slot)
        if self._moving and self._staged is None:
            staging = Staging(self._gpu, self._extents, self._moving, table_offset)
            enqueues = [*staging.before, *self._enqueues, *staging.after]
            self._staged = staging, Graphs(self._gpu, enqueues, self._task_count)
        return self._staged if self._staged and self._staged[0].is_safe(slots) else None
