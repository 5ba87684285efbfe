"""Error and gamma functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, partial

from numbagrad.base.dtypes import float32, int32
from numbagrad.kernels.maths.elementary import (
    FORMATS,
    LN2,
    copysign,
    elementary,
    exp,
    in_double,
    log,
    log1p,
    multiply_add,
    nearest_integer,
    patched,
    polynomial,
    power_of_two,
    split_exponential,
    sqrt,
)
from numbagrad.kernels.maths.fitting import fitted_polynomial
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.rounding import rint
from numbagrad.kernels.values import Value, library, select, target


def _erf_excess(square: float) -> float:
    return math.erf(math.sqrt(square)) / math.sqrt(square) - 1


def _log_erfc(x: float) -> float:
    return math.log(math.erfc(x))


@elementary()
def erf(x: Value) -> Value:
    if x.dtype is not float32:
        return library("erf", x)
    near = multiply_add(fitted_polynomial(_erf_excess, x * x, 0, 1, degree=6), x, x)
    size = select(abs(x) > 4, 4, abs(x))  # from there on, erf rounds to 1
    n, fraction = split_exponential(fitted_polynomial(_log_erfc, size, 1, 4, degree=6, origin=1, weight=math.erfc))
    scale = power_of_two(n, float32)
    return select(size < 1, near, copysign(multiply_add(fraction, -scale, 1 - scale), x))


def _erfc_rest(t: float) -> float:
    """The small q in erfc(x) = exp(q - x**2) / (1 + 2x), by t = x / (x + 1.5)."""
    x = 1.5 * t / (1 - t)
    return math.log(math.erfc(x) * (1 + 2 * x)) + x * x


@elementary()
def erfc(x: Value) -> Value:
    if x.dtype is not float32:
        return library("erfc", x)
    is_flat = (x < -4) | (x > 10.1)  # selected, not computed: subnormal results are slow
    size = select(is_flat, 0, abs(x))
    rest = fitted_polynomial(_erfc_rest, size / (size + 1.5), 0, 0.871, degree=11, origin=0.5)
    head = (size.view(int32) & -(1 << 12)).view(float32)  # half of the digits, so that its square is exact
    n, fraction = split_exponential(-head * head, multiply_add(head - size, head + size, rest))
    scale = power_of_two(n + 64, float32)  # 2**n itself may be subnormal
    tail = select(is_flat, 0, multiply_add(fraction, scale, scale) / multiply_add(size, 2, 1) * 2.0**-64)
    return select(x < 0, 2 - tail, tail)


_FLAT = 14.5  # from here on, the normal density rounds to 0 in float32
_HEADROOM = 32  # in binary digits: the density is worked with at this scale, so that it is subnormal only at the end


def _tail_ratio(t: float) -> float:
    """The normal distribution's upper tail over t * exp(-x**2 / 2), by t = 1 / (1 + x / 4)."""
    x = 4 / t - 4
    return math.erfc(x / math.sqrt(2)) / 2 * math.exp(x * x / 2) / t * 2.0**-_HEADROOM


def _gaussian(x: Value) -> tuple[Value, Value]:
    """|x|, and exp(-x**2 / 2) * 2**_HEADROOM. Where that is flat they are selected: subnormal results are slow."""
    is_flat = abs(x) > _FLAT
    size = select(is_flat, 0, abs(x))
    half, (head, tail) = size * -0.5, FORMATS[float32].ln2
    whole, n = nearest_integer(half * size, 1 / LN2)
    r = multiply_add(whole, -tail, multiply_add(half, size, whole * -head))  # in which the square is not rounded
    scale = select(is_flat, 0, power_of_two(n + _HEADROOM, float32))
    return size, fitted_polynomial(math.exp, r, -LN2 / 2, LN2 / 2, degree=5) * scale


@primitive
def normal_density(x: Value) -> Value:
    if x.dtype is not float32 or target().prefers_library:
        return exp(x * x * -0.5) * (1 / math.sqrt(2 * math.pi))
    return _gaussian(x)[1] * (2.0**-_HEADROOM / math.sqrt(2 * math.pi))


@primitive
def normal_distribution(x: Value) -> Value:
    """It keeps its relative accuracy in the left tail, where 1 + erf would cancel."""
    if x.dtype is not float32 or target().prefers_library:
        return erfc(x * -math.sqrt(0.5)) * 0.5
    size, gaussian = _gaussian(x)
    t = 1 / multiply_add(size, 0.25, 1)
    tail = fitted_polynomial(_tail_ratio, t, 1 / (1 + _FLAT / 4), 1, degree=7) * (t * gaussian)
    return select(x < 0, tail, 1 - tail)


def _erfinv_ratio(w: float) -> float:
    """erfinv(x) / x, by w = -log(1 - x**2), in which it is nearly straight."""
    from statistics import NormalDist  # slow to import, and needed only to compile

    x = math.sqrt(-math.expm1(-w))
    return -NormalDist().inv_cdf(math.exp(-w) / (1 + x) / 2) / math.sqrt(2) / x


