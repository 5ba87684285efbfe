"""Remainders, and common divisors and multiples."""

from __future__ import annotations

from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.kernels import scalar
from numbagrad.kernels.control import choose, repeat
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.scalar import Scalar
from numbagrad.kernels.values import aligned, all_lanes, library
from numbagrad.ops.casting import astype
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.rules import numeric, promoted, without
from numbagrad.ops.maths.arithmetic import abs, floor_divide, remainder
from numbagrad.ops.maths.rounding import clip, trunc
from numbagrad.ops.promoting import as_floats

__all__ = ["divmod", "fmod", "gcd", "lcm", "modf"]

_INTEGERS = without(promoted, "bool", "float", "complex")
_NO_FRACTION = 2.0**53  # nor has any greater float


def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """`x1 // x2` and `x1 % x2`."""
    return floor_divide(x1, x2), remainder(x1, x2)


@primitive
def _truncated_remainder(a: Scalar, b: Scalar) -> Scalar:
    if a.dtype.kind == "float":
        return library("fmod", a, b)
    rest = scalar.remainder(a, b)
    return scalar.select((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def _fmod_divisor_vjp(g: Array, x1: ArrayLike, x2: Array) -> Array:
    wide = [astype(x, g._layout.dtype.compute, copy=False, device=g.device) for x in (x1, x2)]
    return g * floor_divide(*map(abs, wide)) * (((wide[0] < 0) != (wide[1] < 0)) * 2 - 1)


@pointwise(without(numeric, "complex"), lambda g: g, _fmod_divisor_vjp)
def fmod(x1: Scalar, x2: Scalar) -> Scalar:
    """The remainder of `x1 / x2` that has the sign of `x1`, as in C. That of `x1 % x2` has the sign of `x2`."""
    return _truncated_remainder(x1, x2)


def modf(x: ArrayLike, /) -> tuple[Array, Array]:
    """The fraction and the whole part of `x`, both as floats with its sign."""
    (x,), dtype = as_floats(x)
    whole, fraction = trunc(x), fmod(clip(x, -_NO_FRACTION, _NO_FRACTION), 1)
    return astype(fraction, dtype, copy=False), astype(whole, dtype, copy=False)


@primitive
def _euclid(a: Scalar, b: Scalar) -> Scalar:
    def step(_: Scalar, a: Scalar, b: Scalar) -> list[Scalar]:
        is_done = b == 0
        return [scalar.select(is_done, a, b), choose(all_lanes(is_done), lambda: b, lambda: scalar.remainder(a, b))]

    most_steps = 12 * a.dtype.size + 2  # Fibonacci's numbers take the longest: 1.44 steps for each bit
    return scalar.absolute(repeat(most_steps, step, *aligned(a, b))[0])


@pointwise(_INTEGERS)
def gcd(x1: Scalar, x2: Scalar) -> Scalar:
    """The greatest common divisor of two integers, whatever their signs."""
    return _euclid(x1, x2)


@pointwise(_INTEGERS)
def lcm(x1: Scalar, x2: Scalar) -> Scalar:
    """The least common multiple of two integers, whatever their signs."""
    return scalar.floor_divide(scalar.absolute(x1), _euclid(x1, x2)) * scalar.absolute(x2)
