"""Powers of 2, cube roots, and powers in double precision."""

from __future__ import annotations

import math

from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operators import Precision
from numbagrad.kernels import scalar
from numbagrad.kernels.maths.elementary import LN2, in_double, multiply_add
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.scalar import Scalar
from numbagrad.kernels.values import make_complex
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import floating, real_floating
from numbagrad.ops.maths.arithmetic import pow, subtract
from numbagrad.ops.maths.comparisons import equal, isinf, where
from numbagrad.ops.maths.exponential import logaddexp_derivative
from numbagrad.ops.maths.floats import times_power_of_two
from numbagrad.ops.promoting import as_floats

__all__ = ["cbrt", "exp2", "float_power", "logaddexp2"]


@primitive
def _two_to_the(x: Scalar) -> Scalar:
    """The whole part of the exponent goes straight into the result's, so only a small rest meets a rounded log(2)."""
    whole = scalar.select(abs(x.real) < math.inf, scalar.rint(x.real), 0)
    rest = (x.real - whole) * LN2
    if x.dtype.kind != "complex":
        return times_power_of_two(scalar.exp(rest), whole)
    near_one = scalar.exp(make_complex(rest, x.imag * LN2))
    return make_complex(times_power_of_two(near_one.real, whole), times_power_of_two(near_one.imag, whole))


@pointwise(floating, lambda g, out: g * (out * LN2), precision=Precision.SINGLE)
def exp2(x: Scalar) -> Scalar:
    """`2 ** x`, which is exact for whole numbers."""
    return _two_to_the(x)


@primitive
def _log2_of_sum(a: Scalar, b: Scalar) -> Scalar:
    def of_wide(a: Scalar, b: Scalar) -> Scalar:
        excess = scalar.log1p(_two_to_the(-abs(a - b))) * (1 / LN2)
        return scalar.select(a == b, a + 1, scalar.maximum(a, b) + excess)

    return in_double(of_wide, a, b)


def _share(x: Array, other: ArrayLike) -> Array:
    """`2 ** x / (2 ** x + 2 ** other)`."""
    (x, other), _ = as_floats(x, other)
    return logaddexp_derivative(where(isinf(x) & equal(x, other), 0, subtract(x, other)) * LN2, 0)


@pointwise(real_floating, lambda g, x1, x2: g * _share(x1, x2), lambda g, x1, x2: g * _share(x2, x1))
def logaddexp2(x1: Scalar, x2: Scalar) -> Scalar:
    """`log2(2 ** x1 + 2 ** x2)`, without overflow."""
    return _log2_of_sum(x1, x2)


@primitive
def _cube_root(x: Scalar) -> Scalar:
    """A rough root, and a step of Newton's method."""
    size = abs(x)
    root = scalar.exp(scalar.log(size) * (1 / 3))
    root = root - multiply_add(root, root, -(size / root)) / (3 * root)
    return scalar.select((size > 0) & (size < math.inf), scalar.copysign(root, x), x)


@pointwise(real_floating, lambda g, out: g / (3 * out) / out)
def cbrt(x: Scalar) -> Scalar:
    """The real cube root, which has the sign of `x`."""
    return _cube_root(x)


def float_power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2` in float64, or complex128, whatever the precision of the operands."""
    return pow(*as_floats(x1, x2, in_double=True)[0])
