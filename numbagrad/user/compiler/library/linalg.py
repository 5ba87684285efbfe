"""Determinants, inverses, powers and the solutions of linear systems.

LAPACK computes the values. Where a derivative does not exist it is NaN, unless the tangent or the gradient that meets
it is zero.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad.user.compiler.library.operands import Function, is_complex, scalar_type
from numbagrad.user.compiler.library.registry import equivalent, jvp, vjp
from numbagrad.user.compiler.support import constant, safe_multiply


def precision_of(kind: Any) -> float:
    return float(np.finfo(scalar_type(kind)).eps)


def adjoint(a: Any) -> Any:
    """The conjugate transpose, contiguous as BLAS wants it."""
    return np.conj(a).T


def dense(a: Any) -> Any:
    return np.ascontiguousarray(a)


def _trace_of_product(a: Any, da: Any) -> Any:
    total = 0.0
    for i in range(len(a)):
        for j in range(len(a)):
            total += safe_multiply(da[i, j], a[j, i])
    return total


def _largest(a: Any) -> float:
    largest = 0.0
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            largest = max(largest, abs(a[i, j]))
    return largest


def _eliminate(a: Any, rows: Any, columns: Any) -> tuple[int, int]:
    """Gaussian elimination with complete pivoting, until one element or only zeros are left.

    It gives the number of steps and the sign of the permutations. Pivots' rows and columns stay undivided.
    """
    n, sign = len(a), 1
    for k in range(n - 1):
        row, column, largest = k, k, 0.0
        for i in range(k, n):
            for j in range(k, n):
                if abs(a[rows[i], columns[j]]) > largest:
                    row, column, largest = i, j, abs(a[rows[i], columns[j]])
        if largest == 0:
            return k, sign
        sign *= (1 if row == k else -1) * (1 if column == k else -1)
        rows[k], rows[row] = rows[row], rows[k]
        columns[k], columns[column] = columns[column], columns[k]
        for i in range(k + 1, n):
            factor = a[rows[i], columns[k]] / a[rows[k], columns[k]]
            for j in range(k + 1, n):
                a[rows[i], columns[j]] -= factor * a[rows[k], columns[j]]
    return n - 1, sign


def _adjugate_without_division(a: Any) -> tuple[Any, Any]:
    """With the determinant, by Faddeev and LeVerrier. That is exact for zeros, whose derivatives still count."""
    n = len(a)
    adjugate, product, determinant = np.zeros_like(a), np.zeros_like(a), np.ones(1, a.dtype)[0]
    for k in range(1, n + 1):
        adjugate = -product
        for i in range(n):
            adjugate[i, i] += determinant
        product = a @ adjugate
        determinant = np.trace(product) / k
    return adjugate, determinant


def _adjugate(x: Any) -> Any:
    """Of any matrix, with its derivatives: each pivot borders the adjugate of its Schur complement."""
    n, a = len(x), x.copy()
    rows, columns = np.arange(n), np.arange(n)
    steps, sign = _eliminate(a, rows, columns)
    rest = np.empty((n - steps, n - steps), a.dtype)
    for i in range(steps, n):
        for j in range(steps, n):
            rest[i - steps, j - steps] = a[rows[i], columns[j]]
    inner, determinant = _adjugate_without_division(rest)
    out = np.zeros_like(a)
    for i in range(steps, n):
        for j in range(steps, n):
            out[columns[i], rows[j]] = sign * inner[i - steps, j - steps]
    determinant *= sign
    for k in range(steps - 1, -1, -1):
        row, column = rows[k], columns[k]
        pivot = a[row, column]
        for i in range(k + 1, n):
            for j in range(k + 1, n):
                element = out[columns[i], rows[j]]
                out[column, rows[j]] -= a[row, columns[i]] * element
                out[columns[i], row] -= element * a[rows[j], column]
                out[columns[i], rows[j]] = pivot * element
        out[column, row] = determinant
        for j in range(k + 1, n):
            out[column, row] -= out[column, rows[j]] * (a[rows[j], column] / pivot)
        determinant *= pivot
    return out


@jvp("linalg.det")
def _det(a: Any) -> Function:
    # Second derivatives through the inverse lose as many digits as the condition number has.
    worst_condition, smallest = precision_of(a) ** (-1 / 3), float(np.finfo(scalar_type(a)).tiny)

    def tangent(a: Any, y: Any, da: Any) -> Any:
        if smallest < abs(y) < np.inf:
            inverse = np.linalg.inv(a)
            if _largest(a) * _largest(inverse) < worst_condition:
                return y * _trace_of_product(inverse, da)
        return _trace_of_product(_adjugate(a), da)

    return tangent


@vjp("linalg.det")
def _det_vjp(a: Any) -> Function:
    smallest = float(np.finfo(scalar_type(a)).tiny)

    def add(da: Any, g: Any, y: Any, a: Any) -> None:
        is_regular = smallest < abs(y) < np.inf
        matrix, scale = (np.linalg.inv(a), y) if is_regular else (_adjugate(a), 1.0)
        for i in range(len(a)):
            for j in range(len(a)):
                da[i, j] += safe_multiply(g, np.conj(scale * matrix[j, i]))

    return add


@jvp("linalg.slogdet")
def _slogdet(a: Any) -> Function:
    def of_logarithm(a: Any, sign: Any, da: Any) -> Any:
        if sign == 0:
            return _trace_of_product(np.full(a.shape, np.nan, a.dtype), da)
        return _trace_of_product(np.linalg.inv(a), da)

    def of_complex(a: Any, y: Any, da: Any) -> Any:
        tangent = of_logarithm(a, y[0], da)
        return safe_multiply(tangent.imag, 1j * y[0]), tangent.real

    return of_complex if is_complex(a) else lambda a, y, da: (0.0, of_logarithm(a, y[0], da))


@jvp("linalg.inv")
def _inv(a: Any) -> Function:
    return lambda a, y, da: -(dense(y) @ dense(da) @ dense(y))


@jvp("linalg.solve")
def _solve(a: Any, b: Any) -> Function:
    return lambda a, b, y, da, db: np.linalg.solve(a, db - dense(da) @ dense(y))


@equivalent("linalg.matrix_power")
def _matrix_power(a: Any, n: Any) -> Function:
    def power(a: Any, n: Any) -> Any:
        if n != 0 and a.shape[0] != a.shape[1]:
            raise ValueError("input must be a square array")
        if n == 0 or a.size == 0:
            identity = np.zeros(a.shape, a.dtype)
            for i in range(min(a.shape)):
                identity[i, i] = 1
            return identity
        square, rest = base(a, n), abs(np.intp(n))
        if rest == 3:  # in Numba's order
            return square @ square @ square
        while rest % 2 == 0:
            square, rest = square @ square, rest // 2
        result = square
        while rest > 1:
            square, rest = square @ square, rest // 2
            if rest % 2:
                result = result @ square
        return result

    # The inverse is slow to compile.
    base = _copied if getattr(n, "literal_value", -1) >= 0 else _copied_or_inverted
    return power


def _copied(a: Any, n: Any) -> Any:
    return a.copy()


def _copied_or_inverted(a: Any, n: Any) -> Any:
    return np.linalg.inv(a).copy() if n < 0 else a.copy()


def _pseudo_inverse_tangent(a: Any, inverse: Any, da: Any) -> Any:
    """Golub and Pereyra's, for a constant rank. The products are grouped so that none is larger than `a`."""
    x, p, dx = dense(a), dense(inverse), dense(da)
    if x.shape[0] < x.shape[1]:
        return dense(adjoint(_tall_tangent(dense(adjoint(x)), dense(adjoint(p)), dense(adjoint(dx)))))
    return _tall_tangent(x, p, dx)


