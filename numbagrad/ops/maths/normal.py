"""The normal distribution and the error function, accurate far into their tails.

All rest on `erfcx`, which is a tail without the exponential that would underflow. They compute in float64.
"""

from __future__ import annotations

import math
from functools import cache

import numpy as np

from numbagrad.base.dtypes import float32, float64
from numbagrad.core.arrays import Array
from numbagrad.kernels import scalar
from numbagrad.kernels.maths.elementary import patched, polynomial
from numbagrad.kernels.maths.fitting import fitted_polynomial
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.scalar import Scalar, select
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import real_floating
from numbagrad.ops.declaring.variants import InOperandDtype, Parametric
from numbagrad.ops.maths.comparisons import isinf, where
from numbagrad.ops.maths.special import in_float64

_ROOT_TWO, _ROOT_HALF, _ROOT_PI = math.sqrt(2), math.sqrt(0.5), math.sqrt(math.pi)
_DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)
_FLAT = 40.0  # from here on, the density rounds to 0
_BEND = 3.75  # the x that is mapped to 0 for the polynomial of erfcx, which is shortest about here


def _erfcx_rest(x: float) -> float:
    """The small q in erfcx(x) = (1 + q) / (1 + 2x)."""
    denominator = x
    for k in range(400, 0, -1):  # Laplace's continued fraction, which is slow to converge near 0
        denominator = x + k / 2 / denominator
    value = math.exp(x * x) * math.erfc(x) if x < 1 else 1 / (_ROOT_PI * denominator)
    return value * (1 + 2 * x) - 1


@cache
def _erfcx_coefficients() -> list[float]:
    """Of q, in (x - _BEND) / (x + _BEND). A fit in powers, as `fitted_polynomial` makes, would lose the last digit."""
    chebyshev = np.polynomial.chebyshev
    nodes = chebyshev.chebpts1(200)
    series = chebyshev.chebfit(nodes, [_erfcx_rest(_BEND * (1 + t) / (1 - t)) for t in nodes.tolist()], 23)
    return chebyshev.cheb2poly(series).tolist()


@primitive
def _positive_erfcx(x: Scalar) -> Scalar:
    rest = polynomial(select(x == math.inf, 1, (x - _BEND) / (x + _BEND)), _erfcx_coefficients())
    return select(x == 0, 1, (0.5 + 0.5 * rest) / (0.5 + x))


@primitive
def _exp_of_square(x: Scalar, factor: Scalar | float) -> Scalar:
    """`exp(factor * x**2)` for a power of two. To round the square would cost up to three digits."""
    size = scalar.minimum(abs(x), _FLAT)
    head = size.cast(float32).cast(float64)  # its square is exact
    rest = polynomial((size - head) * (size + head) * factor, [1, 1, 1 / 2, 1 / 6])
    return scalar.exp(head * head * factor) * rest


@primitive
def _scaled_tail(x: Scalar) -> Scalar:
    """`ndtr(-abs(x)) * exp(x**2 / 2)`."""
    return 0.5 * _positive_erfcx(abs(x) * _ROOT_HALF)


@primitive
def _hazard_rate(x: Scalar) -> Scalar:
    """The density over the upper tail."""
    scaled, gaussian = _scaled_tail(x), _exp_of_square(x, -0.5)
    return select(x < 0, gaussian, 1) * _DENSITY_AT_ZERO / select(x < 0, 1 - scaled * gaussian, scaled)


@primitive
def _fraction_tail(x: Scalar, *, k: int) -> Scalar:
    """r(k) = k / (x + r(k + 1)), a tail of the continued fraction x + r(1) for the hazard rate."""
    wide = x.cast(float64)
    ascending = _hazard_rate(wide) - wide
    for j in range(1, k):
        ascending = j / ascending - wide

    def descending() -> Scalar:
        tail = 1 / wide
        for j in range(k + 60, k - 1, -1):
            tail = j / (wide + tail)
        return tail

    return patched(ascending, wide > 3, descending).cast(x.dtype)


def _excess(x: Array, k: int = 1) -> Array:
    """By how much the hazard rate exceeds x. Derivatives that are written in this do not cancel for large x."""
    return _EXCESS(x, parameters=(k,))


_EXCESS: Parametric = Parametric(
    "hazard_excess", _fraction_tail, real_floating, "k", lambda g, x, out, k: g * out * (out - _excess(x, k + 1))
)


