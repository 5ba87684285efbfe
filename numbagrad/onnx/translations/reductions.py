"""Reductions, running sums, sorting and products."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagrad.base.dtypes import DType, float64, int64
from numbagrad.onnx.building import (
    Tensor,
    kernel_dtype,
    node,
    op,
    reduced,
    scope,
    size,
    subgraph,
    tensor,
    transposed,
    vector,
    where,
)
from numbagrad.onnx.programs import NoForm, Wire
from numbagrad.onnx.translations.elementwise import is_inf, is_nan
from numbagrad.onnx.translations.shaping import sliced
from numbagrad.onnx.translations.table import TRANSLATIONS, translates
from numbagrad.ops.slicing import WHOLE

Axes = tuple[int, ...]


def _reduction(name: str) -> Callable[[Callable[[Tensor, Axes], Tensor]], Callable[[Tensor, Axes], Tensor]]:
    """Declares a function that keeps the axes."""

    def register(function: Callable[[Tensor, Axes], Tensor]) -> Callable[[Tensor, Axes], Tensor]:
        def translation(x: Tensor, axes: Axes, keepdims: bool, dtype: DType | None) -> Tensor:
            return function(x, axes) if keepdims or not axes else op("Squeeze", function(x, axes), axes)

        TRANSLATIONS[name] = translation
        return function

    return register


def _last(x: Tensor, axis: int) -> Tensor:
    return op("Gather", x, [-1], axis=axis)


@_reduction("sum")
def total(x: Tensor, axes: Axes) -> Tensor:
    """ONNX Runtime's ReduceSum adds integers in float64, which is not exact. Its CumSum is."""
    if x.dtype.is_inexact:
        return reduced("ReduceSum", x, axes)
    for axis in axes:
        x = _last(op("CumSum", op("Pad", x.to(int64), [1, 0], None, [axis]), tensor(axis, int64)), axis)
    return x


def _running_product(x: Tensor, axis: int, rank: int) -> Tensor:
    """From 1, and so one longer than `x`. With axes of its own to scan along, ONNX Runtime crashes on empty arrays."""
    with subgraph() as step:
        step.inputs = [Tensor(scope().new_name("given"), x.dtype) for _ in range(2)]
        step.outputs = [op("Identity", op("Mul", *step.inputs)) for _ in range(2)]
    swapped = [axis if each == 0 else 0 if each == axis else each for each in range(rank)]
    rows = op("Pad", transposed(x, swapped), [1, 0], 1, [0])
    ones = op("Gather", rows, tensor(0, int64))
    return transposed(node("Scan", [ones, rows], [x.dtype] * 2, body=step, num_scan_inputs=1)[1], swapped)


@_reduction("prod")
def _prod(x: Tensor, axes: Axes) -> Tensor:
    if x.dtype.is_inexact:
        return reduced("ReduceProd", x, axes)
    product = x.to(int64)
    for axis in axes:  # exactly, as for sums
        product = _last(_running_product(product, axis, x.ndim), axis)
    return product


def mean(x: Tensor, axes: Axes) -> Tensor:
    return reduced("ReduceMean", x, axes)


@_reduction("mean")
def _mean_or_nan(x: Tensor, axes: Axes) -> Tensor:
    """Of no elements, ONNX Runtime's is 0."""
    if all(type(x.shape[axis]) is int and x.shape[axis] for axis in axes):
        return mean(x, axes)
    return where(op("Size", x) > 0, mean(x, axes), math.nan)


@_reduction("any")
def _any(x: Tensor, axes: Axes) -> Tensor:
    return reduced("ReduceSum", x.to(int64), axes) > 0


@_reduction("all")
def _all(x: Tensor, axes: Axes) -> Tensor:
    return ~_any(~x, axes)


def _extreme(kind: str, x: Tensor, axes: Axes) -> Tensor:
    """Runtimes pass over NaN, or not, as it comes."""
    found = reduced(kind, x, axes)
    return where(_any(is_nan(x), axes), math.nan, found) if x.dtype.is_inexact else found


@_reduction("max")
def greatest(x: Tensor, axes: Axes) -> Tensor:
    return _extreme("ReduceMax", x, axes)


@_reduction("min")
def _least(x: Tensor, axes: Axes) -> Tensor:
    return _extreme("ReduceMin", x, axes)


