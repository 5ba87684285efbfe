"""Integer division that rounds down. No vector unit has it, so vectors go by way of floats wherever those are exact."""

from __future__ import annotations

from numbagrad.base.dtypes import DType, float32, float64, int32, int64
from numbagrad.kernels.control import choose
from numbagrad.kernels.values import Value, all_lanes, builder, constant, select, target

_LOW_BITS = 16  # of a 64-bit dividend, which a second step divides, as in long division
_LARGEST_DIVISOR = 1 << 32  # that leaves the second step's dividend small enough


def floor_quotient(a: Value, b: Value) -> Value:
    """Division by 0 gives 0, as in NumPy. `b` may have one lane, and is then inverted just once."""
    if a.lanes == 1 or target().prefers_library:  # a GPU's float64 is slower than its integer division
        return _by_instruction(a, b.spread(a.lanes))
    if a.dtype.size < 8:
        exact = float64 if a.dtype.size == 4 else float32
        return _as_integer(_shifted_quotient(a.cast(exact), b.cast(exact))).cast(a.dtype)
    is_small = (b < _LARGEST_DIVISOR) & (b >= (-_LARGEST_DIVISOR if b.dtype.kind == "signed" else 0))
    return choose(all_lanes(is_small), lambda: _in_two_steps(a, b), lambda: _by_instruction(a, b.spread(a.lanes)))


def _by_instruction(a: Value, b: Value) -> Value:
    """The processor would trap on a divisor of 0, and on the least integer / -1."""
    if a.dtype.kind == "unsigned":
        return select(b == 0, 0, a.like(builder().udiv(a.ir, select(b == 0, 1, b).ir)))
    divisor = select((b == 0) | (b == -1), 1, b)
    quotient = a.like(builder().sdiv(a.ir, divisor.ir))
    rest = a - quotient * divisor
    overshot = (rest != 0) & ((rest < 0) != (b < 0))
    return select(b == 0, 0, select(b == -1, -a, select(overshot, quotient - 1, quotient)))


def _shifter(dtype: DType) -> Value:
    """Adding this rounds a much smaller float to a whole number, and leaves that in the lowest bits."""
    return constant(1.5 * 2 ** (52 if dtype is float64 else 23), dtype)


def _as_integer(shifted: Value) -> Value:
    bits = int64 if shifted.dtype is float64 else int32
    return shifted.view(bits) - _shifter(shifted.dtype).view(bits)


def _as_float(small: Value) -> Value:
    """Without the conversion from int64, which AVX2 lacks."""
    return (small.view(int64) + _shifter(float64).view(int64)).view(float64) - _shifter(float64)


def _shifted_quotient(a: Value, b: Value) -> Value:
    """`a // b` plus the shifter, for whole numbers with four bits to spare.

    Moving `a` by a half keeps the quotient `0.5 / b` away from whole numbers, which is more than the rounding errors.
    """
    half, reciprocal = select(b < 0, constant(-0.5, b.dtype), 0.5), select(b == 0, 0, 1 / b)
    return (a + half) * reciprocal - 0.5 + _shifter(a.dtype)


def _in_two_steps(a: Value, b: Value) -> Value:
    high, low, divisor = _as_float(a >> _LOW_BITS), _as_float(a & (1 << _LOW_BITS) - 1), _as_float(b)
    first = _shifted_quotient(high, divisor)
    rest = high - (first - _shifter(float64)) * divisor
    second = _shifted_quotient(rest * (1 << _LOW_BITS) + low, divisor)
    return ((_as_integer(first) << _LOW_BITS) + _as_integer(second)).view(a.dtype)
