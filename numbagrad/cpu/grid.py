"""A launch: kernels to call at every cell of a grid. How it is laid out in words, and walked natively.

The walk is the one place that knows about rank. Kernels see a single tile, so they stay small and
serve every shape.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from numbagrad.cpu.system import call_address, stack_words
from numbagrad.ir.axes import Axis
from numbagrad.ir.tasks import Access, Buffer, Fault
from numbagrad.kernels.primitive import Words, skip
from numbagrad.kernels.tile import Sizes

_WORTH_THREADS = 12_000  # nanoseconds; below this, handing work to another thread costs more than it saves
_CHUNK = 8_000  # nanoseconds of work that a thread claims at a time

# A launch is these words; the grid's extents; per call its kernel, first word and first parameter;
# per word its slot, offset and strides; and all the parameters.
SIZE, CELLS, CELL_COST, CELLS_PER_CHUNK, RANK, CALLS, WORDS, EXTENTS = range(8)
SCRATCH, SCRATCH_SLOT = Buffer(0), -1  # the scratch memory of whichever thread runs the cell


class KernelCall(NamedTuple):
    kernel: int  # its address
    words: tuple[Access, ...]  # with strides over the grid
    parameters: tuple[int, ...]


class CpuLaunch(NamedTuple):
    grid: tuple[int, ...]
    calls: tuple[KernelCall, ...]  # made one after the other at each cell
    cell_cost: float  # a rough guess, in nanoseconds
    in_order: bool = False  # whether cells must run one after the other
    uses_scratch: bool = False
    faults: tuple[Fault, ...] = ()
    inner: tuple[CpuLaunch, ...] = ()  # those that its kernel runs at a cell

    @property
    def cost(self) -> float:
        return math.prod(self.grid) * self.cell_cost

    @property
    def buffers(self) -> list[Buffer | None]:
        return [word.buffer for call in self.calls for word in call.words]

    @property
    def is_parallel(self) -> bool:
        """Whether several threads take part."""
        return self.cost > _WORTH_THREADS and math.prod(self.grid) > 1 and not self.in_order

    def encode(self, places: Mapping[Buffer | None, tuple[int, int]]) -> list[int]:
        """`places` gives each buffer's slot, and its offset from the word in that slot."""
        axes = [axis for axis, extent in enumerate(self.grid) if extent != 1]
        words: list[int] = []
        parameters: list[int] = []
        calls: list[int] = []
        count = 0
        for call in self.calls:
            calls += (call.kernel, count, len(parameters))
            count += len(call.words)
            parameters += call.parameters
            for access in call.words:
                slot, offset = places[access.buffer]
                words += (slot, offset + access.offset)
                if axes:
                    words += map(access.over(len(self.grid)).__getitem__, axes)
        cell_cost = math.ceil(self.cell_cost) + 10
        chunk = min(-(-_CHUNK // cell_cost), math.prod(self.grid) // 2) if self.is_parallel else 0
        body = [*(self.grid[axis] for axis in axes), *calls, *words, *parameters]
        return [EXTENTS + len(body), math.prod(self.grid), cell_cost, chunk, len(axes), len(self.calls), count, *body]


def evenly(extent: int, most: int, multiple: int = 1) -> int:
    """The size of equal pieces of `extent`, none much over `most`, as a multiple of `multiple`."""
    pieces = -(-extent // most)
    return -(-extent // (pieces * multiple)) * multiple


def remaining(kept: Axis, along: Axis, sizes: Sizes) -> tuple[Access, Access]:
    """Words for a grid of tiles: how many rows, and how many elements of a row, there are from each tile on."""
    return Access(None, kept.extent, (-sizes.rows, 0)), Access(None, along.extent, (-sizes.length,))


def tile_starts(access: Access, k: int, outer: Sequence[Axis], kept: Axis, along: Axis, sizes: Sizes) -> Access:
    """The word at which each tile of operand `k` starts. Scratch memory holds one tile, and is reused for the next."""
    if access.buffer is SCRATCH:
        return Access(SCRATCH, access.offset)
    strides = (*[axis.strides[k] for axis in outer], kept.strides[k] * sizes.rows, along.strides[k] * sizes.length)
    return Access(access.buffer, access.offset, strides)


def run_cells(launch: Words, slots: Words, start: int, stop: int, scratch: int, fault: Words) -> None:
    """Native: run cells `start` to `stop`, or up to the first fault."""
    rank, count = launch[RANK], launch[WORDS]
    calls = skip(launch, EXTENTS + rank)
    accesses = skip(calls, 3 * launch[CALLS])
    parameters = skip(accesses, count * (2 + rank))
    words = stack_words(count)
    cell, left = start, 0  # the cells that follow along the last axis
    while cell < stop:
        if left > 0:
            left -= 1
            for k in range(count):
                words[k] += accesses[k * (2 + rank) + 1 + rank]
        else:
            for k in range(count):
                slot = accesses[k * (2 + rank)]
                words[k] = (scratch if slot == SCRATCH_SLOT else slots[slot]) + accesses[k * (2 + rank) + 1]
            rest, axis = cell, rank
            left = launch[EXTENTS + rank - 1] - 1 if rank > 0 else 0
            while rest > 0:
                axis -= 1
                index, rest = rest % launch[EXTENTS + axis], rest // launch[EXTENTS + axis]
                left -= index if axis == rank - 1 else 0
                for k in range(count):
                    words[k] += index * accesses[k * (2 + rank) + 2 + axis]
        cell += 1
        for k in range(0, 3 * launch[CALLS], 3):
            call_address(calls[k], skip(words, calls[k + 1]), skip(parameters, calls[k + 2]), scratch, fault)
        if fault[0] != 0:
            return
