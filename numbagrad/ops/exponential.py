"""Exponentials, logarithms and roots. Integers give the default float."""

from __future__ import annotations

from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.elementwise import elementwise
from numbagrad.ops.rules import floating

__all__ = ["exp", "expm1", "log", "log1p", "sqrt", "tanh"]


@elementwise(floating, lambda g, out: g * out)
def exp(x: Scalar) -> Scalar:
    """`e ** x`."""
    return scalar.exp(x)


@elementwise(floating, lambda g, x: g / x)
def log(x: Scalar) -> Scalar:
    """The natural logarithm."""
    return scalar.log(x)


@elementwise(floating, lambda g, x: g * exp(x))
def expm1(x: Scalar) -> Scalar:
    """`exp(x) - 1`, accurate near 0."""
    return scalar.expm1(x)


@elementwise(floating, lambda g, x: g / (x + 1))
def log1p(x: Scalar) -> Scalar:
    """`log(1 + x)`, accurate near 0."""
    return scalar.log1p(x)


@elementwise(floating, lambda g, out: g / (2 * out))
def sqrt(x: Scalar) -> Scalar:
    """The square root."""
    return scalar.sqrt(x)


@elementwise(floating, lambda g, out: _through_tanh(g, out))
def tanh(x: Scalar) -> Scalar:
    """The hyperbolic tangent."""
    return scalar.tanh(x)


@elementwise(floating, lambda g, y: _through_tanh(g, y), lambda g, gradient, y: -2 * g * gradient * y)
def _through_tanh(gradient: Scalar, y: Scalar) -> Scalar:
    return gradient * (1 - y * y)
