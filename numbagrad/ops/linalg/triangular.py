"""Factorizations with a triangular factor."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

import numpy as np

from numbagrad.base.deferred import size_from
from numbagrad.base.layout import Shape
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.ops.declaring.hosted import hosted, like_first, rounded, widened
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.linalg.factors import pack, packed_form, thin_part, unpack
from numbagrad.ops.linalg.matrices import adjoint, matrices, on_diagonal, square_matrices
from numbagrad.ops.linalg.solving import solve


class QRResult(NamedTuple):
    Q: Array
    R: Array


def _mirrored(x: Array) -> Array:
    """The Hermitian matrix with the lower triangle of `x`."""
    lower = ops.where(on_diagonal(x), x * 0.5, ops.tril(x))
    return lower + adjoint(lower)


def _cholesky_vjp(g: Array, out: Array) -> Array:
    upper = adjoint(out)
    return solve(upper, adjoint(solve(upper, _mirrored(upper @ ops.tril(g))))) * 0.5


@hosted("cholesky", like_first, _cholesky_vjp)
def _cholesky(x: NumPyArray, /) -> Any:
    return np.linalg.cholesky(x)


def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Array:
    """The lower triangular `L` with `L @ conj(L.mT) == x`, or if `upper` its conjugate transpose.

    Only that triangle of `x` is read. The gradient is Hermitian, as `x` is taken to be.
    """
    x, dtype = widened(square_matrices(x, "cholesky"))
    return rounded(adjoint(_cholesky(adjoint(x))) if upper else _cholesky(x), dtype)


def _qr_shapes(shape: Shape, mode: str) -> list[Shape]:
    rows, columns = shape[-2:]
    inner = rows if mode == "complete" else size_from(min, rows, columns)
    return [(rows, inner), (inner, columns)]


def _by_leading_columns(q: Array, r: Array, by_q: Array, by_r: Array) -> Array:
    """The gradient of `q @ r`, where `r` is square."""
    turning = _mirrored(r @ adjoint(ops.triu(by_r)) - adjoint(by_q) @ q)
    return adjoint(solve(r, adjoint(by_q + q @ turning)))


def _qr_vjp(g: Array, out: Array, shape: Shape, mode: str) -> Array:
    (q, r), (by_q, by_r) = (unpack(each, _qr_shapes(shape, mode)) for each in (out, g))
    rows, columns = shape[-2:]
    if rows >= columns:
        q, by_q = thin_part(q, by_q, columns, "qr")
        return _by_leading_columns(q, r[..., :columns, :], by_q, by_r[..., :columns, :])
    # The first columns settle `q`, and the rest of `r` is `adjoint(q)` times the other columns.
    by_q = by_q + q @ (r[..., rows:] @ adjoint(by_r[..., rows:]))
    return ops.concat([_by_leading_columns(q, r[..., :rows], by_q, by_r[..., :rows]), q @ by_r[..., rows:]], -1)


@hosted("qr", lambda x, mode: packed_form(x, _qr_shapes(x.shape, mode)), _qr_vjp)
def _qr(x: NumPyArray, /, mode: Literal["reduced", "complete"]) -> Any:
    return pack(x, np.linalg.qr(x, mode))


def qr(x: ArrayLike, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """`Q` with orthonormal columns and upper triangular `R`, with `Q @ R == x`. A complete `Q` is square.

    The gradient needs the first `min(M, N)` columns of `x` to be independent.
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', got {mode!r}")
    x, dtype = widened(matrices(x, "qr"))
    return QRResult(
        *(ops.astype(each, dtype) for each in unpack(_qr(x, parameters=(mode,)), _qr_shapes(x.shape, mode)))
    )
