"""Error and gamma functions, of real numbers. Integers give the default float."""

from __future__ import annotations

import math

from numbagrad.base.dtypes import float64
from numbagrad.base.layout import Layout
from numbagrad.kernels import scalar
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.scalar import Scalar
from numbagrad.kernels.values import library
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import Signature, real_floating
from numbagrad.ops.declaring.variants import InOperandDtype, Parametric

__all__ = ["digamma", "erf", "erfc", "erfinv", "lgamma"]

_ERF_DERIVATIVE_AT_ZERO = 2 / math.sqrt(math.pi)


def in_float64(*layouts: Layout) -> Signature:
    """The rule `real_floating`, for an `InOperandDtype` whose body is written for float64 alone."""
    return Signature((float64,) * len(layouts), real_floating(*layouts).result)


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


@primitive
def _tgamma(x: Scalar) -> Scalar:
    return library("tgamma", x)


@pointwise(in_float64, lambda g, x, out: g * (out * digamma(x)), kind=InOperandDtype)
def gamma_function(x: Scalar) -> Scalar:
    return _tgamma(x)


@pointwise(real_floating, lambda g, x: g * digamma(x))
def lgamma(x: Scalar) -> Scalar:
    """The logarithm of the absolute value of the gamma function."""
    return scalar.lgamma(x)


@pointwise(real_floating, lambda g, x: g * polygamma(x, parameters=(1,)))
def digamma(x: Scalar) -> Scalar:
    """The derivative of `lgamma`. It is NaN at the negative integers."""
    return scalar.digamma(x)


polygamma: Parametric = Parametric(
    "polygamma",
    scalar.polygamma,
    real_floating,
    "order",
    lambda g, x, order: g * polygamma(x, parameters=(order + 1,)),
)
