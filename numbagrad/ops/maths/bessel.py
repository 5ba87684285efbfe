"""`sinc` and `i0`, each the first of a family of Bessel functions in which the next member gives the derivative.

The member of order `n` is divided by `x ** n`. That makes it smooth at 0, so derivatives of any order are right there.
"""

from __future__ import annotations

import math

from numbagrad.kernels import scalar
from numbagrad.kernels.maths.elementary import FORMATS, in_double, multiply_add, patched, polynomial
from numbagrad.kernels.primitive import bind, primitive
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import floating, real_floating
from numbagrad.ops.declaring.variants import Parametric

__all__ = ["i0", "sinc"]

_FAR = 20  # from here on, the asymptotic series of `i0` reaches the last place


@primitive
def _spherical(x: Scalar, *, order: int) -> Scalar:
    """`j(order, z) / z ** order`, at `z = pi * x`."""
    whole = scalar.rint(x.real)
    is_odd, angle = scalar.floor(whole * 0.5) != whole * 0.5, (x - whole.cast(x.dtype)) * math.pi  # an exact rest
    sine, cosine = (scalar.select(is_odd, -each, each) for each in (scalar.sin(angle), scalar.cos(angle)))
    previous, member = cosine, sine * (1 / math.pi) / x
    if not order:
        return scalar.select(abs(x) < 1e-10, 1, scalar.select(sine == 0, 0, member))
    square = (x * math.pi) * (x * math.pi)
    for n in range(order):
        previous, member = member, ((2 * n + 1) * member - previous) / square
    series = square * 0
    for k in range(15, -1, -1):  # the recurrence cancels near 0
        series = series * square + (-0.5) ** k / (math.factorial(k) * math.prod(range(1, 2 * (order + k) + 2, 2)))
    return scalar.select(abs(x) < 1, series, member)


_SPHERICAL: Parametric = Parametric(
    "spherical_bessel",
    _spherical,
    floating,
    "order",
    lambda g, x, order: g * (-(math.pi**2) * x * _SPHERICAL(x, parameters=(order + 1,))),
)
_sinc = bind(_spherical, order=0)


@pointwise(floating, lambda g, x: g * (-(math.pi**2) * x * _SPHERICAL(x, parameters=(1,))))
def sinc(x: Scalar) -> Scalar:
    """`sin(pi * x) / (pi * x)`. It is 1 at 0, and exactly 0 at all other whole numbers."""
    return _sinc(x)


def _power_series(x: Scalar, order: int) -> Scalar:
    """Horner's scheme, beside a second one for its rounding errors, which over so many terms would add up."""
    x = x * (1 / 16)  # which keeps the coefficients within the range of float32
    square = x * x
    lost, total = multiply_add(x, x, -square), square * 0
    error = total
    for k in range(38, -1, -1):
        term = 64**k / (2**order * math.factorial(k) * math.factorial(k + order))
        product = total * square
        error = error * square + (multiply_add(total, square, -product) + total * lost)
        total = product + term
        error = error + (scalar.minimum(product, term) - (total - scalar.maximum(product, term)))
    return total + error


def _asymptotic_series(x: Scalar, order: int) -> Scalar:
    terms = [1 / math.sqrt(2 * math.pi)]
    for k in range(1, 28):
        terms.append(terms[-1] * ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k))
    most = scalar.minimum(x, FORMATS[x.dtype].bias // 2)  # exp(x) itself overflows before the result does
    rest = polynomial(1 / x, terms) / scalar.sqrt(x)
    for _ in range(order):
        rest = rest / x
    return scalar.select(x == math.inf, x, scalar.exp(most) * rest * scalar.exp(x - most))


@primitive
def _modified(x: Scalar, *, order: int) -> Scalar:
    """`I(order, x) / x ** order`."""
    return in_double(lambda x: patched(_power_series(x, order), x > _FAR, lambda: _asymptotic_series(x, order)), abs(x))


_MODIFIED: Parametric = Parametric(
    "modified_bessel",
    _modified,
    real_floating,
    "order",
    lambda g, x, order: g * (x * _MODIFIED(x, parameters=(order + 1,))),
)
_i0 = bind(_modified, order=0)


@pointwise(real_floating, lambda g, x: g * (x * _MODIFIED(x, parameters=(1,))))
def i0(x: Scalar) -> Scalar:
    """The modified Bessel function of the first kind, of order 0."""
    return _i0(x)
