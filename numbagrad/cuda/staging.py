"""Lets a graph serve arguments whose addresses change, such as slices of a data set, or results that are kept.

The graph works on copies of them in a staging area. Its first kernel fills that and its last empties it, by a
table that the host uploads before each launch. Changing the graph instead would not reach cuBLAS's kernels.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.cuda import routines
from numbagrad.cuda.gpu import Gpu
from numbagrad.cuda.intrinsics import BLOCK
from numbagrad.cuda.launches import Enqueue
from numbagrad.ir.tasks import Access, Body, Buffer, Routine
from numbagrad.kernels import memory
from numbagrad.kernels.primitive import Words, bind, primitive, words_at

_ROW_BYTES = 24  # of the table: from where, to where, and how many bytes
TABLE_BYTES = 2 * _ROW_BYTES  # for an argument
_ALIGNMENT = 256
_BYTES_PER_BLOCK = 4 * 16 * BLOCK
_MOST_BLOCKS = 4096


class Extent(NamedTuple):
    """The bytes around an argument's address that may be touched."""

    low: int
    high: int
    is_written: bool
    is_new: bool  # so it overlaps nothing, and holds nothing yet

    @property
    def size(self) -> int:
        return self.high - self.low


@primitive
def _move(to: Any, source: Any, *, dtype: DType, lanes: int) -> None:
    width = dtype.size * lanes
    memory.store(to, memory.load(source, dtype, lanes, alignment=width), alignment=width)


def _copy_by_table() -> Body:
    move_16, move_4 = (bind(_move, dtype=dtypes.uint32, lanes=lanes) for lanes in (4, 1))
    move_1 = bind(_move, dtype=dtypes.uint8, lanes=1)

    def kernel(words: Words, parameters: Words, member: int, fault: Words) -> None:
        """The blocks of a row stride over it, in the widest steps that both addresses are aligned for."""
        row, first, threads = words_at(words[0]), words[1] + member, parameters[0]
        source, to, size = row[0], row[1], row[2]
        width = 16 if (source | to) & 15 == 0 else 4 if (source | to) & 3 == 0 else 1
        at, whole = first * width, size & -width
        while at < whole:
            if width == 16:
                move_16(to + at, source + at)
            elif width == 4:
                move_4(to + at, source + at)
            else:
                move_1(to + at, source + at)
            at += threads * width
        if whole + first < size:
            move_1(to + whole + first, source + whole + first)

    return kernel


def _aligned(nbytes: int) -> int:
    return -(-nbytes // _ALIGNMENT) * _ALIGNMENT


class Staging:
    """For the arguments in the slots `moving`. The table lies in the workspace, from `table_offset` on."""

    def __init__(self, gpu: Gpu, extents: Mapping[int, Extent], moving: Sequence[int], table_offset: int) -> None:
        self._offsets, top = dict[int, int](), 0
        for slot in moving:
            self._offsets[slot] = top + _aligned(-extents[slot].low)
            top = self._offsets[slot] + _aligned(extents[slot].high)
        self.allocate = gpu.pool.allocator(top, "staging")
        spans = [(slot, extents[slot].low, extents[slot].size) for slot in moving]
        self._inward = [span for span in spans if not extents[span[0]].is_new]
        self._outward = [span for span in spans if extents[span[0]].is_written]
        self.before = _copying(gpu, self._inward, table_offset)
        self.after = _copying(gpu, self._outward, table_offset + _ROW_BYTES * len(self._inward))
        older = [(slot, extent) for slot, extent in extents.items() if not extent.is_new]
        self._may_collide = older if any(extent.is_written for _, extent in older) else []

    def is_safe(self, slots: Sequence[int]) -> bool:
        """Unless an argument that is written overlaps another: a copy would not see the write."""
        end = written_end = 0
        spans = [(slots[slot] + each.low, each.size, each.is_written) for slot, each in self._may_collide]
        for start, size, is_written in sorted(spans):
            if start < (end if is_written else written_end):
                return False
            end = max(end, start + size)
            written_end = start + size if is_written else written_end
        return True

    def redirected(self, slots: Sequence[int], area: int) -> tuple[list[int], list[int]]:
        """The slots as the graph has them, and the table's words."""
        staged, table = list(slots), list[int]()
        for slot, offset in self._offsets.items():
            staged[slot] = area + offset
        for slot, low, size in self._inward:
            table += slots[slot] + low, staged[slot] + low, size
        for slot, low, size in self._outward:
            table += staged[slot] + low, slots[slot] + low, size
        return staged, table


def _copying(gpu: Gpu, spans: Sequence[tuple[int, int, int]], table_offset: int) -> list[Enqueue]:
    if not spans:
        return []
    largest, workspace = max(size for *_, size in spans), Buffer(0)
    blocks = max(1, min(largest // _BYTES_PER_BLOCK, _MOST_BLOCKS // len(spans)))
    reads = Access(workspace, table_offset, (_ROW_BYTES, 0)), Access(None, 0, (BLOCK,))
    routine = Routine(_copy_by_table, (), (len(spans), blocks), reads, (), (blocks * BLOCK,), 0, BLOCK)
    return [launch.prepared({workspace: (0, 0)}) for launch in routines.launches(routine, "staging", gpu)]
