"""Running totals on the CPU, and the positions of a mask's true elements. One thread goes along each row, in order."""

from __future__ import annotations

import itertools
import math

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Shape, dense_strides
from numbagrad.ir.tasks import Access, Body, Buffer, Routine, Task
from numbagrad.kernels.conversion import convert
from numbagrad.kernels.elements import holds, read, write
from numbagrad.kernels.primitive import Words, bind, words_at

_CHUNK = 1 << 25  # elements of a row, after which Ctrl-C is looked for


def _accumulator(dtype: DType) -> DType:
    return dtypes.promote(dtype, dtypes.float64) if dtype.is_inexact else dtype


def _row_scan(step: Body, dtype: DType) -> Body:
    element, put = bind(read, dtype=dtype), bind(write, dtype=dtype)
    wide = _accumulator(dtype)
    widen, read_total, put_total = (bind(each, dtype=wide) for each in (convert, read, write))

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        """Elements `start` to `stop` of a row. The total passes from chunk to chunk through the last word."""
        start, stop, is_last = parameters[3], parameters[4], parameters[5]
        total = read_total(words[3]) if start else widen(element(words[0]))
        if start == 0:
            put(words[2], total)
        for index in range(start if start else 1, stop):
            x, factor = element(words[0] + index * parameters[0]), element(words[1] + index * parameters[1])
            total = step(total, widen(x), widen(factor))
            put(words[2] + index * parameters[2], total)
        if not is_last:
            put_total(words[3], total)

    return kernel


def scan(step: Body, dtype: DType, shape: Shape, values: Access, factors: Access, out: Access) -> list[Task]:
    """Floats accumulate in double precision."""
    rows, length, accesses = shape[:-1], shape[-1], (values, factors, out)
    *reads, written = (access._replace(strides=access.strides[:-1]) for access in accesses)
    strides = [access.strides[-1] for access in accesses]
    carried, size = rows if length > _CHUNK else (), _accumulator(dtype).size
    totals = Access(Buffer(size * math.prod(carried)), 0, dense_strides(carried, size))
    return [
        Routine(
            _row_scan,
            (step, dtype),
            rows,
            tuple(reads),
            (written, totals),
            (*strides, start, stop, stop == length),
            cost=2 * (stop - start),
        )
        for start, stop in itertools.pairwise([*range(0, length, _CHUNK), length])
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
