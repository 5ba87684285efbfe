"""The Routines of a sort on the CPU: they order rows of keys, and settle what the keys leave open."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.base.dtypes import DType, int64
from numbagrad.base.layout import Shape, dense_strides
from numbagrad.cpu.quicksort import SEGMENT_WORDS, integer_at, put_integer, quicksort
from numbagrad.cpu.sorting_networks import VECTOR_BYTES
from numbagrad.ir.tasks import Access, Body, Buffer, Routine, Task
from numbagrad.kernels import memory, ordering
from numbagrad.kernels.control import repeat
from numbagrad.kernels.primitive import Words, bind, primitive, words_at
from numbagrad.kernels.tile import least
from numbagrad.kernels.values import Value, count_lanes, lift, select

_GROUP = 2048  # elements of short rows that one call takes
_SHORTEST_PIECE, _LONGEST_PIECE = 1 << 12, 1 << 23  # of a row, on average; Ctrl-C is looked for between pieces
_ENOUGH_PIECES = 32  # to keep threads busy, although their sizes differ
_SEGMENT_BYTES = 8 * SEGMENT_WORDS
_FIRST_SPLIT, _SPLIT, _FINISH, _WHOLE_ROWS = range(4)  # the stages, which share a kernel as it is slow to compile


def _over_rows(
    make: Callable[..., Body],
    statics: tuple[Any, ...],
    shape: Shape,
    reads: Sequence[Access],
    changed: Access,
    parameters: Sequence[int],
    cost: int,
) -> Routine:
    """Each call takes a group of rows.

    The words are the number of rows left, `changed` and `reads`. The parameters are the size of a group, the length
    of a row, the strides of `changed` and of the last of `reads` from row to row, and then those given.
    """
    rows, length = shape[:-1] or (1,), shape[-1]
    axis = max(range(len(rows)), key=rows.__getitem__)
    group = max(1, min(rows[axis], _GROUP // length))

    def grouped(strides: Sequence[int]) -> tuple[int, ...]:
        return tuple([stride * group if each == axis else stride for each, stride in enumerate(strides)])

    row_strides = [access.over(len(rows) + 1)[:-1] for access in (changed, *reads)]
    own, *others = map(Access.with_strides, (changed, *reads), map(grouped, row_strides))
    left = Access(None, rows[axis], grouped([-(each == axis) for each in range(len(rows))]))
    grid = (*rows[:axis], -(-rows[axis] // group), *rows[axis + 1 :])
    geometry = (group, length, row_strides[0][axis], row_strides[-1][axis])
    return Routine(make, statics, grid, (left, own, *others), (own,), (*geometry, *parameters), cost * group * length)


def _stage(dtype: DType) -> Body:
    begin, split, finish, new_stack = quicksort(dtype)
    size = dtype.size

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        """As for `_over_rows`. A stage on pieces also has the words of a segment, and of its halves."""
        row, length, stage, stack = words[1], parameters[1], parameters[4], words_at(new_stack())
        rows = least(words[0], parameters[0])
        while rows > 0:
            if stage == _FIRST_SPLIT or stage == _WHOLE_ROWS:  # noqa: SIM109
                begin(stack, row, row + length * size)
            else:
                for word in range(SEGMENT_WORDS):
                    stack[word] = words_at(words[2])[word]
            first, end = row + parameters[5] * size, row + parameters[6] * size
            if stage <= _SPLIT:
                split(stack, words_at(words[3]), first, end)
            else:
                finish(stack, first, end)
            row, rows = row + parameters[2], rows - 1

    return kernel


def sort_keys(keys: Access, dtype: DType, shape: Shape, window: range) -> list[Task]:
    """Put in place the elements that belong in the `window` of each row. Long rows are first split between threads."""
    *rows, length = shape
    for_threads = min(length // _SHORTEST_PIECE, _ENOUGH_PIECES // math.prod(rows))
    levels = max(1, for_threads, length // _LONGEST_PIECE).bit_length() - 1
    if not levels:
        return [_over_rows(_stage, (dtype,), shape, (), keys, (_WHOLE_ROWS, window.start, window.stop), 4)]
    tasks: list[Task] = []
    row, segments = keys.with_strides((*keys.strides[:-1], 0)), Access(None)
    for level in range(levels + 1):
        grid, stage = (*rows, 1 << level), _FINISH if level == levels else _SPLIT if level else _FIRST_SPLIT
        table = Buffer(2 * _SEGMENT_BYTES * math.prod(grid))
        halves = Access(table, 0, dense_strides(grid, 2 * _SEGMENT_BYTES))
        reads, writes = (Access(None, 1), row, segments), (row,) if stage == _FINISH else (halves, row)
        parameters, cost = (1, length, 0, 0, stage, window.start, window.stop), length >> level
        tasks.append(Routine(_stage, (dtype,), grid, reads, writes, parameters, 4 * cost if stage == _FINISH else cost))
        segments = Access(table, 0, dense_strides((*rows, 2 << level), _SEGMENT_BYTES))
    return tasks


def _refinement() -> Body:
    begin, _, finish, new_stack = quicksort(int64)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        length, bits, stack = parameters[1], parameters[4], words_at(new_stack())
        mask = (1 << bits) - 1
        for row in range(least(words[0], parameters[0]) if words_at(words[2])[0] else 0):
            start = words[1] + row * parameters[2]
            pairs, keys, at = words_at(start), words_at(words[3] + row * parameters[3]), 1
            while at < length:
                first, head = at - 1, pairs[at - 1] >> bits
                while at < length and pairs[at] >> bits == head:
                    at += 1
                if at - first > 1:
                    for k in range(first, at):
                        pairs[k] = (keys[pairs[k] & mask] & mask) << bits | pairs[k] & mask
                    begin(stack, start + 8 * first, start + 8 * at)
                    finish(stack, start, start + 8 * at)
                at += 1

    return kernel


def sort_by_low_bits(pairs: Access, shape: Shape, index_bits: int, keys: Access, dropped_bits: Access) -> Routine:
    """Where sorted pairs tie in what they kept of their keys, sort them by the bits that they dropped, if any."""
    return _over_rows(_refinement, (), shape, (dropped_bits, keys), pairs, (index_bits,), 1)


@primitive
def key_at(address: Any, *, key: Body, dtype: DType) -> Any:
    return Value(key(memory.load(address, dtype)).cast(int64).ir, int64, weak=True)


@primitive
def _census(keys: Any, length: Any, inverter: Any, *, dtype: DType) -> Any:
    """How many of the keys lie below the zeros, above them, and among the NaNs."""
    keyed, (negative_zero, zero), nans = ordering.key_dtype(dtype), ordering.zero_keys(dtype), ordering.nan_keys(dtype)
    lanes = VECTOR_BYTES // keyed.size

    def count(block: Value, *totals: Value) -> list[Value]:
        live = least(length - block * lanes, lanes)
        key = memory.load(keys + block * VECTOR_BYTES, keyed, lanes, live) ^ inverter
        key = select(memory.first_lanes(live, lanes), key, zero)
        found = (key < negative_zero, key > zero, key >= nans[0])
        return [total + count_lanes(flags) for total, flags in zip(totals, found, strict=True)]

    return tuple(repeat(length + lanes - 1 >> lanes.bit_length() - 1, count, *[lift(0)] * 3))


def _restoration(dtype: DType) -> Body:
    keyed = ordering.key_dtype(dtype)
    get, put, size = bind(integer_at, dtype=keyed), bind(put_integer, dtype=keyed), keyed.size
    exact_key_at, census = bind(key_at, key=ordering.exact_key, dtype=dtype), bind(_census, dtype=dtype)
    negative_zero, (first_nan, last_nan) = ordering.zero_keys(dtype)[0], (ordering.nan_keys(dtype)[k] for k in (0, -1))

    def refill(slot: int, count: int, low: int, high: int, values: int, parameters: Words) -> None:
        """Each key is stored, but kept only if it lies between `low` and `high`, which saves a branch."""
        end, left, stride, inverter = slot + count * size, parameters[1], parameters[4], parameters[5]
        while slot < end and left > 0:
            key = exact_key_at(values)
            put(slot, key ^ inverter)
            slot, values, left = slot + ((key >= low) & (key <= high)) * size, values + stride, left - 1

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        length, inverter = parameters[1], parameters[5]
        for row in range(least(words[0], parameters[0]) if get(words[2]) else 0):
            keys, values = words[1] + row * parameters[2], words[3] + row * parameters[3]
            negatives, positives, nans = census(keys, length, inverter)
            first = keys + (positives if inverter else negatives) * size
            refill(first, length - negatives - positives, negative_zero, negative_zero + 1, values, parameters)
            refill(keys + (0 if inverter else length - nans) * size, nans, first_nan, last_nan, values, parameters)

    return kernel


def restore_ties(keys: Access, shape: Shape, values: Access, dtype: DType, inverter: int, is_needed: Access) -> Routine:
    """Give the zeros and the NaNs among sorted exact keys the order that they have in `values`."""
    return _over_rows(_restoration, (dtype,), shape, (is_needed, values), keys, (values.strides[-1], inverter), 1)
