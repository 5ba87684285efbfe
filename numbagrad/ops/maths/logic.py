"""Operators on truth values and on bits."""

from __future__ import annotations

from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import logical, numeric, promoted, without

__all__ = [
    "bitwise_and",
    "bitwise_invert",
    "bitwise_left_shift",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
]

_BITS = without(promoted, "float", "complex")
_SHIFTS = without(numeric, "float", "complex")


@pointwise(logical)
def logical_and(x1: Scalar, x2: Scalar) -> Scalar:
    """The AND of the operands' truth values."""
    return x1 & x2


@pointwise(logical)
def logical_or(x1: Scalar, x2: Scalar) -> Scalar:
    """The OR of the operands' truth values."""
    return x1 | x2


@pointwise(logical)
def logical_xor(x1: Scalar, x2: Scalar) -> Scalar:
    """The XOR of the operands' truth values."""
    return x1 ^ x2


@pointwise(logical)
def logical_not(x: Scalar) -> Scalar:
    """Whether `x` is zero."""
    return ~x


@pointwise(_BITS)
def bitwise_and(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 & x2`."""
    return x1 & x2


@pointwise(_BITS)
def bitwise_or(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 | x2`."""
    return x1 | x2


@pointwise(_BITS)
def bitwise_xor(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 ^ x2`."""
    return x1 ^ x2


@pointwise(_BITS)
def bitwise_invert(x: Scalar) -> Scalar:
    """`~x`."""
    return ~x


@pointwise(_SHIFTS)
def bitwise_left_shift(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 << x2`."""
    return scalar.shift_left(x1, x2)


@pointwise(_SHIFTS)
def bitwise_right_shift(x1: Scalar, x2: Scalar) -> Scalar:
    """`x1 >> x2`."""
    return scalar.shift_right(x1, x2)
