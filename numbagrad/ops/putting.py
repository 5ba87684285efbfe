"""NumPy's functions that write to their first argument. As with `x[key] = value`, the writes have gradients."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec

import numpy as np

from numbagrad.autograd.tape import is_recording
from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Weak, as_array, operand
from numbagrad.ops import reductions
from numbagrad.ops.casting import cast_by_rule
from numbagrad.ops.creation import arange, asarray
from numbagrad.ops.declaring.axes import one_axis
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.index_arrays import unravel_index
from numbagrad.ops.index_bounds import bounded, counted_from_start
from numbagrad.ops.indexing import set_item
from numbagrad.ops.maths import comparisons
from numbagrad.ops.overrides import run_in_numpy
from numbagrad.ops.resizing import resize
from numbagrad.ops.scans import cumsum
from numbagrad.ops.scattering import along_axis, as_index_array, take
from numbagrad.ops.shaping import broadcast_to, reshape
from numbagrad.ops.writing import assignable, write

__all__ = ["copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask"]

Rest = ParamSpec("Rest")


def _writing(function: Callable[Concatenate[Array, Rest], None]) -> Callable[Concatenate[ArrayLike, Rest], None]:
    """Leaves a destination that is a NumPy array to NumPy's function of the same name."""
    name = function.__name__

    @functools.wraps(function)
    def writing(destination: ArrayLike, /, *arguments: Any, **options: Any) -> None:
        if isinstance(destination, Array):
            return function(as_array(destination), *arguments, **options)
        if not isinstance(destination, np.ndarray):
            raise TypeError(f"{name}: can only write to an array, got {type(destination).__name__}")
        return run_in_numpy(getattr(np, name), (destination, *arguments), options)

    return writing


def _values_for(x: Array, values: ArrayLike) -> Array:
    return asarray(values, x._layout.dtype, x.device)


def _write_where(x: Array, mask: Array, values: Array) -> None:
    mask, values = broadcast_to(mask, x.shape), broadcast_to(assignable(values, x, x.ndim), x.shape)
    if x._node is None or is_recording():
        write(x, comparisons.where(mask, values, x))
    else:  # an unrecorded `where` would lose the history of what is not written
        set_item(x, mask, values[mask])


@_writing
def copyto(dst: Array, /, src: ArrayLike, casting: str = "same_kind", where: ArrayLike = True) -> None:
    """Writes `src` to `dst`, at the positions where `where` is true. Both broadcast.

    It is a TypeError if NumPy's rule `casting` does not allow the change of dtype.
    """
    if isinstance(given := operand(src, dst), Weak):  # a Python number has a kind, but no precision
        given = asarray(src, common_dtype(dst._layout, given._layout), dst.device)
    values = _values_for(dst, cast_by_rule(given, dst._layout.dtype, casting, "copyto"))
    if where is True:
        return write(dst, values)
    mask = as_array(where, dst) if hasattr(where, "dtype") else asarray(where, dtypes.bool_, dst.device)
    _write_where(dst, cast_by_rule(mask, dtypes.bool_, "safe", "copyto"), values)


@_writing
def put(a: Array, /, ind: ArrayLike, v: ArrayLike, mode: str = "raise") -> None:
    """Writes the values `v`, over and over if they are too few, at the indices `ind` into the flattened `a`.

    `mode` says whether an index out of bounds is to "raise", "wrap" around or "clip" to the ends.
    """
    index, values = reshape(as_index_array(ind, a.device), -1), _values_for(a, v)
    index = counted_from_start(index, a.size, "put") if mode == "raise" else bounded(index, a.size, mode, "put")
    if values.size:
        target, key = (reshape(a, -1), index) if a._layout.is_contiguous else (a, unravel_index(index, a.shape))
        set_item(target, key, resize(values, index.shape) if values.ndim else values)


def _mask_and_values(x: Array, mask: ArrayLike, values: ArrayLike, caller: str) -> tuple[Array, Array]:
    mask = asarray(mask, dtypes.bool_, x.device)
    if differ(mask.size, x.size):
        raise ValueError(f"{caller}: the mask must have as many elements as {x._layout}, got {mask._layout}")
    if getattr(values, "ndim", 0):
        values = cast_by_rule(as_array(values, x), x._layout.dtype, "same_kind", caller)
    return reshape(mask, x.shape), _values_for(x, values)


@_writing
def putmask(a: Array, /, mask: ArrayLike, values: ArrayLike) -> None:
    """Where `mask` is true, writes to `a` what `resize(values, a.shape)` has at the same position."""
    mask, values = _mask_and_values(a, mask, values, "putmask")
    if values.size:
        _write_where(a, mask, resize(values, a.shape) if values.ndim else values)


@_writing
def place(arr: Array, /, mask: ArrayLike, vals: ArrayLike) -> None:
    """Writes `vals` one after the other, over and over if they are too few, where `mask` is true."""
    mask, values = _mask_and_values(arr, mask, vals, "place")
    if values.size:
        turns = (cumsum(reshape(mask, -1)) - 1) % values.size
        _write_where(arr, mask, take(values, reshape(turns, arr.shape)))
    elif reductions.any(mask):
        raise ValueError("place: there are no values to write")


@_writing
def put_along_axis(arr: Array, /, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    """Writes `values` where `take_along_axis(arr, indices, axis)` reads. With None, `arr` counts as flattened."""
    index = as_index_array(indices, arr.device)
    if not index._layout.dtype.is_integer:
        raise IndexError(f"put_along_axis: indices must be integers, got {index._layout}")
    if index.ndim != (1 if axis is None else arr.ndim):
        raise ValueError(f"put_along_axis: {arr._layout} and its indices {index._layout} differ in rank")
    if axis is None:
        put(arr, index, broadcast_to(_values_for(arr, values), index.shape))
    else:
        set_item(arr, tuple(along_axis(arr, index, one_axis(axis, arr.ndim, "put_along_axis"))), values)


@_writing
def fill_diagonal(a: Array, /, val: ArrayLike, wrap: bool = False) -> None:
    """Writes `val`, over and over if it is too short, to the main diagonal of a matrix, or of more axes of one size.

    With `wrap`, the diagonal of a tall matrix starts again below each square, after a gap of one row.
    """
    if a.ndim < 2 or (a.ndim > 2 and len(set(a.shape)) > 1):
        raise ValueError(f"fill_diagonal: needs a matrix, or more axes of one size, got shape {a.shape}")
    width = a.shape[1]
    stop, step = a.size if wrap else min(a.size, width**a.ndim), sum(width**axis for axis in range(a.ndim))
    put(a, arange(0, stop, step, device=a.device), val)
