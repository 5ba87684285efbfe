"""Reductions. float16 and bfloat16 accumulate in float32, and long sums are added in blocks."""

from __future__ import annotations

import math
from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import Shape
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.operands import as_array
from numbagrad.core.operators import Operator, Precision
from numbagrad.ir.tasks import Expr, Fold
from numbagrad.kernels import scalar
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.casting import astype
from numbagrad.ops.declaring.axes import one_axis, some_axes
from numbagrad.ops.declaring.rows import MAX, MIN, PRODUCT, SUM, Row, index_dtype, reduced_shape, reduction
from numbagrad.ops.declaring.rules import floating, logical, positional, promoted, summed
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.scans import cumprod, shifted_right
from numbagrad.ops.shaping import broadcast_to, flip, moveaxis, reshape

__all__ = ["all", "any", "argmax", "argmin", "count_nonzero", "max", "mean", "min", "prod", "sum"]


def reduce_with(operator: Operator[Any], x: ArrayLike, axis: Axes, keepdims: bool, dtype: DTypeLike = None) -> Array:
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    x = as_array(x, dtype)
    rank = len(x._layout.shape)
    is_all = not rank and axis in (0, -1)  # NumPy lets a 0-d array pass for a vector here
    axes = () if is_all else tuple(sorted(some_axes(axis, rank, operator.label)))
    return modes.run(operator, (x,), (axes, bool(keepdims), dtype))


def with_kept_axes(result: Array, shape: Shape, axes: tuple[int, ...]) -> Array:
    """A reduction's result, shaped to broadcast against its operand."""
    return reshape(result, reduced_shape(shape, axes, keepdims=True))


def as_rows(x: Array, axes: tuple[int, ...]) -> Array:
    """`x` with `axes` moved to the end and merged into one."""
    if axes == (x.ndim - 1,):
        return x
    moved = moveaxis(x, axes, range(-len(axes), 0))
    kept = x.ndim - len(axes)
    return reshape(moved, (*moved.shape[:kept], math.prod(moved.shape[kept:])))


@reduction(
    summed, lambda g, shape, axes: broadcast_to(with_kept_axes(g, shape, axes), shape), precision=Precision.SINGLE
)
def _sum(x: Expr, row: Row) -> Expr:
    return x.fold(SUM)


def sum(x: ArrayLike, /, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Array:
    """The sum over `axis`. Integers and bools are summed in 64 bits, unless `dtype` says otherwise."""
    return reduce_with(_sum, x, axis, keepdims, dtype)


def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """How many elements over `axis` are not zero."""
    return sum(astype(x, dtypes.bool_, copy=False), axis, keepdims=keepdims)


def _prod_vjp(g: Array, x: Array, axes: tuple[int, ...]) -> Array:
    """The product of all the other factors, from those before and those after, so that zeros do no harm."""
    rows, ends = astype(as_rows(x, axes), g._layout.dtype.compute, copy=False), range(-len(axes), 0)
    before, after = (cumprod(shifted_right(each, 1), -1) for each in (rows, flip(rows, -1)))
    others = reshape(before * flip(after, -1), moveaxis(x, axes, ends).shape)
    return with_kept_axes(g, x.shape, axes) * moveaxis(others, ends, axes)


@reduction(summed, _prod_vjp, precision=Precision.SINGLE)
def _prod(x: Expr, row: Row) -> Expr:
    return x.fold(PRODUCT)


def prod(x: ArrayLike, /, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Array:
    """The product over `axis`. Integers and bools are multiplied in 64 bits, unless `dtype` says otherwise."""
    return reduce_with(_prod, x, axis, keepdims, dtype)


def _mean_vjp(g: Array, shape: Shape, axes: tuple[int, ...]) -> Array:
    return broadcast_to(with_kept_axes(g / math.prod([shape[axis] for axis in axes]), shape, axes), shape)


@reduction(floating, _mean_vjp, precision=Precision.SINGLE)
def _mean(x: Expr, row: Row) -> Expr:
    return x.fold(SUM) / row.length(x.dtype)


_sum.linear_inputs = _mean.linear_inputs = 1


def mean(x: ArrayLike, /, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Array:
    """The mean over `axis`, or NaN of no elements. Integers and bools give the default float."""
    if dtype is not None and not dtypes.as_dtype(dtype).is_inexact:
        raise TypeError(f"mean: dtype must be a floating type, got {dtypes.as_dtype(dtype)}")
    return reduce_with(_mean, x, axis, keepdims, dtype)


def _extremum_vjp(g: Array, x: Array, out: Array, axes: tuple[int, ...]) -> Array:
    chosen = (x == with_kept_axes(out, x.shape, axes)) | (x != x)
    return where(chosen, with_kept_axes(g, x.shape, axes) / sum(chosen, axes, keepdims=True), 0)


@reduction(promoted, _extremum_vjp, needs_elements=True)
def _max(x: Expr, row: Row) -> Expr:
    return x.fold(MAX)


def max(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The greatest element over `axis`, or NaN if there is one. Ties share the gradient."""
    return reduce_with(_max, x, axis, keepdims)


@reduction(promoted, _extremum_vjp, needs_elements=True)
def _min(x: Expr, row: Row) -> Expr:
    return x.fold(MIN)


def min(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The least element over `axis`, or NaN if there is one. Ties share the gradient."""
    return reduce_with(_min, x, axis, keepdims)


@primitive
def position_if_chosen(x: Scalar, extreme: Scalar, position: Scalar) -> Scalar:
    return scalar.select((x == extreme) | (x != x), position, position.dtype.bounds[1])


def _first_position(x: Expr, extreme: Fold, row: Row) -> Expr:
    dtype = index_dtype(math.prod([row.shape[axis] for axis in row.axes]))
    return x.map(position_if_chosen, x.fold(extreme), row.positions().to(dtype), dtype=dtype).fold(MIN)


def _arg_reduce(operator: Operator[Any], x: ArrayLike, axis: int | None, keepdims: bool) -> Array:
    x = as_array(x)
    return reduce_with(operator, x, None if axis is None else one_axis(axis, x.ndim or 1, operator.label), keepdims)


@reduction(positional, needs_elements=True)
def _argmax(x: Expr, row: Row) -> Expr:
    return _first_position(x, MAX, row)


def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """Where the first greatest element, or the first NaN, is along `axis` or in the flattened array."""
    return _arg_reduce(_argmax, x, axis, keepdims)


@reduction(positional, needs_elements=True)
def _argmin(x: Expr, row: Row) -> Expr:
    return _first_position(x, MIN, row)


def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """Where the first least element, or the first NaN, is along `axis` or in the flattened array."""
    return _arg_reduce(_argmin, x, axis, keepdims)


@reduction(logical)
def _any(x: Expr, row: Row) -> Expr:
    return x.fold(MAX)


def any(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether some element over `axis` is not zero."""
    return reduce_with(_any, x, axis, keepdims)


@reduction(logical)
def _all(x: Expr, row: Row) -> Expr:
    return x.fold(MIN)


def all(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """Whether no element over `axis` is zero."""
    return reduce_with(_all, x, axis, keepdims)