def _erfinv_ratio_by_root(root: float) -> float:
    return _erfinv_ratio(root * root)


def _erfinv_estimate(x: Value) -> Value:
    """Good to eight digits, for x from 0 to the last double below 1."""
    w = -log((1 - x) * (1 + x))
    central = fitted_polynomial(_erfinv_ratio, w, 0, 5, degree=10, origin=2.5)
    return x * select(w < 5, central, fitted_polynomial(_erfinv_ratio_by_root, sqrt(w), 2.2, 6.1, degree=15, origin=4))


@primitive
def erfinv(x: Value) -> Value:
    size = abs(x)
    if target().prefers_library:
        return copysign(library("erfinv", size), x)  # which loses the sign of zero
    y = in_double(_erfinv_estimate, size)
    if x.dtype is not float32:  # a step of Halley's method triples the digits
        error = select(size < 0.5, erf(y) - size, (1 - size) - erfc(y))
        step = error * exp(y * y) * (math.sqrt(math.pi) / 2)
        y -= step / multiply_add(y, step, 1)
    return copysign(select(size == 1, math.inf, y), x)


@elementary()
def lgamma(x: Value) -> Value:
    return in_double(partial(library, "lgamma"), x)


_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6, 16: -3617 / 510}
_SHIFT = 10  # steps of the recurrence, after which the asymptotic series is exact to the last place
_ROOT = (1.4616321449683622, 9.549995429965697e-17)  # of digamma: the nearest double, and the rest


def _positive_digamma(x: Value) -> Value:
    """As digamma(x) - digamma(root), term by term. All the terms have one sign, so nothing cancels."""
    offset = (x - _ROOT[0]) - _ROOT[1]
    far, far_root = x + _SHIFT, _ROOT[0] + _SHIFT
    series = [0, *(number / k for k, number in _BERNOULLI.items())]
    total = sum(c / far_root ** (2 * k) for k, c in enumerate(series)) - polynomial(1 / (far * far), series)
    total += offset * (0.5 / far_root) / far
    for k in reversed(range(1, _SHIFT)):
        total += offset * (1 / (_ROOT[0] + k)) / (x + k)
    total += log1p(offset * (1 / far_root))
    return select(x == math.inf, x, total + offset / _ROOT[0] / x)


def _positive_polygamma(x: Value, order: int) -> Value:
    def inverse_power(y: Value, exponent: int) -> Value:
        return math.prod([1 / y] * (exponent - 1), start=1 / y)

    shift, factorial = _SHIFT + order, float(math.factorial(order))
    far = x + shift
    series = [1 / order, *(number * math.comb(k + order, k) / (k + order) for k, number in _BERNOULLI.items())]
    total = (polynomial(1 / (far * far), series) + 0.5 / far) * inverse_power(far, order)
    for k in reversed(range(shift)):
        total += inverse_power(x + k if k else x, order + 1)
    return total * (factorial if order % 2 else -factorial)


@cache
def _zeta_from_two(s: int) -> float:
    """The sum of j**-s from j = 2 on, its far end by Euler and Maclaurin."""
    end = 1000
    return math.fsum([*(j**-s for j in range(2, end)), (end / (s - 1) + 0.5 + s / (12 * end)) * end**-s])


def _cotangent_derivative(r: Value, order: int) -> Value:
    """Of -pi * cot(pi * r), for r within 1/2 of 0: the three nearest poles, and a Taylor series for all others.

    Near 1/2, where those cancel, it is the series of a tangent instead.
    """

    def pole(distance: Value) -> Value:
        return math.prod([-1 / distance] * order, start=-float(math.factorial(order)) / distance)

    powers = range(order, 30 + 4 * order)
    others = polynomial(r, [2 * _zeta_from_two(k + 1) * math.perm(k, order) if k % 2 else 0 for k in powers])
    from_half = 2 * r - copysign(1.0, r)
    tangent = [(4 - 2.0 ** (1 - k)) * (1 + _zeta_from_two(k + 1)) * math.perm(k, order) if k % 2 else 0 for k in powers]
    by_poles = pole(r) + (pole(r + 1) + pole(r - 1) + others)
    return select(abs(from_half) < 0.25, 2.0**order * polynomial(from_half, tangent), by_poles)


def _reflected(positive: Callable[[Value], Value], order: int, x: Value) -> Value:
    """The derivative of digamma of this order for any x, from its form for positive x."""
    mirrored = positive(select(x < 0, 1 - x, x))

    def of_negative() -> Value:
        r = x - rint(x)
        result = _cotangent_derivative(r, order) + (-1) ** order * mirrored
        return select(r == 0, math.inf if order % 2 else math.nan, result)

    return patched(mirrored, x < 0, of_negative)


@primitive
def digamma(x: Value) -> Value:
    return in_double(partial(_reflected, _positive_digamma, 0), x)


@primitive
def polygamma(x: Value, *, order: int) -> Value:
    """The derivative of digamma of this order, which is at least 1."""
    return in_double(partial(_reflected, partial(_positive_polygamma, order=order), order), x)
