"""A merge sort for GPUs, with one launch per doubling. It moves positions, and leaves the elements where they are."""

from __future__ import annotations

import math
from typing import Any

from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Shape
from numbagrad.ir.tasks import Access, Body, Buffer, Routine, Task
from numbagrad.kernels.elements import holds, read
from numbagrad.kernels.ordering import precedes
from numbagrad.kernels.primitive import Words, bind, words_at
from numbagrad.kernels.scalar import Scalar
from numbagrad.kernels.tile import greatest, least

_RUN = 256  # the first launch orders runs this long, a power of two, by counting what precedes each element
_CHUNK = 8  # the results of one thread in a merge: a power of two, and small, as a GPU needs many threads


def _precedes(a: Scalar, b: Scalar) -> Any:
    return holds(precedes(a, b))


def _merge_pass(dtype: DType) -> Body:
    element = bind(read, dtype=dtype)

    def right_goes_first(right: int, left: int, descending: int) -> Any:
        a, b = element(left), element(right)
        return _precedes(a, b) if descending else _precedes(b, a)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        """Merge the sorted runs of `width` positions in pairs, as far as that fills one chunk of one row."""
        values, source, first, merged = words[0], words_at(words[1]), words[2], words_at(words[3])
        length, stride, width, chunk, descending = (
            parameters[0],
            parameters[1],
            parameters[2],
            parameters[3],
            parameters[4],
        )
        end = least(first + chunk, length)
        for start in range(first & -2 * width, end, 2 * width):
            middle, stop = least(start + width, length), least(start + 2 * width, length)
            # Where a chunk starts within a pair of runs, bisect for how much of each comes before it.
            before = greatest(first - start, 0)
            left, limit = start + greatest(before - (stop - middle), 0), least(start + before, middle)
            while left < limit:
                probe = (left + limit) // 2
                right_probe = middle + before - (probe - start) - 1
                if right_goes_first(values + source[right_probe] * stride, values + source[probe] * stride, descending):
                    limit = probe
                else:
                    left = probe + 1
            right = middle + before - (left - start)
            for slot in range(start + before, least(stop, end)):
                takes_right = left == middle
                if left < middle and right < stop:
                    takes_right = right_goes_first(
                        values + source[right] * stride, values + source[left] * stride, descending
                    )
                merged[slot] = source[right if takes_right else left]
                left, right = left + 1 - takes_right, right + takes_right

    return kernel


def _ranking(dtype: DType) -> Body:
    element = bind(read, dtype=dtype)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        """Put one position in its place within its run, which is after all that go before it."""
        values, index, ranked = words[0], words[1], words_at(words[2])
        length, stride, run, descending = parameters[0], parameters[1], parameters[2], parameters[3]
        own, start, place = element(values + index * stride), index & -run, index
        for other in range(start, least(start + run, length)):
            value = element(values + other * stride)
            if other < index:
                place -= _precedes(value, own) if descending else _precedes(own, value)
            else:
                place += _precedes(own, value) if descending else _precedes(value, own)
        ranked[place] = index

    return kernel


def _row_starts(access: Access) -> Access:
    return access.with_strides((*access.strides[:-1], 0))


def argsort(dtype: DType, shape: Shape, values: Access, descending: bool, wanted: int, out: Access) -> list[Task]:
    (*rows, length), stride, values, out = shape, values.strides[-1], _row_starts(values), _row_starts(out)
    passes, spare = ((length - 1) // _RUN).bit_length(), Access(Buffer(8 * math.prod(shape)), 0, out.strides)
    source, merged = (spare, out) if passes % 2 else (out, spare)  # so that the last pass fills `out`
    reads = (values, Access(None, 0, (1,)))
    tasks: list[Task] = [Routine(_ranking, (dtype,), shape, reads, (source,), (length, stride, _RUN, descending), _RUN)]
    for width in (_RUN << number for number in range(passes)):
        tasks.append(
            Routine(
                _merge_pass,
                (dtype,),
                shape=(*rows, -(-length // _CHUNK)),
                reads=(values, source, Access(None, 0, (_CHUNK,))),
                writes=(merged,),
                parameters=(length, stride, width, _CHUNK, descending),
                cost=5 * _CHUNK,
            )
        )
        source, merged = merged, source
    return tasks


def sort(dtype: DType, shape: Shape, values: Access, descending: bool, window: range, out: Access) -> None:
    """Only by way of `argsort`."""


def find_members(dtype: DType, values: Access, count: int, members: Access, length: int, out: Access) -> None:
    """Only by sorting and searching."""
