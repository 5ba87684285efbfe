"""Transcendental functions as branch-free polynomials, so that they run on whole vectors.

Each reduces its argument to a short interval, where a few terms of the Taylor series are exact to
the last place. One definition serves float32 and float64. The modules beside this one build on it.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import wraps

from llvmlite import ir

from numbagrad.base.dtypes import DType, bool_, float32, float64, int32, int64
from numbagrad.kernels.control import choose
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.values import (
    Number,
    Value,
    aligned,
    builder,
    hypotenuse,
    library,
    llvm_intrinsic,
    make_complex,
    select,
    target,
)

Unary = Callable[[Value], Value]


@dataclass(frozen=True)
class _Format:
    bits: DType  # the integer of the same size
    mantissa: int
    bias: int
    ln2: tuple[float, float]  # a short head, so that its product with any exponent is exact, and the rest
    exp_terms: int
    log_terms: int


FORMATS = {
    float32: _Format(int32, 23, 127, (0.693359375, -2.1219444005469057e-4), 7, 4),
    float64: _Format(int64, 52, 1023, (0.6931471803691238, 1.9082149292705877e-10), 13, 10),
}
LN2 = math.log(2)


def multiply_add(a: Number, b: Number, c: Number) -> Value:
    """`a * b + c`, in one rounding where the processor can."""
    return llvm_intrinsic("fmuladd", a, b, c)


@primitive
def add_product(a: Value, b: Value, total: Value) -> Value:
    """For every dtype."""
    return multiply_add(a, b, total) if a.dtype.kind == "float" else a * b + total


@primitive
def copysign(size: Number, sign: Value) -> Value:
    return llvm_intrinsic("copysign", size, sign)


def polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Lowest order first."""
    total = multiply_add(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = multiply_add(total, x, coefficient)
    return total


def in_double(function: Callable[..., Value], *numbers: Number) -> Value:
    """`function`, with digits to spare for float32. Not on a GPU, where float64 is slow."""
    first, *_ = values = aligned(*numbers)
    if target().prefers_library:
        return function(*values)
    return function(*(value.cast(float64) for value in values)).cast(first.dtype)


def patched(result: Value, is_rare: Value, rare: Callable[[], Value]) -> Value:
    """`select(is_rare, rare(), result)`, where `rare` runs only if some lane needs it."""
    mask = builder().bitcast(is_rare.ir, ir.IntType(is_rare.lanes))
    is_usual = Value(builder().icmp_unsigned("==", mask, mask.type(0)), bool_)
    return choose(is_usual, lambda: result, lambda: select(is_rare, rare(), result))


def epsilon(x: Value) -> float:
    return 2.0 ** -FORMATS[x.dtype].mantissa


def elementary(of_complex: Unary | None = None) -> Callable[[Unary], Unary]:
    """Declare a primitive by its real form. Targets with a better library use that by its name."""

    def declare(of_real: Unary) -> Unary:
        @wraps(of_real)
        def emit(x: Value) -> Value:
            if x.dtype.kind == "complex":
                assert of_complex is not None
                return of_complex(x)
            return library(of_real.__name__, x) if target().prefers_library else of_real(x)

        return primitive(emit)

    return declare


def nearest_integer(x: Value, factor: float) -> tuple[Value, Value]:
    """The integer nearest to `x * factor`, which must be small: as a float, and as an integer."""
    spec = FORMATS[x.dtype]
    rounder = 1.5 * 2.0**spec.mantissa  # adding it leaves the nearest integer in the low bits
    rounder_bits = (spec.bias + spec.mantissa << spec.mantissa) + (1 << spec.mantissa - 1)
    shifted = multiply_add(x, factor, rounder)
    return shifted - rounder, shifted.view(spec.bits) - rounder_bits


def split_exponential(x: Value, tail: Value | None = None, terms: int | None = None) -> tuple[Value, Value]:
    """The integer n and the fraction f with exp(x + tail) = 2**n * (1 + f). The sum is never rounded."""
    spec = FORMATS[x.dtype]
    whole, n = nearest_integer(x if tail is None else x + tail, 1 / LN2)
    r = multiply_add(whole, -spec.ln2[0], x)
    r = multiply_add(whole, -spec.ln2[1], r) if tail is None else r + multiply_add(whole, -spec.ln2[1], tail)
    series = polynomial(r, [1 / math.factorial(k) for k in range(2, (terms or spec.exp_terms) + 1)])
    return n, multiply_add(series, r * r, r)


def power_of_two(n: Value, dtype: DType) -> Value:
    spec = FORMATS[dtype]
    return ((n + spec.bias) << spec.mantissa).view(dtype)


def _complex_exp(z: Value) -> Value:
    root = exp(z.real * 0.5)  # applied twice: exp itself may overflow where the product does not
    real = root * library("cos", z.imag) * root
    imag = select(z.imag == 0, z.imag, root * library("sin", z.imag) * root)
    vanishes = z.real == -math.inf
    lost = (z.real == math.inf) & (real != real)
    return make_complex(select(vanishes, 0, select(lost, math.inf, real)), select(vanishes, 0, imag))


@elementary(_complex_exp)
def exp(x: Value) -> Value:
    spec = FORMATS[x.dtype]
    # Underflow is selected, not computed: masked logits are common, and subnormal results are slow.
    vanishes = x < -(spec.bias + spec.mantissa) * LN2
    ceiling = (spec.bias + 2) * LN2
    n, fraction = split_exponential(select(vanishes, 0, select(x > ceiling, ceiling, x)))
    half = n >> 1  # two factors, as 2**n alone may lie outside the normal range
    first = power_of_two(half, x.dtype)
    return select(vanishes, 0, multiply_add(fraction, first, first) * power_of_two(n - half, x.dtype))


def _complex_expm1(z: Value) -> Value:
    whole, half_sine = exp(z), library("sin", z.imag * 0.5)
    versine = 2 * half_sine * half_sine  # 1 - cos, without cancellation
    near_zero = expm1(z.real) * (1 - versine) + (0 - versine)
    return make_complex(select(abs(z.real) < 1, near_zero, whole.real - 1), whole.imag)


@elementary(_complex_expm1)
def expm1(x: Value) -> Value:
    ceiling = (FORMATS[x.dtype].bias + 1.25) * LN2
    n, fraction = split_exponential(select(x < -40, -40, select(x > ceiling, ceiling, x)))
    half = power_of_two(n - 1, x.dtype)  # 2**n itself may overflow
    return select(abs(x) < epsilon(x) / 2, x, 2 * multiply_add(half, fraction, half - 0.5))


def _complex_log(z: Value) -> Value:
    x, y = abs(z.real), abs(z.imag)
    large, small = select(x < y, y, x), select(x < y, x, y)
    near_one = library("log1p", (large - 1) * (large + 1) + small * small) * 0.5
    is_huge = large > 2.0 ** (FORMATS[x.dtype].bias - 1)
    scaled = log(hypotenuse(*(select(is_huge, part * 0.5, part) for part in (x, y))))
    size = select((large > 0.5) & (large < 2) & (small == small), near_one, select(is_huge, scaled + LN2, scaled))
    return make_complex(size, library("atan2", z.imag, z.real))


def split_logarithm(x: Value, terms: int | None = None) -> tuple[Value, Value, Value]:
    """For a positive x, the whole n, the exact f and the small rest with log(x) = n * log(2) + f + rest."""
    spec = FORMATS[x.dtype]
    is_subnormal = x < 2.0 ** (1 - spec.bias)
    bits = select(is_subnormal, x * 2.0**spec.mantissa, x).view(spec.bits)
    # x = 2**n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2)
    threshold = (spec.bias - 1 << spec.mantissa) + int((math.sqrt(2) - 1) * 2**spec.mantissa)
    exponent = (bits - threshold) >> spec.mantissa
    f = (bits - (exponent << spec.mantissa)).view(x.dtype) - 1
    n = exponent.cast(int32).cast(x.dtype)
    # log(1 + f) = 2 atanh(s), arranged so that f itself enters unrounded
    s = f / (f + 2)
    square = s * s
    series = polynomial(square, [2 / (2 * k + 1) for k in range(1, (terms or spec.log_terms) + 1)])
    return select(is_subnormal, n - spec.mantissa, n), f, s * multiply_add(square, series, -f)


def with_logarithm_limits(x: Value, logarithm: Value) -> Value:
    """`logarithm` where `x` is positive and finite, and elsewhere what every logarithm gives."""
    return select(x > 0, select(x == math.inf, x, logarithm), select(x == 0, -math.inf, x * 0 + math.nan))


def _natural_logarithm(x: Value, correction: Value | None = None) -> Value:
    head, tail = FORMATS[x.dtype].ln2
    n, f, rest = split_logarithm(x)
    rest = multiply_add(n, tail, rest if correction is None else rest + correction)
    return with_logarithm_limits(x, multiply_add(n, head, f + rest))


@elementary(_complex_log)
def log(x: Value) -> Value:
    return _natural_logarithm(x)


def _complex_log1p(z: Value) -> Value:
    x, y = z.real, z.imag
    plain = log(make_complex(x + 1, y))
    near_zero = log1p(multiply_add(x, x + 2, y * y)) * 0.5
    return make_complex(select((abs(x) < 0.5) & (abs(y) < 1), near_zero, plain.real), plain.imag)


@elementary(_complex_log1p)
def log1p(x: Value) -> Value:
    rounded = x + 1
    lost = x - (rounded - 1)
    return select(x == 0, x, _natural_logarithm(rounded, lost / rounded))


def _complex_tanh(z: Value) -> Value:
    """Kahan's form, which stays finite for a large real part."""
    x, y = z.real, z.imag
    tangent, sinh = library("tan", y), library("sinh", x)
    secant2 = 1 + tangent * tangent
    scale = 1 + secant2 * sinh * sinh
    far = abs(x) > 20
    far_imag = select(abs(x) == math.inf, copysign(0, y), 4 * tangent / secant2 * exp(-2 * abs(x)))
    real = select(far, copysign(1, x), secant2 * sqrt(1 + sinh * sinh) * sinh / scale)
    real = select(x == 0, x, select((abs(x) < math.inf) & (tangent != tangent), tangent, real))
    return make_complex(real, select(y == 0, y, select(far, far_imag, tangent / scale)))


@elementary(_complex_tanh)
def tanh(x: Value) -> Value:
    size = abs(x)
    n, fraction = split_exponential(2 * select(size > 20, 20, size))
    scale = power_of_two(n, x.dtype)
    grown = multiply_add(scale, fraction, scale - 1)  # exp(2|x|) - 1, without cancellation near 0
    return copysign(grown / (grown + 2), x)


def _complex_sqrt(z: Value) -> Value:
    # Scaled by an even power of two, so that the sum below neither overflows nor loses bits.
    is_large = (abs(z.real) > 1) | (abs(z.imag) > 1)
    x, y = (select(is_large, part * 0.25, part * 2.0**60) for part in (z.real, z.imag))
    root = sqrt((abs(x) + hypotenuse(x, y)) * 0.5)
    large = select(is_large, root * 2, root * 2.0**-30)
    small = select(large == 0, 0, abs(z.imag) / (2 * large))
    unbounded = abs(y) == math.inf
    real = select(unbounded, math.inf, select(x < 0, small, large))
    return make_complex(real, copysign(select(unbounded, math.inf, select(x < 0, large, small)), z.imag))


@elementary(_complex_sqrt)
def sqrt(x: Value) -> Value:
    return llvm_intrinsic("sqrt", x)
