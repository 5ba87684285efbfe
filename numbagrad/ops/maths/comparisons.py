"""Comparisons, and choosing by them."""

from __future__ import annotations

from typing import overload

from numbagrad.core.arrays import Array, ArrayLike, alias
from numbagrad.core.operands import as_array
from numbagrad.core.weak_arrays import WeakArray, is_weak, weak_dtype
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.creation import asarray
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import comparison, predicate, selection

__all__ = [
    "equal",
    "greater",
    "greater_equal",
    "isfinite",
    "isinf",
    "isnan",
    "less",
    "less_equal",
    "not_equal",
    "where",
]


@pointwise(comparison)
def equal(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 == x2`."""
    return x1 == x2


@pointwise(comparison)
def not_equal(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 != x2`."""
    return x1 != x2


@pointwise(comparison)
def less(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 < x2`."""
    return x1 < x2


@pointwise(comparison)
def less_equal(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 <= x2`."""
    return x1 <= x2


@pointwise(comparison)
def greater(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 > x2`."""
    return x1 > x2


@pointwise(comparison)
def greater_equal(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 >= x2`."""
    return x1 >= x2


@pointwise(predicate)
def isnan(x: Scalar) -> Scalar:
    """Whether `x`, or a part of it, is NaN."""
    return x != x


@pointwise(predicate)
def isinf(x: Scalar) -> Scalar:
    """Whether `x`, or a part of it, is infinite."""
    return scalar.is_infinite(x)


@pointwise(predicate)
def isfinite(x: Scalar) -> Scalar:
    """Whether `x` is neither infinite nor NaN."""
    return (x == x) & ~scalar.is_infinite(x)


@pointwise(selection, None, lambda g, condition: _where(condition, g, 0), lambda g, condition: _where(condition, 0, g))
def _where(condition: Scalar, x1: Scalar, x2: Scalar) -> Scalar:
    return scalar.select(condition, x1, x2)


@overload
def where(condition: ArrayLike, /) -> tuple[Array, ...]: ...
@overload
def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Array: ...
def where(condition: ArrayLike, x1: ArrayLike = None, x2: ArrayLike = None, /) -> Array | tuple[Array, ...]:
    """`x1` where `condition` is true, else `x2`. With neither, `nonzero(condition)`."""
    is_of_numbers = WeakArray in (type(condition), type(x1), type(x2)) and is_weak(x1) and is_weak(x2)
    if is_of_numbers and not as_array(condition).ndim:
        return alias(_where(condition, *(asarray(x, weak_dtype(x1, x2)) for x in (x1, x2))), WeakArray)
    return as_array(condition).nonzero() if x1 is None and x2 is None else _where(condition, x1, x2)
