"""Error and gamma functions, of real numbers. Integers give the default float."""

from __future__ import annotations

import math

from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import real_floating
from numbagrad.ops.declaring.variants import Parametric

__all__ = ["digamma", "erf", "erfc", "erfinv", "lgamma"]

_ERF_DERIVATIVE_AT_ZERO = 2 / math.sqrt(math.pi)


@pointwise(real_floating, lambda g, x: _erf_backward(g, x))
def erf(x: Scalar) -> Scalar:
    """The error function."""
    return scalar.erf(x)


@pointwise(real_floating, lambda g, x: _erf_backward(-g, x))
def erfc(x: Scalar) -> Scalar:
    """`1 - erf(x)`, accurate for large `x`."""
    return scalar.erfc(x)


@pointwise(real_floating, lambda g, x: _erf_backward(g, x), lambda g, x, out: -2 * g * (x * out))
def _erf_backward(gradient: Scalar, x: Scalar) -> Scalar:
    return gradient * (scalar.exp(-x * x) * _ERF_DERIVATIVE_AT_ZERO)


@pointwise(real_floating, lambda g, out: _erfinv_backward(g, out))
def erfinv(x: Scalar) -> Scalar:
    """The inverse of `erf`: infinite at -1 and 1, and NaN beyond."""
    return scalar.erfinv(x)


@pointwise(real_floating, lambda g, y: _erfinv_backward(g, y), lambda g, y, out: 2 * g * (y * out))
def _erfinv_backward(gradient: Scalar, y: Scalar) -> Scalar:
    return gradient * (scalar.exp(y * y) * (1 / _ERF_DERIVATIVE_AT_ZERO))


@pointwise(real_floating, lambda g, x: g * digamma(x))
def lgamma(x: Scalar) -> Scalar:
    """The logarithm of the absolute value of the gamma function."""
    return scalar.lgamma(x)


@pointwise(real_floating, lambda g, x: g * _polygamma(x, parameters=(1,)))
def digamma(x: Scalar) -> Scalar:
    """The derivative of `lgamma`. It is NaN at the negative integers."""
    return scalar.digamma(x)


_polygamma: Parametric = Parametric(
    "polygamma",
    scalar.polygamma,
    real_floating,
    "order",
    lambda g, x, order: g * _polygamma(x, parameters=(order + 1,)),
)
