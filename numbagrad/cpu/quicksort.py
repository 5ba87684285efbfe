"""A vectorized quicksort of adjacent int32s or int64s, in place.

A segment is five words: its first and its end address, bounds on its elements, and how many more of its pivots may come
from samples. After those they halve the bounds, so no input takes quadratic time. The bounds also end a run of equals.
"""

from __future__ import annotations

from functools import cache
from typing import Any, NamedTuple

from numbagrad.base.dtypes import DType, int64
from numbagrad.cpu import sorting_networks as vectors
from numbagrad.cpu.sorting_networks import VECTOR_BYTES
from numbagrad.ir.tasks import Body
from numbagrad.kernels import memory
from numbagrad.kernels.primitive import Words, bind, primitive, skip
from numbagrad.kernels.tile import greatest, least
from numbagrad.kernels.values import Value, select

START, STOP, LOW, HIGH, SAMPLES, SEGMENT_WORDS = range(6)
_BLOCK_VECTORS = 8  # that a partition reads at a time
_BLOCK = _BLOCK_VECTORS * VECTOR_BYTES
_FEW = 2 * _BLOCK  # bytes that go to a network. A partition needs at least two blocks
_SAMPLED_PIVOTS = 48


@primitive
def integer_at(address: Any, *, dtype: DType) -> Any:
    return Value(memory.load(address, dtype).cast(int64).ir, int64, weak=True)


@primitive
def put_integer(address: Any, value: Any, *, dtype: DType) -> None:
    memory.store(address, value.cast(dtype))


@primitive
def either(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """Without a branch."""
    return select(condition, chosen, otherwise)


class Quicksort(NamedTuple):
    """Functions for kernels. They leave alone what does not reach between the addresses `first` and `end`."""

    begin: Body  # (segment, start, stop) describes that memory as a segment
    split: Body  # (segment, halves, first, end) partitions it into two segments. `halves` may be `segment` itself
    finish: Body  # (stack, first, end) sorts the segment at its bottom
    new_stack: Body  # () gives the address of one


def _partition(dtype: DType) -> Body:
    copy_block, new_spare = (
        bind(vectors.copy_vectors, count=_BLOCK_VECTORS),
        bind(vectors.stack_memory, nbytes=3 * _BLOCK),
    )
    of_block, of_vector = (bind(vectors.distribute, dtype=dtype, count=count) for count in (_BLOCK_VECTORS, 1))
    of_part = bind(vectors.distribute_part, dtype=dtype)

    def partition(left: int, right: int, pivot: int) -> int:
        """Returns where the elements above the pivot start. Setting aside a block at each end makes the room."""
        spare, unread, end = new_spare(), left + _BLOCK, right - _BLOCK
        copy_block(spare, left)
        copy_block(spare + _BLOCK, end)
        while end - unread >= _BLOCK:
            from_left = either(unread - left <= right - end, _BLOCK, 0)
            source = either(from_left != 0, unread, end - _BLOCK)
            unread, end = unread + from_left, end - _BLOCK + from_left
            left, right = of_block(source, pivot, left, right)
        copy_block(spare + 2 * _BLOCK, unread)
        # The odd elements go first: the two stores of a vector must lie apart, or at the very end coincide.
        whole = right - left & -VECTOR_BYTES
        left, right = of_part(spare + whole, right - left - whole, pivot, left, right)
        while left < right:
            left, right = of_vector(spare, pivot, left, right)
            spare += VECTOR_BYTES
        return left

    return partition


def _short_sort(dtype: DType) -> Body:
    get, put, size = bind(integer_at, dtype=dtype), bind(put_integer, dtype=dtype), dtype.size
    of_2, of_4, of_8, of_16 = (bind(vectors.sort_few, dtype=dtype, count=count) for count in (2, 4, 8, 16))
    size_bits = size.bit_length() - 1

    def sort_short(start: int, stop: int) -> None:
        nbytes = stop - start
        if nbytes > 8 * VECTOR_BYTES:
            of_16(start, nbytes >> size_bits)
        elif nbytes > 4 * VECTOR_BYTES:
            of_8(start, nbytes >> size_bits)
        elif nbytes > 2 * VECTOR_BYTES:
            of_4(start, nbytes >> size_bits)
        elif nbytes >= VECTOR_BYTES:
            of_2(start, nbytes >> size_bits)
        else:
            end = start + size
            while end < stop:
                carried, at = get(end), start
                while at < end:
                    other = get(at)
                    put(at, least(other, carried))
                    carried, at = greatest(other, carried), at + size
                put(end, carried)
                end += size

    return sort_short


@cache
def quicksort(dtype: DType) -> Quicksort:
    get, median = bind(integer_at, dtype=dtype), bind(vectors.sample_median, dtype=dtype)
    partition, sort_short = _partition(dtype), _short_sort(dtype)
    (lowest, highest), size, size_bits = map(int, dtype.bounds), dtype.size, dtype.size.bit_length() - 1

    def begin(segment: Words, start: int, stop: int) -> None:
        at = start + size
        while stop - start > _FEW and at < stop and get(at - size) <= get(at):
            at += size
        segment[START], segment[STOP] = start, either(at < stop, stop, start)  # empty if it is sorted already
        segment[LOW], segment[HIGH], segment[SAMPLES] = lowest, highest, _SAMPLED_PIVOTS

    def split(segment: Words, halves: Words, first: int, end: int) -> None:
        start, stop, low, high, samples = segment[START], segment[STOP], segment[LOW], segment[HIGH], segment[SAMPLES]
        middle, pivot = stop, high
        if stop - start > _FEW and low < high and start < end and stop > first:
            pivot = (low & high) + ((low ^ high) >> 1)
            if samples > 0:
                pivot = least(median(start, stop - start >> size_bits), high - 1)
            middle = partition(start, stop, pivot)
        # The shorter half comes second, to be sorted first, which keeps the stack low.
        lower_at = either(middle - start < stop - middle, SEGMENT_WORDS, 0)
        lower, upper = skip(halves, lower_at), skip(halves, SEGMENT_WORDS - lower_at)
        lower[START], lower[STOP], lower[LOW], lower[HIGH], lower[SAMPLES] = start, middle, low, pivot, samples - 1
        upper[START], upper[STOP], upper[LOW], upper[HIGH], upper[SAMPLES] = middle, stop, pivot + 1, high, samples - 1

    def finish(stack: Words, first: int, end: int) -> None:
        height = 0
        while height >= 0:
            top = skip(stack, height)
            start, stop = top[START], top[STOP]
            height -= SEGMENT_WORDS
            if top[LOW] < top[HIGH] and start < end and stop > first:
                if stop - start > _FEW:
                    split(top, top, first, end)
                    height += 2 * SEGMENT_WORDS
                else:
                    sort_short(start, stop)

    return Quicksort(begin, split, finish, bind(vectors.stack_memory, nbytes=8 * SEGMENT_WORDS * 64))
