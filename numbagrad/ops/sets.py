"""Distinct values, in sorted order, and membership. A value's gradient goes to its first occurrence."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from numbagrad.base import dtypes
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array, operand
from numbagrad.core.operators import Operator
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Expr, Loop, Task, number
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops import gathering, reductions
from numbagrad.ops.creation import arange
from numbagrad.ops.declaring.axes import one_axis
from numbagrad.ops.declaring.regions import part
from numbagrad.ops.orderings import lexsort
from numbagrad.ops.promoting import as_arrays
from numbagrad.ops.scans import cumsum
from numbagrad.ops.scattering import take
from numbagrad.ops.searching import TRUE_POSITIONS
from numbagrad.ops.shaping import moveaxis, reshape
from numbagrad.ops.slicing import concat
from numbagrad.ops.sorting import argsort, in_row, of_one_dtype, search, searchsorted, sort, sort_rows

__all__ = [
    "intersect1d",
    "isin",
    "setdiff1d",
    "setxor1d",
    "union1d",
    "unique",
    "unique_all",
    "unique_counts",
    "unique_inverse",
    "unique_values",
]


_FEW_MEMBERS = (4, 16)  # are quickest compared with each value, by a kernel for each of these counts


class UniqueAll(NamedTuple):
    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


def _flat(x: Array) -> Array:
    return x if x.ndim == 1 else reshape(x, -1)


def _differs(x: Scalar, earlier: Scalar) -> Scalar:
    return x != earlier


def _differs_unless_nan(x: Scalar, earlier: Scalar) -> Scalar:
    return (x != earlier) & (earlier == earlier)


class _RunStarts(Operator[tuple[bool]]):
    """Marks the first of each run of equal elements in a sorted vector."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[bool]) -> ArraySpec:
        return ArraySpec(operands[0].shape, dtypes.bool_, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[bool]) -> Sequence[Task]:
        (x,), (equal_nan,) = operands, parameters
        first, rest = part(out, (None, 1, None)), part(out, (1, None, None))
        later, earlier = (part(x, key).load().to(x.dtype.compute) for key in ((1, None, None), (None, -1, None)))
        differs = later.map(_differs_unless_nan if equal_nan else _differs, earlier, dtype=dtypes.bool_)
        return [Loop(first.shape, (first.store(number(1)),)), Loop(rest.shape, (rest.store(differs),))]


class _RunLengths(Operator[tuple[()]]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        return operands[0].spec

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[()]) -> Sequence[Task]:
        starts, end = operands
        pieces = ((None, -1, None), part(starts, (1, None, None))), ((-1, None, None), end)
        return [
            Loop(part(out, key).shape, (part(out, key).store(stops.load() - part(starts, key).load()),))
            for key, stops in pieces
        ]


_RUN_LENGTHS = _RunLengths("run_lengths", ("starts", "end"), label="unique")
RUN_STARTS = _RunStarts("run_starts", ("x",), ("equal_nan",), label="unique")


class _Runs:
    """The runs of equal elements in the sorted array. Sorting is quicker without `keeps_order`."""

    def __init__(self, x: ArrayLike, *, equal_nan: bool = False, keeps_order: bool = False) -> None:
        x = as_array(x)
        self.shape, flat = x.shape, _flat(x)
        if keeps_order:
            self.order = argsort(flat)
        ordered = take(flat, self.order, 0) if keeps_order else sort(flat)
        self.is_start = RUN_STARTS(ordered, parameters=(equal_nan,))
        self.starts = TRUE_POSITIONS(self.is_start)
        self.values = gathering.gather(ordered, self.starts, parameters=(0, (0,)))

    def indices(self) -> Array:
        return take(self.order, self.starts, 0)

    def inverse(self) -> Array:
        run_numbers = cumsum(self.is_start, 0) - 1
        return reshape(
            gathering.scatter_add(run_numbers, self.order, parameters=(0, (0,), self.order.shape)), self.shape
        )

    def counts(self) -> Array:
        return _RUN_LENGTHS(self.starts, operand(self.is_start.shape[0]))


class _RunsOfSlices(_Runs):
    """The same for the slices along an axis, which are ordered as words in a dictionary are."""

    def __init__(self, x: Array, axis: int) -> None:
        slices = moveaxis(x, axis, 0)
        self.shape, width = slices.shape[:1], math.prod(slices.shape[1:])
        rows, numbers = reshape(slices, (*self.shape, width)), arange(*self.shape, device=x.device)
        self.order = lexsort(rows.T[::-1]) if width else numbers
        differs = take(rows, self.order, 0) != take(rows, take(self.order, numbers - 1), 0)
        self.is_start = (numbers == 0) | reductions.any(differs, 1)
        self.starts = TRUE_POSITIONS(self.is_start)
        self.values = take(x, self.indices(), axis)


