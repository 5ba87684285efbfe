"""The scalar vocabulary: all that an operator's body may call, for every dtype and target.

Whatever differs by kind of number is decided here, at compile time, so that no body has to.
Python's arithmetic, comparison and bitwise operators work on a `Scalar` as well.
"""

from __future__ import annotations

import math

from numbagrad.base.dtypes import DType, bool_, int32
from numbagrad.kernels import values
from numbagrad.kernels.control import choose, repeat
from numbagrad.kernels.maths.circular import acos, asin, atan, atan2, cos, hypot, sin, tan
from numbagrad.kernels.maths.elementary import copysign, exp, expm1, log, log1p, sqrt, tanh
from numbagrad.kernels.maths.hyperbolic import acosh, asinh, atanh, cosh, sinh
from numbagrad.kernels.maths.logarithms import log2, log10, logaddexp, real_power
from numbagrad.kernels.maths.special import (
    digamma,
    erf,
    erfc,
    erfinv,
    lgamma,
    normal_density,
    normal_distribution,
    polygamma,
)
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.rounding import ceil, floor, nextafter, rint, round_to, signbit, trunc
from numbagrad.kernels.values import Number, Value as Scalar, aligned, constant, library, make_complex

__all__ = [
    "Scalar",
    "absolute",
    "acos",
    "acosh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "ceil",
    "clip",
    "conjugate",
    "copysign",
    "cos",
    "cosh",
    "digamma",
    "erf",
    "erfc",
    "erfinv",
    "exp",
    "expm1",
    "floor",
    "floor_divide",
    "hypot",
    "imag",
    "is_infinite",
    "lgamma",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "maximum",
    "minimum",
    "nextafter",
    "normal_density",
    "normal_distribution",
    "polygamma",
    "power",
    "real",
    "remainder",
    "rint",
    "round_to",
    "select",
    "shift_left",
    "shift_right",
    "sign",
    "signbit",
    "sin",
    "sinh",
    "sqrt",
    "tan",
    "tanh",
    "trunc",
]


@primitive
def select(condition: Scalar, chosen: Number, otherwise: Number) -> Scalar:
    """`chosen if condition else otherwise`, lane by lane."""
    return values.select(condition.cast(bool_), chosen, otherwise)


@primitive
def maximum(a: Number, b: Number) -> Scalar:
    """The greater of the two, or NaN if either is."""
    a, b = aligned(a, b)
    return _unless_nan(b, select(b > a, b, a))


@primitive
def minimum(a: Number, b: Number) -> Scalar:
    """The lesser of the two, or NaN if either is."""
    a, b = aligned(a, b)
    return _unless_nan(b, select(b < a, b, a))


def _unless_nan(x: Scalar, result: Scalar) -> Scalar:
    return select(x != x, x, result) if x.dtype.is_inexact else result


@primitive
def clip(x: Scalar, low: Scalar, high: Scalar) -> Scalar:
    """An integer's bounds may be integers of any dtype."""
    if x.dtype.is_integer:
        low, high = _saturated(low, x.dtype), _saturated(high, x.dtype)
    return minimum(maximum(x, low), high)


def _saturated(integer: Scalar, dtype: DType) -> Scalar:
    (least, greatest), (own_least, own_greatest) = dtype.bounds, integer.dtype.bounds
    return minimum(maximum(integer, max(least, own_least)), min(greatest, own_greatest)).cast(dtype)


@primitive
def absolute(x: Scalar) -> Scalar:
    return abs(x)


@primitive
def is_infinite(x: Scalar) -> Scalar:
    if not x.dtype.is_inexact:
        return constant(False, bool_, x.lanes)
    return (abs(x.real) == math.inf) | (abs(x.imag) == math.inf)


@primitive
def real(z: Scalar) -> Scalar:
    return z.real


@primitive
def imag(z: Scalar) -> Scalar:
    return z.imag


@primitive
def conjugate(z: Scalar) -> Scalar:
    return make_complex(z.real, -z.imag) if z.dtype.kind == "complex" else z


