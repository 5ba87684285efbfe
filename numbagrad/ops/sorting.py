"""Sorting, and searching in what is sorted. NaN counts as greater than every number."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad.autograd.tape import is_differentiated
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array, operand
from numbagrad.core.operators import Operator
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Access, Body, Expr, Loop, Routine, Task, number
from numbagrad.kernels import memory
from numbagrad.kernels.control import repeat
from numbagrad.kernels.conversion import convert
from numbagrad.kernels.ordering import precedes
from numbagrad.kernels.primitive import Words, bind, primitive
from numbagrad.kernels.tile import least
from numbagrad.kernels.values import Value, select
from numbagrad.ops import gathering
from numbagrad.ops.creation import asarray
from numbagrad.ops.declaring.axes import one_axis
from numbagrad.ops.declaring.regions import moved, part
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.scattering import along_axis, take, take_along_axis
from numbagrad.ops.shaping import moveaxis, reshape
from numbagrad.ops.slicing import WHOLE, sliced, sliced_shape

__all__ = ["argsort", "searchsorted", "sort"]


def in_row(x: Ref, index: Expr, rank: int = 1) -> Expr:
    """The element at `index`, in a task that has `rank` axes after those of the rows."""
    *rows, stride = x.layout.strides
    return x.load((*rows, *[0] * rank), index * number(stride))


def _sorting_tasks(out: Ref, x: Ref, descending: bool, wanted: int) -> list[Task]:
    target = target_of(x.layout.spec.device)
    return [] if 0 in x.shape else target.argsort(x.dtype, x.shape, x.access(), descending, wanted, out.access())


def sorted_positions(x: Ref, descending: bool, wanted: int, tasks: list[Task]) -> Ref:
    """A temporary with the first `wanted` positions that sort each row, which tasks that are added to `tasks` fill."""
    order = x.scratch(x.shape, dtypes.int64)
    tasks += _sorting_tasks(order, x, descending, wanted)
    return part(order, *[WHOLE] * (len(x.shape) - 1), (0, wanted, None))


class _Argsort(Operator[tuple[bool]]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[bool]) -> ArraySpec:
        (x,) = operands
        return ArraySpec(x.shape, dtypes.int64, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[bool]) -> Sequence[Task]:
        (x,), (descending,) = operands, parameters
        return _sorting_tasks(out, x, descending, x.shape[-1])


_ARGSORT = _Argsort("argsort", ("x",), ("descending",))


def _check_kind(kind: str | None, caller: str) -> None:
    if kind is not None and str(kind)[:1].lower() not in tuple("qhms"):  # NumPy, too, reads only the first letter
        raise ValueError(f"{caller}: kind must be 'quicksort', 'heapsort', 'mergesort' or 'stable', got {kind!r}")


def argsort(
    x: ArrayLike, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool = True
) -> Array:
    """The indices that sort `x` along `axis`, or flattened with None.

    Equal elements always keep their order, which satisfies every `kind` of NumPy's.
    """
    _check_kind(kind, "argsort")
    x = as_array(x)
    x = reshape(x, -1) if axis is None or not x.ndim else x
    axis = one_axis(-1 if axis is None else axis, x.ndim, "argsort")
    if axis == x.ndim - 1:
        return _ARGSORT(x, parameters=(bool(descending),))
    return moveaxis(_ARGSORT(moveaxis(x, axis, -1), parameters=(bool(descending),)), -1, axis)


Window = tuple[int | None, int | None, None]  # a slice, as in a slicing Key
_SortParameters = tuple[int, bool, Window]


def sort_rows(out: Ref, x: Ref, descending: bool = False, window: Window = WHOLE) -> list[Task]:
    wanted = range(x.shape[-1])[slice(*window)]
    tasks = target_of(x.layout.spec.device).sort(x.dtype, x.shape, x.access(), descending, wanted, out.access())
    if tasks is None:
        order = sorted_positions(x, descending, wanted.stop, tasks := [])
        order = part(order, *[WHOLE] * (len(x.shape) - 1), (wanted.start, None, None))
        tasks.append(Loop(out.shape, (out.store(in_row(x, order.load())),)))
    return tasks


class _Sort(Operator[_SortParameters]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: _SortParameters) -> ArraySpec:
        (x,), (axis, _, window) = operands, parameters
        return ArraySpec(sliced_shape(x.shape, (*[WHOLE] * axis, window)), x.dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _SortParameters) -> Sequence[Task]:
        (x,), (axis, descending, window), last = operands, parameters, len(out.shape) - 1
        return [] if 0 in out.shape else sort_rows(moved(out, axis, last), moved(x, axis, last), descending, window)


def _sources(x: Array, axis: int, descending: bool, window: Window) -> Array:
    order = argsort(x, axis, descending=descending)
    return order if window == WHOLE else sliced(order, (*[WHOLE] * axis, window))


def _sort_vjp(g: Array, x: Array, axis: int, descending: bool, window: Window) -> Array:
    picks = along_axis(x, _sources(x, axis, descending, window), axis)
    return gathering.short_scatter_add(g, *picks, parameters=(0, tuple(range(x.ndim)), x.shape))


_SORT = _Sort("sort", ("x",), ("axis", "descending", "window"), (_sort_vjp,))


def sorted_part(x: Array, axis: int, window: Window, descending: bool = False) -> Array:
    """A slice of the sorted array, which takes less time than all of it. `axis` is not negative."""
    if is_differentiated(x):  # the gradient needs the positions, and one sort then serves for both
        return take_along_axis(x, _sources(x, axis, descending, window), axis=axis)
    return _SORT(x, parameters=(axis, descending, window))


def sort(
    x: ArrayLike, /, axis: int | None = -1, kind: str | None = None, *, descending: bool = False, stable: bool = True
) -> Array:
    """A sorted copy. Each element's gradient goes to the position that it came from.

    The sort is always stable, which satisfies every `kind` of NumPy's.
    """
    _check_kind(kind, "sort")
    x = reshape(x, -1) if axis is None else as_array(x)
    return sorted_part(x, one_axis(-1 if axis is None else axis, x.ndim, "sort"), WHOLE, bool(descending))


@primitive
def _bisect(words: Words, parameters: Words, first: Any, *, dtype: DType, lanes: int, rightmost: bool) -> None:
    """The searches of all lanes take the same steps, without a branch, so that their loads overlap."""
    length, stride, total, value_stride, _, steps = (parameters[k] for k in range(6))
    table, values, out, count = (
        words[0],
        words[1] + first * value_stride,
        words[3] + 8 * first,
        least(lanes, total - first),
    )
    value = memory.gather(lambda lane: values + least(lane, count - 1) * value_stride, dtype, lanes)
    value = convert(value, dtype=dtype.compute)

    def step(_: Value, low: Value, span: Value) -> list[Value]:
        """The answer is among the `span` positions from `low` on."""
        half = span >> 1
        probes = table + (half - 1) * stride
        entry = convert(memory.gather(lambda lane: probes + low.lane(lane) * stride, dtype, lanes), dtype=dtype.compute)
        is_passed = ~precedes(value, entry) if rightmost else precedes(entry, value)
        return [low + select(is_passed, half, 0), span - half]

    zeros = memory.lane_numbers(lanes) * 0
    memory.store(out, repeat(steps, step, zeros, length + 1)[0], count)


def _bisection(dtype: DType, lanes: int, rightmost: bool) -> Body:
    bisect = bind(_bisect, dtype=dtype, lanes=lanes, rightmost=rightmost)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        for first in range(words[2], least(words[2] + parameters[4], parameters[2]), lanes):
            bisect(words, parameters, first)

    return kernel


def search(out: Ref, table: Ref, values: Ref, rightmost: bool) -> Routine:
    target = target_of(out.layout.spec.device)
    chunk, statics = target.ROUTINE_CHUNK, (table.dtype, target.ROUTINE_LANES, rightmost)
    steps = table.shape[0].bit_length()
    reads = (table.access(()), values.access(()), Access(None, 0, (chunk,)))
    geometry = (*table.shape, *table.layout.strides, *values.shape, *values.layout.strides, chunk, steps)
    cost = min(chunk, values.shape[0]) * (steps + 1)
    grid = (-(-values.shape[0] // chunk),)
    return Routine(_bisection, statics, grid, reads, (out.access(()),), geometry, cost)


class _SearchSorted(Operator[tuple[bool]]):
    """Both operands are vectors of one dtype."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[bool]) -> ArraySpec:
        _, values = operands
        return ArraySpec(values.shape, dtypes.int64, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[bool]) -> Sequence[Task]:
        table, values = operands
        (rightmost,) = parameters
        return [search(out, table, values, rightmost)]


