"""Hyperbolic functions and their inverses. Complex special cases are those of C99, and of the Array API."""

from __future__ import annotations

import math

from numbagrad.kernels.maths.elementary import (
    FORMATS,
    LN2,
    copysign,
    elementary,
    epsilon,
    exp,
    log,
    log1p,
    multiply_add,
    power_of_two,
    split_exponential,
    sqrt,
)
from numbagrad.kernels.values import Value, hypotenuse, library, make_complex, select


def _quarter_exponential(x: Value, less: float) -> Value:
    """`(exp(|x|) - less) / 4`, which stays finite for as long as sinh and cosh do."""
    ceiling = (FORMATS[x.dtype].bias + 2.25) * LN2
    n, fraction = split_exponential(select(abs(x) > ceiling, ceiling, abs(x)))
    scale = power_of_two(n - 2, x.dtype)
    return multiply_add(scale, fraction, scale - less / 4)


def _products(z: Value, with_sinh: Value, with_cosh: Value) -> tuple[Value, Value]:
    """`sinh(z.real) * with_sinh` and `cosh(z.real) * with_cosh`. In these, 0 times anything is 0."""
    x = z.real
    root = exp(abs(x) * 0.5)  # applied twice: sinh itself may overflow where the product does not

    def product(hyperbolic: Value, circular: Value) -> Value:
        plain = select(abs(x) > 20, copysign(root * 0.5, hyperbolic) * circular * root, hyperbolic * circular)
        zero = copysign(0, hyperbolic) * copysign(1, circular)
        return select((hyperbolic == 0) | (circular == 0), zero, plain)

    return product(sinh(x), with_sinh), product(cosh(x), with_cosh)


def _has_no_direction(z: Value) -> Value:
    return (abs(z.real) == math.inf) & ~(abs(z.imag) < math.inf)


def _complex_sinh(z: Value) -> Value:
    real, imag = _products(z, library("cos", z.imag), library("sin", z.imag))
    return make_complex(select(_has_no_direction(z), math.inf, real), imag)


@elementary(_complex_sinh)
def sinh(x: Value) -> Value:
    grown = _quarter_exponential(x, less=1)
    size = multiply_add(grown, 2, grown / (grown + 0.25) * 0.5)
    return select(abs(x) < epsilon(x), x, copysign(size, x))


def _complex_cosh(z: Value) -> Value:
    imag, real = _products(z, library("sin", z.imag), library("cos", z.imag))
    return make_complex(select(_has_no_direction(z), math.inf, real), imag)


@elementary(_complex_cosh)
def cosh(x: Value) -> Value:
    quarter = _quarter_exponential(x, less=0)
    return multiply_add(quarter, 2, 0.125 / quarter)


def _is_far(z: Value) -> Value:
    """Whether 1 is lost beside `z`."""
    limit = 1 / epsilon(z.real)
    return (abs(z.real) > limit) | (abs(z.imag) > limit)


def _complex_asinh(z: Value) -> Value:
    """Kahan's form, from the roots of 1 + iz and 1 - iz, in whose products nothing cancels."""
    x, y = abs(z.real), abs(z.imag)
    a, b = sqrt(make_complex(1 - y, x)), sqrt(make_complex(1 + y, x))
    real = select(_is_far(z), log(z).real + LN2, asinh(a.real * b.imag + a.imag * b.real))
    imag = library("atan2", y, select(_is_far(z), x, a.real * b.real + a.imag * b.imag))
    return make_complex(copysign(real, z.real), copysign(select(y == 0, 0, imag), z.imag))


@elementary(_complex_asinh)
def asinh(x: Value) -> Value:
    size = abs(x)
    is_far = size > 1 / epsilon(x)
    logarithm = log1p(select(is_far, size, size + x * x / (1 + sqrt(multiply_add(x, x, 1)))))
    return copysign(select(is_far, logarithm + LN2, logarithm), x)


def _complex_acosh(z: Value) -> Value:
    """Kahan's form, from the roots of z - 1 and z + 1."""
    x, y = z.real, abs(z.imag)
    a, b = sqrt(make_complex(x - 1, y)), sqrt(make_complex(x + 1, y))
    far = log(make_complex(x, y))
    real = select(_is_far(z), far.real + LN2, asinh(a.real * b.real + a.imag * b.imag))
    imag = select(_is_far(z), far.imag, 2 * library("atan2", a.imag, b.real))
    return make_complex(real, copysign(select(x == 0, math.pi / 2, imag), z.imag))


@elementary(_complex_acosh)
def acosh(x: Value) -> Value:
    excess = x - 1
    is_far = x > 1 / epsilon(x)
    logarithm = log1p(select(is_far, excess, excess + sqrt(excess * (x + 1))))
    return select(x < 1, math.nan, select(is_far, logarithm + LN2, logarithm))


def _complex_atanh(z: Value) -> Value:
    x, y = abs(z.real), abs(z.imag)
    real = log1p(4 * x / ((1 - x) * (1 - x) + y * y)) * 0.25
    real = select((x == 1) & (y < epsilon(y)), (LN2 - log(y)) * 0.5, real)  # at the pole, y * y may underflow
    size = hypotenuse(x * 0.5, y * 0.5)
    real = select(_is_far(z), x * 0.25 / size / size, real)
    imag = library("atan2", 2 * y, (1 - x) * (1 + x) - y * y) * 0.5
    imag = select(_is_far(z), math.pi / 2 - y * 0.25 / size / size, imag)
    is_infinite = size == math.inf
    real, imag = select(is_infinite | (x == 0), 0, real), select(is_infinite & (y == y), math.pi / 2, imag)
    return make_complex(copysign(real, z.real), copysign(imag, z.imag))


@elementary(_complex_atanh)
def atanh(x: Value) -> Value:
    size = abs(x)
    return copysign(log1p(2 * size / (1 - size)) * 0.5, x)
