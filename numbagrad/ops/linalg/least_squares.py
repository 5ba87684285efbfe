"""Linear systems that have no solution, or many."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.linalg import LinAlgError

from numbagrad.base import dtypes
from numbagrad.base.deferred import differ, size_from
from numbagrad.base.layout import Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.ops import reductions
from numbagrad.ops.complex_parts import real
from numbagrad.ops.creation import asarray, full
from numbagrad.ops.declaring.hosted import Result, multi_hosted, rounded
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.linalg.factors import finite
from numbagrad.ops.linalg.lapack import calls_lapack
from numbagrad.ops.linalg.singular_values import pinv, svdvals_vjp
from numbagrad.ops.linalg.stacks import adjoint, conj_if_complex, per_row
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.promoting import as_floats

_EPSILON = 2.0**-52


def _lstsq_results(a: Layout, b: Layout, rcond: Layout) -> list[Result]:
    if differ(a.shape[0], b.shape[0]):
        raise LinAlgError(f"the matrix has {a.shape[0]} rows, but the right-hand side has {b.shape[0]}")
    return [((a.shape[1], b.shape[1]), a.dtype), ((), dtypes.int64), ((size_from(min, *a.shape),), a.dtype.real)]


def _lstsq_vjp(g: Sequence[Any], a: Array, b: Array, rcond: Array, out: Sequence[Array]) -> list[Array | None]:
    """That of `pinv(a) @ b`, which unlike the singular vectors is smooth where singular values repeat."""
    (grad_x, _, grad_values), x = g, out[0]
    by_values = None if grad_values is None else svdvals_vjp(grad_values, a)
    if grad_x is None:
        return [by_values, None, None]
    inverse = pinv(a, rtol=rcond)
    grad_b = adjoint(inverse) @ grad_x
    beyond_columns = (b - a @ x) @ adjoint(inverse @ grad_b)
    beyond_rows = (adjoint(inverse) @ x) @ adjoint(grad_x - adjoint(a) @ grad_b)
    grad_a = beyond_columns + beyond_rows - grad_b @ adjoint(x)
    return [grad_a if by_values is None else grad_a + by_values, grad_b, None]


@multi_hosted("lstsq", _lstsq_results, _lstsq_vjp)
@calls_lapack(8)
def _lstsq(a: NumPyArray, b: NumPyArray, rcond: NumPyArray, /) -> Any:
    x, _, rank, values = np.linalg.lstsq(finite(a), b, float(rcond))
    return x, rank, values


_lstsq.takes_stacks = False


def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    """The least `x` that minimizes the norm of `b - a @ x`, for a matrix `a` and a vector or matrix `b`.

    There follow the sum of squared errors for each column of `b`, the rank of `a`, and its singular values. The sums
    are empty unless `a` has full rank and more rows than columns. Singular values up to `rcond` times the largest
    count as 0, in the gradient too. As in NumPy, the work is in double precision, and the default is `max(M, N)`
    times the epsilon of that.
    """
    (a, b), dtype = as_floats(a, b, in_double=True)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise LinAlgError(f"lstsq: needs a matrix, and a vector or a matrix; got {a._layout} and {b._layout}")
    (rows, columns), sides = a.shape, b if b.ndim == 2 else per_row(b)
    cutoff = asarray(size_from(max, rows, columns) * _EPSILON if rcond is None else rcond, dtypes.float64, a.device)
    x, rank, values = _lstsq(a, sides, where((cutoff > 0) & (cutoff < 1), cutoff, _EPSILON / 2))  # as LAPACK takes it
    errors = sides - a @ x
    sums = reductions.sum(real(errors * conj_if_complex(errors)), 0)
    sums = sums[full(sums.shape, (rank == columns) & (rank < rows), device=a.device)]
    return rounded(x if b.ndim == 2 else x[:, 0], dtype), rounded(sums, dtype.real), rank, rounded(values, dtype.real)
