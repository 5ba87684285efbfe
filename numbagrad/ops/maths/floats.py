"""How floats are made: their exponents, their spacing, and their values that are not finite."""

from __future__ import annotations

import math

from numbagrad.base import dtypes
from numbagrad.base.layout import Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.kernels import scalar
from numbagrad.kernels.maths.elementary import FORMATS, power_of_two
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.scalar import Scalar
from numbagrad.kernels.values import aligned
from numbagrad.ops import casting
from numbagrad.ops.complex_parts import imag, real
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import Signature, common_dtype, floating, real_floating
from numbagrad.ops.inspection import finfo
from numbagrad.ops.maths.comparisons import isnan, where
from numbagrad.ops.maths.rounding import nextafter
from numbagrad.ops.promoting import require_real

__all__ = ["frexp", "isneginf", "isposinf", "ldexp", "nan_to_num", "spacing"]


@primitive
def times_power_of_two(x: Scalar, exponent: Scalar) -> Scalar:
    """`exponent` is a whole number of the same dtype. It takes three factors to span twice the range of floats."""
    x, exponent = aligned(x, exponent)
    spec = FORMATS[x.dtype]
    least, greatest = 1 - spec.bias, spec.bias

    def factor(step: Scalar) -> Scalar:
        return power_of_two(step.cast(dtypes.int32).cast(spec.bits), x.dtype)

    for _ in range(2):  # a step down stops short of the subnormal numbers, so that only the last product rounds
        down = scalar.select(exponent < least, least + spec.mantissa + 1, exponent * 0)
        step = scalar.select(exponent > greatest, greatest, down)
        x, exponent = x * factor(step), exponent - step
    return x * factor(scalar.minimum(scalar.maximum(exponent, least), greatest))


def _scaled(x: Layout, exponent: Layout) -> Signature:
    if common_dtype(exponent).is_inexact:
        raise TypeError("the exponent must be an integer")
    (dtype,), result = real_floating(x)
    return Signature((dtype, dtype), result)


@pointwise(_scaled, lambda g, x2: ldexp(g, x2), None)
def ldexp(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 * 2 ** x2` for integers `x2`, even where the power alone would overflow. It undoes `frexp`."""
    return times_power_of_two(x1, x2)


@primitive
def _exponent_bits(x: Scalar) -> Scalar:
    spec, size = FORMATS[x.dtype], abs(x)
    is_subnormal = size < 2.0 ** (1 - spec.bias)
    bits = scalar.select(is_subnormal, size * 2.0**spec.mantissa, size).view(spec.bits)
    exponent = (bits >> spec.mantissa).cast(dtypes.int32) - (spec.bias - 1)
    return scalar.select(
        (size > 0) & (size < math.inf), scalar.select(is_subnormal, exponent - spec.mantissa, exponent), 0
    )


@pointwise(lambda x: real_floating(x)._replace(result=dtypes.int32))
def _frexp(x: Scalar) -> Scalar:
    return _exponent_bits(x)


def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """A mantissa, of a magnitude from 0.5 up to 1, and an int32 exponent, with `mantissa * 2 ** exponent == x`."""
    exponent = _frexp(x := as_array(x))
    return ldexp(x, -exponent), exponent


def _as_real(x: ArrayLike, caller: str) -> Array:
    x = as_array(x)
    require_real(x._layout.dtype, caller)
    return x


def spacing(x: ArrayLike, /) -> Array:
    """The step from `x` to the next float away from 0. `spacing(1.0)` is the epsilon of the default float."""
    x = casting.stop_gradient(_as_real(x, "spacing"))
    x = casting.astype(x, floating(x._layout).result, copy=False)
    return where(x < 0, nextafter(x, -math.inf), nextafter(x, math.inf)) - x


def isposinf(x: ArrayLike) -> Array:
    """Whether `x` is positive infinity."""
    return _as_real(x, "isposinf") == math.inf


def isneginf(x: ArrayLike) -> Array:
    """Whether `x` is negative infinity."""
    return _as_real(x, "isneginf") == -math.inf


def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """`x` with `nan` for NaN, and `posinf` and `neginf`, by default the extremes of its dtype, for infinities.

    Without `copy`, it changes `x` itself. The elements that are replaced get no gradient.
    """
    x = as_array(x)
    dtype = x._layout.dtype

    def finite(part: Array) -> Array:
        greatest = finfo(dtype).max
        values = where(part == math.inf, greatest if posinf is None else posinf, where(isnan(part), nan, part))
        values = where(part == -math.inf, -greatest if neginf is None else neginf, values)
        return casting.astype(values, dtype.real, copy=False)

    if copy and dtype.kind == "float":
        return finite(x)
    x = casting.copy(x) if copy else x
    for part in {"float": [real], "complex": [real, imag]}.get(dtype.kind, []):
        part(x)[...] = finite(part(x))
    return x
