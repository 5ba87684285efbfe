"""Whether two arrays are equal, or nearly so."""

from __future__ import annotations

from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.ops import reductions
from numbagrad.ops.casting import stop_gradient
from numbagrad.ops.declaring.axes import broadcast
from numbagrad.ops.maths.comparisons import isfinite, isnan
from numbagrad.ops.promoting import as_arrays, as_floats

__all__ = ["allclose", "array_equal", "array_equiv", "isclose"]


def _compared(a: ArrayLike, b: ArrayLike) -> list[Array]:
    """The answer is no float, so there is no reason to round Python's floats to the default dtype."""
    return [stop_gradient(x) for x in as_arrays(a, b, floats=dtypes.float64)]


def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`, for each pair of elements.

    An infinity is close only to itself, and NaN to nothing, or with `equal_nan` to NaN.
    """
    pair = _compared(a, b)
    (a, b), _ = as_floats(*pair, in_double=not any(x._layout.dtype.is_inexact for x in pair))
    is_close = ((abs(a - b) <= abs(b) * rtol + atol) & isfinite(b)) | (a == b)
    return is_close | (isnan(a) & isnan(b)) if equal_nan else is_close


def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether `isclose` holds for all elements, as a Python bool. In compiled code, use `isclose(a, b).all()`."""
    return bool(reductions.all(isclose(a, b, rtol, atol, equal_nan)))


def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> bool:
    """Whether the shapes and all elements are equal, as a Python bool. With `equal_nan`, NaN equals NaN."""
    a1, a2 = _compared(a1, a2)
    if a1.shape != a2.shape:
        return False
    return bool(reductions.all((a1 == a2) | (isnan(a1) & isnan(a2)) if equal_nan else a1 == a2))


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> bool:
    """Whether the arrays broadcast together and all elements are then equal, as a Python bool."""
    a1, a2 = _compared(a1, a2)
    try:
        broadcast(a1.shape, a2.shape)
    except ValueError:
        return False
    return bool(reductions.all(a1 == a2))
