"""Indexing along an axis, and adding at indices."""

from __future__ import annotations

import math

from numbagrad.base import dtypes
from numbagrad.base.deferred import is_known
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array, operand
from numbagrad.ops import gathering
from numbagrad.ops.casting import astype
from numbagrad.ops.counts import BINS_NEEDED, size_of
from numbagrad.ops.creation import arange, asarray, convert
from numbagrad.ops.declaring.axes import integer, one_axis
from numbagrad.ops.declaring.rules import common_dtype, floating
from numbagrad.ops.index_bounds import bounded
from numbagrad.ops.scatter_sums import SHORT_SUM
from numbagrad.ops.shaping import reshape

__all__ = ["bincount", "scatter_add", "take", "take_along_axis"]


def as_index_array(indices: ArrayLike, device: str) -> Array:
    """An Array stays on its device. An empty list gives integers."""
    index = convert(indices, None, device)
    return astype(index, dtypes.int64) if isinstance(indices, list | tuple | range) and not index.size else index


def as_integers(indices: ArrayLike, device: str, caller: str) -> Array:
    index = as_index_array(indices, device)
    if not index._layout.dtype.is_integer:
        raise TypeError(f"{caller}: expected integers, got {index._layout}")
    return index


def take(x: ArrayLike, indices: ArrayLike, /, axis: int | None = None, *, mode: str = "raise") -> Array:
    """The elements at `indices` along `axis`, or in the flattened array. Repeated indices add their gradients.

    `mode` says whether an index out of bounds is to "raise", "wrap" around or "clip" to the ends.
    """
    x = reshape(x, -1) if axis is None else as_array(x)
    axis = one_axis(0 if axis is None else axis, x.ndim, "take")
    index = as_integers(indices, x.device, "take")
    index = index if mode == "raise" else bounded(index, x.shape[axis], mode, "take")
    return gathering.gather(x, index, parameters=(axis, (axis,)))


def take_along_axis(x: ArrayLike, indices: ArrayLike, /, axis: int | None = -1) -> Array:
    """From each row along `axis`, the elements that the same row of `indices` names. None flattens `x` first."""
    x, axis = (reshape(x, -1), 0) if axis is None else (as_array(x), axis)
    axis, index = one_axis(axis, x.ndim, "take_along_axis"), as_integers(indices, x.device, "take_along_axis")
    if index.ndim != x.ndim:
        raise ValueError(f"take_along_axis: {x._layout} and its indices {index._layout} differ in rank")
    is_short = _most_repeats(x, index, axis) <= SHORT_SUM
    gather = gathering.short_gather if is_short else gathering.gather
    return gather(x, *along_axis(x, index, axis), parameters=(0, tuple(range(x.ndim))))


def _most_repeats(x: Array, index: Array, axis: int) -> float:
    """How often `take_along_axis` can take one element."""
    if not is_known(x.shape + index.shape):
        return math.inf
    return math.prod(size for each, size in enumerate(index.shape) if each == axis or x.shape[each] == 1)


def along_axis(x: Array, index: Array, axis: int) -> list[Array]:
    """An index array for each axis of `x`: `index` for one, and for the others every position."""
    return [
        index if each == axis else reshape(arange(size, device=x.device), (size, *[1] * (x.ndim - each - 1)))
        for each, size in enumerate(x.shape)
    ]


def scatter_add(x: ArrayLike, indices: ArrayLike, values: ArrayLike, /, axis: int = 0) -> Array:
    """A copy of `x` with `values` added where `take(x, indices, axis)` reads. Repeated indices all count."""
    x = as_array(x)
    axis, dtype = one_axis(axis, x.ndim, "scatter_add"), common_dtype(x._layout, operand(values)._layout)
    addends = asarray(values, dtype.compute, None if isinstance(values, Array) else x.device)
    sums = gathering.scatter_add(
        addends, as_integers(indices, x.device, "scatter_add"), parameters=(axis, (axis,), x.shape)
    )
    return astype(x + sums, dtype, copy=False)


def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    """How often each integer from 0 up occurs in the vector `x`, or the sum of its `weights`."""
    x = as_integers(x, weights.device if isinstance(weights, Array) else modes.device, "bincount")
    if x.ndim != 1 or integer(minlength, "bincount", "minlength") < 0:
        raise ValueError(f"bincount: needs a vector and a minlength of 0 or more, got {x._layout} and {minlength}")
    if weights is not None and (weights := as_array(weights, x)).shape != x.shape:
        raise ValueError(f"bincount: the weights have shape {weights.shape}, but x has {x.shape}")
    length = size_of(BINS_NEEDED(x, operand(integer(minlength, "bincount", "minlength"))))
    amounts = operand(1) if weights is None else astype(weights, floating(weights._layout).result, copy=False)
    return gathering.scatter_add(amounts, x, parameters=(0, (0,), (length,)))