@primitive
def sign(x: Scalar) -> Scalar:
    """-1, 0, 1 or NaN; for a complex number, its direction."""
    if x.dtype.kind == "complex":
        size = abs(x)
        return select(x == 0, 0, make_complex(x.real / size, x.imag / size))
    return select(x > 0, 1, select(x < 0, -1, select(x == 0, 0, x)))


@primitive
def floor_divide(a: Scalar, b: Scalar) -> Scalar:
    return _divmod(a, b)[0]


@primitive
def remainder(a: Scalar, b: Scalar) -> Scalar:
    """Has the sign of `b`."""
    return _divmod(a, b)[1]


def _divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    a, b = aligned(a, b)
    return _float_divmod(a, b) if a.dtype.kind == "float" else _integer_divmod(a, b)


def _integer_divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """Division by 0 gives 0, as in NumPy. The processor would trap on it, and on the least integer / -1."""
    if a.dtype.kind == "unsigned":
        quotient = a.like(values.builder().udiv(a.ir, select(b == 0, 1, b).ir))
        return select(b == 0, 0, quotient), select(b == 0, 0, a - quotient * b)
    divisor = select((b == 0) | (b == -1), 1, b)
    quotient = a.like(values.builder().sdiv(a.ir, divisor.ir))
    rest = a - quotient * divisor
    overshot = (rest != 0) & ((rest < 0) != (b < 0))
    quotient = select(b == 0, 0, select(b == -1, -a, select(overshot, quotient - 1, quotient)))
    return quotient, select(overshot, rest + b, rest)


def _float_divmod(a: Scalar, b: Scalar) -> tuple[Scalar, Scalar]:
    """From the exact remainder, as Python does: `floor(a / b)` can be one too high."""
    rest = library("fmod", a, b)
    overshot = (rest != 0) & ((rest < 0) != (b < 0))
    whole = (a - rest) / b
    whole = select(overshot, whole - 1, whole)
    below = floor(whole)
    quotient = select(whole == 0, copysign(0, a / b), select(whole - below > 0.5, below + 1, below))
    return select(b == 0, a / b, quotient), select(rest == 0, copysign(0, b), select(overshot, rest + b, rest))


@primitive
def shift_left(x: Scalar, count: Scalar) -> Scalar:
    """A count that is negative or beyond the width shifts everything out, as in NumPy."""
    return select(_fits_shift(count), x << count, 0)


@primitive
def shift_right(x: Scalar, count: Scalar) -> Scalar:
    return select(_fits_shift(count), x >> count, x >> 8 * x.dtype.size - 1 >> 1)


def _fits_shift(count: Scalar) -> Scalar:
    return (count >= 0) & (count < 8 * count.dtype.size)


@primitive
def power(base: Scalar, exponent: Scalar) -> Scalar:
    """An integer exponent must not be negative."""
    if base.dtype.kind == "float":
        if exponent.lanes > 1:
            return real_power(base, exponent)
        whole = select((exponent >= 0) & (exponent <= 4), exponent, 0).cast(int32)
        is_small = whole.cast(exponent.dtype) == exponent  # `x ** 2` is too common for the long way
        return choose(is_small, lambda: _by_squaring(base, whole, bits=3), lambda: real_power(base, exponent))
    base, exponent = aligned(base, exponent)
    if base.dtype.kind != "complex":
        return _by_squaring(base, exponent, bits=8 * base.dtype.size)
    return _complex_power(base, exponent)


def _by_squaring(base: Scalar, exponent: Scalar, bits: int) -> Scalar:
    def step(bit: Scalar, result: Scalar, square: Scalar) -> list[Scalar]:
        return [select((exponent >> bit) & 1, result * square, result), square * square]

    return repeat(bits, step, constant(1, base.dtype, base.lanes), base)[0]


def _complex_power(base: Scalar, exponent: Scalar) -> Scalar:
    size = abs(exponent.real)
    is_small_integer = (exponent.imag == 0) & (size < 128) & (floor(size) == size)
    product = _by_squaring(base, select(is_small_integer, size, 0).cast(int32), bits=7)
    general = select((base == 0) & (exponent.real > 0), 0, exp(exponent * log(base)))
    return select(is_small_integer, select(exponent.real < 0, 1 / product, product), general)
