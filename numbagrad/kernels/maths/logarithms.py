"""Logarithms to other bases, sums of exponentials, and powers."""

from __future__ import annotations

import math

from numbagrad.base.dtypes import float32, float64
from numbagrad.kernels.maths.elementary import (
    LN2,
    copysign,
    elementary,
    exp,
    in_double,
    log,
    log1p,
    multiply_add,
    power_of_two,
    split_exponential,
    split_logarithm,
    with_logarithm_limits,
)
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.rounding import floor
from numbagrad.kernels.values import Value, aligned, library, make_complex, select, target

_LOG2_E, _LOG10_E = 1.4426950408889634, 0.4342944819032518
_LOG10_2 = (1233 / 4096, 4.605038981195214e-06)  # a head whose product with any exponent is exact, and the rest


def _scaled(z: Value, factor: float) -> Value:
    """By parts: a complex product would mix an infinite part into the other."""
    return make_complex(z.real * factor, z.imag * factor)


@elementary(lambda z: _scaled(log(z), _LOG2_E))
def log2(x: Value) -> Value:
    n, f, rest = split_logarithm(x)
    return with_logarithm_limits(x, multiply_add(f + rest, _LOG2_E, n))


@elementary(lambda z: _scaled(log(z), _LOG10_E))
def log10(x: Value) -> Value:
    n, f, rest = split_logarithm(x)
    head, tail = _LOG10_2
    return with_logarithm_limits(x, multiply_add(n, head, multiply_add(f + rest, _LOG10_E, n * tail)))


@primitive
def logaddexp(a: Value, b: Value) -> Value:
    def of_wide(a: Value, b: Value) -> Value:
        gap = select(a == b, 0, abs(a - b))  # equal infinities have no difference
        return select(a > b, a, b) + log1p(exp(-gap))

    return in_double(of_wide, a, b)  # the two terms cancel where probabilities add up to 1


def real_power(base: Value, exponent: Value) -> Value:
    """C's `pow`."""
    if base.dtype is not float32 or target().prefers_library:
        return library("pow", base, exponent)
    base, exponent = aligned(base, exponent)
    size = select((abs(base) == 1) | (exponent == 0), 1, _positive_power(abs(base), exponent))
    is_whole = floor(exponent) == exponent
    is_odd = is_whole & (floor(exponent * 0.5) != exponent * 0.5)
    is_undefined = (base < 0) & (base > -math.inf) & ~is_whole
    return select(is_undefined, math.nan, select(is_odd, copysign(size, base), size))


def _positive_power(base: Value, exponent: Value) -> Value:
    """Of float32, as `exp(exponent * log(base))` in float64, with just the terms that ten digits need."""
    wide = base.cast(float64)
    n, f, rest = split_logarithm(wide, terms=5)
    product = exponent.cast(float64) * with_logarithm_limits(wide, multiply_add(n, LN2, f + rest))
    limit = 110  # beyond it, a float32 is 0 or infinite
    twos, fraction = split_exponential(select(abs(product) > limit, copysign(limit, product), product), terms=8)
    scale = power_of_two(twos, float64)
    return multiply_add(fraction, scale, scale).cast(float32)
