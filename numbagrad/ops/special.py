"""Error and gamma functions, of real numbers. Integers give the default float."""

from __future__ import annotations

import math

from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.elementwise import elementwise
from numbagrad.ops.rules import floating, without

__all__ = ["erf", "erfc"]

_REAL = without(floating, "complex")
_ERF_SLOPE = 2 / math.sqrt(math.pi)  # at 0


@elementwise(_REAL, lambda g, x: _through_erf(g, x))
def erf(x: Scalar) -> Scalar:
    """The error function."""
    return scalar.erf(x)


@elementwise(_REAL, lambda g, x: _through_erf(-g, x))
def erfc(x: Scalar) -> Scalar:
    """`1 - erf(x)`, accurate for large `x`."""
    return scalar.erfc(x)


@elementwise(_REAL, lambda g, x: _through_erf(g, x), lambda g, x, out: -2 * g * (x * out))
def _through_erf(gradient: Scalar, x: Scalar) -> Scalar:
    return gradient * (scalar.exp(-x * x) * _ERF_SLOPE)
