"""Variances, `logsumexp`, and the reductions that ignore NaN."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.operands import as_array
from numbagrad.ir.tasks import Expr
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype, stop_gradient, widened
from numbagrad.ops.checks import checked
from numbagrad.ops.complex_parts import imag, real
from numbagrad.ops.creation import full
from numbagrad.ops.declaring.axes import some_axes
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.declaring.rows import MAX, SUM, Row, reduction
from numbagrad.ops.declaring.rules import floating, real_floating
from numbagrad.ops.maths.arithmetic import conj, maximum
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.maths.exponential import exp, sqrt
from numbagrad.ops.reductions import reduce_with, with_kept_axes
from numbagrad.ops.scans import cumprod, cumsum

__all__ = [
    "logsumexp",
    "nanargmax",
    "nanargmin",
    "nancumprod",
    "nancumsum",
    "nanmax",
    "nanmean",
    "nanmin",
    "nanprod",
    "nanstd",
    "nansum",
    "nanvar",
    "ptp",
    "std",
    "var",
]


def _weight_if_less(x: Scalar, greatest: Scalar) -> Scalar:
    return scalar.select(x == greatest, 0, scalar.exp(x - greatest))


def _logarithm_of_sum(greatest: Scalar, ties: Scalar, rest: Scalar) -> Scalar:
    return greatest + scalar.log1p(ties - 1 + rest)


def _logsumexp_vjp(g: Array, x: Array, out: Array, axes: tuple[int, ...]) -> Array:
    is_empty = with_kept_axes(out, x.shape, axes) == -math.inf  # nothing has any weight, so nothing gets a gradient
    wide = where(is_empty, 0, widened(x))
    weights = exp(wide - stop_gradient(with_kept_axes(logsumexp(wide, axes), x.shape, axes)))
    weights = weights / reductions.sum(weights, axes, keepdims=True)  # undoes the rounding of a large logarithm
    return where(is_empty, 0, with_kept_axes(g, x.shape, axes) * weights)


@reduction(real_floating, _logsumexp_vjp)
def _logsumexp(x: Expr, row: Row) -> Expr:
    """The greatest terms are counted apart, so that their ones do not round the others away."""
    greatest = x.fold(MAX)
    ties = x.map(operator.eq, greatest, dtype=dtypes.bool_).to(x.dtype).fold(SUM)
    return greatest.map(_logarithm_of_sum, ties, x.map(_weight_if_less, greatest).fold(SUM))


def logsumexp(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))` over `axis`, without overflow."""
    return reduce_with(_logsumexp, x, axis, keepdims)


def _float_of(x: Array) -> DType:
    return floating(x._layout).result


def _squared_deviations_vjp(g: Array, x: Array, axes: tuple[int, ...]) -> Array:
    return 2 * with_kept_axes(g, x.shape, axes) * (x - reductions.mean(x, axes, g._layout.dtype, keepdims=True))


@reduction(floating, _squared_deviations_vjp)
def _squared_deviations(x: Expr, row: Row) -> Expr:
    """The sum of squared deviations from the mean."""
    deviation = x - x.fold(SUM) / row.length(x.dtype)
    return (deviation * deviation).fold(SUM)


def _with_dtype(x: ArrayLike, dtype: DTypeLike, caller: str) -> tuple[Array, DType | None]:
    """`x`, widened to a `dtype` that was asked for, and that dtype."""
    if dtype is None:
        return as_array(x), None
    x = as_array(x, wanted := dtypes.as_dtype(dtype))
    if not wanted.is_inexact:
        raise NotImplementedError(f"{caller}: dtype must be a floating type, got {wanted}")
    return astype(x, dtypes.promote(x._layout.dtype, wanted.compute), copy=False), wanted


def _lost_degrees(correction: float, ddof: float, caller: str) -> float:
    correction, ddof = watched((correction, ddof))
    if correction and ddof:
        raise ValueError(f"{caller}: give correction or ddof, not both")
    return correction or ddof


def _variance(x: Array, axis: Axes, ddof: float, keepdims: bool, caller: str) -> Array:
    """In float32 for half precision."""
    axes, dtype = some_axes(axis, x.ndim, caller), _float_of(x)
    if dtype.kind == "complex":
        first, second = (_variance(part, axes, ddof, keepdims, caller) for part in (real(x), imag(x)))
        return first + second
    total = reduce_with(_squared_deviations, x, axes, keepdims, dtype.compute)
    count = math.prod([x.shape[each] for each in axes])
    degrees_of_freedom = full((), count - ddof, dtype.compute, device=x.device)
    return total / maximum(degrees_of_freedom, 0)