def _tall_tangent(x: Any, p: Any, dx: Any) -> Any:
    projected, dx_h = p @ dx, adjoint(dx)
    turned = adjoint(projected) @ p
    return (p @ adjoint(p)) @ (dx_h - (dx_h @ x) @ p) + turned - (p @ x) @ turned - projected @ p


def _require_exact_rank(values: Any, cutoff: Any, precision: float) -> None:
    for i in range(values.size):
        if 100 * values.size * precision * values[0] < values[i] <= cutoff * values[0]:
            raise ValueError("there is no derivative for an `rcond` that cuts off more than rounding errors")


@jvp("linalg.pinv")
def _pinv(a: Any, rcond: Any = None) -> Function:
    precision = precision_of(a)

    def with_cutoff(a: Any, rcond: Any, y: Any, da: Any, d_rcond: Any) -> Any:
        if a.size > 0:
            _require_exact_rank(np.linalg.svd(constant(a), False)[1], rcond, precision)
        return _pseudo_inverse_tangent(a, y, da)

    return _pseudo_inverse_tangent if rcond is None else with_cutoff


@jvp("linalg.lstsq")
def _lstsq(a: Any, b: Any, rcond: Any = None) -> Function:
    precision = precision_of(a)

    def tangent(a: Any, b: Any, y: Any, da: Any, db: Any) -> Any:
        solution, residuals, rank, values = y
        kept = constant(values[rank - 1] / values[0]) if rank > 0 else 1.0
        cutoff = (kept + constant(values[rank] / values[0])) / 2 if 0 < rank < values.size else kept / 2
        _require_exact_rank(values, cutoff if rank > 0 else 1.0, precision)
        inverse, shape = dense(np.linalg.pinv(a, cutoff)), (len(b), b.size // len(b))
        right, d_right = dense(b).reshape(shape), dense(db).reshape(shape)
        x = dense(solution).reshape((a.shape[1], shape[1]))
        dx = _pseudo_inverse_tangent(a, inverse, da) @ right + inverse @ d_right

        # The solution is a minimum, so its own change leaves the residuals alone.
        errors, d_errors, d_residuals = right - dense(a) @ x, d_right - dense(da) @ x, np.zeros_like(residuals)
        for j in range(residuals.size):
            for i in range(len(b)):
                d_residuals[j] += 2 * (np.conj(errors[i, j]) * d_errors[i, j]).real

        u, _, vh = np.linalg.svd(a, False)
        turned, d_values = adjoint(u) @ dense(da) @ adjoint(vh), np.empty_like(values)
        for i in range(values.size):
            d_values[i] = turned[i, i].real
        return dx.reshape(solution.shape), d_residuals, 0, d_values

    return tangent if rcond is None else lambda a, b, rcond, y, da, db, d_rcond: tangent(a, b, y, da, db)
