"""Functions of each element that are not ufuncs, and functions of numbers that have options or several results."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba.core import types

from numbagrad.user.compiler.library.operands import Function, is_array, is_complex, is_none, is_number, scalar_type
from numbagrad.user.compiler.library.registry import equivalent
from numbagrad.user.compiler.support import constant


@equivalent("sinc")
def _sinc(x: Any) -> Function | None:
    def of_each(x: Any) -> Any:
        given, out = x.ravel(), np.empty(x.size, x.dtype)
        for i in range(out.size):
            out[i] = np.sinc(given[i])
        return out.reshape(x.shape)

    return of_each if is_array(x) else None


@equivalent("angle")
def _angle(z: Any, deg: Any = False) -> Function | None:
    def of_one(z: Any, deg: Any = False) -> Any:
        return np.arctan2(z.imag, z.real) * (180 / np.pi if deg else 1.0)

    if not is_array(z):
        return of_one if is_number(z) else None
    scalar = scalar_type(getattr(z.dtype, "underlying_float", z.dtype))

    def of_each(z: Any, deg: Any = False) -> Any:
        given, out = z.ravel(), np.empty(z.size, scalar)
        for i in range(out.size):
            out[i] = of_one(given[i], deg)
        return out.reshape(z.shape)

    return of_each


def _given_or(value: Any, default: Any) -> Any:
    return default if value is None else value


@equivalent("nan_to_num")
def _nan_to_num(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Function | None:
    if not (is_array(x) or is_number(x)) or not issubclass(scalar_type(x), np.inexact):
        return None
    largest = np.finfo(scalar_type(x)).max

    def of_real(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
        if np.isinf(x):
            return _given_or(posinf, largest) if x > 0 else _given_or(neginf, -largest)
        return nan if np.isnan(x) else x

    def of_parts(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
        return complex(of_real(x.real, copy, nan, posinf, neginf), of_real(x.imag, copy, nan, posinf, neginf))

    of_one = of_parts if is_complex(x) else of_real

    def of_each(x: Any, copy: Any = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
        out = x.copy() if copy else x
        for index in np.ndindex(out.shape):
            if not np.isfinite(out[index]):
                out[index] = of_one(out[index], copy, nan, posinf, neginf)
        return out

    return of_each if is_array(x) else of_one


def _bound_reader(bound: Any, a: Any, is_rounded: bool) -> tuple[Function, Function]:
    """Functions that spread a bound over a shape, and read it at an index."""
    if is_array(bound):
        return (lambda bound, shape: np.broadcast_to(bound, shape)), (lambda bound, index: bound[index])
    scalar = scalar_type(a)
    if is_rounded and is_number(bound):
        return (lambda bound, shape: scalar(bound)), (lambda bound, index: bound)
    return (lambda bound, shape: bound), (lambda bound, index: bound)


def _clipped(x: Any, low: Any, high: Any) -> Any:
    raised = x if low is None else max(x, low)
    return raised if high is None else min(raised, high)


def _clip_target(a: Any, out: Any) -> Any:
    if out is None:
        return np.empty_like(a)
    if out.shape != a.shape:
        raise ValueError("clip: the shape of the 'out' array does not match the shape of the result")
    return out


@equivalent("clip")
def _clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> Function | None:
    bounds = [each for each in (a_min, a_max) if not is_none(each)]
    if not is_array(a) or not bounds or not (is_none(out) or is_array(out)):
        return None
    if not all(is_number(each) or (is_array(each) and each.ndim <= a.ndim) for each in bounds):
        return None
    # Beside an array, Numba first converts a number to the dtype of `a`.
    is_rounded = any(map(is_array, bounds))
    (spread_low, read_low), (spread_high, read_high) = (_bound_reader(each, a, is_rounded) for each in (a_min, a_max))

    def clip(a: Any, a_min: Any = None, a_max: Any = None, out: Any = None) -> Any:
        lows, highs, result = spread_low(a_min, a.shape), spread_high(a_max, a.shape), _clip_target(a, out)
        for index in np.ndindex(a.shape):
            result[index] = _clipped(a[index], read_low(lows, index), read_high(highs, index))
        return result

    return clip


@equivalent("round")
def _round(a: Any, decimals: Any = 0, out: Any = None) -> Function | None:
    """The result is constant, but writing it ends the derivatives of what `out` held."""

    def of_one(a: Any, decimals: Any = 0, out: Any = None) -> Any:
        out[0] = np.round(constant(a), decimals)
        return out

    def of_each(a: Any, decimals: Any = 0, out: Any = None) -> Any:
        if a.shape != out.shape:
            raise ValueError("invalid output shape")
        for index in np.ndindex(a.shape):
            out[index] = np.round(constant(a[index]), decimals)
        return out

    return None if not is_array(out) else of_each if is_array(a) else of_one if is_number(a) else None


@equivalent("log")
def _log(x: Any, base: Any = None) -> Function | None:
    """Numba takes a base only in `cmath`."""
    return (lambda x, base=None: np.log(np.complex128(x)) / np.log(np.complex128(base))) if is_number(base) else None


@equivalent("polar")
def _polar(z: Any) -> Function | None:
    return lambda z: (math.hypot(z.real, z.imag), math.atan2(z.imag, z.real))


@equivalent("frexp")
def _frexp(x: Any) -> Function | None:
    def split(x: Any) -> Any:
        exponent = math.frexp(constant(x))[1]
        return math.ldexp(x, -exponent), exponent

    return split if isinstance(x, types.Float) else None


@equivalent("divmod")
def _divmod(a: Any, b: Any) -> Function | None:
    return (lambda a, b: (a // b, a % b)) if all(is_number(each) or is_array(each) for each in (a, b)) else None