def var(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    """The variance over `axis`, divided by the count less `correction`, which NumPy calls `ddof`."""
    x, wanted = _with_dtype(x, dtype, "var")
    variance = _variance(x, axis, _lost_degrees(correction, ddof, "var"), keepdims, "var")
    return astype(variance, wanted or _float_of(x).real, copy=False)


def std(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
) -> Array:
    """The square root of `var`. Its gradient is 0 where all elements are equal."""
    x, wanted = _with_dtype(x, dtype, "std")
    variance = _variance(x, axis, _lost_degrees(correction, ddof, "std"), keepdims, "std")
    return astype(_root(variance), wanted or _float_of(x).real, copy=False)


def ptp(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The range of the elements over `axis`, from peak to peak: the greatest less the least."""
    a = as_array(a)
    return reductions.max(a, axis, keepdims=keepdims) - reductions.min(a, axis, keepdims=keepdims)


def _root(variance: Array) -> Array:
    return sqrt(where(variance == 0, 0, variance))


def _nan_as(x: ArrayLike, value: float) -> Array:
    x = as_array(x)
    return where(x == x, x, value) if x._layout.dtype.is_inexact else x


def nansum(x: ArrayLike, /, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Array:
    """`sum` of the elements that are not NaN."""
    return reductions.sum(_nan_as(x, 0), axis, dtype, keepdims=keepdims)


def nanprod(x: ArrayLike, /, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Array:
    """`prod` of the elements that are not NaN."""
    return reductions.prod(_nan_as(x, 1), axis, dtype, keepdims=keepdims)


def nancumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    """`cumsum`, in which NaN counts as 0."""
    return cumsum(_nan_as(a, 0), axis, dtype)


def nancumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike = None) -> Array:
    """`cumprod`, in which NaN counts as 1."""
    return cumprod(_nan_as(a, 1), axis, dtype)


def _wide_nanmean(x: Array, axis: Axes, keepdims: bool) -> Array:
    return nansum(x, axis, _float_of(x).compute, keepdims=keepdims) / reductions.sum(x == x, axis, keepdims=keepdims)


def nanmean(x: ArrayLike, /, axis: Axes = None, dtype: DTypeLike = None, *, keepdims: bool = False) -> Array:
    """`mean` of the elements that are not NaN."""
    x, wanted = _with_dtype(x, dtype, "nanmean")
    return astype(_wide_nanmean(x, axis, keepdims), wanted or _float_of(x), copy=False)


def _wide_nanvar(x: Array, axis: Axes, ddof: float, keepdims: bool) -> Array:
    deviation = where(x == x, x - _wide_nanmean(x, axis, keepdims=True), 0)
    total = reductions.sum(real(deviation * conj(deviation)), axis, keepdims=keepdims)
    degrees_of_freedom = reductions.sum(x == x, axis, total._layout.dtype, keepdims=keepdims) - ddof
    return total / where(degrees_of_freedom > 0, degrees_of_freedom, math.nan)


def nanvar(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Array:
    """`var` of the elements that are not NaN."""
    x, wanted = _with_dtype(x, dtype, "nanvar")
    variance = _wide_nanvar(x, axis, _lost_degrees(correction, ddof, "nanvar"), keepdims)
    return astype(variance, wanted or _float_of(x).real, copy=False)


def nanstd(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    correction: float = 0,
) -> Array:
    """`std` of the elements that are not NaN."""
    x, wanted = _with_dtype(x, dtype, "nanstd")
    variance = _wide_nanvar(x, axis, _lost_degrees(correction, ddof, "nanstd"), keepdims)
    return astype(_root(variance), wanted or _float_of(x).real, copy=False)


def _nan_extreme(extreme: Callable[..., Array], worst: float, x: ArrayLike, axis: Axes, keepdims: bool) -> Array:
    x = as_array(x)
    found = extreme(_nan_as(x, worst), axis, keepdims=keepdims)
    return (
        where(reductions.any(x == x, axis, keepdims=keepdims), found, math.nan) if x._layout.dtype.is_inexact else found
    )


def nanmax(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`max` of the elements that are not NaN, or NaN if there are none."""
    return _nan_extreme(reductions.max, -math.inf, x, axis, keepdims)


def nanmin(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`min` of the elements that are not NaN, or NaN if there are none."""
    return _nan_extreme(reductions.min, math.inf, x, axis, keepdims)


def _nan_position(extreme: Array, x: ArrayLike, axis: int | None, keepdims: bool, caller: str) -> Array:
    return reductions.argmax(
        checked(extreme == x, extreme == extreme, f"{caller}: a slice holds nothing but NaN"), axis, keepdims=keepdims
    )


def nanargmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """`argmax` among the elements that are not NaN."""
    return _nan_position(nanmax(x, axis, keepdims=True), x, axis, keepdims, "nanargmax")


def nanargmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Array:
    """`argmin` among the elements that are not NaN."""
    return _nan_position(nanmin(x, axis, keepdims=True), x, axis, keepdims, "nanargmin")
