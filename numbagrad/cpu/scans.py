"""Running totals on the CPU, and the positions of a mask's true elements. One thread goes along each row, in order."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Shape, dense_strides
from numbagrad.cpu import threads
from numbagrad.cpu.host import processor
from numbagrad.cpu.system import stack_words
from numbagrad.ir.axes import Axis, scaled
from numbagrad.ir.tasks import Access, Body, Buffer, Routine, Task
from numbagrad.kernels import memory
from numbagrad.kernels.conversion import convert
from numbagrad.kernels.elements import holds, read, write
from numbagrad.kernels.primitive import Words, address_of, bind, primitive, words_at
from numbagrad.kernels.tile import least
from numbagrad.kernels.values import Value

_CHUNK = 1 << 25  # elements, after which Ctrl-C is looked for
_TILE = 1 << 12  # elements of short rows that one call takes
_NARROWEST, _SIDE_BY_SIDE = 64, 2048  # the fewest rows side by side that are worth a thread, and the most in one call


def _lanes(dtype: DType) -> int:
    return max(1, processor().target.vector_bytes // max(8, _accumulator(dtype).size))


def _accumulator(dtype: DType) -> DType:
    return dtypes.promote(dtype, dtypes.float64) if dtype.is_inexact else dtype


# Both kernels take elements `start` to `stop` of some rows. Totals pass from chunk to chunk through the last word.
_VALUES, _FACTORS, _ROWS_LEFT, _OUT, _TOTALS = range(5)
_START, _STOP, _IS_CHUNK, _ROWS, _ALONG, _DOWN = 0, 1, 2, 3, 4, 7  # the last two have a stride for each of three arrays


def _row_scan(step: Body, dtype: DType) -> Body:
    element, put = bind(read, dtype=dtype), bind(write, dtype=dtype)
    wide, size = _accumulator(dtype), _accumulator(dtype).size
    widen, read_total, put_total = (bind(each, dtype=wide) for each in (convert, read, write))

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        """One row after the other."""
        start, stop, is_chunk, totals = parameters[_START], parameters[_STOP], parameters[_IS_CHUNK], words[_TOTALS]
        values, factors, out = words[_VALUES], words[_FACTORS], words[_OUT]
        value_step, factor_step, out_step = parameters[_ALONG], parameters[_ALONG + 1], parameters[_ALONG + 2]
        value_down, factor_down, out_down = parameters[_DOWN], parameters[_DOWN + 1], parameters[_DOWN + 2]
        for row in range(least(words[_ROWS_LEFT], parameters[_ROWS])):
            total = read_total(totals + row * size) if start else widen(element(values))
            if start == 0:
                put(out, total)
            for index in range(start if start else 1, stop):
                x, factor = element(values + index * value_step), element(factors + index * factor_step)
                total = step(total, widen(x), widen(factor))
                put(out + index * out_step, total)
            if is_chunk:
                put_total(totals + row * size, total)
            values, factors, out = values + value_down, factors + factor_down, out + out_down

    return kernel


@primitive
def _read_lanes(address: Value, *, dtype: DType, lanes: int) -> Value:
    return convert(convert(memory.load(address, dtype, lanes), dtype=dtype.compute), dtype=_accumulator(dtype))


def _column_scan(step: Body, dtype: DType, lanes: int) -> Body:
    wide, size, wide_size = _accumulator(dtype), dtype.size, _accumulator(dtype).size
    put, put_total = bind(write, dtype=dtype), bind(write, dtype=wide)
    vector, element = (bind(_read_lanes, dtype=dtype, lanes=each) for each in (lanes, 1))
    read_totals, read_total = (bind(_read_lanes, dtype=wide, lanes=each) for each in (lanes, 1))

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        """Rows that lie side by side, as a matrix's columns do, all at once."""
        start, stop, rows = parameters[_START], parameters[_STOP], least(words[_ROWS_LEFT], parameters[_ROWS])
        values, factors, out = words[_VALUES], words[_FACTORS], words[_OUT]
        value_step, factor_step, out_step = parameters[_ALONG], parameters[_ALONG + 1], parameters[_ALONG + 2]
        own = address_of(stack_words(_SIDE_BY_SIDE * wide_size // 8))
        totals, whole = words[_TOTALS] if parameters[_IS_CHUNK] else own, rows & -lanes
        for row in range(0 if start else rows):
            first = element(values + row * size)
            put_total(totals + row * wide_size, first)
            put(out + row * size, first)
        for index in range(start if start else 1, stop):
            x, factor, to = values + index * value_step, factors + index * factor_step, out + index * out_step
            for row in range(0, whole, lanes):
                at = totals + row * wide_size
                several = step(read_totals(at), vector(x + row * size), vector(factor + row * size))
                put_total(at, several)
                put(to + row * size, several)
            for row in range(whole, rows):
                at = totals + row * wide_size
                one = step(read_total(at), element(x + row * size), element(factor + row * size))
                put_total(at, one)
                put(to + row * size, one)

    return kernel


def _row_axes(shape: Shape, accesses: Sequence[Access]) -> list[Axis]:
    """All but the scanned one, outermost in the result first, and merged where they can be. There is at least one."""
    axes = map(Axis, shape[:-1], zip(*(access.strides for access in accesses), strict=True))
    ordered = sorted((axis for axis in axes if axis.extent != 1), key=lambda axis: -abs(axis.strides[-1]))
    merged = ordered[:1]
    for axis in ordered[1:]:
        if merged[-1].strides == scaled(axis.strides, axis.extent):
            axis = Axis(merged.pop().extent * axis.extent, axis.strides)
        merged.append(axis)
    return merged or [Axis(1, (0,) * len(accesses))]


def scan(step: Body, dtype: DType, shape: Shape, values: Access, factors: Access, out: Access) -> list[Task]:
    """Floats accumulate in double precision."""
    if 0 in shape:
        return []
    accesses, length, size = (values, factors, out), shape[-1], _accumulator(dtype).size
    *outer, inner = _row_axes(shape, accesses)
    if is_across := inner.strides == (dtype.size,) * 3:
        sharers = -(-threads.count() // math.prod(axis.extent for axis in outer))
        pieces = max(-(-inner.extent // _SIDE_BY_SIDE), min(sharers, inner.extent // _NARROWEST))
        rows = min(inner.extent, -(-inner.extent // (pieces * 16)) * 16)
    else:
        rows = min(inner.extent, max(1, _TILE // length))
    make, statics = (_column_scan, (step, dtype, _lanes(dtype))) if is_across else (_row_scan, (step, dtype))
    grid, chunk = (*[axis.extent for axis in outer], -(-inner.extent // rows)), max(1, _CHUNK // rows)
    *reads, written = (
        access.with_strides((*[axis.strides[k] for axis in outer], inner.strides[k] * rows))
        for k, access in enumerate(accesses)
    )
    carried = grid if length > chunk else ()
    totals = Access(Buffer(size * rows * math.prod(carried)), 0, dense_strides(carried, size * rows))
    strides = (*[access.strides[-1] for access in accesses], *inner.strides)
    return [
        Routine(
            make,
            statics,
            grid,
            (*reads, Access(None, inner.extent, (-rows,))),
            (written, totals),
            (start, stop, length > chunk, rows, *strides),
            cost=rows * (stop - start),
        )
        for start, stop in itertools.pairwise([*range(0, length, chunk), length])
    ]


def _compaction() -> Body:
    read_flag = bind(read, dtype=dtypes.bool_)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        flags, positions = words[0], words_at(words[1])
        length, stride, count = parameters[0], parameters[1], parameters[2]
        position, found = 0, 0
        while position < length and found < count:
            positions[found] = position  # kept only if the flag is set, which saves a branch
            found += holds(read_flag(flags + position * stride))
            position += 1

    return kernel


def true_positions(mask: Access, length: int, out: Access, count: int) -> list[Task]:
    reads, writes = (mask._replace(strides=()),), (out._replace(strides=()),)
    return [Routine(_compaction, (), (), reads, writes, (length, *mask.strides, count), cost=length)]
