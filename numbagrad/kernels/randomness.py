"""A counter-based generator: each element's number is a function of a key and of its position."""

from __future__ import annotations

import math

from numbagrad.base.dtypes import DType, float32, float64, int32, uint32, uint64
from numbagrad.kernels.maths.elementary import log, polynomial, sqrt
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.values import Value, select

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA


@primitive
def random_bits(key: Value, position: Value) -> Value:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011), with each pair of words in one uint64."""
    keys = [key.cast(uint32), (key >> 32).cast(uint32)]
    keys.append(keys[0] ^ keys[1] ^ _PARITY)
    low, high = position.cast(uint32) + keys[0], (position >> 32).cast(uint32) + keys[1]
    for group in range(1, 6):
        for rotation in _ROTATIONS[1 - group % 2]:
            low = low + high
            high = ((high << rotation) | (high >> 32 - rotation)) ^ low
        low, high = low + keys[group % 3], high + keys[(group + 1) % 3] + group
    return low.cast(uint64) | (high.cast(uint64) << 32)


@primitive
def unit_uniform(bits: Value, *, dtype: DType, precision: int) -> Value:
    """In [0, 1), as a multiple of 2 ** -precision, so that rounding to half precision cannot make it 1."""
    if dtype is float64:
        return ((bits >> 12) | (1023 << 52)).view(float64) - 1
    return (bits >> 64 - precision).cast(int32).cast(float32) * 2.0**-precision


@primitive
def unit_normal(bits: Value, more_bits: Value, *, dtype: DType) -> Value:
    """By Box and Muller's method. The sine has the same distribution over half a period as over a whole one."""
    if dtype is float64:
        above_zero = 1 - unit_uniform(bits, dtype=dtype, precision=52)
    else:  # all the bits that a small number can hold, for the sake of the tails
        above_zero = ((bits >> 33).cast(int32).cast(float32) + 0.5) * 2.0**-31
    angle = (unit_uniform(more_bits, dtype=dtype, precision=24) - 0.5) * math.pi
    terms = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11 if dtype is float64 else 7)]
    return sqrt(log(above_zero) * -2) * angle * polynomial(angle * angle, terms)


def _open_uniform(bits: Value) -> Value:
    """A float64 that is neither 0 nor 1."""
    return unit_uniform(bits, dtype=float64, precision=52) + 2.0**-53


@primitive
def unit_gumbel(bits: Value) -> Value:
    return -log(-log(_open_uniform(bits)))


def _high_product(a: Value, b: Value) -> Value:
    """The upper 64 of the 128 bits of `a * b`."""
    (a_high, a_low), (b_high, b_low) = ((x >> 32, x & 0xFFFF_FFFF) for x in (a, b))
    middle = a_high * b_low + (a_low * b_low >> 32)
    return a_high * b_high + (middle >> 32) + (a_low * b_high + (middle & 0xFFFF_FFFF) >> 32)


@primitive
def integer_between(bits: Value, more_bits: Value, first: Value, last: Value) -> Value:
    """The count of candidates times a fraction of 128 bits, so their probabilities differ by under 2**-64."""
    count = last - first + 1  # 0 stands for 2**64
    low = bits * count
    carry = (low + _high_product(more_bits, count) < low).cast(uint64)
    return first + select(count == 0, bits, _high_product(bits, count) + carry)
