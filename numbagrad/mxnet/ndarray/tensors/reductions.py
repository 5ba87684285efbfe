"""Reductions, which keep the dtype and at least one axis."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagrad import linalg, ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, Axes
from numbagrad.mxnet.dialects import AnyFunction, nd_operator
from numbagrad.mxnet.ndarray.tensors.common import dtype_of, several, truncating, with_an_axis
from numbagrad.mxnet.shape_rules import (
    same_dtype,
)
from numbagrad.ops.declaring.axes import some_axes

__all__ = [
    "argmax", "argmax_channel", "argmin", "cumsum", "histogram", "max", "mean", "min", "nanprod",
    "nansum", "norm", "prod", "sum",
]  # fmt: skip

ReductionFunction = Callable[..., Array]


def _reduced_axes(data: Array, axis: Axes, exclude: bool, caller: str) -> tuple[int, ...] | None:
    """Naming no axis means all of them, with `exclude` too."""
    if not several(axis):
        return None
    named = some_axes(several(axis), data.ndim, caller)
    return tuple([each for each in range(data.ndim) if each not in named]) if exclude else named


def _reduction(function: ReductionFunction, name: str) -> AnyFunction:
    def body(data: Array, axis: Axes = None, keepdims: bool = False, exclude: bool = False) -> Array:
        dtype = dtype_of(data)
        result = function(data, _reduced_axes(data, axis, exclude, name), keepdims=bool(keepdims))
        return with_an_axis(ops.astype(result, dtype, copy=False) if dtype.is_integer else result)

    return nd_operator(body, name)


def _mean(data: Array, axes: Axes, keepdims: bool) -> Array:
    return truncating(lambda x: ops.mean(x, axes, keepdims=keepdims), data)


sum = _reduction(ops.sum, "sum")
prod = _reduction(ops.prod, "prod")
nansum = _reduction(ops.nansum, "nansum")
nanprod = _reduction(ops.nanprod, "nanprod")
mean = _reduction(_mean, "mean")
max = _reduction(ops.max, "max")
min = _reduction(ops.min, "min")


@nd_operator.declare(dtypes=lambda attributes, known: same_dtype({"dtype": attributes["out_dtype"]}, known))
def norm(data: Array, ord: int = 2, axis: Axes = None, out_dtype: DTypeLike = None, keepdims: bool = False) -> Array:
    """The norm of the elements over `axis` as one vector, also where that names two axes."""
    if ord not in (1, 2):
        raise ValueError(f"norm: ord must be 1 or 2, got {ord!r}")
    wanted = dtype_of(data) if out_dtype is None else dtypes.as_dtype(out_dtype)
    wide = ops.astype(data, dtypes.promote(dtype_of(data), wanted), copy=False)
    axes = _reduced_axes(data, axis, False, "norm")
    result = truncating(lambda x: linalg.vector_norm(x, axis=axes, keepdims=bool(keepdims), ord=ord), wide)
    return with_an_axis(ops.astype(result, wanted, copy=False))


def _place(function: ReductionFunction, data: Array, axis: int | None, keepdims: bool) -> Array:
    """An index in the dtype of `data`, unless that is bool."""
    dtype = dtype_of(data)
    found = function(data, axis, keepdims=bool(keepdims))
    return with_an_axis(ops.astype(found, dtypes.float32 if dtype is dtypes.bool_ else dtype))


@nd_operator
def argmax(data: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    return _place(ops.argmax, data, axis, keepdims)


@nd_operator
def argmin(data: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    return _place(ops.argmin, data, axis, keepdims)


@nd_operator
def argmax_channel(data: Array) -> Array:
    return _place(ops.argmax, data, 1, False)


@nd_operator
def cumsum(a: Array, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    return ops.cumsum(a, axis, dtype_of(a) if dtype is None and dtype_of(a).is_integer else dtype)


def _even_edges(values: Array, count: int, limits: Any) -> Array:
    if count < 1:
        raise ValueError(f"histogram: bins must be positive, got {count}")
    if limits is not None and limits[0] > limits[1]:
        raise ValueError(f"histogram: the range must not fall, got {limits}")
    ends = (ops.min(values), ops.max(values)) if limits is None else limits
    low, high = (ops.asarray(end, dtypes.float64, values.device) for end in ends)
    margin = ops.where(low == high, 0.5, 0.0)
    return ops.linspace(low - margin, high + margin, count + 1)


@nd_operator.declare(op=None)
def histogram(a: Array, bins: int | Array = 10, range: tuple[float, float] | None = None) -> list[Array]:
    """The counts and the edges. The counts are int64, but float32 where neither edges nor a range are given."""
    dtype = dtype_of(a) if dtype_of(a).is_inexact else dtypes.float32
    values = ops.ravel(a)
    edges = ops.copy(bins) if isinstance(bins, Array) else ops.astype(_even_edges(values, bins, range), dtype)
    count = edges.size - 1
    places = ops.clip(ops.searchsorted(edges, values, side="right") - 1, 0, count - 1)
    is_inside = (values >= edges[0]) & (values <= edges[-1])
    empty = ops.zeros(count, dtypes.int64, device=a.device)
    counts = ops.scatter_add(empty, places, ops.astype(is_inside, dtypes.int64))
    return [counts if isinstance(bins, Array) or range is not None else ops.astype(counts, dtypes.float32), edges]
