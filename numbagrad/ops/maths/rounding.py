"""Rounding, clipping, and the parts of floating-point numbers."""

from __future__ import annotations

import math
import operator

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Layout, WeakLayout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array, operand
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.declaring.rules import (
    Signature,
    common_dtype,
    ordered,
    predicate,
    promoted,
    real_floating,
    without,
)
from numbagrad.ops.declaring.variants import InOperandDtype, Parametric
from numbagrad.ops.maths.arithmetic import sign
from numbagrad.ops.maths.comparisons import where

__all__ = ["ceil", "clip", "copysign", "floor", "nextafter", "rint", "round", "signbit", "trunc"]


@pointwise(ordered)
def floor(x: Scalar) -> Scalar:
    """The greatest whole number that is not above `x`, in the dtype of `x`."""
    return scalar.floor(x)


@pointwise(ordered)
def ceil(x: Scalar) -> Scalar:
    """The least whole number that is not below `x`, in the dtype of `x`."""
    return scalar.ceil(x)


@pointwise(ordered)
def trunc(x: Scalar) -> Scalar:
    """`x` without its fraction, in the dtype of `x`."""
    return scalar.trunc(x)


@pointwise(promoted)
def rint(x: Scalar) -> Scalar:
    """The nearest whole number, in the dtype of `x`. Ties go to the even one."""
    return scalar.rint(x)


_round = Parametric("round", scalar.round_to, promoted, "decimals", None)


def round(x: ArrayLike, /, decimals: int = 0) -> Array:
    """The nearest multiple of `10 ** -decimals`, in the dtype of `x`. Ties go to the even one.

    As in NumPy, a float is scaled, rounded and scaled back, so a near tie may go either way.
    """
    if not hasattr(decimals, "__index__"):
        raise TypeError(f"round: decimals must be an integer, got {decimals!r}")
    return _round(operand(x), parameters=(operator.index(watched(decimals)),))


@pointwise(without(predicate, "complex"))
def signbit(x: Scalar) -> Scalar:
    """Whether the sign bit is set, as it is in -0.0."""
    return scalar.signbit(x)


@pointwise(real_floating, lambda g, x1, out: g * (sign(x1) * sign(out)), None)
def copysign(x1: Scalar, x2: Scalar) -> Scalar:
    """The magnitude of `x1` with the sign of `x2`. Integers give the default float."""
    return scalar.copysign(x1, x2)


def _as_stored(*layouts: Layout) -> Signature:
    """Half precision is not widened."""
    dtype = real_floating(*layouts).result
    return Signature((dtype,) * len(layouts), dtype)


@pointwise(_as_stored, lambda g: g, None, kind=InOperandDtype)
def nextafter(x1: Scalar, x2: Scalar) -> Scalar:
    """The neighbour of `x1` in the direction of `x2`, among the numbers of the result's dtype."""
    return scalar.nextafter(x1, x2)


def _bound_dtype(bound: Layout, dtype: DType) -> DType:
    """Where an integer could wrap on its way to `dtype`, it keeps its own, and the body saturates it."""
    kind = common_dtype(bound).kind
    if kind == "complex" or (kind == "float" and not dtype.is_inexact) or (dtype.kind == "bool" and kind != "bool"):
        raise TypeError(f"the result keeps the dtype {dtype}, which cannot hold such a bound; convert with astype")
    if isinstance(bound, WeakLayout) and bound.is_huge_integer:
        return dtype
    return bound.dtype if dtype.is_integer and bound.dtype.is_integer else dtype


def _bounded(x: Layout, *bounds: Layout) -> Signature:
    dtype = ordered(x).result
    return Signature((dtype, *(_bound_dtype(bound, dtype) for bound in bounds)), dtype)


def _bounds_compared(x: Layout, *bounds: Layout) -> Signature:
    return _bounded(x, *bounds)._replace(result=dtypes.bool_)


@pointwise(
    _bounded,
    lambda g, x, low, high: where(_is_within_bounds(x, low, high), g, 0),
    lambda g, x, low, high: where(_is_clipped_to_min(x, low, high), g, 0),
    lambda g, x, low, high: where(_is_clipped_to_max(x, low, high), g, 0),
)
def _clip(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return scalar.clip(x, low, high)


@pointwise(_bounds_compared)
def _is_within_bounds(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return ~((x < low) | (x > high))


@pointwise(_bounds_compared)
def _is_clipped_to_min(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return (x < low) & (low <= high)


@pointwise(_bounds_compared)
def _is_clipped_to_max(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    return scalar.maximum(x, low) > high


def clip(
    x: ArrayLike,
    /,
    min: ArrayLike | None = None,
    max: ArrayLike | None = None,
    *,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
) -> Array:
    """`minimum(maximum(x, min), max)`, in the dtype of `x`.

    An element that equals a bound keeps its gradient. The bounds of an integer array must be integers.
    `a_min` and `a_max` are NumPy's older names for them.
    """
    if a_min is not None or a_max is not None:
        if (min is not None and a_min is not None) or (max is not None and a_max is not None):
            raise ValueError("clip: a bound is given under both of its names")
        min, max = min if a_min is None else a_min, max if a_max is None else a_max
    x = as_array(x)
    dtype = x._layout.dtype
    least, greatest = (-math.inf, math.inf) if dtype.is_inexact else dtype.bounds if dtype.is_integer else (False, True)
    return _clip(x, least if min is None else min, greatest if max is None else max)
