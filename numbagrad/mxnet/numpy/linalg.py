"""`mxnet.np.linalg`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numpy.linalg import LinAlgError

from numbagrad import linalg, ops
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.mxnet.dialects import NP
from numbagrad.mxnet.numpy.conventions import owned
from numbagrad.ops.checks import checked

__all__ = [
    "LinAlgError",
    "cholesky",
    "cond",
    "det",
    "eig",
    "eigh",
    "eigvals",
    "eigvalsh",
    "inv",
    "lstsq",
    "matrix_power",
    "matrix_rank",
    "multi_dot",
    "norm",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "tensorinv",
    "tensorsolve",
]

_operator = NP.namespace("np.linalg")

det = _operator(lambda a: linalg.det(a), "det")
slogdet = _operator(lambda a: tuple(linalg.slogdet(a)), "slogdet")
inv = _operator(lambda a: linalg.inv(a), "inv")
qr = _operator(lambda a, mode="reduced": linalg.qr(a)[1] if mode == "r" else tuple(linalg.qr(a, mode=mode)), "qr")
matrix_power = _operator(lambda a, n: owned(linalg.matrix_power(a, n), a), "matrix_power")
multi_dot = _operator(lambda arrays: linalg.multi_dot(arrays), "multi_dot")


@_operator
def norm(x: ArrayLike, ord: Any = None, axis: Axes = None, keepdims: bool = False) -> Array:
    return linalg.norm(x, float(ord) if ord in ("inf", "-inf") else ord, axis, keepdims)


@_operator
def cholesky(a: ArrayLike, upper: bool = False) -> Array:
    return linalg.cholesky(a, upper=upper)


@_operator
def solve(a: Array, b: Array) -> Array:
    """As in NumPy 1, a `b` with one axis fewer than `a` is a stack of vectors."""
    return linalg.solve(a, b[..., None])[..., 0] if b.ndim == a.ndim - 1 else linalg.solve(a, b)


@_operator
def svd(a: ArrayLike) -> tuple[Array, ...]:
    """The reduced decomposition."""
    return tuple(linalg.svd(a, full_matrices=False))


@_operator
def pinv(a: ArrayLike, rcond: ArrayLike = 1e-15, hermitian: bool = False) -> Array:
    return linalg.pinv(a, rtol=rcond)


@_operator
def matrix_rank(M: Array, tol: ArrayLike = None, hermitian: bool = False) -> Array:
    return linalg.matrix_rank(M, tol)


@_operator
def cond(x: ArrayLike, p: Any = None) -> Array:
    return linalg.cond(x, p)


@_operator
def lstsq(a: Array, b: Array, rcond: Any = "warn") -> tuple[Array, ...]:
    """The default cutoff goes by the precision of `a`."""
    if rcond is None or rcond == "warn" or rcond < 0:
        rcond = ops.finfo(ops.result_type(a, 1.0)).eps * (max(a.shape) if rcond is None else 1)
    return linalg.lstsq(a, b, rcond)


eigh = _operator(lambda a, UPLO="L": tuple(linalg.eigh(a, UPLO)), "eigh")
eigvalsh = _operator(lambda a, UPLO="L": linalg.eigvalsh(a, UPLO), "eigvalsh")


def _checked_real(x: Array) -> Array:
    """MXNet has no complex numbers, and drops imaginary parts without a word."""
    message = "the matrix has complex eigenvalues, which numbagrad.linalg.eig can give"
    is_real = ops.imag(x) == 0
    return ops.where(checked(is_real, is_real, message), ops.real(x), math.nan)


eig = _operator(lambda a: tuple(map(_checked_real, linalg.eig(a))), "eig")
eigvals = _operator(lambda a: _checked_real(linalg.eigvals(a)), "eigvals")


@_operator
def tensorinv(a: Array, ind: int = 2) -> Array:
    return linalg.tensorinv(a, ind)


@_operator
def tensorsolve(a: Array, b: Array, axes: Sequence[int] | None = None) -> Array:
    """If `a` has no more axes than `b`, the one unknown keeps them all."""
    solution = linalg.tensorsolve(a, b, axes or None)
    return solution if a.ndim > b.ndim else ops.reshape(solution, a.shape[b.ndim - a.ndim :])
