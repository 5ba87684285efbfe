"""Norms of vectors and matrices, of every order."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import types

from numbagrad.user.compiler.library.operands import Function, is_array, is_none, is_number, vector_of
from numbagrad.user.compiler.library.registry import equivalent, jvp
from numbagrad.user.compiler.support import constant


@jvp("linalg.norm")
def _euclidean(x: Any, ord: Any = None) -> Function | None:
    """BLAS computes the value, without overflow. At the origin the derivative is 0."""
    vector = vector_of(x)

    def tangent(x: Any, y: Any, dx: Any) -> Any:
        values, tangents, total = vector(x), dx.ravel(), 0.0
        if y != 0:
            for i in range(values.size):
                total += (np.conj(values[i] / y) * tangents[i]).real
        return total

    return tangent if ord is None else None


def _power_norm(x: Any, ord: Any) -> Any:
    total = 0.0
    for i in range(x.size):
        total += abs(x[i]) ** ord
    return 0.0 if total == 0 and ord > 0 else total ** (1.0 / ord)


def _of_order_two(x: Any, ord: Any) -> Any:
    return np.linalg.norm(x)


def _of_orders_about_two(x: Any, ord: Any) -> Any:
    """An order that is a float may have a derivative itself."""
    norm = np.linalg.norm(x)
    if not 0 < norm < np.inf:
        return norm
    return norm * (1.0 + (_power_norm(x / norm, ord) - _power_norm(x / norm, constant(ord))))


def _vector_norm(ord: Any) -> Function:
    euclidean = _of_orders_about_two if isinstance(ord, types.Float) else _of_order_two

    def norm(x: Any, ord: Any = None) -> Any:
        if x.size == 0:
            return 0.0
        if ord == 2:
            return euclidean(x, ord)
        if ord == 0:
            count = 0
            for i in range(x.size):
                count += x[i] != 0
            return float(count)
        if abs(ord) == np.inf:
            best = 0
            for i in range(1, x.size):
                if abs(x[i]) > abs(x[best]) if ord > 0 else abs(x[i]) < abs(x[best]):
                    best = i
            return abs(x[best])
        if ord == 1 and is_whole:
            total = 0.0
            for i in range(x.size):
                total += abs(x[i])
            return total
        return _power_norm(x, ord)

    is_whole = not isinstance(ord, types.Float)
    return norm


def _extreme_row_sum(x: Any, is_largest: bool, largest: float) -> Any:
    best = 0.0 if is_largest else largest
    for i in range(x.shape[0]):
        total = 0.0
        for j in range(x.shape[1]):
            total += abs(x[i, j])
        if total > best if is_largest else total < best:
            best = total
    return best


def _matrix_norm(x: Any, ord: Any) -> Function:
    largest = float(np.finfo(str(x.dtype)).max)
    may_be_spectral = abs(getattr(ord, "literal_value", 2)) == 2  # the SVD is slow to compile

    def norm(x: Any, ord: Any = None) -> Any:
        if x.size == 0:
            return 0.0
        if abs(ord) == np.inf:
            return _extreme_row_sum(x, ord > 0, largest)
        if abs(ord) == 1:
            return _extreme_row_sum(x.T, ord > 0, largest)
        if may_be_spectral:  # noqa: SIM102 (only a test of its own is pruned before typing)
            if abs(ord) == 2:
                return np.linalg.svd(x, False)[1][0 if ord > 0 else -1]
        raise ValueError("Invalid norm order for matrices.")

    return norm


@equivalent("linalg.norm")
def _norm(x: Any, ord: Any = None) -> Function | None:
    if not is_array(x) or ord is None:
        return None
    if is_none(ord):
        return _of_order_two
    return None if not is_number(ord) else _vector_norm(ord) if x.ndim == 1 else _matrix_norm(x, ord)
