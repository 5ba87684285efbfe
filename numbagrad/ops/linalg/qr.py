"""The QR factorization."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, overload

import numpy as np

from numbagrad.base.deferred import size_from
from numbagrad.base.layout import Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.ops.declaring.hosted import Result, multi_hosted, rounded, to_working_precision
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.linalg.factors import lower_half, thin_part, zeros_if_unused
from numbagrad.ops.linalg.lapack import calls_lapack
from numbagrad.ops.linalg.stacks import adjoint, as_matrices
from numbagrad.ops.linalg.substitution import solve_triangular
from numbagrad.ops.manipulation import triu
from numbagrad.ops.slicing import concat


class QRResult(NamedTuple):
    Q: Array
    R: Array


def _mirrored(x: Array) -> Array:
    """The Hermitian matrix with the lower triangle of `x`."""
    lower = lower_half(x)
    return lower + adjoint(lower)


def _qr_results(x: Layout, mode: str) -> list[Result]:
    *batch, rows, columns = x.shape
    inner = rows if mode == "complete" else size_from(min, rows, columns)
    return [((*batch, rows, inner), x.dtype), ((*batch, inner, columns), x.dtype)]


def _square_r_vjp(q: Array, r: Array, grad_q: Array, grad_r: Array) -> Array:
    """The gradient of `q @ r`, where `r` is square."""
    hermitian = _mirrored(r @ adjoint(triu(grad_r)) - adjoint(grad_q) @ q)
    return adjoint(solve_triangular(r, adjoint(grad_q + q @ hermitian)))


def _qr_vjp(g: Sequence[Array | None], out: Sequence[Array]) -> tuple[Array]:
    (q, r), (grad_q, grad_r) = out, zeros_if_unused(g, out)
    rows, columns = q.shape[-2], r.shape[-1]
    if rows >= columns:
        q, grad_q = thin_part(q, grad_q, columns, "qr")
        return (_square_r_vjp(q, r[..., :columns, :], grad_q, grad_r[..., :columns, :]),)
    # The first columns determine `q`, and the rest of `r` is `adjoint(q)` times the other columns.
    grad_q = grad_q + q @ (r[..., rows:] @ adjoint(grad_r[..., rows:]))
    return (concat([_square_r_vjp(q, r[..., :rows], grad_q, grad_r[..., :rows]), q @ grad_r[..., rows:]], -1),)


@multi_hosted("qr", _qr_results, _qr_vjp)
@calls_lapack(5)
def _qr(x: NumPyArray, /, mode: Literal["reduced", "complete"]) -> Any:
    return np.linalg.qr(x, mode)


@overload
def qr(x: ArrayLike, /, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(x: ArrayLike, /, mode: Literal["r"]) -> Array: ...
def qr(x: ArrayLike, /, mode: str = "reduced") -> QRResult | Array:
    """`Q` with orthonormal columns and upper triangular `R`, with `Q @ R == x`. A complete `Q` is square.

    Mode "r" gives just `R`. The gradient needs the first `min(M, N)` columns of `x` to be independent.
    """
    if mode == "r":
        return qr(x).R
    if mode == "raw":
        raise NotImplementedError("qr: the mode 'raw' is not supported")
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced', 'complete' or 'r', got {mode!r}")
    x, dtype = to_working_precision(as_matrices(x, "qr"))
    return QRResult(*(rounded(each, dtype) for each in _qr(x, parameters=(mode,))))
