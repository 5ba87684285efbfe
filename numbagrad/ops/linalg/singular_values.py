"""The singular value decomposition, and what it tells about matrices that have no inverse."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.deferred import size_from
from numbagrad.base.layout import Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype
from numbagrad.ops.complex_parts import imag
from numbagrad.ops.creation import asarray
from numbagrad.ops.declaring.axes import check_broadcasts_to
from numbagrad.ops.declaring.hosted import Result, hosted, multi_hosted, rounded, to_working_precision
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.linalg.array_api import diagonal
from numbagrad.ops.linalg.factors import finite, recomposed, require_invariant, thin_part, zeros_if_unused
from numbagrad.ops.linalg.lapack import calls_lapack
from numbagrad.ops.linalg.stacks import (
    adjoint,
    as_matrices,
    is_complex,
    on_diagonal,
    per_column,
    per_row,
)
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.slicing import stack


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _svd_results(x: Layout, is_full: bool) -> list[Result]:
    *batch, rows, columns = x.shape
    rank = size_from(min, rows, columns)
    return [
        ((*batch, rows, rows if is_full else rank), x.dtype),
        ((*batch, rank), x.dtype.real),
        ((*batch, columns if is_full else rank, columns), x.dtype),
    ]


def _rotation_terms(s: Array, left: Array, right: Array) -> Array:
    """The part of `adjoint(u) @ gradient @ v` that is due to the vectors, from their overlaps with their gradients."""
    if is_complex(left):
        both, by_phase = stack([left, right]), imag(diagonal(left + right))
        left, right = require_invariant(both, by_phase, "svd", "the phase of a singular vector")
    left, right, eye = left - adjoint(left), right - adjoint(right), on_diagonal(left)
    gaps, sums = per_column(s) - per_row(s), per_column(s) + per_row(s)
    together = where(eye, 0, (left + right) / where(eye, 1, gaps))
    return (together + (left - right) / where(eye & (sums == 0), 1, sums)) * 0.5


def _svd_vjp(g: Sequence[Any], out: Sequence[Array]) -> tuple[Array]:
    u, s, vh = out
    rows, rank, columns = u.shape[-2], s.shape[-1], vh.shape[-1]
    if g[0] is None and g[2] is None:  # the vectors' terms would be 0 / 0 at repeated values
        return ((u[..., :rank] * per_column(g[1])) @ vh[..., :rank, :],)
    grad_u, grad_s, grad_vh = zeros_if_unused(g, out)
    (u, grad_u), (v, grad_v) = thin_part(u, grad_u, rank, "svd"), thin_part(adjoint(vh), adjoint(grad_vh), rank, "svd")
    left, right = adjoint(u) @ grad_u, adjoint(v) @ grad_v
    gradient = (u @ _rotation_terms(s, left, right) + u * per_column(grad_s)) @ adjoint(v)
    # The longer vectors can also leave the space that they span.
    if rows > rank:
        return (gradient + recomposed(grad_u - u @ left, 1 / s, v),)
    if columns > rank:
        return (gradient + recomposed(u, 1 / s, grad_v - v @ right),)
    return (gradient,)


@multi_hosted("svd", _svd_results, _svd_vjp)
@calls_lapack(20)
def _svd(x: NumPyArray, /, is_full: bool) -> Any:
    return np.linalg.svd(finite(x), full_matrices=is_full)


@overload
def svd(x: ArrayLike, /, full_matrices: bool = True, compute_uv: Literal[True] = True) -> SVDResult: ...
@overload
def svd(x: ArrayLike, /, full_matrices: bool = True, *, compute_uv: Literal[False]) -> Array: ...
def svd(x: ArrayLike, /, full_matrices: bool = True, compute_uv: bool = True) -> SVDResult | Array:
    """Orthonormal `U` and `Vh` and descending `S`, with `(U * S) @ Vh == x` for each matrix.

    With `full_matrices`, `U` and `Vh` are completed to squares. Their gradient needs distinct values, none of them 0.
    Without `compute_uv`, the result is just `S`.
    """
    if not compute_uv:
        return svdvals(x)
    x, dtype = to_working_precision(as_matrices(x, "svd"))
    u, s, vh = _svd(x, parameters=(bool(full_matrices),))
    return SVDResult(rounded(u, dtype), rounded(s, dtype.real), rounded(vh, dtype))


def svdvals_vjp(g: Array, x: Array) -> Array:
    u, _, vh = _svd(x, parameters=(False,))
    return (u * per_column(g)) @ vh


@hosted("svdvals", lambda x: ((*x.shape[:-2], size_from(min, *x.shape[-2:])), x.dtype.real), svdvals_vjp)
@calls_lapack(8)
def _svdvals(x: NumPyArray, /) -> Any:
    return np.linalg.svdvals(finite(x))


def svdvals(x: ArrayLike, /) -> Array:
    """The descending singular values of each matrix."""
    x, dtype = to_working_precision(as_matrices(x, "svdvals"))
    return rounded(_svdvals(x), dtype.real)


def _tolerance(x: Array, rtol: ArrayLike | None) -> Array:
    dtype = x._layout.dtype.real
    if rtol is None:
        rtol = size_from(max, *x.shape[-2:]) * float(np.finfo(dtype.numpy).eps)
    return asarray(rtol, dtype, x.device)


def _pinv_result(x: Layout, rtol: Layout) -> Result:
    check_broadcasts_to(rtol.shape, x.shape[:-2])
    return (*x.shape[:-2], x.shape[-1], x.shape[-2]), x.dtype


def _pinv_vjp(g: Array, x: Array, out: Array) -> Array:
    back = adjoint(out)
    beyond_columns, beyond_rows = (adjoint(g) @ out) @ back, (back @ out) @ adjoint(g)
    return (beyond_columns - (x @ out) @ beyond_columns) + (beyond_rows - (beyond_rows @ out) @ x) - back @ g @ back


@hosted("pinv", _pinv_result, _pinv_vjp, None)
@calls_lapack(20)
def _pinv(x: NumPyArray, rtol: NumPyArray, /) -> Any:
    return np.linalg.pinv(finite(x), rtol=rtol)


def pinv(x: ArrayLike, /, rcond: ArrayLike | None = None, *, rtol: ArrayLike | None = None) -> Array:
    """The pseudo-inverse of each matrix, whose singular values up to `rtol` times the largest count as 0.

    They do so in the gradient too. The default is `max(M, N)` times the dtype's epsilon, in half precision float32's.
    `rcond` is NumPy's older name for `rtol`.
    """
    if rcond is not None and rtol is not None:
        raise ValueError("pinv: give rcond or rtol, not both")
    x, dtype = to_working_precision(as_matrices(x, "pinv"))
    tolerance = _tolerance(x, rtol if rcond is None else rcond)
    if x.shape[-2] > x.shape[-1]:  # the gradient makes squares with as many rows as its matrix
        return rounded(adjoint(_pinv(adjoint(x), tolerance)), dtype)
    return rounded(_pinv(x, tolerance), dtype)


def matrix_rank(x: ArrayLike, /, tol: ArrayLike | None = None, *, rtol: ArrayLike | None = None) -> Array:
    """How many singular values of each matrix exceed `tol`, or `rtol` times the largest, by default as for `pinv`.

    A vector has rank 1 unless it is 0.
    """
    if tol is not None and rtol is not None:
        raise ValueError("matrix_rank: give tol or rtol, not both")
    x, _ = to_working_precision(x)
    if x.ndim < 2:
        return astype(reductions.any(x), dtypes.int64)
    values = _svdvals(x)
    least = values[..., :1] * per_row(_tolerance(x, rtol)) if tol is None else per_row(as_array(tol, x))
    return reductions.sum(values > least, -1)
