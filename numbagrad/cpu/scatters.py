"""Shares a scatter between threads, each of which owns some of the destination and takes its stores in order.

So sums have the order that one thread gives them, and among repeated indices the last wins. Axes before the indexed
ones divide the destination as they are. Otherwise each thread reads all displacements, and keeps the rows that it owns.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from llvmlite import ir

from numbagrad.base.dtypes import int64, uint32
from numbagrad.base.layout import dense_strides
from numbagrad.cpu import loader, threads
from numbagrad.cpu.grid import SCRATCH, CpuLaunch, KernelCall
from numbagrad.cpu.system import call_address
from numbagrad.cpu.tiling import Tiles, element_cost
from numbagrad.ir.axes import Axis, axes_of
from numbagrad.ir.displacements import Displacements
from numbagrad.ir.program import LinearCode, linearize
from numbagrad.ir.tasks import LOAD, WORD, Access, Body, Expr, Loop, rewrite
from numbagrad.kernels import memory
from numbagrad.kernels.primitive import WORD as WORD_TYPE, Words, primitive, skip, words_at
from numbagrad.kernels.tile import LENGTH, ROWS, Sizes, least
from numbagrad.kernels.values import Value, builder

_WORTH_SHARING = 1 << 16  # elements
_LONGEST_CELL = 1 << 26  # elements: Ctrl-C is seen only between cells
_TILE = 1 << 14  # elements
_CACHED_BYTES = 4 << 20  # into a larger destination, each row waits for memory
_STREAMING_COST = 1.0  # nanoseconds of arithmetic per element, which hide the fetching of all values
_SHORTEST_ROW = 24  # elements; a shorter one is stored in about the time that it takes to find its owner
_BLOCK = 1024  # displacements that a thread sorts out at a time
_BITS = 32  # and of those, how many it looks at at once
_PAGE, _ROWS_TOGETHER = 4096, 8  # the least that has one owner, so that threads seldom write to one cache line
_GOLDEN = 0x9E3779B9  # multiples of it, modulo 2 ** 32, are evenly spread

_OWNED_ROWS, _OWNED_DISPLACEMENTS, _OFFSETS = range(3)  # the lists in scratch memory
_DISPLACEMENTS, _OWNER, _KERNEL_WORDS = range(3)
_KERNEL, _FIRST, _STOP, _COUNTED, _SHIFT, _OWNERS, _INNER, _LISTS, _STRIDES = range(9)


def launches(loop: Loop, name: str) -> list[CpuLaunch]:
    """None at all, unless the loop is a scatter that threads can share, and would gain from it."""
    if len(loop.stores) != 1 or len(loop.stores[0].arguments) != 2 or math.prod(loop.shape) < _WORTH_SHARING:
        return []
    (store,), code = loop.stores, linearize(loop.stores)
    displacement, accesses = store.arguments[1], [operand.access for operand in code.operands]
    if displacement.opcode is not LOAD or not isinstance(known := displacement.access.buffer, Displacements):
        return []
    if threads.count() == 1 or code.faults or store.access.buffer in [access.buffer for access in accesses[:-1]]:
        return []
    axes = axes_of(code, loop.shape, ())
    if axes[0].strides[-1]:
        return _by_leading_axes(code, name, axes)
    *indexed, along = axes if axes[-1].strides[-1] else [*axes, Axis(1, (0,) * len(accesses))]
    moves = tuple([axis.strides[accesses.index(displacement.access)] for axis in (*indexed, along)])
    is_dense = moves == (*dense_strides(tuple([axis.extent for axis in indexed]), int64.size), 0)
    if not is_dense or len(indexed) > 2 or any(axis.strides[-1] for axis in indexed):
        return []
    if known.destination_bytes <= _CACHED_BYTES and not _is_busy(code, indexed[-1], along):
        return []
    return _by_rows(code, store, name, [*indexed, along])


def _is_busy(code: LinearCode, down: Axis, along: Axis) -> bool:
    """Whether rows take long even in the cache. Reading values in order does not count: each thread fetches all."""
    pairs = zip(code.operands, down.strides, along.strides, strict=True)
    streams = any(operand.opcode is LOAD and step and within for operand, step, within in pairs)
    return along.extent >= _SHORTEST_ROW and (not streams or element_cost(code) > _STREAMING_COST)


def _by_leading_axes(code: LinearCode, name: str, axes: list[Axis]) -> list[CpuLaunch]:
    """A tile holds all of the indexed axes, along which the store has no stride."""
    if len(axes) < 2 or not all(axis.strides[-1] for axis in axes[:-2]):
        return []
    *outer, kept, along = axes
    rows = min(kept.extent, max(1, _TILE // along.extent)) if kept.strides[-1] else kept.extent
    if rows * along.extent > _LONGEST_CELL:
        return []
    return [Tiles.of(code, name, kept, along).launch(outer, Sizes(rows, along.extent))._replace(in_order=False)]


def _list(number: int) -> Expr:
    return Expr(LOAD, int64, (), Access(SCRATCH, number * _BLOCK * int64.size, (int64.size, 0)))


def _listed(code: LinearCode, store: Expr, axes: Sequence[Axis]) -> tuple[LinearCode, list[tuple[int, ...]]]:
    """The scatter over rows whose offsets are listed in scratch memory, and the strides that each list stands for."""
    strides_of = dict(
        zip((each.access for each in code.operands), zip(*(a.strides for a in axes), strict=True), strict=True)
    )
    lists: dict[tuple[int, ...], int] = {}

    def by_list(node: Expr) -> Expr:
        if not isinstance(node.detail, Access):
            return node
        if node.opcode is LOAD and node.access == store.arguments[1].access:
            return _list(_OWNED_DISPLACEMENTS)
        strides = strides_of[node.access]
        node = node.with_access(node.access.with_strides(strides[-1:]))
        if not any(strides[:-1]):
            return node
        offset = _list(_OFFSETS + lists.setdefault(strides[:-1], len(lists)))
        if node.opcode is WORD:
            return node + offset.to(node.dtype)
        return node.with_arguments((sum(node.arguments, offset),))

    return linearize(rewrite((store,), by_list)), list(lists)


def _by_rows(code: LinearCode, store: Expr, name: str, axes: list[Axis]) -> list[CpuLaunch]:
    """`axes` are one or two that are indexed, and that of a row."""
    outer, inner, along = axes = [Axis(1, (0,) * len(code.operands)), *axes][-3:]
    listed, lists = _listed(code, store, axes)
    strides = zip(*(each.access.over(2) for each in listed.operands), strict=True)
    kept, along = map(Axis, (_BLOCK, along.extent), strides)
    counted, (down, across) = (ROWS, (kept, along)) if along.extent > 1 else (LENGTH, (along, kept))
    call = Tiles.of(listed, name, down, across).call([], Sizes(down.extent, across.extent))
    words = (store.arguments[1].access.with_strides(()), Access(None, 0, (1, 0, 0)), *call.words)
    driver = loader.kernel(_owned_rows, (), name, [], "rows of one thread")
    owners = min(threads.count(), 4 + along.extent // 4)
    shift = (max(_PAGE, _ROWS_TOGETHER * along.extent * store.dtype.size) - 1).bit_length()
    rest = (
        counted,
        shift,
        owners,
        inner.extent,
        len(lists),
        *[stride for pair in lists for stride in pair],
        *call.parameters,
    )
    count, step = outer.extent * inner.extent, max(1, _LONGEST_CELL // along.extent)
    cost = min(count, step) * (1 + along.extent * element_cost(code) / owners)
    return [
        CpuLaunch(
            (owners, 1, 1),
            (KernelCall(driver, words, (call.kernel, first, min(first + step, count), *rest)),),
            cost,
            uses_scratch=True,
        )
        for first in range(0, count, step)
    ]


@primitive
def _owned(displacements: Value, count: Value, shift: Value, owner: Value, owners: Value) -> Any:
    """A bit for each of the first `count` displacements, which is set if it is this owner's."""
    count = least(count, _BITS)
    hashes = (memory.load(displacements, int64, _BITS, count) >> shift).cast(uint32) * _GOLDEN
    is_owned = ((hashes >> 16) * owners >> 16 == owner) & memory.first_lanes(count, _BITS)
    return Value(builder().zext(builder().bitcast(is_owned.ir, ir.IntType(_BITS)), WORD_TYPE), int64, weak=True)


