"""Running totals on a GPU: a warp scans a segment by shuffles, and the segments' totals are scanned likewise.

An element is a pair of a value and a factor, and `step(total, value, factor)` takes it in. Two
neighbouring pairs make one, `(step(value1, value2, factor2), factor1 * factor2)`, in any grouping.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Shape, dense_strides
from numbagrad.cuda.intrinsics import WARP, shuffle
from numbagrad.ir.tasks import Access, Body, Buffer, Routine, Task
from numbagrad.kernels.elements import read, write
from numbagrad.kernels.primitive import Words, bind
from numbagrad.kernels.tile import least

_SEGMENT = 32 * WARP
_VALUES, _FACTORS, _FIRST, _CARRY, _OUT, _OUT_FACTOR = range(6)


class _ScanParameters(NamedTuple):
    length: int
    value_stride: int
    factor_stride: int
    out_stride: int


def _segment_scan(step: Body, dtype: DType, is_final: bool) -> Body:
    """Stores each running total; or unless `is_final`, just the pair that the segment amounts to."""
    element, put = bind(read, dtype=dtype), bind(write, dtype=dtype)
    read_total, put_total = bind(read, dtype=dtype.compute), bind(write, dtype=dtype.compute)

    def kernel(words: Words, parameters: Words, lane: int, fault: Words) -> None:
        first, stop = words[_FIRST], least(words[_FIRST] + _SEGMENT, parameters[0])
        carry = carried_factor = element(words[_VALUES])
        has_carry = is_final and first > 0
        if has_carry:
            carry = read_total(words[_CARRY])
        for start in range(first, stop, WARP):
            index = least(start + lane, stop - 1)
            value = element(words[_VALUES] + index * parameters[1])
            factor = element(words[_FACTORS] + index * parameters[2])
            for bit in range(5):
                earlier, earlier_factor = shuffle(value, lane - (1 << bit)), shuffle(factor, lane - (1 << bit))
                if lane >= 1 << bit:
                    value, factor = step(earlier, value, factor), earlier_factor * factor
            if has_carry:
                value, factor = step(carry, value, factor), carried_factor * factor
            if is_final and start + lane < stop:
                put(words[_OUT] + index * parameters[3], value)
            last = least(WARP, stop - start) - 1
            carry, carried_factor, has_carry = shuffle(value, last), shuffle(factor, last), True
        if not is_final and lane == 0:
            put_total(words[_OUT], carry)
            put_total(words[_OUT_FACTOR], carried_factor)

    return kernel


def scan(step: Body, dtype: DType, shape: Shape, values: Access, factors: Access, out: Access) -> list[Task]:
    """Floats accumulate in the precision that they are computed in."""
    *rows, length = shape
    cells, size = (*rows, -(-length // _SEGMENT)), dtype.compute.size
    parameters = _ScanParameters(length, values.strides[-1], factors.strides[-1], out.strides[-1])
    of_row = [access._replace(strides=(*access.strides[:-1], 0)) for access in (values, factors, out)]
    inputs = (*of_row[:2], Access(None, 0, (_SEGMENT,)))
    tasks: list[Task] = []
    carry = Access(None)
    if cells[-1] > 1:
        totals, products, scanned = (
            Access(Buffer(size * math.prod(cells)), 0, dense_strides(cells, size)) for _ in range(3)
        )
        tasks += [
            Routine(
                _segment_scan, (step, dtype, False), cells, (*inputs, carry), (totals, products), parameters, 0, WARP
            )
        ]
        tasks += scan(step, dtype.compute, cells, totals, products, scanned)
        carry = scanned._replace(offset=-size)
    return [
        *tasks,
        Routine(_segment_scan, (step, dtype, True), cells, (*inputs, carry), (of_row[2],), parameters, 0, WARP),
    ]
