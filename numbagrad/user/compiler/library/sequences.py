"""Running totals, differences, evenly spaced numbers and interpolation."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numba.core import types

from numbagrad.user.compiler.library.operands import (
    Function,
    around_axis,
    array_of,
    is_array,
    is_complex,
    is_none,
    is_number,
    is_numeric,
    rank_of,
    scalar_type,
    shape_of_rank,
    vector_of,
)
from numbagrad.user.compiler.library.registry import equivalent


def _running(a: Any, scalar: Any, combine: Function, first: int, skips_nan: bool) -> Function:
    vector = vector_of(a)

    def running(a: Any) -> Any:
        x, out, result = vector(a), np.empty(a.size, scalar), scalar(first)
        for i in range(x.size):
            if not (skips_nan and np.isnan(x[i])):
                result = combine(result, scalar(x[i]))
            out[i] = result
        return out

    return running


def _running_selector(combine: Function, first: int, skips_nan: bool) -> Function:
    return lambda a: _running(a, scalar_type(a), combine, first, skips_nan) if is_array(a) else None


equivalent("cumprod")(_running_selector(operator.mul, 1, False))
equivalent("nancumprod")(_running_selector(operator.mul, 1, True))
equivalent("nancumsum")(_running_selector(operator.add, 0, True))


def _check_axis(axis: Any, rank: int) -> None:
    if axis is not None and (axis < -rank or axis >= rank):
        raise ValueError("axis is out of bounds for the array's dimension")


@equivalent("cumsum")
def _cumsum(a: Any, axis: Any = None, dtype: Any = None) -> Function | None:
    if not is_array(a) or not (is_none(axis) or isinstance(axis, types.Integer)):
        return None
    scalar = scalar_type(a if is_none(dtype) else dtype)
    running = _running(a, scalar, operator.add, 0, False)

    def of_all(a: Any, axis: Any = None, dtype: Any = None) -> Any:
        _check_axis(axis, a.ndim)
        return running(a)

    def along_axis(a: Any, axis: Any = None, dtype: Any = None) -> Any:
        _check_axis(axis, a.ndim)
        sizes = around_axis(a.shape, np.intp(axis) % a.ndim)
        out = a.ravel().astype(scalar).reshape(sizes)
        for i in range(sizes[0]):
            for j in range(1, sizes[1]):
                for k in range(sizes[2]):
                    out[i, j, k] += out[i, j - 1, k]
        return out.reshape(a.shape)

    return of_all if is_none(axis) or a.ndim == 1 else along_axis


def _differences(rows: Any) -> Any:
    out = np.empty((len(rows), max(rows.shape[1] - 1, 0)), rows.dtype)
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] = rows[i, j + 1] - rows[i, j]
    return out


def _as_rows(a: Any) -> Any:
    count, length, _ = around_axis(a.shape, a.ndim - 1)
    return a.ravel().reshape((count, length))


@equivalent("diff")
def _diff(a: Any, n: Any = 1) -> Function | None:
    if not is_array(a) or a.ndim == 0:
        return None
    leading = shape_of_rank(a.ndim - 1)

    def differences(a: Any, n: Any = 1) -> Any:
        if n == 0:
            return a.copy()
        if n < 0:
            raise ValueError("diff(): order must be non-negative")
        rows = _differences(_as_rows(a))
        for _ in range(1, n):
            rows = _differences(rows)
        return rows.reshape(leading(a.shape) + (rows.shape[1],))  # noqa: RUF005 (Numba types a sum more cheaply)

    return differences


def _nothing(x: Any) -> Any:
    return np.empty(0, np.bool_)


@equivalent("ediff1d")
def _ediff1d(ary: Any, to_end: Any = None, to_begin: Any = None) -> Function | None:
    if not is_numeric(ary) or not all(is_none(each) or is_numeric(each) for each in (to_end, to_begin)):
        return None
    vector, end, begin = (_nothing if is_none(each) else vector_of(each) for each in (ary, to_end, to_begin))

    def differences(ary: Any, to_end: Any = None, to_begin: Any = None) -> Any:
        head, x, tail = begin(to_begin), vector(ary), end(to_end)
        count = max(x.size - 1, 0)
        out = np.empty(head.size + count + tail.size, x.dtype)
        for i in range(head.size):
            out[i] = head[i]
        for i in range(count):
            out[head.size + i] = x[i + 1] - x[i]
        for i in range(tail.size):
            out[head.size + count + i] = tail[i]
        return out

    return differences


@equivalent("trapezoid")
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0) -> Function | None:
    if not is_numeric(y) or not (is_none(x) or is_numeric(x)):
        return None
    heights, places = array_of(y), array_of(x)
    zero = scalar_type(y, types.float64, *[each for each in (x, dx) if is_numeric(each)])(0)

    def evenly(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
        h, total = heights(y), zero
        for i in range(h.size - 1):
            total += dx * ((h[i + 1] + h[i]) / 2.0)
        return total

    def by_widths(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
        h = heights(y)
        return np.sum(dx * ((h[..., 1:] + h[..., :-1]) / 2.0), -1)

    def at_places(y: Any, x: Any = None, dx: Any = 1.0) -> Any:
        return by_widths(y, None, np.diff(places(x)))

    if not is_none(x):
        return at_places
    if isinstance(dx, float) or is_number(dx):
        return evenly if rank_of(y) == 1 else by_widths
    return by_widths if is_array(dx) else None


@equivalent("unwrap")
def _unwrap(p: Any, discont: Any = None, axis: Any = -1, period: Any = 2 * math.pi) -> Function | None:
    if not is_numeric(p) or is_complex(p):
        return None
    array, scalar = array_of(p), scalar_type(p, period if is_number(period) else types.float64)

    def threshold(discont: Any, period: Any) -> Any:
        return period / 2 if discont is None else discont

    def unwrapped(p: Any, discont: Any = None, axis: Any = -1, period: Any = 2 * math.pi) -> Any:
        if axis != -1:
            raise ValueError('Value for argument "axis" is not supported')
        phases, half, least_jump = array(p), period / 2, threshold(discont, period)
        x = _as_rows(phases).astype(scalar)
        out = x.copy()
        for i in range(x.shape[0]):
            correction = 0.0
            for j in range(1, x.shape[1]):
                step = x[i, j] - x[i, j - 1]
                if not abs(step) < least_jump:
                    wrapped = np.mod(step + half, period) - half
                    correction += (wrapped + period if wrapped == -half and step > 0 else wrapped) - step
                out[i, j] = x[i, j] + correction
        return out.reshape(phases.shape)

    return unwrapped


@equivalent("linspace")
def _linspace(start: Any, stop: Any, num: Any = 50) -> Function | None:
    if not (is_number(start) and is_number(stop)):
        return None
    scalar = scalar_type(start, stop, types.float64)

    def spaced(start: Any, stop: Any, num: Any = 50) -> Any:
        out, first, last = np.empty(num, scalar), scalar(start), scalar(stop)
        if num == 1:
            out[0] = first
        elif num > 1:
            step = np.divide(last - first, num - 1)
            for i in range(out.size - 1):
                out[i] = first + i * step
            out[out.size - 1] = last
        return out

    return spaced


@equivalent("logspace")
def _logspace(start: Any, stop: Any, num: Any = 50) -> Function | None:
    return lambda start, stop, num=50: np.power(10.0, np.linspace(start, stop, num))


@equivalent("arange")
def _arange(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Function | None:
    bounds = [each for each in (start, stop, step) if not is_none(each)]
    if not all(map(is_number, bounds)) or not issubclass(scalar_type(*bounds), np.inexact):
        return None
    scalar = scalar_type(*bounds, types.float64) if is_none(dtype) else scalar_type(dtype)
    has_complex = any(map(is_complex, bounds))

    def stepping(start: Any, stop: Any, step: Any) -> Any:
        if step == 0:
            raise ValueError("Maximum allowed size exceeded")
        steps = (stop - start) / step
        count = min(math.ceil(steps.real), math.ceil(steps.imag)) if has_complex else math.ceil(steps.real)
        out = np.empty(max(count, 0), scalar)
        for i in range(out.size):
            out[i] = start + i * step
        return out

    def spaced(start: Any, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
        if stop is None:
            return stepping(0, start, 1 if step is None else step)
        return stepping(start, stop, 1 if step is None else step)

    return spaced


def _interpolated(x: Any, knots: Any, heights: Any) -> Any:
    """At a knot, the slope is that to its right."""
    low, high = 0, len(knots) - 1
    if high == 0 or x >= knots[high]:
        return np.float64(heights[high])
    if x < knots[0]:
        return np.float64(heights[0])
    if np.isnan(x):
        return np.float64(x)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if x >= knots[middle] else (low, middle)
    left, right = np.float64(knots[low]), np.float64(knots[high])
    first, last = np.float64(heights[low]), np.float64(heights[high])
    slope = np.divide(last - first, right - left)
    y = slope * (x - left) + first
    if not np.isnan(y):
        return y
    y = slope * (x - right) + last  # an infinite height spoils only one of the two forms
    return first if x == left or (np.isnan(y) and first == last) else y


def _interpolated_parts(x: Any, knots: Any, heights: Any) -> Any:
    return complex(_interpolated(x, knots, heights.real), 0.0 if np.isnan(x) else _interpolated(x, knots, heights.imag))


def _check_table(knots: Any, heights: Any) -> None:
    if len(knots) == 0:
        raise ValueError("array of sample points is empty")
    if len(knots) != len(heights):
        raise ValueError("fp and xp are not of the same size.")


def _require_rising(knots: Any, step: int) -> None:
    """Otherwise the interval that is found depends on how the search goes."""
    for i in range(step, len(knots), step):
        if knots[i] < knots[i - step]:
            raise ValueError("np.interp has no derivative unless xp is sorted in rising order")


@equivalent("interp")
def _interp(x: Any, xp: Any, fp: Any) -> Function | None:
    if not all(map(is_numeric, (x, xp, fp))) or is_complex(x) or (rank_of(xp), rank_of(fp)) != (1, 1):
        return None
    array, knots_array, heights_array = map(array_of, (x, xp, fp))
    scalar, at = scalar_type(fp, types.float64), _interpolated_parts if is_complex(fp) else _interpolated

    def at_one(x: Any, xp: Any, fp: Any) -> Any:
        _check_table(xp, fp)
        knots = knots_array(xp)
        _require_rising(knots, max(1, len(knots) - 1))  # only the ends, as one look-up takes less than a pass
        return at(x, knots, heights_array(fp))

    def at_each(x: Any, xp: Any, fp: Any) -> Any:
        _check_table(xp, fp)
        given, knots, heights = array(x), knots_array(xp), heights_array(fp)
        _require_rising(knots, 1)
        places, out = given.ravel(), np.empty(given.size, scalar)
        for i in range(out.size):
            out[i] = at(places[i], knots, heights)
        return out.reshape(given.shape)

    return at_one if is_number(x) else at_each
