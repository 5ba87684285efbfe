"""Sorting, and searching in what is sorted. NaN counts as greater than every number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array, operand
from numbagrad.core.operators import Operator
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Access, Body, Loop, Routine, Task, position
from numbagrad.kernels.elements import holds, read
from numbagrad.kernels.primitive import Words, bind, words_at
from numbagrad.kernels.scalar import Scalar
from numbagrad.kernels.tile import greatest, least
from numbagrad.ops.creation import asarray
from numbagrad.ops.declaring.axes import one_axis
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.scattering import take, take_along_axis
from numbagrad.ops.shaping import moveaxis, reshape

__all__ = ["argsort", "searchsorted", "sort"]


def _precedes(a: Scalar, b: Scalar) -> Any:
    return holds((a < b) | ((b != b) & (a == a)))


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


def row_strides(ref: Ref, rank: int = 1) -> tuple[int, ...]:
    """Strides that stay at the start of each row, for a task that has `rank` axes after those of the rows."""
    return (*ref.layout.strides[:-1], *[0] * rank)


def sorting_tasks(out: Ref, x: Ref, descending: bool) -> list[Task]:
    """The positions that sort each row, stably, by a merge sort with one launch per doubling."""
    (*rows, length), target, stride = x.shape, target_of(out.layout.spec.device), x.layout.strides[-1]
    run, chunk, values = target.RANKED_RUN, target.MERGE_CHUNK, x.access(row_strides(x))
    passes, spare = (max(length - 1, 0) // run).bit_length(), Ref.temporary(out.layout)
    source, merged = (spare, out) if passes % 2 else (out, spare)  # so that the last pass fills `out`
    tasks: list[Task] = [Loop(out.shape, (source.store(position((1,))),))]
    if run > 1:
        reads, writes = (values, Access(None, 0, (1,))), (source.access(row_strides(source)),)
        tasks = [Routine(_ranking, (x.dtype,), x.shape, reads, writes, (length, stride, run, descending), run)]
    for width in (run << number for number in range(passes)):
        tasks.append(
            Routine(
                _merge_pass,
                (x.dtype,),
                shape=(*rows, -(-length // chunk)),
                reads=(values, source.access(row_strides(source)), Access(None, 0, (chunk,))),
                writes=(merged.access(row_strides(merged)),),
                parameters=(length, stride, width, chunk, descending),
                cost=5 * min(chunk, length),
            )
        )
        source, merged = merged, source
    return tasks


class _Argsort(Operator[tuple[bool]]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[bool]) -> ArraySpec:
        (x,) = operands
        return ArraySpec(x.shape, dtypes.int64, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[bool]) -> Sequence[Task]:
        (x,), (descending,) = operands, parameters
        return sorting_tasks(out, x, descending)


_ARGSORT = _Argsort("argsort", ("x",), ("descending",))


def argsort(x: ArrayLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort `x` along `axis`, or flattened with None. Equal elements always keep their order."""
    x = as_array(x)
    x = reshape(x, -1) if axis is None or not x.ndim else x
    axis = one_axis(-1 if axis is None else axis, x.ndim, "argsort")
    return moveaxis(_ARGSORT(moveaxis(x, axis, -1), parameters=(bool(descending),)), -1, axis)


def sort(x: ArrayLike, /, axis: int | None = -1, *, descending: bool = False, stable: bool = True) -> Array:
    """A sorted copy. Each element's gradient goes to the position that it came from."""
    x = reshape(x, -1) if axis is None else as_array(x)
    axis = one_axis(-1 if axis is None else axis, x.ndim, "sort")
    return take_along_axis(x, argsort(x, axis, descending=descending), axis=axis)


def _bisection(dtype: DType) -> Body:
    element = bind(read, dtype=dtype)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        table, values, first, positions = words[0], words[1], words[2], words_at(words[3])
        length, table_stride, count, stride, rightmost = (
            parameters[0],
            parameters[1],
            parameters[2],
            parameters[3],
            parameters[4],
        )
        for index in range(first, least(first + parameters[5], count)):
            value, low, high = element(values + index * stride), 0, length
            while low < high:
                middle = (low + high) // 2
                entry = element(table + middle * table_stride)
                if not _precedes(value, entry) if rightmost else _precedes(entry, value):
                    low = middle + 1
                else:
                    high = middle
            positions[index] = low

    return kernel


class _SearchSorted(Operator[tuple[bool]]):
    """Both operands are vectors of one dtype."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[bool]) -> ArraySpec:
        _, values = operands
        return ArraySpec(values.shape, dtypes.int64, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[bool]) -> Sequence[Task]:
        table, values = operands
        (rightmost,) = parameters
        chunk = target_of(out.layout.spec.device).SEARCH_CHUNK
        reads = (table.access(()), values.access(()), Access(None, 0, (chunk,)))
        geometry = (*table.shape, *table.layout.strides, *values.shape, *values.layout.strides, rightmost, chunk)
        cost = 5 * min(chunk, values.shape[0]) * table.shape[0].bit_length()
        grid = (-(-values.shape[0] // chunk),)
        return [Routine(_bisection, (table.dtype,), grid, reads, (out.access(()),), geometry, cost)]


_SEARCHSORTED = _SearchSorted("searchsorted", ("table", "values"), ("rightmost",))


def searchsorted(x1: ArrayLike, x2: ArrayLike, /, side: str = "left", sorter: ArrayLike | None = None) -> Array:
    """Where each element of `x2` would go in the sorted vector `x1`: before its equals, or with "right" after."""
    table = as_array(x1)
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError(f"searchsorted: needs a vector and side 'left' or 'right', got {table._layout} and {side!r}")
    dtype = common_dtype(table._layout, operand(x2)._layout)
    table = asarray(table if sorter is None else take(table, sorter), dtype)
    values = asarray(x2, dtype, None if isinstance(x2, Array) else table.device)
    return reshape(_SEARCHSORTED(table, reshape(values, -1), parameters=(side == "right",)), values.shape)
