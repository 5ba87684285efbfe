"""Sums, products and extrema of arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import types

from numbagrad.user.compiler.library.operands import (
    Function,
    around_axis,
    is_array,
    is_complex,
    is_none,
    is_number,
    is_numeric,
    scalar_type,
    shape_of_rank,
    stored_vector_of,
    unchanged,
    vector_of,
)
from numbagrad.user.compiler.library.registry import equivalent


def _checked_axis(axis: Any, rank: int) -> int:
    if axis < -rank or axis >= rank:
        raise np.exceptions.AxisError("axis is out of bounds for the array's dimension")
    return np.intp(axis) % rank  # type: ignore[return-value]


def _kept_axes(axes: Any, rank: int) -> Any:
    is_kept = np.ones(rank, np.bool_)
    for each in axes:
        axis = _checked_axis(each, rank)
        if not is_kept[axis]:
            raise ValueError("duplicate value in 'axis'")
        is_kept[axis] = False
    return is_kept


def _sum_of_all(a: Any, axis: Any, scalar: Any) -> Function:
    vector = stored_vector_of(a)
    check = _kept_axes if isinstance(axis, types.BaseTuple) else _checked_axis

    def total(a: Any, axis: Any = None, dtype: Any = None) -> Any:
        if axis is not None:
            check(axis, a.ndim)
        x, result = vector(a), scalar(0)
        for i in range(x.size):
            result += scalar(x[i])
        return result

    return total


def _sum_along_axis(a: Any, scalar: Any) -> Function:
    shape = shape_of_rank(a.ndim - 1)

    def total(a: Any, axis: Any = None, dtype: Any = None) -> Any:
        along = _checked_axis(axis, a.ndim)
        sizes = np.empty(a.ndim - 1, np.intp)
        for k in range(a.ndim - 1):
            sizes[k] = a.shape[k + (k >= along)]
        before, length, after = around_axis(a.shape, along)
        x, out = a.ravel().reshape((before, length, after)), np.zeros((before, after), scalar)
        if after == 1:  # the total stays in a register
            for i in range(before):
                result = scalar(0)
                for j in range(length):
                    result += scalar(x[i, j, 0])
                out[i, 0] = result
        else:
            for i in range(before):
                for j in range(length):
                    for k in range(after):
                        out[i, k] += scalar(x[i, j, k])
        return out.reshape(shape(sizes))

    return total


def _sum_along_axes(a: Any, count: int, scalar: Any) -> Function:
    shape, vector, is_by_columns = shape_of_rank(a.ndim - count), stored_vector_of(a), a.layout == "F"

    def total(a: Any, axis: Any = None, dtype: Any = None) -> Any:
        rank = a.ndim
        is_kept, sizes, steps = _kept_axes(axis, rank), np.empty(rank, np.intp), np.zeros(rank, np.intp)
        size, kept = 1, rank - len(axis)
        for k in range(rank - 1, -1, -1):
            if is_kept[k]:
                kept -= 1
                sizes[kept], steps[k] = a.shape[k], size
                size *= a.shape[k]
        x, out = vector(a), np.zeros(size, scalar)
        for i in range(x.size):
            rest, place = i, 0
            for k in range(rank):
                along = k if is_by_columns else rank - 1 - k
                place += rest % a.shape[along] * steps[along]
                rest //= a.shape[along]
            out[place] += scalar(x[i])
        return out.reshape(shape(sizes))

    return total


@equivalent("sum")
def _sum(a: Any, axis: Any = None, dtype: Any = None) -> Function | None:
    is_tuple = isinstance(axis, types.BaseTuple)
    if not (is_array(a) or is_number(a)) or not (is_none(axis) or is_tuple or isinstance(axis, types.Integer)):
        return None
    scalar, count = scalar_type(a if is_none(dtype) else dtype), len(axis) if is_tuple else 1
    if is_number(a):
        return lambda a, axis=None, dtype=None: scalar(a)
    if count == 0:
        return lambda a, axis=None, dtype=None: a.astype(scalar)
    if is_none(axis) or a.ndim <= count:
        return _sum_of_all(a, axis, scalar)
    return _sum_along_axes(a, count, scalar) if is_tuple else _sum_along_axis(a, scalar)


@equivalent("prod")
def _prod(a: Any) -> Function | None:
    if not is_array(a):
        return (lambda a: a) if is_number(a) else None
    vector, one = stored_vector_of(a), scalar_type(a)(1)

    def product(a: Any) -> Any:
        x, result = vector(a), one
        for i in range(x.size):
            result *= x[i]
        return result

    return product


@equivalent("nansum")
def _nansum(a: Any) -> Function | None:
    if not is_array(a):
        return None
    vector, zero = stored_vector_of(a), scalar_type(a)(0)

    def total(a: Any) -> Any:
        x, result = vector(a), zero
        for i in range(x.size):
            if not np.isnan(x[i]):
                result += x[i]
        return result

    return total


@equivalent("nanprod")
def _nanprod(a: Any) -> Function | None:
    if not is_array(a):
        return None
    vector, one = stored_vector_of(a), scalar_type(a)(1)

    def product(a: Any) -> Any:
        x, result = vector(a), one
        for i in range(x.size):
            if not np.isnan(x[i]):
                result *= x[i]
        return result

    return product


# An extremum is found as a position, so that only one element is read with its derivative.


def _is_less(a: Any, b: Any) -> Any:
    return a.real < b.real or (a.real == b.real and a.imag < b.imag)


def _is_more(a: Any, b: Any) -> Any:
    return _is_less(b, a)


def _position_of_extremum(a: Any, beats: Function) -> Function:
    """The first of equal ones, or the first NaN. Among complex numbers, Numba only compares."""
    stops_at_nan = not is_complex(a)

    def position(x: Any) -> int:
        if x.size == 0:
            raise ValueError("zero-size array to reduction operation which has no identity")
        best = 0
        for i in range(x.size):
            if stops_at_nan and np.isnan(x[i]):
                return i
            if beats(x[i], x[best]):
                best = i
        return best

    return position


def _extremum(a: Any, beats: Function) -> Function | None:
    if not is_array(a):
        return (lambda a: a) if is_number(a) else None
    vector, position = stored_vector_of(a), _position_of_extremum(a, beats)

    def extremum(a: Any) -> Any:
        x = vector(a)
        return x[position(x)]

    return extremum


def _nan_extremum(a: Any, beats: Function) -> Function | None:
    if not is_numeric(a):
        return None
    vector = stored_vector_of(a)

    def extremum(a: Any) -> Any:
        x, best = vector(a), 0
        if x.size == 0:
            raise ValueError("zero-size array to reduction operation not possible")
        for i in range(x.size):
            if beats(x[i], x[best]) or (np.isnan(x[best].real) and not np.isnan(x[i].real)):
                best = i
        return x[best]

    return extremum


equivalent("min")(lambda a: _extremum(a, _is_less))
equivalent("max")(lambda a: _extremum(a, _is_more))
equivalent("nanmin")(lambda a: _nan_extremum(a, _is_less))
equivalent("nanmax")(lambda a: _nan_extremum(a, _is_more))


def _keeping_imaginary_nan(z: Any) -> Any:
    return complex(z.real, z.imag if np.isnan(z.imag) else 0.0)


@equivalent("ptp")
def _ptp(a: Any) -> Function | None:
    if not is_numeric(a):
        return None
    vector, spread_of_nan = vector_of(a), _keeping_imaginary_nan if is_complex(a) else unchanged

    def spread(a: Any) -> Any:
        x, low, high = vector(a), 0, 0
        if x.size == 0:
            raise ValueError("zero-size array reduction not possible")
        for i in range(x.size):
            if np.isnan(x[i].real):
                return spread_of_nan(x[i])
            if _is_less(x[i], x[low]):
                low = i
            if _is_less(x[high], x[i]):
                high = i
        return x[high] - x[low]

    return spread
