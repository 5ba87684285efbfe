"""Picking elements by masks, and from several arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.deferred import is_known
from numbagrad.core.arrays import Array, ArrayLike, on_device_of
from numbagrad.core.operands import as_array
from numbagrad.ops import reductions
from numbagrad.ops.creation import asarray, zeros_like
from numbagrad.ops.declaring.axes import broadcast
from numbagrad.ops.index_bounds import bounded
from numbagrad.ops.indexing import index_update
from numbagrad.ops.manipulation import broadcast_arrays
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.promoting import as_arrays
from numbagrad.ops.scattering import take, take_along_axis
from numbagrad.ops.searching import flatnonzero
from numbagrad.ops.shaping import reshape, with_rank
from numbagrad.ops.slicing import stack
from numbagrad.ops.sorting import of_one_dtype

__all__ = ["choose", "compress", "extract", "piecewise", "select"]


def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None) -> Array:
    """The entries along `axis`, or of the flattened array, where the vector `condition` is true. It may be shorter."""
    with on_device_of([a, condition]):
        condition, a = as_array(condition), as_array(a)
    if condition.ndim != 1:
        raise ValueError(f"compress: the condition must be a vector, got {condition._layout}")
    return take(a, flatnonzero(condition), axis)


def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    """The elements of `arr` where `condition` is true, with both flattened."""
    with on_device_of([arr]):
        return compress(reshape(condition, -1), arr)


def choose(a: ArrayLike, choices: Sequence[ArrayLike] | Array, *, mode: str = "raise") -> Array:
    """At each position, the element of that array among `choices` whose number `a` has there. All broadcast.

    `mode` says whether a number out of bounds is to "raise", "wrap" around or "clip" to the ends.
    """
    if not len(choices):
        raise ValueError("choose: needs at least one choice")
    with on_device_of([a]):
        table = as_array(choices) if hasattr(choices, "dtype") else stack(broadcast_arrays(*of_one_dtype(*choices)))
    index = bounded(as_array(a, table), len(table), mode, "choose")
    rank = len(broadcast(index.shape, table.shape[1:]))
    table = reshape(table, (len(table), *[1] * (rank + 1 - table.ndim), *table.shape[1:]))
    return take_along_axis(table, with_rank(index, rank + 1), 0)[0, ...]


def select(condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0) -> Array:
    """At each position, the element of the first choice whose condition is true there, or else `default`."""
    if not 0 < len(condlist) == len(choicelist):
        raise ValueError(f"select: needs a choice for each condition, got {len(choicelist)} for {len(condlist)}")
    with on_device_of([*condlist, *choicelist, default]):
        conditions, (result, *choices) = as_arrays(*condlist), of_one_dtype(default, *choicelist)
    for condition, choice in zip(conditions[::-1], choices[::-1], strict=True):
        if condition._layout.dtype is not dtypes.bool_:
            raise TypeError(f"select: the conditions must be bools, got {condition._layout}")
        result = where(condition, choice, result)
    return result


def piecewise(x: ArrayLike, condlist: Any, funclist: Sequence[Any], *args: Any, **kw: Any) -> Array:
    """Each function, or constant, of `funclist` where its condition is true. Of several, the last counts.

    One more function serves where none is true, which is otherwise 0. The result has the dtype of `x`. A function gets
    only the elements that its condition picks, and `args` and `kw`, so the others cannot spoil its gradient.
    """
    x = as_array(x)
    stacked = with_rank(asarray(condlist, dtypes.bool_, x.device), 2 if x.ndim else 1)
    masks = list(stacked)
    if len(funclist) == len(masks) + 1:
        masks.append(~reductions.any(stacked, 0))
    if len(funclist) != len(masks):
        raise ValueError(f"piecewise: {len(masks)} conditions need as many functions or one more, got {len(funclist)}")
    result = zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if callable(piece):
            if not is_known((picked := x[mask]).size) or picked.size:
                result = index_update(result, mask, piece(picked, *args, **kw))
        elif not (value := asarray(piece, x._layout.dtype, x.device)).ndim and mask._layout.shape == x.shape:
            result = where(mask, value, result)
        else:
            result = index_update(result, mask, value)
    return result
