"""Evenly spaced numbers, coordinate grids, and interpolation between points."""

from __future__ import annotations

import math
from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array, operand
from numbagrad.ops.casting import astype
from numbagrad.ops.checks import only_if
from numbagrad.ops.creation import arange, asarray
from numbagrad.ops.declaring.axes import as_shape
from numbagrad.ops.declaring.rules import floating
from numbagrad.ops.manipulation import broadcast_arrays
from numbagrad.ops.maths.arithmetic import maximum, minimum
from numbagrad.ops.maths.comparisons import isfinite, where
from numbagrad.ops.shaping import moveaxis, reshape
from numbagrad.ops.slicing import concat
from numbagrad.ops.sorting import argsort, searchsorted

__all__ = ["interp", "linspace", "meshgrid"]


def _float_for(*values: ArrayLike) -> DType:
    layouts = [operand(value, *values)._layout for value in values]
    return floating(*([layout for layout in layouts if layout.dtype.is_inexact] or layouts[:1])).result


def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    /,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    *,
    dtype: DTypeLike = None,
    axis: int = 0,
    device: str | None = None,
) -> Any:
    """`num` evenly spaced numbers from `start` to `stop`, along a new `axis`. The ends are exact.

    With `retstep`, the result is a pair: those numbers, and the distance between them.
    """
    natural, (count,) = _float_for(start, stop), as_shape(num, "linspace")
    device = device or next((x.device for x in (start, stop) if isinstance(x, Array)), None)
    first, last = (asarray(x, dtypes.promote(natural, dtypes.float64), device) for x in (start, stop))
    steps = max(count - 1 if endpoint else count, 1)
    positions = reshape(arange(count, device=device), (count, *[1] * max(first.ndim, last.ndim)))
    step = (last - first) / steps
    values = where(positions == 0, first, where(positions == steps, last, first + positions * step))
    dtype = natural if dtype is None else dtypes.as_dtype(dtype)
    values = astype(values // 1 if dtype.is_integer else values, dtype, copy=False)
    values = moveaxis(values, 0, axis) if axis else values
    if not retstep:
        return values
    return values, astype(step if count > bool(endpoint) else step * math.nan, dtype if dtype.is_inexact else natural)


def meshgrid(*arrays: ArrayLike, indexing: str = "xy", sparse: bool = False, copy: bool = True) -> tuple[Array, ...]:
    """A coordinate array for each vector, over the grid that they span. With "xy" the first two axes swap.

    With `sparse`, each has size 1 along the axes of the others, so that they broadcast to the grid.
    Without `copy` they are views, and read-only unless `sparse`.
    """
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', got {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = reversed(axes[:2])
    vectors = [reshape(x, -1) for x in arrays]
    grids = [along_one_axis(x, axis, len(axes)) for x, axis in zip(vectors, axes, strict=True)]
    return tuple([x.copy() if copy else x for x in (grids if sparse else broadcast_arrays(*grids))])


def along_one_axis(vector: Array, axis: int, rank: int) -> Array:
    """A view with `rank` axes, of which all others have size 1."""
    return reshape(vector, [vector.size if each == axis else 1 for each in range(rank)])


def _one_turn(xp: Array, fp: Array, period: Array) -> tuple[Array, Array]:
    """The points in order, with one more from the turn before and one from the turn after."""
    order = argsort(xp)
    xp, fp = xp[order], fp[order]
    return concat([xp[-1:] - period, xp, xp[:1] + period]), concat([fp[-1:], fp, fp[:1]])


def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: float | None = None,
) -> Array:
    """Linear interpolation of the increasing points `(xp, fp)`, at `x`; beyond the ends `left` and `right`, or flat.

    With a `period`, as for angles, the points repeat that far apart. They then have no ends, and may be in any order.
    """
    xp, fp = as_array(xp), as_array(fp)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ValueError(f"interp: xp and fp must be vectors of one length, not 0; got {xp._layout} and {fp._layout}")
    dtype = _float_for(x, xp, fp)
    if _float_for(x, xp).kind == "complex":
        raise TypeError("interp: x and xp must be real")
    x, xp = (asarray(each, dtype.compute.real, fp.device) for each in (x, xp))
    fp = asarray(fp, dtype.compute)
    if period is not None:
        span = asarray(period, x.dtype, x.device)
        span = only_if(span != 0, abs(span), "interp: the period must not be 0")
        x, (xp, fp), left, right = x % span, _one_turn(xp % span, fp, span), None, None
    above = searchsorted(xp, x, "right")
    low, high = maximum(above - 1, 0), minimum(above, xp.size - 1)
    is_between, x0, x1, f0, f1 = low != high, xp[low], xp[high], fp[low], fp[high]
    width, rise = where(is_between, x1 - x0, 1), f1 - f0
    fraction = where(is_between, x - x0, 0) / width
    values = f0 + fraction * where(is_between & ((x != x0) | isfinite(rise)), rise, 0)
    if dtype.kind != "complex":  # from an infinite point nothing can be measured, so NumPy tries the other
        is_lost = values != values
        backwards = f1 + where(is_lost, x - x1, 0) / width * where(is_lost, rise, 0)
        values = where(is_lost, where(f0 == f1, f0, backwards), values)
    values = where(
        x < xp[0], fp[0] if left is None else left, where(x > xp[-1], fp[-1] if right is None else right, values)
    )
    return astype(where(x == x, values, x), dtype, copy=False)