def unique(
    x: ArrayLike,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Any:
    """The distinct elements, sorted; and if asked, first indices, inverse indices and counts.

    All NaNs count as one, unless `equal_nan` is false. With an `axis`, the result has the distinct slices along it,
    such as rows for 0. Slices that have a NaN all differ, as in NumPy.
    """
    x = as_array(x)
    axis = None if axis is None else one_axis(axis, x.ndim, "unique")
    if axis is None or x.ndim == 1:
        runs = _Runs(x, equal_nan=bool(equal_nan), keeps_order=return_index or return_inverse)
    else:
        runs = _RunsOfSlices(x, axis)
    wanted = zip((return_index, return_inverse, return_counts), (runs.indices, runs.inverse, runs.counts), strict=True)
    extras = [compute() for is_wanted, compute in wanted if is_wanted]
    return (runs.values, *extras) if extras else runs.values


def unique_values(x: ArrayLike, /) -> Array:
    """The distinct elements, with each NaN on its own."""
    return _Runs(x).values


def unique_counts(x: ArrayLike, /) -> UniqueCounts:
    """`unique_values`, and how often each occurs."""
    runs = _Runs(x)
    return UniqueCounts(runs.values, runs.counts())


def unique_inverse(x: ArrayLike, /) -> UniqueInverse:
    """`unique_values`, and the indices into them that give `x` back."""
    runs = _Runs(x, keeps_order=True)
    return UniqueInverse(runs.values, runs.inverse())


def unique_all(x: ArrayLike, /) -> UniqueAll:
    """`unique_values`, with first indices, inverse indices and counts."""
    runs = _Runs(x, keeps_order=True)
    return UniqueAll(runs.values, runs.indices(), runs.inverse(), runs.counts())


def _are_equal(a: Expr, b: Expr) -> Expr:
    return a.to(a.dtype.compute).map(operator.eq, b.to(b.dtype.compute), dtype=dtypes.bool_)


class _IsIn(Operator[tuple[()]]):
    """Both operands are vectors of one dtype."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        return ArraySpec(operands[0].shape, dtypes.bool_, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[()]) -> Sequence[Task]:
        values, members = operands
        (count,), (length,) = values.shape, members.shape
        if not (count and length):
            return [Loop(out.shape, (out.store(number(0)),))]
        if few := next((size for size in _FEW_MEMBERS if length <= size), 0):
            value, each = values.load(), (part(members, min(k, length - 1)).load() for k in range(few))
            return [Loop(out.shape, (out.store(reduce(operator.add, [_are_equal(value, one) for one in each])),))]
        target = target_of(out.layout.spec.device)
        if tasks := target.find_members(values.dtype, values.access(), count, members.access(), length, out.access()):
            return tasks
        table, places = members.scratch(members.shape, members.dtype), out.scratch(out.shape, dtypes.int64)
        nearest = in_row(table, places.load().map(scalar.minimum, number(length - 1)))
        compare = Loop(out.shape, (out.store(_are_equal(values.load(), nearest)),))
        return [*sort_rows(table, members), search(places, table, values, rightmost=False), compare]


_IS_IN = _IsIn("isin", ("values", "members"))


def isin(x1: ArrayLike, x2: ArrayLike, /, assume_unique: bool = False, *, invert: bool = False) -> Array:
    """Whether each element of `x1` equals some element of `x2`. NumPy's hint `assume_unique` changes nothing."""
    values, members = of_one_dtype(x1, x2)
    found = _IS_IN(_flat(values), _flat(members))
    found = found if values.ndim == 1 else reshape(found, values.shape)
    return ~found if invert else found


def union1d(ar1: ArrayLike, ar2: ArrayLike) -> Array:
    """The distinct elements that are in either array, sorted."""
    return unique(concat([ar1, ar2], None))


def intersect1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, return_indices: bool = False) -> Any:
    """The distinct elements that are in both arrays, sorted. Their gradients go to the first.

    With `return_indices`, also where each first occurs in the flattened `ar1`, and where in `ar2`.
    NumPy's hint `assume_unique` changes nothing.
    """
    ar1, ar2 = of_one_dtype(*as_arrays(ar1, ar2))
    first = _Runs(ar1, keeps_order=return_indices)
    is_common = isin(first.values, ar2)
    common = first.values[is_common]
    if not return_indices:
        return common
    second = _Runs(ar2, keeps_order=True)
    return common, first.indices()[is_common], second.indices()[searchsorted(second.values, common)]


def setdiff1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    """The distinct elements of `ar1` that are not in `ar2`, sorted; or with `assume_unique`, in their own order."""
    ar1, ar2 = as_arrays(ar1, ar2)
    values = _flat(ar1) if assume_unique else unique(ar1)
    return values[isin(values, ar2, invert=True)]


def setxor1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False) -> Array:
    """The distinct elements that are in just one of the arrays, sorted. `assume_unique` saves two sorts."""
    values, counts = unique_counts(concat([x if assume_unique else unique(x) for x in as_arrays(ar1, ar2)], None))
    return values[counts == 1]
