"""Circular and hyperbolic functions. Angles are in radians, and integers give the default float.

The derivatives of the inverse functions are operators of their own, so that half precision is squared in float32.
"""

from __future__ import annotations

from numbagrad.base import dtypes
from numbagrad.base.layout import Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import Signature, floating, real_floating
from numbagrad.ops.declaring.variants import InOperandDtype
from numbagrad.ops.maths.arithmetic import divide
from numbagrad.ops.maths.comparisons import where

__all__ = [
    "acos",
    "acosh",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "hypot",
    "sin",
    "sinh",
    "tan",
    "tanh",
]


def _angle(x: Layout) -> Signature:
    """A large integer that is rounded to float32 becomes another angle altogether."""
    signature = floating(x)
    return signature._replace(operands=(dtypes.float64,)) if x.dtype.is_integer else signature


@pointwise(_angle, lambda g, x: g * cos(x), kind=InOperandDtype)
def sin(x: Scalar) -> Scalar:
    """The sine of an angle in radians."""
    return scalar.sin(x)


@pointwise(_angle, lambda g, x: -g * sin(x), kind=InOperandDtype)
def cos(x: Scalar) -> Scalar:
    """The cosine of an angle in radians."""
    return scalar.cos(x)


@pointwise(_angle, lambda g, out: g + g * out * out, kind=InOperandDtype)
def tan(x: Scalar) -> Scalar:
    """The tangent of an angle in radians."""
    return scalar.tan(x)


@pointwise(floating, lambda g, x: g * _asin_derivative(x))
def asin(x: Scalar) -> Scalar:
    """The inverse sine, from -pi/2 to pi/2."""
    return scalar.asin(x)


@pointwise(floating, lambda g, x: -g * _asin_derivative(x))
def acos(x: Scalar) -> Scalar:
    """The inverse cosine, from 0 to pi."""
    return scalar.acos(x)


@pointwise(floating, lambda g, x, out: g * (x * out) * out * out)
def _asin_derivative(x: Scalar) -> Scalar:
    return 1 / scalar.sqrt((1 - x) * (1 + x))


@pointwise(floating, lambda g, x: g * _atan_derivative(x))
def atan(x: Scalar) -> Scalar:
    """The inverse tangent, from -pi/2 to pi/2."""
    return scalar.atan(x)


@pointwise(floating, lambda g, x, out: -2 * g * (x * out) * out)
def _atan_derivative(x: Scalar) -> Scalar:
    return 1 / (1 + x * x)


def _per_length(x: ArrayLike, length: Array) -> Array:
    """`x / length`, where a length of 0 leaves the 0 that `x` then is."""
    return divide(x, where(length == 0, 1, length))


def _atan2_gradient(g: Array, side: ArrayLike, length: Array) -> Array:
    return g * _per_length(_per_length(side, length), length)


@pointwise(
    real_floating,
    lambda g, x1, x2: _atan2_gradient(g, x2, hypot(x1, x2)),
    lambda g, x1, x2: _atan2_gradient(-g, x1, hypot(x1, x2)),
)
def atan2(x1: Scalar, x2: Scalar) -> Scalar:
    """The angle of the point `(x2, x1)`, from -pi to pi. Its derivatives at the origin are 0."""
    return scalar.atan2(x1, x2)


@pointwise(real_floating, lambda g, x1, out: g * _per_length(x1, out), lambda g, x2, out: g * _per_length(x2, out))
def hypot(x1: Scalar, x2: Scalar) -> Scalar:
    """`sqrt(x1**2 + x2**2)`, without overflow. Its derivatives at the origin are 0."""
    return scalar.hypot(x1, x2)


@pointwise(floating, lambda g, x: g * cosh(x))
def sinh(x: Scalar) -> Scalar:
    """The hyperbolic sine."""
    return scalar.sinh(x)


@pointwise(floating, lambda g, x: g * sinh(x))
def cosh(x: Scalar) -> Scalar:
    """The hyperbolic cosine."""
    return scalar.cosh(x)


@pointwise(floating, lambda g, out: _tanh_backward(g, out))
def tanh(x: Scalar) -> Scalar:
    """The hyperbolic tangent."""
    return scalar.tanh(x)


@pointwise(floating, lambda g, y: _tanh_backward(g, y), lambda g, gradient, y: -2 * g * gradient * y)
def _tanh_backward(gradient: Scalar, y: Scalar) -> Scalar:
    return gradient * (1 - y * y)


@pointwise(floating, lambda g, x: g * _asinh_derivative(x))
def asinh(x: Scalar) -> Scalar:
    """The inverse hyperbolic sine."""
    return scalar.asinh(x)


@pointwise(floating, lambda g, x, out: -g * (x * out) * out * out)
def _asinh_derivative(x: Scalar) -> Scalar:
    return 1 / scalar.sqrt(1 + x * x)


@pointwise(floating, lambda g, x: g * _acosh_derivative(x))
def acosh(x: Scalar) -> Scalar:
    """The inverse hyperbolic cosine."""
    return scalar.acosh(x)


@pointwise(floating, lambda g, x, out: -g * (x * out) * out * out)
def _acosh_derivative(x: Scalar) -> Scalar:
    return 1 / (scalar.sqrt(x - 1) * scalar.sqrt(x + 1))  # one root would take the wrong branch left of 0


@pointwise(floating, lambda g, x: g * _atanh_derivative(x))
def atanh(x: Scalar) -> Scalar:
    """The inverse hyperbolic tangent."""
    return scalar.atanh(x)


@pointwise(floating, lambda g, x, out: 2 * g * (x * out) * out)
def _atanh_derivative(x: Scalar) -> Scalar:
    return 1 / ((1 - x) * (1 + x))


# NumPy's names
arcsin, arccos, arctan, arctan2 = asin, acos, atan, atan2
arcsinh, arccosh, arctanh = asinh, acosh, atanh
