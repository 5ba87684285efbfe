"""Conversion between any two dtypes, with a defined result for every input."""

from __future__ import annotations

from llvmlite import ir

from numbagrad.base.dtypes import DType, bfloat16, float16, float32, float64, int32, uint16, uint32
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.values import Value, builder, ir_type, select, target


@primitive
def convert(x: Value, *, dtype: DType) -> Value:
    """`x` as `dtype`. Floats round to nearest even; to integers they truncate and saturate, NaN to 0."""
    x = Value(x.ir, x.dtype, x.lanes)  # a converted literal is no longer weak
    if x.dtype is dtype:
        return x
    if x.dtype.is_half:
        x = _from_float16(x) if x.dtype is float16 else (x.view(uint16).cast(uint32) << 16).view(float32)
    if dtype.is_half:
        single = _round_to_odd(x.real) if x.dtype.real is float64 else x.cast(float32)
        return _to_float16(single) if dtype is float16 else _to_bfloat16(single)
    if dtype.is_integer and x.dtype.is_inexact:
        return _saturate(x.real, dtype)
    return x.cast(dtype)


def _saturate(x: Value, dtype: DType) -> Value:
    least, greatest = dtype.bounds
    spare_bits = max(0, int(greatest).bit_length() - (53 if x.dtype is float64 else 24))
    top = int(greatest) >> spare_bits << spare_bits  # the greatest float that fits
    inside = select(x == x, x, 0)
    inside = select(inside > least, inside, least)  # in this form, each bound is one instruction
    inside = select(inside < top, inside, top).cast(int32 if dtype.size < 4 else dtype).cast(dtype)
    return select(x > top, greatest, inside) if spare_bits else inside


def _round_to_odd(x: Value) -> Value:
    """float64 to float32 such that rounding once more, to half precision, gives the nearest value."""
    nearest = x.cast(float32)
    back = nearest.cast(float64)
    bits = nearest.view(uint32) - (abs(back) > abs(x)).cast(uint32)
    return (bits | (back != x).cast(uint32)).view(float32)


def _half_type(lanes: int) -> ir.Type:
    return ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes)


def _from_float16(x: Value) -> Value:
    if target().converts_float16:
        half = builder().bitcast(x.ir, _half_type(x.lanes))
        return x.like(builder().fpext(half, ir_type(float32, x.lanes)), float32)
    # Without the instruction LLVM would call a run-time routine that the process may not have.
    bits = x.view(uint16).cast(uint32)
    magnitude = bits & 0x7FFF
    normal = (magnitude << 13) + select(magnitude >= 0x7C00, 0xE0 << 23, 0x70 << 23).cast(uint32)
    subnormal = (magnitude.view(int32).cast(float32) * 2.0**-24).view(uint32)
    return (select(magnitude < 0x0400, subnormal, normal) | ((bits & 0x8000) << 16)).view(float32)


def _to_float16(x: Value) -> Value:
    if target().converts_float16:
        return x.like(builder().fptrunc(x.ir, _half_type(x.lanes))).view(float16)
    size = abs(x)
    normal = _drop_bits(size.view(uint32) - (0x70 << 23), 13)
    subnormal = (size + 0.5).view(uint32) & 0x7FF  # at 0.5, float32's spacing is a subnormal float16's
    magnitude = select(size < 2.0**-14, subnormal, select(size >= 65520.0, 0x7C00, normal))
    sign = (x.view(uint32) >> 16) & 0x8000
    return (select(x != x, 0x7E00, magnitude) | sign).cast(uint16).view(float16)


def _to_bfloat16(x: Value) -> Value:
    bits = x.view(uint32)
    return select(x != x, (bits >> 16) | 0x40, _drop_bits(bits, 16)).cast(uint16).view(bfloat16)


def _drop_bits(bits: Value, count: int) -> Value:
    """`bits >> count`, rounded to nearest even."""
    return (bits + ((1 << count - 1) - 1) + ((bits >> count) & 1)) >> count