@primitive
def _lowest_bit(bits: Any) -> Any:
    return bits.like(builder().cttz(bits.ir, ir.IntType(1)(1)))


def _owned_rows() -> Body:
    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        """Lists the rows that belong to one owner, a block at a time, and calls the scatter's kernel on them."""
        displacements, owner, rows = words[_DISPLACEMENTS], words[_OWNER], words_at(scratch)
        stop, shift, owners, inner = parameters[_STOP], parameters[_SHIFT], parameters[_OWNERS], parameters[_INNER]
        for first in range(parameters[_FIRST], stop, _BLOCK):
            count = 0
            for start in range(first, least(first + _BLOCK, stop), _BITS):
                bits = _owned(displacements + 8 * start, stop - start, shift, owner, owners)
                while bits != 0:
                    row = start + _lowest_bit(bits)
                    rows[count], rows[_OWNED_DISPLACEMENTS * _BLOCK + count] = row, words_at(displacements)[row]
                    count, bits = count + 1, bits & bits - 1
            for number in range(parameters[_LISTS]):
                offsets = skip(rows, (_OFFSETS + number) * _BLOCK)
                down, along = parameters[_STRIDES + 2 * number], parameters[_STRIDES + 2 * number + 1]
                if down == inner * along or stop <= inner:
                    for k in range(count):
                        offsets[k] = rows[k] * along
                else:
                    for k in range(count):
                        offsets[k] = rows[k] // inner * down + rows[k] % inner * along
            words[_KERNEL_WORDS + parameters[_COUNTED]] = count
            own_parameters = skip(parameters, _STRIDES + 2 * parameters[_LISTS])
            call_address(parameters[_KERNEL], skip(words, _KERNEL_WORDS), own_parameters, scratch, fault)

    return kernel