def _position(kind: str, x: Tensor, axes: Axes) -> Tensor:
    if len(axes) != 1:  # all of them
        return op("Reshape", _position(kind, op("Reshape", x, [-1]), (0,)), [1] * len(axes))
    found = op(kind, x, axis=axes[0])
    if not x.dtype.is_inexact:
        return found
    return where(_any(nans := is_nan(x), axes), op("ArgMax", nans, axis=axes[0]), found)


_reduction("argmax")(lambda x, axes: _position("ArgMax", x, axes))
_reduction("argmin")(lambda x, axes: _position("ArgMin", x, axes))
_reduction("count_numbers")(lambda x, axes: total((~is_nan(x)).to(int64), axes))


@_reduction("logsumexp")
def _logsumexp(x: Tensor, axes: Axes) -> Tensor:
    shift = reduced("ReduceMax", x, axes)
    shift = where(is_inf(shift), 0, shift)
    return op("Log", total(op("Exp", x - shift), axes)) + shift


@_reduction("squared_deviations")
def _squared_deviations(x: Tensor, axes: Axes) -> Tensor:
    deviations = x - mean(x, axes)
    return total(deviations * deviations, axes)


@_reduction("euclidean_norm")
def _euclidean_norm(x: Tensor, axes: Axes) -> Tensor:
    scale = reduced("ReduceMax", abs(x), axes)
    scale = where((scale > 0) & (scale < math.inf), scale, 1)  # so that no square overflows
    scaled = x / scale
    return op("Sqrt", total(scaled * scaled, axes)) * scale


@translates("cumsum")
def _cumsum(x: Tensor) -> Tensor:
    return op("CumSum", x, tensor(-1, int64))


@translates("cumprod")
def _cumprod(x: Tensor) -> Tensor:
    products = _running_product(x.to(kernel_dtype("Mul", x.dtype)), x.ndim - 1, x.ndim)
    return sliced(products, (*[WHOLE] * (x.ndim - 1), (1, None, None)))


def _best(x: Tensor, count: Any, largest: bool, axis: int) -> Tensor:
    """The indices. As in a sort of ours, NaN is the greatest of all, and of equal elements the first comes first."""
    x = x.to(kernel_dtype("TopK", x.dtype))
    if x.dtype.is_inexact:
        x = where(is_nan(x), math.inf, op("Min", x, float(np.finfo(x.dtype.numpy).max)))
    return node("TopK", [x, vector([count])], [x.dtype, int64], axis=axis, largest=int(largest))[1]


@translates("topk")
def _topk(x: Tensor, k: Any, largest: bool) -> Tensor:
    return _best(x, k, largest, -1)


@translates("argsort")
def _argsort(x: Tensor, descending: bool) -> Tensor:
    return _best(x, size(x, -1), descending, -1)


@translates("sort")
def _sort(x: Tensor, axis: int, descending: bool, window: tuple[Any, ...]) -> Tensor:
    order = sliced(_best(x, size(x, axis), descending, axis), (*[WHOLE] * axis, window))
    return op("GatherElements", x, order, axis=axis)


@translates("ranks")
def _quantile_ranks(count: Tensor, fewest: Any, shares: Any, start: Any, dtype: DType, method: str) -> list[Tensor]:
    if method != "linear":
        raise NoForm(f"has no ONNX form for the method {method!r}")
    count = count.to(float64)
    rank = where((count >= fewest) & (count > 0), (count - 1) * tensor(shares, float64), math.nan)
    below, above = op("Floor", rank), op("Ceil", rank)
    return [*(where(is_nan(rank), 0, each - start) for each in (below, above)), rank - below]


@translates("isin")
def _isin(x: Tensor, table: Tensor) -> Tensor:
    matches = op("Equal", op("Unsqueeze", x, [-1]), table)
    return op("ReduceSum", matches.to(int64), [-1], keepdims=0) > 0


@translates("searchsorted")
def _searchsorted(table: Tensor, values: Tensor, rightmost: bool) -> Tensor:
    """By comparing each value with the whole table."""
    values = op("Unsqueeze", values, [-1])
    is_before = (
        is_nan(values) | (table <= values) if rightmost else (is_nan(values) & ~is_nan(table)) | (table < values)
    )
    return op("ReduceSum", is_before.to(int64), [-1], keepdims=0)


@translates("matmul")
def _matmul(a: Tensor, b: Tensor, out: Wire) -> Tensor:
    return op("MatMul", a.to(out.dtype), b.to(out.dtype))
