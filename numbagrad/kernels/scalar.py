"""The scalar vocabulary: all that an operator's body may call, for every dtype and target.

Whatever differs by kind of number is decided here, at compile time, so that no body has to.
Python's arithmetic, comparison and bitwise operators work on a `Scalar` as well.
"""

from __future__ import annotations

import math

from numbagrad.base.dtypes import DType, bool_, int32
from numbagrad.kernels import values
from numbagrad.kernels.control import choose, repeat
from numbagrad.kernels.division import floor_quotient
from numbagrad.kernels.elements import holds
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
from numbagrad.kernels.values import Number, Value as Scalar, aligned, all_lanes, constant, library, lift, make_complex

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
    a, divisors = aligned(a, b)
    if a.dtype.kind == "float":
        return _float_divmod(a, divisors)
    quotient = floor_quotient(a, divisors.lane(0) if lift(b).lanes == 1 else divisors)
    return quotient, select(divisors == 0, 0, a - quotient * divisors)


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
    base, exponent = lift(base), lift(exponent)
    if exponent.lanes > 1 or base.lanes == 1:
        return _power(base, exponent)
    return choose(exponent == 2, lambda: _square(base), lambda: _power(base, exponent))  # too common for the long way


def _square(base: Scalar) -> Scalar:
    """As `_by_squaring` has it: a complex 1 is not neutral to infinities and zeros."""
    return 1 * (base * base) if base.dtype.kind == "complex" else base * base


def _power(base: Scalar, exponent: Scalar) -> Scalar:
    if base.dtype.kind == "float":
        if exponent.lanes > 1:
            return real_power(base, exponent)
        whole = select((exponent >= 0) & (exponent <= 4), exponent, 0).cast(int32)
        is_small = whole.cast(exponent.dtype) == exponent
        return choose(is_small, lambda: _by_squaring(base, whole, bits=3), lambda: real_power(base, exponent))
    base, exponents = aligned(base, exponent)
    exponent = exponents.lane(0) if exponent.lanes == 1 else exponents
    if base.dtype.kind != "complex":
        return _by_squaring(base, exponent, _bits_for(exponent))
    return _complex_power(base, exponent)


def _bits_for(exponent: Scalar) -> Scalar:
    """Enough of them to hold every lane."""
    bits = lift(8 * exponent.dtype.size)
    for fewer in (7, 4, 2):
        bits = values.select(holds(all_lanes(exponent >> fewer == 0)), fewer, bits)
    return bits


def _by_squaring(base: Scalar, exponent: Scalar, bits: Scalar | int) -> Scalar:
    def step(bit: Scalar, result: Scalar, square: Scalar) -> list[Scalar]:
        square = square * square
        return [select((exponent >> bit + 1) & 1, result * square, result), square]

    one = constant(1, base.dtype, base.lanes)
    return repeat(bits - 1, step, select(exponent & 1, one * base, one), base)[0]


def _complex_power(base: Scalar, exponent: Scalar) -> Scalar:
    size = abs(exponent.real)
    is_small_integer = (exponent.imag == 0) & (size < 128) & (floor(size) == size)
    whole = select(is_small_integer, size, 0).cast(int32)
    product = _by_squaring(base, whole, _bits_for(whole))

    def in_general() -> Scalar:
        general = select((base == 0) & (exponent.real > 0), 0, exp(exponent * log(base)))
        return select(is_small_integer, with_sign(), general)

    def with_sign() -> Scalar:
        is_inverted = exponent.real < 0
        return choose(all_lanes(~is_inverted), lambda: product, lambda: select(is_inverted, 1 / product, product))

    return choose(all_lanes(is_small_integer), with_sign, in_general)
