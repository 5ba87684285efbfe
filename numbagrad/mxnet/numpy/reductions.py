"""Sums, extremes and statistics over axes."""

from __future__ import annotations

import builtins
from typing import Any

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
from numbagrad.ops.moments import weighted_sums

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

_INTERPOLATIONS = ("linear", "lower", "higher", "nearest", "midpoint")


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
    return ops.ptp(a, axis, keepdims=keepdims)


@np_operator
@out_at(4)
def average(a: Array, axis: Axes = None, weights: ArrayLike = None, returned: bool = False) -> Any:
    """Weights that add up to 0 are no error."""
    if weights is None:
        return ops.average(a, axis, returned=returned)
    sums, totals, dtype = weighted_sums(a, axis, weights, keepdims=False)
    result = ops.astype(sums / totals, dtype, copy=False)
    return (result, ops.astype(totals, dtype)) if returned else result


def _quantile(name: str) -> AnyFunction:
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
        require_default(name, "interpolation", interpolation, *_INTERPOLATIONS)
        a = ops.astype(a, ops.result_type(ops.asarray(a), 1.0), copy=False)
        q = ops.stop_gradient(q) if isinstance(q, Array) and interpolation != "linear" else q  # the result is a step
        return getattr(ops, name)(a, q, axis, method=interpolation, keepdims=keepdims)

    return np_operator(quantile, name)


quantile, nanquantile = map(_quantile, ("quantile", "nanquantile"))
percentile, nanpercentile = map(_quantile, ("percentile", "nanpercentile"))


@np_operator
def diff(a: ArrayLike, n: int = 1, axis: int = -1, prepend: ArrayLike = None, append: ArrayLike = None) -> Array:
    return owned(ops.diff(a, n, axis, weak(prepend), weak(append)), a)


@np_operator
def ediff1d(ary: ArrayLike, to_end: ArrayLike = None, to_begin: ArrayLike = None) -> Array:
    """The ends take the dtype of the array, whatever theirs is."""
    ary = ops.asarray(ary)
    ends = [end if end is None else ops.asarray(end, ary.dtype, ary.device) for end in (to_end, to_begin)]
    return ops.ediff1d(ary, *ends)