_SEARCHSORTED = _SearchSorted("searchsorted", ("table", "values"), ("rightmost",))


def of_one_dtype(*values: ArrayLike) -> Sequence[Array]:
    """As Arrays of the dtype that they promote to. Data that is no Array yet goes to the device of the others."""
    if all(type(x) is Array and x._layout.dtype is values[0]._layout.dtype for x in values):
        return values
    dtype = common_dtype(*(operand(x)._layout for x in values))
    device = next((x.device for x in values if isinstance(x, Array)), None)
    return [asarray(x, dtype, None if isinstance(x, Array) else device) for x in values]


def searchsorted(x1: ArrayLike, x2: ArrayLike, /, side: str = "left", sorter: ArrayLike | None = None) -> Array:
    """Where each element of `x2` would go in the sorted vector `x1`: before its equals, or with "right" after."""
    table = as_array(x1)
    if table.ndim != 1 or side not in ("left", "right"):
        raise ValueError(f"searchsorted: needs a vector and side 'left' or 'right', got {table._layout} and {side!r}")
    table, values = of_one_dtype(table if sorter is None else take(table, sorter), x2)
    if values.ndim == 1:
        return _SEARCHSORTED(table, values, parameters=(side == "right",))
    return reshape(_SEARCHSORTED(table, reshape(values, -1), parameters=(side == "right",)), values.shape)
