"""Angles, and whether numbers are real."""

from __future__ import annotations

import math

import numpy as np

from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array, operand
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype
from numbagrad.ops.complex_parts import imag, real
from numbagrad.ops.declaring.axes import one_axis
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.inspection import finfo
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.maths.trigonometry import atan2
from numbagrad.ops.promoting import require_real
from numbagrad.ops.scans import cumsum, diff
from numbagrad.ops.shaping import moveaxis
from numbagrad.ops.slicing import concat

__all__ = [
    "angle",
    "deg2rad",
    "degrees",
    "iscomplex",
    "iscomplexobj",
    "isreal",
    "isrealobj",
    "rad2deg",
    "radians",
    "real_if_close",
    "unwrap",
]


def _in_other_units(x: ArrayLike, factor: float, caller: str) -> Array:
    x = as_array(x)
    require_real(x._layout.dtype, caller)
    return x * factor


def deg2rad(x: ArrayLike, /) -> Array:
    """An angle in degrees, converted to radians."""
    return _in_other_units(x, math.pi / 180, "deg2rad")


def rad2deg(x: ArrayLike, /) -> Array:
    """An angle in radians, converted to degrees."""
    return _in_other_units(x, 180 / math.pi, "rad2deg")


radians, degrees = deg2rad, rad2deg


def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The angle of a complex number from the positive real axis: from -pi to pi, or with `deg` in degrees."""
    z = as_array(z)
    angles = atan2(imag(z), real(z))
    return rad2deg(angles) if deg else angles


def unwrap(p: ArrayLike, discont: float | None = None, axis: int = -1, *, period: float = math.tau) -> Array:
    """The phases `p`, with multiples of `period` added so that neighbours along `axis` are at most half of it apart.

    A jump of less than `discont` is left as it is. Integers stay integers if `period` is one too.
    """
    p = as_array(p)
    dtype = common_dtype(p._layout, operand(period)._layout)
    require_real(dtype, "unwrap")
    phases = moveaxis(astype(p, dtype.compute, copy=False), one_axis(axis, p.ndim, "unwrap"), -1)
    steps, half = diff(phases), period / 2 if dtype.is_inexact else period // 2
    shortest = (steps + half) % period - half
    shortest = where((shortest == -period / 2) & (steps > 0), half, shortest)  # half a turn keeps its direction
    turns = where(abs(steps) < (period / 2 if discont is None else discont), 0, shortest - steps)
    unwrapped = concat([phases[..., :1], phases[..., 1:] + cumsum(turns, -1)], -1)
    return astype(moveaxis(unwrapped, -1, axis), dtype, copy=False)


def isreal(x: ArrayLike) -> Array:
    """Whether the imaginary part of each element is 0."""
    return imag(x) == 0


def iscomplex(x: ArrayLike) -> Array:
    """Whether the imaginary part of each element is not 0."""
    return imag(x) != 0


def iscomplexobj(x: ArrayLike) -> bool:
    """Whether `x` has a complex dtype, whatever its values."""
    if isinstance(x, list | tuple):
        return any(map(iscomplexobj, x))
    return not isinstance(x, int | float) and np.iscomplexobj(np.empty(0, x.dtype) if isinstance(x, Array) else x)


def isrealobj(x: ArrayLike) -> bool:
    """Whether `x` has a dtype that is not complex."""
    return not iscomplexobj(x)


def real_if_close(a: ArrayLike, tol: float = 100) -> Array:
    """The real part of `a` if all imaginary parts are below `tol` times epsilon, and else `a`.

    A `tol` of 1 or less is the bound itself. As the dtype depends on the values, this does not compile.
    """
    a = as_array(a)
    if not iscomplexobj(a):
        return a
    return real(a) if reductions.all(abs(imag(a)) < (tol * finfo(a).eps if tol > 1 else tol)) else a
