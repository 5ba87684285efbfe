"""Exponentials, logarithms and roots. Integers give the default float."""

from __future__ import annotations

import math

from numbagrad.core.operators import Precision
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import floating, real_floating

__all__ = ["exp", "expm1", "log", "log1p", "log2", "log10", "logaddexp", "reciprocal", "sqrt"]


@pointwise(floating, lambda g, out: g * out, precision=Precision.SINGLE)
def exp(x: Scalar) -> Scalar:
    """`e ** x`."""
    return scalar.exp(x)


@pointwise(floating, lambda g, x: g / x, precision=Precision.SINGLE)
def log(x: Scalar) -> Scalar:
    """The natural logarithm."""
    return scalar.log(x)


@pointwise(floating, lambda g, x: g * exp(x), precision=Precision.SINGLE)
def expm1(x: Scalar) -> Scalar:
    """`exp(x) - 1`, accurate near 0."""
    return scalar.expm1(x)


@pointwise(floating, lambda g, x: g / (x + 1), precision=Precision.SINGLE)
def log1p(x: Scalar) -> Scalar:
    """`log(1 + x)`, accurate near 0."""
    return scalar.log1p(x)


@pointwise(floating, lambda g, x: g * math.log2(math.e) / x)
def log2(x: Scalar) -> Scalar:
    """The logarithm to base 2."""
    return scalar.log2(x)


@pointwise(floating, lambda g, x: g * math.log10(math.e) / x)
def log10(x: Scalar) -> Scalar:
    """The logarithm to base 10."""
    return scalar.log10(x)


@pointwise(
    real_floating,
    lambda g, x1, x2: g * logaddexp_derivative(x1, x2),
    lambda g, x1, x2: g * logaddexp_derivative(x2, x1),
)
def logaddexp(x1: Scalar, x2: Scalar) -> Scalar:
    """`log(exp(x1) + exp(x2))`, without overflow. Equal infinities share the gradient."""
    return scalar.logaddexp(x1, x2)


@pointwise(
    real_floating,
    lambda g, x, other, out: g * out * logaddexp_derivative(other, x),
    lambda g, x, other, out: -g * out * logaddexp_derivative(other, x),
)
def logaddexp_derivative(x: Scalar, other: Scalar) -> Scalar:
    """`exp(x) / (exp(x) + exp(other))`."""
    ratio = scalar.select(x == other, 1, scalar.exp(-scalar.absolute(x - other)))
    return scalar.select(x < other, ratio, 1) / (1 + ratio)


@pointwise(floating, lambda g, out: g / (2 * out))
def sqrt(x: Scalar) -> Scalar:
    """The square root."""
    return scalar.sqrt(x)


@pointwise(floating, lambda g, out: -g * out * out)
def reciprocal(x: Scalar) -> Scalar:
    """`1 / x`."""
    return 1 / x
