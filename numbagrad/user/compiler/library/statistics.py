"""Means, variances, covariances and weighted counts."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import types

from numbagrad.user.compiler.library.operands import (
    Function,
    array_of,
    conjugate_of,
    is_array,
    is_complex,
    is_none,
    is_number,
    is_numeric,
    scalar_type,
    stored_vector_of,
    with_value,
)
from numbagrad.user.compiler.library.registry import equivalent


def _squared(x: Any) -> Any:
    return x * x


def _squared_modulus(z: Any) -> Any:
    return z.real * z.real + z.imag * z.imag


def _deviation(variance: Any) -> Any:
    """Of equal numbers it has derivative 0, as a norm has at the origin."""
    return 0.0 if variance == 0 else variance**0.5


@equivalent("mean")
def _mean(a: Any) -> Function | None:
    if not is_array(a):
        return (lambda a: a) if is_number(a) else None
    scalar = scalar_type(a)
    of_nothing = scalar(complex(np.nan, np.nan) if is_complex(a) else np.nan)
    return lambda a: of_nothing if a.size == 0 else scalar(a.sum() / a.size)


@equivalent("var")
def _var(a: Any) -> Function | None:
    if not is_array(a):
        return None
    vector, square = stored_vector_of(a), _squared_modulus if is_complex(a) else _squared

    def variance(a: Any) -> Any:
        x, total = vector(a), 0.0
        mean = np.mean(x)
        for i in range(x.size):
            total += square(x[i] - mean)
        return total / x.size

    return variance


@equivalent("std")
def _std(a: Any) -> Function | None:
    return (lambda a: _deviation(np.var(a))) if is_array(a) else None


@equivalent("nanmean")
def _nanmean(a: Any) -> Function | None:
    if not is_array(a):
        return None
    vector, zero = stored_vector_of(a), scalar_type(a, types.float64)(0)

    def mean(a: Any) -> Any:
        x, total, count = vector(a), zero, 0
        for i in range(x.size):
            if not np.isnan(x[i]):
                total += x[i]
                count += 1
        return np.divide(total, count)

    return mean


@equivalent("nanvar")
def _nanvar(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0) -> Function | None:
    if not is_array(a) or not all(map(is_none, (axis, dtype, out))):
        return None
    vector, square = stored_vector_of(a), _squared_modulus if is_complex(a) else _squared

    def variance(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0) -> Any:
        x, total, count = vector(a), 0.0, 0
        mean = np.nanmean(x)
        for i in range(x.size):
            if not np.isnan(x[i]):
                total += square(x[i] - mean)
                count += 1
        return np.nan if count <= ddof else total / (count - ddof)

    return variance


@equivalent("nanstd")
def _nanstd(a: Any, axis: Any = None, dtype: Any = None, out: Any = None, ddof: Any = 0) -> Function | None:
    if not is_array(a) or not all(map(is_none, (axis, dtype, out))):
        return None
    return lambda a, axis=None, dtype=None, out=None, ddof=0: _deviation(np.nanvar(a, ddof=ddof))


@equivalent("average")
def _average(a: Any, axis: Any = None, weights: Any = None) -> Function | None:
    if not is_numeric(a) or not is_none(axis) or not (is_none(weights) or is_numeric(weights)):
        return None
    array, weights_array = array_of(a), array_of(weights)
    if is_none(weights):
        return lambda a, axis=None, weights=None: np.mean(array(a))

    def average(a: Any, axis: Any = None, weights: Any = None) -> Any:
        x, w = array(a), weights_array(weights)
        if w.ndim != 1 and x.shape != w.shape:
            raise TypeError("1D weights expected when shapes of a and weights differ.")
        total = w.sum()
        if total == 0:
            raise ZeroDivisionError("Weights sum to zero, can't be normalized.")
        return (x * w).sum() / total

    return average


@equivalent("bincount")
def _bincount(a: Any, weights: Any = None, minlength: Any = 0) -> Function | None:
    def totals(a: Any, weights: Any = None, minlength: Any = 0) -> Any:
        if len(a) != len(weights):
            raise ValueError("bincount(): weights and list don't have the same length")
        if minlength < 0:
            raise ValueError("'minlength' must not be negative")
        length = np.intp(minlength)
        for i in range(len(a)):
            if a[i] < 0:
                raise ValueError("bincount(): first argument must be non-negative")
            length = max(length, np.intp(a[i]) + 1)
        out = np.zeros(length)
        for i in range(len(a)):
            out[a[i]] += weights[i]
        return out

    return totals if is_numeric(weights) else None


def _variables(m: Any, y: Any) -> Function:
    """A function that gives a new matrix with a row for each variable."""
    scalar = scalar_type(m, types.float64, *[] if is_none(y) else [y])

    def of_one(m: Any, y: Any, rowvar: Any) -> Any:
        rows = np.atleast_2d(m)
        return (rows.copy() if rowvar else rows.T.copy()).astype(scalar)

    def as_rows(m: Any, rowvar: Any) -> Any:
        rows = np.atleast_2d(m)
        return rows.copy() if rowvar or len(rows) == 1 else rows.T.copy()

    def of_two(m: Any, y: Any, rowvar: Any) -> Any:
        upper, lower = as_rows(m, rowvar), as_rows(y, rowvar)
        if upper.shape[1] != lower.shape[1]:
            raise ValueError("m and y have incompatible dimensions")
        rows = np.empty((len(upper) + len(lower), upper.shape[1]), scalar)
        for j in range(upper.shape[1]):
            for i in range(len(upper)):
                rows[i, j] = upper[i, j]
            for i in range(len(lower)):
                rows[len(upper) + i, j] = lower[i, j]
        return rows

    return of_one if is_none(y) else of_two


@equivalent("cov")
def _cov(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Function | None:
    if not is_array(m) or m.ndim == 0 or not (is_none(y) or is_array(y)):
        return None
    variables, conjugate = _variables(m, y), conjugate_of(m if is_none(y) or is_complex(m) else y)

    def lost_degrees(bias: Any, ddof: Any) -> int:
        if ddof is None:
            return 0 if bias else 1
        if not np.isfinite(ddof) or ddof != int(ddof):
            raise ValueError("ddof must be integral value")
        return int(ddof)

    def matrix(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
        if m.ndim == 2 and len(m) == 1:
            raise RuntimeError("2D array containing a single row is unsupported; pass the row as a 1D array")
        lost, x = lost_degrees(bias, ddof), variables(m, y, rowvar)
        count, length = x.shape
        if x.size == 0:
            return np.full((count, count), np.nan, x.dtype)
        for i in range(count):
            mean = x[i].sum() / length
            for j in range(length):
                x[i, j] -= mean
        return np.dot(x, conjugate(x).T) * np.divide(1.0, max(length - lost, 0))

    def single(m: Any, y: Any = None, rowvar: Any = True, bias: Any = False, ddof: Any = None) -> Any:
        return np.array(np.nan if m.size == 0 else matrix(m, y, rowvar, bias, ddof)[0, 0])

    return single if m.ndim == 1 and is_none(y) else matrix


def _within_one(x: Any) -> Any:
    """Only rounding takes a correlation beyond 1, so the derivatives stay."""
    return with_value(np.sign(x), x) if 1 < abs(x) < np.inf else np.sign(x) if abs(x) > 1 else x


def _parts_within_one(z: Any) -> Any:
    return complex(_within_one(z.real), _within_one(z.imag))


@equivalent("corrcoef")
def _corrcoef(x: Any, y: Any = None, rowvar: Any = True) -> Function | None:
    if _cov(x, y) is None:
        return None
    clipped = _parts_within_one if is_complex(x) or (is_array(y) and is_complex(y)) else _within_one

    def single(x: Any, y: Any = None, rowvar: Any = True) -> Any:
        variance = np.cov(x, y, rowvar).sum()
        return np.divide(variance, variance)

    def matrix(x: Any, y: Any = None, rowvar: Any = True) -> Any:
        c = np.cov(x, y, rowvar)
        out = np.empty_like(c)
        for i in range(len(c)):
            for j in range(len(c)):
                first, second = max(i, j), min(i, j)  # the order in which Numba divides
                partly = np.divide(c[i, j], np.sqrt(c[first, first].real))
                out[i, j] = clipped(np.divide(partly, np.sqrt(c[second, second].real)))
        return out

    return single if x.ndim == 1 and is_none(y) else matrix