def _hazard_vjp(g: Array, x: Array, out: Array) -> Array:
    return g * where(isinf(x), x > 0, out * _excess(x))


@pointwise(in_float64, _hazard_vjp, kind=InOperandDtype)
def _hazard(x: Scalar) -> Scalar:
    return _hazard_rate(x)


@pointwise(in_float64, lambda g, x, out: -g * (where(isinf(x), 0, x) * out), kind=InOperandDtype)
def _normal_density(x: Scalar) -> Scalar:
    return _exp_of_square(x, -0.5) * _DENSITY_AT_ZERO


@pointwise(in_float64, lambda g, x, out: g * (-_ROOT_TWO * out * _excess(_ROOT_TWO * x)), kind=InOperandDtype)
def erfcx(x: Scalar) -> Scalar:
    mirrored = _positive_erfcx(scalar.absolute(x))
    return select(x < 0, 2 * _exp_of_square(x, 1.0) - mirrored, mirrored)


@pointwise(in_float64, lambda g, x: g * _normal_density(x), kind=InOperandDtype)
def ndtr(x: Scalar) -> Scalar:
    tail = _scaled_tail(x) * _exp_of_square(x, -0.5)
    return select(x < 0, tail, 1 - tail)


@pointwise(in_float64, lambda g, x: g * _hazard(-x), kind=InOperandDtype)
def log_ndtr(x: Scalar) -> Scalar:
    scaled = _scaled_tail(x)
    return select(x < 0, scalar.log(scaled) - 0.5 * x * x, scalar.log1p(-scaled * _exp_of_square(x, -0.5)))


def _erfinv_series(terms: int) -> list[float]:
    """Of erfinv(z) / z, in z**2. The recurrence follows from y'' = 2 y y'**2."""
    c = [1.0]
    for k in range(1, terms):
        c.append(sum(c[m] * c[k - 1 - m] / ((m + 1) * (2 * m + 1)) for m in range(k)))
    return [each / (2 * k + 1) * (_ROOT_PI / 2) ** (2 * k + 1) for k, each in enumerate(c)]


def _quantile_ratio(v: float) -> float:
    """x / t, where the upper tail from x on is exp(-t**2 / 2), by v = log(t)."""
    from statistics import NormalDist  # slow to import, and needed only to compile

    t = math.exp(v)
    return -NormalDist().inv_cdf(math.exp(-t * t / 2)) / t


@primitive
def _upper_quantile(y: Scalar) -> Scalar:
    """The x whose upper tail is `y / 2`: a series in the middle, and elsewhere an estimate and a step of Newton's."""
    half_square = math.log(2) - scalar.log(scalar.minimum(y, 2 - y))
    t = scalar.sqrt(2 * half_square)
    x = t * fitted_polynomial(_quantile_ratio, scalar.log(t), 0.5, 3.63, degree=15, origin=2)
    scaled = _scaled_tail(x)
    x += (scalar.log(scaled) + (half_square - 0.5 * x * x)) * scaled * (1 / _DENSITY_AT_ZERO)
    z = 1 - y
    central = z * polynomial(z * z, [_ROOT_TWO * each for each in _erfinv_series(26)])
    return select(abs(z) <= 0.5, central, scalar.copysign(select(t == math.inf, t, x), z))


@pointwise(in_float64, None, lambda g, x, out: g * (x * out), kind=InOperandDtype)
def _quantile_slope(y: Scalar, x: Scalar) -> Scalar:
    """1 / density(x), given that one tail is `y / 2`. From the rounded `x` alone it would lose digits."""
    tail = 0.5 * scalar.minimum(y, 2 - y)
    return select(tail == 0, math.inf, _scaled_tail(x) * (1 / _DENSITY_AT_ZERO) / tail)


@pointwise(in_float64, lambda g, p, out: g * _quantile_slope(2 * p, out), kind=InOperandDtype)
def ndtri(p: Scalar) -> Scalar:
    return 0 - _upper_quantile(2 * p)


@pointwise(
    in_float64, lambda g, y, out: g * (-_ROOT_HALF / 2) * _quantile_slope(y, _ROOT_TWO * out), kind=InOperandDtype
)
def erfcinv(y: Scalar) -> Scalar:
    return _upper_quantile(y) * _ROOT_HALF
