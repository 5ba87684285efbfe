"""The singular value decomposition, and what it tells about matrices that have no inverse."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from numbagrad.base.deferred import size_from
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Layout, Shape
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.ops.declaring.axes import check_stretches
from numbagrad.ops.declaring.hosted import hosted, rounded, widened
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.linalg.factors import finite, independent, pack, packed_form, recomposed, spectrum, thin_part, unpack
from numbagrad.ops.linalg.matrices import (
    adjoint,
    diagonal,
    is_complex,
    matrices,
    on_diagonal,
    per_column,
    per_row,
)


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


def _shapes(shape: Shape, is_full: bool) -> list[Shape]:
    rows, columns = shape[-2:]
    rank = size_from(min, rows, columns)
    return [(rows, rows if is_full else rank), (rank,), (columns if is_full else rank, columns)]


def _by_turning(s: Array, left: Array, right: Array) -> Array:
    """The gradient, between the two bases, from their overlaps with their own gradients."""
    if is_complex(left):
        both = ops.stack([left, right])
        left, right = independent(both, ops.imag(diagonal(left + right)), "svd", "the phase of a singular vector")
    left, right, eye = left - adjoint(left), right - adjoint(right), on_diagonal(left)
    gaps, sums = per_column(s) - per_row(s), per_column(s) + per_row(s)
    together = ops.where(eye, 0, (left + right) / ops.where(eye, 1, gaps))
    return (together + (left - right) / ops.where(eye & (sums == 0), 1, sums)) * 0.5


def _svd_vjp(g: Array, out: Array, shape: Shape, is_full: bool) -> Array:
    (u, s, vh), (by_u, by_s, by_vh) = (unpack(each, _shapes(shape, is_full)) for each in (out, g))
    s, rank = ops.real(s), s.shape[-1]
    (u, by_u), (v, by_v) = thin_part(u, by_u, rank, "svd"), thin_part(adjoint(vh), adjoint(by_vh), rank, "svd")
    left, right = adjoint(u) @ by_u, adjoint(v) @ by_v
    gradient = (u @ _by_turning(s, left, right) + u * per_column(ops.real(by_s))) @ adjoint(v)
    # The longer vectors can also leave the space that they span.
    if shape[-2] > rank:
        return gradient + recomposed(by_u - u @ left, 1 / s, v)
    if shape[-1] > rank:
        return gradient + recomposed(u, 1 / s, by_v - v @ right)
    return gradient


@hosted("svd", lambda x, is_full: packed_form(x, _shapes(x.shape, is_full)), _svd_vjp)
def _svd(x: NumPyArray, /, is_full: bool) -> Any:
    return pack(x, np.linalg.svd(finite(x), full_matrices=is_full))


def _factors(x: Array, is_full: bool) -> list[Array]:
    return unpack(_svd(x, parameters=(is_full,)), _shapes(x.shape, is_full))


def svd(x: ArrayLike, /, *, full_matrices: bool = True) -> SVDResult:
    """Orthonormal `U` and `Vh` and descending `S`, with `(U * S) @ Vh == x` for each matrix.

    With `full_matrices`, `U` and `Vh` are completed to squares. Their gradient needs distinct values, none of them 0.
    """
    x, dtype = widened(matrices(x, "svd"))
    u, s, vh = _factors(x, bool(full_matrices))
    s = spectrum(ops.real(s), x, u[..., : s.shape[-1]], adjoint(vh[..., : s.shape[-1], :]))
    return SVDResult(ops.astype(u, dtype), rounded(s, dtype.real), ops.astype(vh, dtype))


def _svdvals_vjp(g: Array, x: Array) -> Array:
    u, _, vh = _factors(x, False)
    return (u * per_column(g)) @ vh


@hosted("svdvals", lambda x: ((*x.shape[:-2], size_from(min, *x.shape[-2:])), x.dtype.real), _svdvals_vjp)
def _svdvals(x: NumPyArray, /) -> Any:
    return np.linalg.svdvals(finite(x))


def svdvals(x: ArrayLike, /) -> Array:
    """The descending singular values of each matrix."""
    x, dtype = widened(matrices(x, "svdvals"))
    return rounded(_svdvals(x), dtype.real)


def _tolerance(x: Array, rtol: ArrayLike | None) -> Array:
    dtype = x._layout.dtype.real
    if rtol is None:
        rtol = size_from(max, *x.shape[-2:]) * float(np.finfo(dtype.numpy).eps)
    return ops.asarray(rtol, dtype, x.device)


def _pinv_spec(x: Layout, rtol: Layout) -> tuple[Shape, DType]:
    check_stretches(rtol.shape, x.shape[:-2])
    return (*x.shape[:-2], x.shape[-1], x.shape[-2]), x.dtype


def _pinv_vjp(g: Array, x: Array, out: Array) -> Array:
    back = adjoint(out)
    beyond_columns, beyond_rows = (adjoint(g) @ out) @ back, (back @ out) @ adjoint(g)
    return (beyond_columns - (x @ out) @ beyond_columns) + (beyond_rows - (beyond_rows @ out) @ x) - back @ g @ back


@hosted("pinv", _pinv_spec, _pinv_vjp, None)
def _pinv(x: NumPyArray, rtol: NumPyArray, /) -> Any:
    return np.linalg.pinv(finite(x), rtol=rtol)


def pinv(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Array:
    """The pseudo-inverse of each matrix, whose singular values up to `rtol` times the largest count as 0.

    They do so in the gradient too. The default is `max(M, N)` times the dtype's epsilon, for halves float32's.
    """
    x, dtype = widened(matrices(x, "pinv"))
    tolerance = _tolerance(x, rtol)
    if x.shape[-2] > x.shape[-1]:  # the gradient makes squares with as many rows as its matrix
        return rounded(adjoint(_pinv(adjoint(x), tolerance)), dtype)
    return rounded(_pinv(x, tolerance), dtype)


def matrix_rank(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Array:
    """How many singular values of each matrix exceed `rtol` times the largest, by default as for `pinv`."""
    x, _ = widened(matrices(x, "matrix_rank"))
    values = _svdvals(x)
    return ops.sum(values > values[..., :1] * per_row(_tolerance(x, rtol)), -1)
