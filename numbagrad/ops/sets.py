"""Distinct values, in sorted order, and membership. A value's gradient goes to its first occurrence."""

from __future__ import annotations

from typing import Any, NamedTuple

from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array, operand
from numbagrad.ops.creation import arange, asarray, full, zeros_like
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.scans import cumsum, diff
from numbagrad.ops.scattering import scatter_add, take
from numbagrad.ops.searching import nonzero
from numbagrad.ops.shaping import reshape
from numbagrad.ops.slicing import concat
from numbagrad.ops.sorting import argsort, searchsorted, sort

__all__ = ["isin", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"]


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


class _Runs:
    """The runs of equal elements in the sorted array."""

    def __init__(self, x: ArrayLike, equal_nan: bool = False) -> None:
        self.shape, flat = as_array(x).shape, reshape(x, -1)
        self.order = argsort(flat)
        ordered = take(flat, self.order)
        earlier = concat([ordered[:1], ordered[:-1]])
        differs = (ordered != earlier) & (earlier == earlier) if equal_nan else ordered != earlier
        self.is_start = differs | (arange(flat.shape[0], device=flat.device) == 0)
        (self.starts,) = nonzero(self.is_start)
        self.values = take(ordered, self.starts)

    def indices(self) -> Array:
        return take(self.order, self.starts)

    def inverse(self) -> Array:
        run_numbers = cumsum(self.is_start) - 1
        return reshape(scatter_add(zeros_like(self.order), self.order, run_numbers), self.shape)

    def counts(self) -> Array:
        end = full(1, self.order.shape[0], dtypes.int64, device=self.order.device)
        return diff(concat([self.starts, end]))


def unique(
    x: ArrayLike, /, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False
) -> Any:
    """The distinct elements, with all NaNs as one; and if asked, first indices, inverse indices and counts."""
    runs = _Runs(x, equal_nan=True)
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
    runs = _Runs(x)
    return UniqueInverse(runs.values, runs.inverse())


def unique_all(x: ArrayLike, /) -> UniqueAll:
    """`unique_values`, with first indices, inverse indices and counts."""
    runs = _Runs(x)
    return UniqueAll(runs.values, runs.indices(), runs.inverse(), runs.counts())


def isin(x1: ArrayLike, x2: ArrayLike, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` equals some element of `x2`."""
    dtype = common_dtype(operand(x1)._layout, operand(x2)._layout)
    device = next((x.device for x in (x1, x2) if isinstance(x, Array)), None)
    values, table = asarray(x1, dtype, device), sort(asarray(x2, dtype, device), axis=None)
    found = (searchsorted(table, values, "right") > searchsorted(table, values)) & (values == values)
    return ~found if invert else found
