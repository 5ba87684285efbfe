"""Orders that follow from the sort: by several keys, and around given ranks."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from numbagrad.base import dtypes
from numbagrad.base.deferred import is_known, shapes_differ
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.ops.creation import zeros_like
from numbagrad.ops.declaring.axes import one_axis, sizes
from numbagrad.ops.promoting import as_arrays
from numbagrad.ops.scattering import take_along_axis
from numbagrad.ops.sorting import argsort, sort

__all__ = ["argpartition", "lexsort", "partition"]


def lexsort(keys: Sequence[ArrayLike] | Array, axis: int = -1) -> Array:
    """The indices that sort by several keys of one shape. The last key decides, and earlier ones break its ties."""
    if not (arrays := as_arrays(*keys)):
        raise TypeError("lexsort: needs at least one key")
    first, *others = arrays
    if any(shapes_differ(key.shape, first.shape) for key in others):
        raise ValueError(f"lexsort: the keys must have one shape, got {[key._layout for key in arrays]}")
    if not first.ndim:
        return zeros_like(first, dtypes.int64)
    order = argsort(first, axis := one_axis(axis, first.ndim, "lexsort"))
    for key in others:  # each sort is stable, and so keeps the order so far among its ties
        order = take_along_axis(order, argsort(take_along_axis(key, order, axis), axis), axis)
    return order


def _with_ranks(a: ArrayLike, kth: int | Sequence[int], axis: int | None, kind: str, caller: str) -> Array:
    """`a` as an Array, if it has these ranks."""
    if kind != "introselect":
        raise ValueError(f"{caller}: kind must be 'introselect', got {kind!r}")
    a = as_array(a)
    size = a.size if axis is None else a.shape[one_axis(axis, a.ndim, caller)]
    for rank in map(operator.index, sizes(kth, caller)):
        if is_known(size) and a.size and not -size <= rank < size:
            raise ValueError(f"{caller}: kth is {rank}, but the axis has {size} elements")
    return a


def partition(a: ArrayLike, kth: int | Sequence[int], axis: int | None = -1, kind: str = "introselect") -> Array:
    """A copy in which each rank `kth` has its sorted place, with no greater element before it and no lesser after.

    NumPy leaves the order on each side open. Here it is sorted, so this costs what `sort` does; `topk` is quicker.
    """
    return sort(_with_ranks(a, kth, axis, kind, "partition"), axis)


def argpartition(a: ArrayLike, kth: int | Sequence[int], axis: int | None = -1, kind: str = "introselect") -> Array:
    """The indices that give `partition`. They are those of `argsort`; `topk` finds the best few more quickly."""
    return argsort(_with_ranks(a, kth, axis, kind, "argpartition"), axis)
