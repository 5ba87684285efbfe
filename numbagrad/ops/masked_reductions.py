"""A reduction's `where=` and `initial=`, in terms of the reduction without them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.ops import reductions, statistics
from numbagrad.ops.casting import astype
from numbagrad.ops.creation import asarray, full
from numbagrad.ops.declaring.axes import check_broadcasts_to
from numbagrad.ops.declaring.rules import floating
from numbagrad.ops.maths.arithmetic import add, maximum, minimum, multiply
from numbagrad.ops.maths.comparisons import where

Function = Callable[..., Array]

# Each with the value that changes nothing, and how `initial` joins the result.
_TOTALS: dict[Function, tuple[bool, Function | None]] = {
    reductions.sum: (False, add),
    reductions.prod: (True, multiply),
    reductions.any: (False, None),
    reductions.all: (True, None),
    statistics.nansum: (False, add),
    statistics.nanprod: (True, multiply),
}
# Each with how `initial` joins the result, and whether it ignores NaN.
_EXTREMES: dict[Function, tuple[Function, bool]] = {
    reductions.max: (maximum, False),
    reductions.min: (minimum, False),
    statistics.nanmax: (maximum, True),
    statistics.nanmin: (minimum, True),
}
# Each with its form that ignores NaN.
_MOMENTS: dict[Function, Function] = {
    reductions.mean: statistics.nanmean,
    statistics.var: statistics.nanvar,
    statistics.std: statistics.nanstd,
}
_MOMENTS |= {ignoring: ignoring for ignoring in _MOMENTS.values()}
MASKABLE = {*_TOTALS, *_EXTREMES, *_MOMENTS}


def as_mask(mask: ArrayLike, peer: ArrayLike, caller: str) -> Array:
    chosen = as_array(mask, peer)
    if chosen._layout.dtype is not dtypes.bool_:
        raise TypeError(f"{caller}: where must hold bools, got {chosen._layout}")
    return chosen


def reduce_chosen(function: Function, x: Array, mask: ArrayLike, initial: ArrayLike, options: dict[str, Any]) -> Array:
    """`function(x, **options)` of the elements where `mask` is true, and of `initial` unless that is None."""
    chosen = None if mask is True else as_mask(mask, x, function.__name__)
    if chosen is not None:
        check_broadcasts_to(chosen.shape, x.shape)
    if function in _EXTREMES:
        return _extreme(function, x, chosen, initial, options)
    neutral, join = _TOTALS.get(function, (None, None))
    if initial is not None and join is None:
        raise TypeError(f"{function.__name__} takes no initial")
    if neutral is None:
        return _moment(function, x, chosen, options)
    total = function(x if chosen is None else where(chosen, x, neutral), **options)
    return total if join is None or initial is None else join(total, _like(initial, total))


def _like(initial: ArrayLike, x: Array) -> Array:
    start = asarray(initial, x._layout.dtype, x.device)
    if start.ndim:
        raise ValueError(f"initial must be a single number, got {start._layout}")
    return start


def _extreme(function: Function, x: Array, chosen: Array | None, initial: ArrayLike, options: dict[str, Any]) -> Array:
    if initial is None:
        raise ValueError(f"{function.__name__}: where needs an initial, for the case that it chooses nothing")
    (join, ignores_nan), start = _EXTREMES[function], _like(initial, x)
    if x.size == 0:
        return full(reductions.any(x, **options).shape, start, x._layout.dtype, device=x.device)
    found = function(x if chosen is None else where(chosen, x, start), **options)
    return join(where(found == found, found, start) if ignores_nan else found, start)


def _moment(function: Function, x: Array, chosen: Array | None, options: dict[str, Any]) -> Array:
    """The elements that are not chosen become NaN. Those that were NaN already must still count."""
    assert chosen is not None
    if not x._layout.dtype.is_inexact:
        x = astype(x, options.get("dtype") or floating(x._layout).result)
    result = _MOMENTS[function](where(chosen, x, math.nan), **options)
    if _MOMENTS[function] is function:
        return result
    has_nan = reductions.any(chosen & (x != x), options.get("axis"), keepdims=options.get("keepdims", False))
    return where(has_nan, math.nan, result)
