"""Sums, extremes and statistics over axes."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.mxnet.dialects import AnyFunction, np_operator
from numbagrad.mxnet.numpy.conventions import or_integers_of, owned, require_default, weak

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


def _reduction(name: str) -> AnyFunction:
    reduce = getattr(ops, name)

    def reduction(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Array:
        return reduce(a, axis, keepdims=keepdims)

    return np_operator(reduction, name)


def _accumulation(name: str, combine: AnyFunction) -> AnyFunction:
    reduce = getattr(ops, name)

    def accumulation(
        a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False, initial: Any = None
    ) -> Array:
        total = reduce(a, axis, or_integers_of(a, dtype), keepdims=keepdims)
        return total if initial is None else combine(total, ops.asarray(initial, total.dtype, total.device))

    return np_operator(accumulation, name)


def _average(name: str) -> AnyFunction:
    reduce = getattr(ops, name)

    def mean(a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Array:
        return reduce(a, axis, dtype, keepdims=keepdims)

    return np_operator(mean, name)


def _spread(name: str) -> AnyFunction:
    reduce = getattr(ops, name)

    def spread(
        a: ArrayLike, axis: Axes = None, dtype: DTypeLike = None, *, ddof: int = 0, keepdims: bool = False
    ) -> Array:
        if dtype is None:
            return reduce(a, axis, ddof=ddof, keepdims=keepdims)
        wide = ops.asarray(a, ops.result_type(a, dtype))
        return ops.astype(reduce(wide, axis, ddof=ddof, keepdims=keepdims), dtype, copy=False)

    return np_operator(spread, name)


def _scan(name: str) -> AnyFunction:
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
def ptp(a: ArrayLike, axis: Axes = None, keepdims: bool = False) -> Array:
    return ops.max(a, axis, keepdims=keepdims) - ops.min(a, axis, keepdims=keepdims)


@np_operator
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


def _quantile(name: str, whole: int, reduce: AnyFunction) -> AnyFunction:
    def quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: Axes = None,
        *,
        overwrite_input: bool | None = None,
        interpolation: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        """`overwrite_input` only permits what is never needed."""
        require_default(name, "interpolation", interpolation, "linear")
        fraction = q / whole if isinstance(q, Array) else np.divide(q, whole).tolist()
        return reduce(a, fraction, axis, keepdims=keepdims)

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
