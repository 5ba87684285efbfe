"""Arithmetic."""

from __future__ import annotations

from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operators import Precision
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.casting import astype
from numbagrad.ops.complex_parts import imag
from numbagrad.ops.creation import asarray
from numbagrad.ops.declaring.elementwise import Requirement, is_not_negative, pointwise
from numbagrad.ops.declaring.rules import floating, magnitude, numeric, promoted, real_floating, without
from numbagrad.ops.maths.comparisons import equal, where
from numbagrad.ops.maths.exponential import log
from numbagrad.ops.promoting import as_floats, require_real

__all__ = [
    "abs",
    "add",
    "conj",
    "divide",
    "fabs",
    "floor_divide",
    "fmax",
    "fmin",
    "heaviside",
    "maximum",
    "minimum",
    "multiply",
    "negative",
    "positive",
    "pow",
    "remainder",
    "sign",
    "square",
    "subtract",
]


@pointwise(promoted, lambda g: g, lambda g: g)
def add(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 + x2`."""
    return x1 + x2


@pointwise(without(promoted, "bool", hint="use logical_xor"), lambda g: g, lambda g: -g)
def subtract(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 - x2`."""
    return x1 - x2


@pointwise(promoted, lambda g, x2: g * x2, lambda g, x1: g * x1)
def multiply(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 * x2`."""
    return x1 * x2


@pointwise(floating, lambda g, x2: g / x2, lambda g, x2, out: -g * (out / x2))
def divide(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 / x2`. Integers give the default float."""
    return x1 / x2


@pointwise(without(numeric, "complex"))
def floor_divide(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 // x2`. An integer divided by 0 gives 0."""
    return scalar.floor_divide(x1, x2)


@pointwise(without(numeric, "complex"), lambda g: g, lambda g, x1, x2: -g * floor_divide(x1, x2))
def remainder(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 % x2`, which has the sign of `x2`."""
    return scalar.remainder(x1, x2)


def _base(g: Array, x1: ArrayLike) -> Array:
    """In the gradient's dtype. A real one is conjugated as a complex one has been: it may lie on the branch cut."""
    base = asarray(x1, g._layout.dtype.compute, device=g.device)
    was_complex = x1._layout.dtype.kind == "complex" if isinstance(x1, Array) else isinstance(x1, complex)
    return conj(base) if base._layout.dtype.kind == "complex" and not was_complex else base


def _pow_base_vjp(g: Array, x1: Array, x2: ArrayLike) -> Array:
    if type(x2) is int or type(x2) is float:  # the usual case, in fewer kernels
        return g * (x2 * pow(x1, x2 - 1 if x2 else 0))
    x1, x2 = _base(g, x1), asarray(x2, g._layout.dtype.compute, device=g.device)
    return g * (x2 * pow(x1, where((x2 == 0) & (x1 == 0), 1, x2 - 1)))  # at 0 ** 0 the derivative is 0, not 0 * inf


def _pow_exponent_vjp(g: Array, x1: ArrayLike, out: Array) -> Array:
    base = _base(g, x1)
    return g * (out * log(where(base == 0, 1, base)))


@pointwise(
    numeric,
    _pow_base_vjp,
    _pow_exponent_vjp,
    requires=Requirement(is_not_negative, "integers to negative integer powers are not allowed, got {}"),
    precision=Precision.SINGLE,
)
def pow(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 ** x2`."""
    return scalar.power(x1, x2)


@pointwise(numeric, lambda g, x: g * (2 * x))
def square(x: Scalar) -> Scalar:
    """`x * x`."""
    return x * x


@pointwise(without(promoted, "bool", hint="use logical_not"), lambda g: -g)
def negative(x: Scalar) -> Scalar:
    """`-x`."""
    return -x


@pointwise(without(promoted, "bool"), lambda g: g)
def positive(x: Scalar) -> Scalar:
    """`+x`: a copy."""
    return x


@pointwise(magnitude, lambda g, x: g * sign(x), holomorphic=False)
def abs(x: Scalar) -> Scalar:
    """The absolute value. Its derivative at 0 is 0."""
    return scalar.absolute(x)


def fabs(x: ArrayLike, /) -> Array:
    """The absolute value of a real number, as a float."""
    (x,), dtype = as_floats(x)
    require_real(dtype, "fabs")
    return astype(abs(x), dtype, copy=False)


@pointwise(real_floating, None, lambda g, x1: where(equal(x1, 0), g, 0))
def heaviside(x1: Scalar, x2: Scalar) -> Scalar:
    """The step function: 0 where `x1` is negative, 1 where it is positive, and `x2` where it is 0."""
    return scalar.select(x1 == 0, x2, scalar.select(x1 < 0, 0, scalar.sign(x1)))


def _sign_vjp(g: Array, x: Array, out: Array) -> Array | None:
    if x._layout.dtype.kind != "complex":
        return None
    return 1j * out * (imag(conj(out) * g) / where(x == 0, 1, abs(x)))  # only the phase of x matters


@pointwise(without(promoted, "bool"), _sign_vjp, holomorphic=False)
def sign(x: Scalar) -> Scalar:
    """-1, 0 or 1; for a complex number `x / abs(x)`."""
    return scalar.sign(x)


def _extremum_gradient(g: Array, x: Array, other: ArrayLike, out: Array) -> Array:
    """The gradient goes to the operand that was chosen, or half to each."""
    return where((x == out) | (x != x), where(x == other, g * 0.5, g), 0)


_EXTREMUM_VJPS = (
    lambda g, x1, x2, out: _extremum_gradient(g, x1, x2, out),
    lambda g, x1, x2, out: _extremum_gradient(g, x2, x1, out),
)


@pointwise(promoted, *_EXTREMUM_VJPS, holomorphic=False)
def maximum(x1: Scalar, x2: Scalar) -> Scalar:
    """The greater of the two, or NaN if either is."""
    return scalar.maximum(x1, x2)


@pointwise(promoted, *_EXTREMUM_VJPS, holomorphic=False)
def minimum(x1: Scalar, x2: Scalar) -> Scalar:
    """The lesser of the two, or NaN if either is."""
    return scalar.minimum(x1, x2)


_NUMBER_VJPS = (
    lambda g, x1, x2, out: where(x1 == x1, _extremum_gradient(g, x1, x2, out), 0),
    lambda g, x1, x2, out: where(x2 == x2, _extremum_gradient(g, x2, x1, out), 0),
)


@pointwise(promoted, *_NUMBER_VJPS, holomorphic=False)
def fmax(x1: Scalar, x2: Scalar) -> Scalar:
    """The greater of the two, or if one is NaN, the other."""
    return scalar.select((x2 > x1) | (x1 != x1), x2, x1)


@pointwise(promoted, *_NUMBER_VJPS, holomorphic=False)
def fmin(x1: Scalar, x2: Scalar) -> Scalar:
    """The lesser of the two, or if one is NaN, the other."""
    return scalar.select((x2 < x1) | (x1 != x1), x2, x1)


@pointwise(promoted, lambda g: conj(g))
def conj(x: Scalar) -> Scalar:
    """The complex conjugate."""
    return scalar.conjugate(x)
