"""Rounding, and the bits of floats. Whole numbers stay as they are, and complex ones round by parts."""

from __future__ import annotations

import math

from numbagrad.base.dtypes import int16
from numbagrad.kernels.conversion import convert
from numbagrad.kernels.maths.elementary import FORMATS, epsilon
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.values import Value, aligned, builder, llvm_intrinsic, make_complex, select


def _whole(rounding: str, x: Value) -> Value:
    if x.dtype.kind == "complex":
        return make_complex(_whole(rounding, x.real), _whole(rounding, x.imag))
    return llvm_intrinsic(rounding, x) if x.dtype.kind == "float" else x


@primitive
def floor(x: Value) -> Value:
    return _whole("floor", x)


@primitive
def ceil(x: Value) -> Value:
    return _whole("ceil", x)


@primitive
def trunc(x: Value) -> Value:
    return _whole("trunc", x)


@primitive
def rint(x: Value) -> Value:
    return _whole("rint", x)


@primitive
def round_to(x: Value, *, decimals: int) -> Value:
    """The nearest multiple of `10 ** -decimals`, with ties to even."""
    if x.dtype.kind == "complex":
        return make_complex(round_to(x.real, decimals=decimals), round_to(x.imag, decimals=decimals))
    if x.dtype.kind == "float" and decimals:
        return _round_float(x, decimals)
    return rint(x) if decimals >= 0 else _round_integer(x, 10 ** min(-decimals, 20))


def _round_float(x: Value, decimals: int) -> Value:
    # A power of ten that would overflow is applied in two steps. Beyond two, nothing changes any more.
    max_exponent = int(FORMATS[x.dtype].bias * math.log10(2))
    first = min(abs(decimals), max_exponent)
    scale, more = float(10**first), float(10 ** min(abs(decimals) - first, max_exponent))
    scaled = x * scale * more if decimals > 0 else x / scale / more
    rounded = rint(scaled) / scale / more if decimals > 0 else rint(scaled) * scale * more
    return select(abs(scaled) < 2 / epsilon(x), rounded, x)  # from there on, `x` has no digits to drop


def _round_integer(x: Value, unit: int) -> Value:
    if x.dtype.kind == "bool" or unit > x.dtype.bounds[1]:
        return x ^ x  # the only multiple that the dtype holds is 0
    x, step = aligned(x, unit)
    divide = builder().sdiv if x.dtype.kind == "signed" else builder().udiv
    count = x.like(divide(x.ir, step.ir))
    inner = count * step
    goes_out = abs(x - inner) + (count & 1) > unit // 2  # an odd count tips a tie
    return select(goes_out, select(x < 0, inner - step, inner + step), inner)


@primitive
def signbit(x: Value) -> Value:
    if x.dtype.kind == "bool":
        return x ^ x
    return (x.view(FORMATS[x.dtype].bits) if x.dtype.kind == "float" else x) < 0


@primitive
def nextafter(start: Value, goal: Value) -> Value:
    """Takes half precision too, whose neighbours are not those of a float32."""
    start, goal = aligned(start, goal)
    dtype = start.dtype
    start_bits, goal_bits = (x.view(int16 if dtype.is_half else FORMATS[dtype].bits) for x in (start, goal))
    start, goal = (convert(x, dtype=dtype.compute) for x in (start, goal))
    # Read as integers, the floats of one sign count up from 0.
    stepped = select((goal > start) == (start > 0), start_bits + 1, start_bits - 1)
    smallest = goal_bits & goal_bits.dtype.bounds[0] | 1
    moved = select((start < goal) | (start > goal), select(start == 0, smallest, stepped), goal_bits)
    return select(start != start, start_bits, moved).view(dtype)
