"""Arrays with more or fewer entries than the one that they come from."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.deferred import differ, is_known
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.operands import as_array, operand
from numbagrad.ops import gathering, reductions
from numbagrad.ops.counts import size_of
from numbagrad.ops.creation import ShapeLike, arange, asarray, holds_arrays, zeros
from numbagrad.ops.declaring.axes import as_shape, one_axis, some_axes
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.index_bounds import counted_from_start
from numbagrad.ops.manipulation import tile
from numbagrad.ops.scans import cumsum
from numbagrad.ops.scattering import as_index_array, take
from numbagrad.ops.searching import flatnonzero
from numbagrad.ops.shaping import broadcast_to, moveaxis, reshape, with_rank
from numbagrad.ops.slicing import concat, split
from numbagrad.ops.sorting import argsort
from numbagrad.ops.writing import assignable

__all__ = ["delete", "insert", "resize", "trim_zeros"]


def _along(x: Array, axis: int | None, caller: str) -> tuple[Array, int]:
    return (reshape(x, -1), 0) if axis is None else (x, one_axis(axis, x.ndim, caller))


def _is_index_within(obj: Any, size: int) -> bool:
    """Then slices can do the work, which is quicker than a gather."""
    is_index = type(obj) is int or isinstance(obj, np.integer)
    return is_index and is_known(size) and -size <= int(obj) < size


def _kept(obj: Any, size: int, device: str) -> Array:
    """The positions that `delete` leaves. Their number is known in advance wherever it can be."""
    if is_known(size) and not holds_arrays(obj):
        return asarray(np.delete(np.arange(size), watched(obj)), device=device)
    named = arange(size, device=device)[obj] if isinstance(obj, slice) else as_index_array(obj, device)
    if named._layout.dtype is dtypes.bool_:
        if named.ndim != 1 or differ(named.size, size):
            raise ValueError(f"delete: a mask must be a vector as long as the axis, got {named._layout}")
        return arange(size, device=device)[~named]
    if named._layout.dtype.is_inexact:
        raise IndexError(f"delete: indices must be integers or bools, got {named._layout}")
    named = counted_from_start(named, size, "delete")
    if not named.ndim:
        others = arange(size - 1, device=device)
        return others + (others >= named)
    return flatnonzero(gathering.scatter_add(operand(1), named, parameters=(0, (0,), (size,))) == 0)


def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Array:
    """A copy of `arr` without the entries that `obj` names along `axis`, or in the flattened array.

    `obj` is an index, a slice, a sequence of indices or a mask.
    """
    arr, axis = _along(as_array(arr), axis, "delete")
    if not _is_index_within(obj, size := arr.shape[axis]):
        return take(arr, _kept(obj, size, arr.device), axis)
    return concat(split(arr, [int(obj) % size, int(obj) % size + 1], axis)[::2], axis)


def insert(arr: ArrayLike, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    """A copy of `arr` with `values` before the entries that `obj` names along `axis`, or in the flattened array.

    `obj` is an index, a slice, a sequence of indices or a mask. One index can take several values, and several
    take one each. The values are converted to the dtype of `arr`.
    """
    arr, axis = _along(as_array(arr), axis, "insert")
    size, device = arr.shape[axis], arr.device
    before = arange(*obj.indices(size), device=device) if isinstance(obj, slice) else as_index_array(obj, device)
    is_mask = before._layout.dtype is dtypes.bool_
    if before.ndim > 1 or (is_mask and not before.ndim):
        raise ValueError(f"insert: needs an index or a vector, got {before._layout}")
    before = flatnonzero(before) if is_mask else before
    if not _is_index_within(obj, size):
        before = counted_from_start(before, size, "insert", may_be_end=True)

    values = asarray(values, arr._layout.dtype, None if isinstance(values, Array) else device)
    values = with_rank(values, arr.ndim)
    values = values if before.ndim else moveaxis(values, 0, axis)
    count = values.shape[axis] if before.size == 1 else before.size
    values = broadcast_to(assignable(values, arr, arr.ndim), (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    if _is_index_within(obj, size):
        head, tail = split(arr, [obj], axis)
        return concat([head, values, tail], axis)
    before = broadcast_to(before, count)
    # The sort is stable, so a new entry lands before the old one with the same number.
    return take(concat([values, arr], axis), argsort(concat([before, arange(size, device=device)])), axis)


def resize(a: ArrayLike, new_shape: ShapeLike) -> Array:
    """A new array of `new_shape`, filled with the elements of `a` over and over; or with zeros if it has none."""
    flat, shape = reshape(a, -1), as_shape(new_shape, "resize")
    if is_known(flat.size) and not flat.size:
        return zeros(shape, flat._layout.dtype, device=flat.device)
    count = math.prod(shape)
    return reshape(tile(flat[:count], -(-count // flat.size))[:count], shape)


def trim_zeros(filt: ArrayLike, trim: str = "fb", axis: Axes = None) -> Array:
    """A view without the zeros at the front, "f", and at the back, "b", of each `axis`; by default of all.

    With several axes, only slices that are zero throughout are cut off.
    """
    if (sides := trim.lower()) not in ("f", "b", "fb", "bf"):
        raise ValueError(f"trim_zeros: trim must be 'f', 'b' or 'fb', got {trim!r}")
    x = as_array(filt)
    key = [slice(None)] * x.ndim
    for each in some_axes(axis, x.ndim, "trim_zeros"):
        is_kept = reductions.any(x, tuple(other for other in range(x.ndim) if other != each))
        start = size_of(reductions.sum(cumsum(is_kept) == 0)) if "f" in sides else None
        stop = size_of(reductions.sum(cumsum(is_kept[::-1]) > 0)) if "b" in sides else None
        key[each] = slice(start, stop)
    return x[*key, ...]
