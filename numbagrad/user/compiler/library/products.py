"""Products of arrays, traces and diagonals, convolutions and polynomials."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import types

from numbagrad.user.compiler.library.operands import (
    Function,
    array_of,
    conjugate_of,
    is_array,
    is_none,
    is_number,
    is_numeric,
    rank_of,
    scalar_type,
    shape_of_rank,
    vector_of,
)
from numbagrad.user.compiler.library.registry import equivalent


@equivalent("dot")
def _dot(a: Any, b: Any, out: Any = None) -> Function | None:
    def into(a: Any, b: Any, out: Any = None) -> Any:
        product = np.dot(a, b)
        if product.shape != out.shape:
            raise ValueError("incompatible output array size for np.dot(a, b, out)")
        out[...] = product
        return out

    # Numba writes to a copy of an `out` that is not contiguous.
    return into if is_array(out) and out.layout in "CF" else None


@equivalent("vdot")
def _vdot(a: Any, b: Any) -> Function | None:
    conjugate = conjugate_of(a)
    return lambda a, b: np.dot(conjugate(a), b)


@equivalent("outer")
def _outer(a: Any, b: Any, out: Any = None) -> Function | None:
    if not (is_numeric(a) and is_numeric(b) and (is_none(out) or is_array(out))):
        return None
    left, right = vector_of(a), vector_of(b)
    scalar = scalar_type(a, b)

    def product(a: Any, b: Any, out: Any = None) -> Any:
        x, y = left(a), right(b)
        result = np.empty((x.size, y.size), scalar)
        for i in range(x.size):
            for j in range(y.size):
                result[i, j] = x[i] * y[j]
        return result

    def into(a: Any, b: Any, out: Any = None) -> Any:
        out[...] = product(a, b)
        return out

    return product if is_none(out) else into


@equivalent("kron")
def _kron(a: Any, b: Any) -> Function | None:
    if not (is_array(a) and is_array(b)):
        return _kron_with_number(a, b)
    scalar = scalar_type(a)  # Numba's choice, whatever `b` has

    def of_matrices(a: Any, b: Any) -> Any:
        x, y = np.atleast_2d(a), np.atleast_2d(b)
        rows, columns = y.shape
        out = np.empty((x.shape[0] * rows, x.shape[1] * columns), scalar)
        for i in range(x.shape[0]):
            for k in range(rows):
                for j in range(x.shape[1]):
                    for m in range(columns):
                        out[i * rows + k, j * columns + m] = x[i, j] * y[k, m]
        return out

    return of_matrices if 2 in (a.ndim, b.ndim) else lambda a, b: of_matrices(a, b).ravel()


def _kron_with_number(a: Any, b: Any) -> Function | None:
    if not (is_array(a) or is_array(b)):
        return None
    scalar = scalar_type(a)
    return lambda a, b: (a * b).astype(scalar)


def _check_cross(first: int, second: int) -> None:
    if not (2 <= first <= 3 and 2 <= second <= 3):
        raise ValueError("Incompatible dimensions for cross product\n(dimension must be 2 or 3)")
    if first == second == 2 or (_ONLY_THREE_DIMENSIONS and first != second):
        raise ValueError("Dimensions for the inputs of a cross product must be 3; for 2, use `cross2d`")


_ONLY_THREE_DIMENSIONS = bool(np.lib.NumpyVersion(np.__version__) >= "2.5.0")


@equivalent("cross")
def _cross(a: Any, b: Any) -> Function | None:
    if not (is_numeric(a) and is_numeric(b)):
        return None
    left, right, scalar = array_of(a), array_of(b), scalar_type(a, b)

    def write(x: Any, y: Any, out: Any) -> None:
        x2, y2 = scalar(x[2] if len(x) == 3 else 0 * x[0]), scalar(y[2] if len(y) == 3 else 0 * y[0])
        out[0] = x[1] * y2 - x2 * y[1]
        out[1] = x2 * y[0] - x[0] * y2
        out[2] = x[0] * y[1] - x[1] * y[0]

    def of_vectors(a: Any, b: Any) -> Any:
        _check_cross(len(a), len(b))
        out = np.empty(3, scalar)
        write(left(a), right(b), out)
        return out

    def of_stacks(a: Any, b: Any) -> Any:
        x, y = left(a), right(b)
        _check_cross(x.shape[-1], y.shape[-1])
        shape: Any = np.broadcast_shapes(x[..., :1].shape, y[..., :1].shape, (3,))
        stack = leading(shape)
        xs, ys = np.broadcast_to(x, stack + (x.shape[-1],)), np.broadcast_to(y, stack + (y.shape[-1],))  # noqa: RUF005
        out = np.empty(shape, scalar)
        for index in np.ndindex(stack):
            write(xs[index], ys[index], out[index])
        return out

    leading = shape_of_rank(max(rank_of(a), rank_of(b), 1) - 1)
    return of_vectors if rank_of(a) == rank_of(b) == 1 else of_stacks


@equivalent("trace")
def _trace(a: Any, offset: Any = 0) -> Function | None:
    if not is_array(a) or a.ndim != 2:
        return None
    zero = scalar_type(a, types.float64)(0)

    def trace(a: Any, offset: Any = 0) -> Any:
        shift: Any = np.intp(offset)
        row, column, total = max(-shift, 0), max(shift, 0), zero
        for i in range(min(a.shape[0] - row, a.shape[1] - column)):
            total += a[row + i, column + i]
        return total

    return trace


@equivalent("fill_diagonal")
def _fill_diagonal(a: Any, val: Any, wrap: Any = False) -> Function | None:
    if not is_array(a) or not issubclass(scalar_type(a), np.inexact) or not is_numeric(val):
        return None
    vector, rank = vector_of(val), a.ndim
    largest = float(np.finfo(scalar_type(a)).max) if isinstance(a.dtype, types.Float) else np.inf

    def checked(val: Any) -> Any:
        values = vector(val).copy()  # they may lie in `a`
        if values.size == 0:
            raise ZeroDivisionError("integer modulo by zero")
        for i in range(values.size):
            if largest < abs(values[i]) < np.inf:
                raise ValueError("Unable to safely conform val to a.dtype")
        return values

    def of_matrix(a: Any, val: Any, wrap: Any = False) -> None:
        values, (rows, columns) = checked(val), a.shape
        stop = columns * (rows if wrap else min(rows, columns))
        for k in range((stop + columns) // (columns + 1)):
            place = k * (columns + 1)
            a[place // columns, place % columns] = values[k % values.size]

    def of_cube(a: Any, val: Any, wrap: Any = False) -> None:
        values = checked(val)
        if min(a.shape) != max(a.shape):
            raise ValueError("All dimensions of input must be of equal length")
        for k in range(len(a)):
            a[index(np.full(rank, k))] = values[k % values.size]

    index = shape_of_rank(rank)
    return of_matrix if rank == 2 else of_cube


def _margins(mode: Any, length: int) -> tuple[int, int]:
    """How far a window of this length may stick out on each side."""
    if mode == "valid":
        return 0, 0
    if mode == "full":
        return length - 1, length - 1
    if mode == "same":
        return length // 2, length - length // 2 - 1
    raise ValueError("Invalid 'mode', valid are 'full', 'same', 'valid'")


# Comparing strings is slow to compile.
_KNOWN_MARGINS: dict[Any, Function] = {
    "valid": lambda mode, length: (0, 0),
    "full": lambda mode, length: (length - 1, length - 1),
    "same": lambda mode, length: (length // 2, length - length // 2 - 1),
}


def _sliding(a: Any, v: Any, mode: Any) -> Function:
    """A function that gives the products of a window with each stretch of a signal that is no shorter."""
    scalar, margins = scalar_type(a, v), _KNOWN_MARGINS.get(getattr(mode, "literal_value", mode), _margins)

    def sliding(signal: Any, window: Any, mode: Any) -> Any:
        if window.size == 0:
            raise ValueError("'a' and 'v' cannot be empty")
        left, right = margins(mode, window.size)
        out = np.empty(signal.size - window.size + 1 + left + right, scalar)
        for i in range(out.size):
            total = scalar(0)
            for j in range(max(left - i, 0), min(window.size, signal.size + left - i)):
                total += scalar(signal[i + j - left]) * scalar(window[j])
            out[i] = total
        return out

    return sliding


@equivalent("convolve")
def _convolve(a: Any, v: Any, mode: Any = "full") -> Function | None:
    if not (is_array(a) and is_array(v)):
        return None
    sliding = _sliding(a, v, mode)
    return lambda a, v, mode="full": sliding(v, a[::-1], mode) if len(a) < len(v) else sliding(a, v[::-1], mode)


@equivalent("correlate")
def _correlate(a: Any, v: Any, mode: Any = "valid") -> Function | None:
    if not (is_array(a) and is_array(v)):
        return None
    sliding, conjugate = _sliding(a, v, mode), conjugate_of(v)

    def correlation(a: Any, v: Any, mode: Any = "valid") -> Any:
        return sliding(conjugate(v), a, mode)[::-1].copy() if len(a) < len(v) else sliding(a, conjugate(v), mode)

    return correlation


@equivalent("polynomial.polyval")
def _polyval(x: Any, c: Any, tensor: Any = True) -> Function | None:
    if not (is_numeric(x) and is_numeric(c)) or rank_of(c) != 1:
        return None
    array, vector, scalar = array_of(x), vector_of(c), scalar_type(x, c, types.float64)

    def horner(x: Any, coefficients: Any) -> Any:
        y = scalar(coefficients[coefficients.size - 1]) + scalar(x) * 0
        for i in range(coefficients.size - 2, -1, -1):
            y = coefficients[i] + y * x
        return y

    def at_each(x: Any, c: Any, tensor: Any = True) -> Any:
        given, coefficients = array(x), vector(c)
        places, out = given.ravel(), np.empty(given.size, scalar)
        for i in range(out.size):
            out[i] = horner(places[i], coefficients)
        return out.reshape(given.shape)

    return (lambda x, c, tensor=True: horner(x, vector(c))) if is_number(x) else at_each
