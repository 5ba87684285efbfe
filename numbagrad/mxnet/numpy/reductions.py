"""Sums, extremes and statistics over axes."""

from __future__ import annotations

import builtins
import math
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.mxnet.arrays import out_at
from numbagrad.mxnet.dialects import AnyFunction
from numbagrad.mxnet.numpy.conventions import (
    axis_unless_scalar,
    np_operator,
    or_integers_of,
    owned,
    require_default,
    weak,
)
from numbagrad.ops.checks import checked
from numbagrad.ops.declaring.axes import some_axes
from numbagrad.ops.declaring.rows import reduced_shape
from numbagrad.ops.reductions import as_rows

__all__ = [
    "all",
    "alltrue",
    "amax",
    "amin",
    "any",
    "argmax",
    "argmin",
    "average",
    "count_nonzero",
    "cumprod",
    "cumsum",
    "diff",
    "ediff1d",
    "max",
    "mean",
    "median",
    "min",
    "nanargmax",
    "nanargmin",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanpercentile",
    "nanprod",
    "nanquantile",
    "nanstd",
    "nansum",
    "nanvar",
    "percentile",
    "prod",
    "product",
    "ptp",
    "quantile",
    "sometrue",
    "std",
    "sum",
    "var",
]

_NEIGHBOURS = {"lower": [ops.floor], "higher": [ops.ceil], "nearest": [ops.rint], "midpoint": [ops.floor, ops.ceil]}


