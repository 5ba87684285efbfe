"""Circular functions and their inverses. Of a complex number, each is a hyperbolic function of i times it."""

from __future__ import annotations

import math

from numbagrad.base.dtypes import float32, float64
from numbagrad.kernels.maths.elementary import (
    FORMATS,
    Unary,
    copysign,
    elementary,
    in_double,
    multiply_add,
    nearest_integer,
    patched,
    polynomial,
    sqrt,
    tanh,
)
from numbagrad.kernels.maths.fitting import fitted_polynomial
from numbagrad.kernels.maths.hyperbolic import acosh, asinh, atanh, cosh, sinh
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.rounding import signbit
from numbagrad.kernels.values import Value, constant, hypotenuse, library, make_complex, select, target

_PI = "3.14159265358979323846264338327950288419716939937510"
_MAX_ANGLE_BITS = {float32: 24, float64: 20}  # bits of the largest angle that is not left to the library
_PIECES = {float32: 2, float64: 3}  # of pi/2: enough for the angles closest to its multiples
_TERMS = {float32: 4, float64: 8}  # of each Taylor series, after the first


def _right_angle_in_pieces(count: int, spare_bits: int) -> list[float]:
    """Doubles that add up to pi/2. All but the last have exact products with an integer of `spare_bits` bits."""
    from fractions import Fraction  # slow to import, and needed only to compile

    pieces, rest = [], Fraction(_PI) / 2
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(rest)[1] - 53 + spare_bits)
        pieces.append(float(rest - rest % unit))
        rest %= unit
    return [*pieces, float(rest)]


def _reduced_angle(x: Value) -> tuple[Value, Value, Value]:
    """The number of right angles nearest to `|x|`, and the sine and cosine of the angle that is left."""
    wide = abs(x).cast(float64)
    whole, quadrant = nearest_integer(wide, 2 / math.pi)
    for piece in _right_angle_in_pieces(_PIECES[x.dtype], _MAX_ANGLE_BITS[x.dtype]):
        wide = multiply_add(whole, -piece, wide)
    r = wide.cast(x.dtype)
    square, orders = r * r, range(1, _TERMS[x.dtype] + 1)
    sine = polynomial(square, [(-1) ** k / math.factorial(2 * k + 1) for k in orders])
    cosine = polynomial(square, [1, *((-1) ** k / math.factorial(2 * k) for k in orders)])
    return quadrant.cast(FORMATS[x.dtype].bits), multiply_add(sine * square, r, r), cosine


def _negated(x: Value, sign_bits: Value) -> Value:
    """`x`, negated where the integer `sign_bits` is negative."""
    return (x.view(sign_bits.dtype) ^ sign_bits & sign_bits.dtype.bounds[0]).view(x.dtype)


def _sine_in_quadrant(quadrant: Value, sine: Value, cosine: Value) -> Value:
    """The sine of an angle, once `quadrant` right angles are added to it."""
    return _negated(select((quadrant & 1) == 0, sine, cosine), quadrant << 8 * quadrant.dtype.size - 2)


def _unless_huge(x: Value, result: Value, name: str) -> Value:
    return patched(result, abs(x) > 2.0 ** _MAX_ANGLE_BITS[x.dtype], lambda: library(name, x))


def _times_i(z: Value) -> Value:
    return make_complex(-z.imag, z.real)


def _from_hyperbolic(hyperbolic: Unary) -> Unary:
    """`z -> hyperbolic(iz) / i`."""

    def circular(z: Value) -> Value:
        w = hyperbolic(_times_i(z))
        return make_complex(w.imag, -w.real)

    return circular


@elementary(_from_hyperbolic(sinh))
def sin(x: Value) -> Value:
    quadrant, sine, cosine = _reduced_angle(x)
    return _unless_huge(x, _negated(_sine_in_quadrant(quadrant, sine, cosine), x.view(quadrant.dtype)), "sin")


@elementary(lambda z: cosh(_times_i(z)))
def cos(x: Value) -> Value:
    quadrant, sine, cosine = _reduced_angle(x)
    return _unless_huge(x, _sine_in_quadrant(quadrant + 1, sine, cosine), "cos")


@elementary(_from_hyperbolic(tanh))
def tan(x: Value) -> Value:
    quadrant, sine, cosine = _reduced_angle(x)
    is_even = (quadrant & 1) == 0
    ratio = select(is_even, sine, -cosine) / select(is_even, cosine, sine)
    return _unless_huge(x, _negated(ratio, x.view(quadrant.dtype)), "tan")


def _asin_excess(square: float) -> float:
    return (math.asin(math.sqrt(square)) / math.sqrt(square) - 1) / square


def _small_arcsine(x: Value) -> tuple[Value, Value]:
    """Whether x is within 1/2 of 0. If so asin(x), and otherwise acos(|x|) / 2, which is as small."""
    is_central = abs(x) < 0.5
    square = select(is_central, x * x, (1 - abs(x)) * 0.5)
    sine = select(is_central, x, sqrt(square))
    return is_central, multiply_add(fitted_polynomial(_asin_excess, square, 0, 0.25, degree=5) * square, sine, sine)


@elementary(_from_hyperbolic(asinh))
def asin(x: Value) -> Value:
    if x.dtype is not float32:
        return library("asin", x)
    is_central, angle = _small_arcsine(x)
    return select(is_central, angle, copysign(multiply_add(angle, -2, math.pi / 2), x))


def _complex_acos(z: Value) -> Value:
    w = acosh(z)
    return make_complex(abs(w.imag), -copysign(w.real, z.imag))


@elementary(_complex_acos)
def acos(x: Value) -> Value:
    if x.dtype is not float32:
        return library("acos", x)
    is_central, angle = _small_arcsine(x)
    return select(is_central, math.pi / 2 - angle, select(x < 0, multiply_add(angle, -2, math.pi), 2 * angle))


def _atan_excess(square: float) -> float:
    return (math.atan(math.sqrt(square)) / math.sqrt(square) - 1) / square


@elementary(_from_hyperbolic(atanh))
def atan(x: Value) -> Value:
    return atan2(x, constant(1, float32)) if x.dtype is float32 else library("atan", x)


@primitive
def atan2(y: Value, x: Value) -> Value:
    if x.dtype is not float32 or target().prefers_library:
        return library("atan2", y, x)
    rise, run = abs(y), abs(x)
    is_steep = rise > run
    ratio = select(is_steep, run, rise) / select(is_steep, rise, run)
    ratio = select(rise == run, (run > 0).cast(float32), ratio)  # two zeros or two infinities have no quotient
    square = ratio * ratio
    angle = multiply_add(fitted_polynomial(_atan_excess, square, 0, 1, degree=8, origin=0.5) * square, ratio, ratio)
    angle = select(is_steep, math.pi / 2 - angle, angle)
    return copysign(select(signbit(x), math.pi - angle, angle), y)


@primitive
def hypot(x: Value, y: Value) -> Value:
    if x.dtype is not float32 or target().prefers_library:
        return hypotenuse(x, y)
    length = in_double(lambda x, y: sqrt(x * x + y * y), x, y)
    return select((abs(x) == math.inf) | (abs(y) == math.inf), math.inf, length)  # even beside NaN