def _reduction(name: str) -> AnyFunction:
    reduce = getattr(ops, name)

    @out_at(2)
    def reduction(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Array:
        return reduce(a, axis_unless_scalar(a, axis), keepdims=keepdims)

    return np_operator(reduction, name)


def _accumulation(name: str, combine: AnyFunction) -> AnyFunction:
    reduce = getattr(ops, name)

    @out_at(3)
    def accumulation(
        a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False, initial: Any = None
    ) -> Array:
        total = reduce(a, axis, or_integers_of(a, dtype), keepdims=bool(keepdims))
        return total if initial is None else combine(total, ops.asarray(initial, total.dtype, total.device))

    return np_operator(accumulation, name)


def _average(name: str) -> AnyFunction:
    reduce = getattr(ops, name)

    @out_at(3)
    def mean(a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, keepdims: bool = False) -> Array:
        if dtype is None or not dtypes.as_dtype(dtype).is_integer:
            return reduce(a, axis, dtype, keepdims=keepdims)
        total = ops.sum(a, axis, dtype, keepdims=keepdims)  # which wraps, as NumPy's does
        count = ops.asarray(a).size // builtins.max(total.size, 1)
        return ops.astype(ops.astype(total, dtypes.float64) / count, dtype)

    return np_operator(mean, name)


def _spread(name: str) -> AnyFunction:
    reduce = getattr(ops, name)

    @out_at(3)
    def spread(
        a: ArrayLike,
        axis: Axes = None,
        dtype: DTypeLike = None,
        ddof: int = 0,
        keepdims: bool = False,
        *,
        correction: int = 0,
    ) -> Array:
        ddof = ddof or correction  # 2.0's name for it
        if dtype is None:
            return reduce(a, axis, ddof=ddof, keepdims=keepdims)
        wide = ops.asarray(a, ops.result_type(a, dtype))
        return ops.astype(reduce(wide, axis, ddof=ddof, keepdims=keepdims), dtype, copy=False)

    return np_operator(spread, name)


def _scan(name: str) -> AnyFunction:
    @out_at(3)
    def scan(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None) -> Array:
        return getattr(ops, name)(a, axis, or_integers_of(a, dtype))

    return np_operator(scan, name)


max, min, all, any = amax, amin, alltrue, sometrue = tuple(map(_reduction, "max min all any".split()))
argmax, argmin, nanargmax, nanargmin = map(_reduction, "argmax argmin nanargmax nanargmin".split())
nanmax, nanmin, median, nanmedian, count_nonzero = map(
    _reduction, "nanmax nanmin median nanmedian count_nonzero".split()
)
sum, nansum = _accumulation("sum", ops.add), _accumulation("nansum", ops.add)
prod, nanprod = _accumulation("prod", ops.multiply), _accumulation("nanprod", ops.multiply)
product = prod
mean, nanmean = map(_average, ("mean", "nanmean"))
std, var, nanstd, nanvar = map(_spread, "std var nanstd nanvar".split())
cumsum, cumprod = map(_scan, ("cumsum", "cumprod"))


@np_operator
@out_at(2)
def ptp(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Array:
    return ops.max(a, axis, keepdims=keepdims) - ops.min(a, axis, keepdims=keepdims)


@np_operator
@out_at(4)
def average(a: Array, axis: Axes = None, weights: ArrayLike = None, returned: bool = False) -> Any:
    weights = ops.ones_like(a) if weights is None else ops.asarray(weights, device=a.device)
    if weights.shape != a.shape:
        if not isinstance(axis, int) or weights.shape != (a.shape[axis],):
            raise ValueError(f"average: weights of shape {weights.shape} fit neither {a.shape} nor its axis {axis}")
        weights = ops.broadcast_to(
            ops.expand_dims(weights, tuple(k for k in range(a.ndim) if k != axis % a.ndim)), a.shape
        )
    dtype = ops.result_type(a, weights, 1.0)
    weights = ops.astype(weights, ops.result_type(dtype, "float32"), copy=False)  # float16 would overflow
    total = ops.sum(weights, axis)
    result = ops.astype(ops.sum(a * weights, axis) / total, dtype, copy=False)
    return (result, ops.astype(total, dtype)) if returned else result


def _without_interpolation(a: Array, fraction: Array, axis: Axes, keepdims: bool, method: str) -> Array:
    """The element next to each quantile, or the midpoint of both. One NaN makes it NaN."""
    axes = some_axes(axis, a.ndim, "quantile")
    rows = ops.sort(ops.astype(as_rows(a, axes), ops.result_type(a, 1.0), copy=False))
    rank = ops.astype(fraction, dtypes.float64) * (rows.shape[-1] - 1)
    is_valid = (fraction >= 0) & (fraction <= 1)
    picked = [
        ops.take(rows, checked(ops.astype(rounded(rank), dtypes.int64), is_valid, "quantile: q is out of range"), -1)
        for rounded in _NEIGHBOURS[method]
    ]
    values = picked[0] if len(picked) == 1 else picked[0] / 2 + picked[1] / 2
    values = ops.moveaxis(values, range(-fraction.ndim, 0), range(fraction.ndim))
    values = ops.where(ops.isnan(rows[..., -1]), math.nan, values)
    return ops.reshape(values, (*fraction.shape, *reduced_shape(a.shape, axes, keepdims)))


def _quantile(name: str, whole: int, reduce: AnyFunction) -> AnyFunction:
    @out_at(3)
    def quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes = None,
        overwrite_input: bool | None = None,
        interpolation: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        """`overwrite_input` only permits what is never needed."""
        require_default(
            name, "interpolation", interpolation, "linear", *(_NEIGHBOURS if reduce is ops.quantile else ())
        )
        fraction = ops.astype(q, dtypes.float64) / whole if isinstance(q, Array) else np.divide(q, whole).tolist()
        if interpolation == "linear":
            return reduce(a, fraction, axis, keepdims=keepdims)
        a = ops.asarray(a)
        return _without_interpolation(a, ops.asarray(fraction, dtypes.float64, a.device), axis, keepdims, interpolation)

    return np_operator(quantile, name)


quantile, nanquantile = _quantile("quantile", 1, ops.quantile), _quantile("nanquantile", 1, ops.nanquantile)
percentile = _quantile("percentile", 100, ops.quantile)
nanpercentile = _quantile("nanpercentile", 100, ops.nanquantile)


@np_operator
def diff(a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None) -> Array:
    return owned(ops.diff(a, n, axis, weak(prepend), weak(append)), a)


@np_operator
def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> Array:
    steps = ops.diff(ops.ravel(ary))
    parts = [ops.asarray(part, steps.dtype, steps.device) for part in (to_begin, steps, to_end) if part is not None]
    return ops.concat(parts, None)
