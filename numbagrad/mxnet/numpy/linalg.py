"""`mxnet.np.linalg`."""

from __future__ import annotations

import functools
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
multi_dot = _operator(lambda arrays: functools.reduce(ops.dot, arrays), "multi_dot")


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
    if M.ndim < 2:
        return ops.astype(ops.any(M), "int64")
    if tol is None:
        return linalg.matrix_rank(M)
    return ops.count_nonzero(linalg.svdvals(M) > ops.expand_dims(ops.asarray(tol, device=M.device), -1), -1)


@_operator
def cond(x: ArrayLike, p: Any = None) -> Array:
    if p not in (None, 2, -2):
        return linalg.matrix_norm(x, ord=p) * linalg.matrix_norm(linalg.inv(x), ord=p)
    values = linalg.svdvals(x)
    return values[..., -1] / values[..., 0] if p == -2 else values[..., 0] / values[..., -1]


@_operator
def lstsq(a: Array, b: Array, rcond: Any = "warn") -> tuple[Array, ...]:
    """The solution, the squared residuals if it is the only one, and the rank and singular values of `a`."""
    values, (rows, columns) = linalg.svdvals(a), a.shape
    if rcond is None or rcond == "warn" or rcond < 0:
        rcond = float(ops.finfo(values.dtype).eps) * (max(rows, columns) if rcond is None else 1)
    solution, rank = linalg.pinv(a, rtol=rcond) @ b, linalg.matrix_rank(a, rtol=rcond)
    residuals = ops.ravel(ops.sum(ops.square(b - a @ solution), 0))
    return solution, residuals[ops.broadcast_to((rank == columns) & (rows > columns), residuals.shape)], rank, values


def _in_lower_triangle(a: ArrayLike, triangle: str) -> ArrayLike:
    if triangle not in ("L", "U"):
        raise ValueError(f"UPLO must be 'L' or 'U', got {triangle!r}")
    return a if triangle == "L" else ops.matrix_transpose(a)


eigh = _operator(lambda a, UPLO="L": tuple(linalg.eigh(_in_lower_triangle(a, UPLO))), "eigh")
eigvalsh = _operator(lambda a, UPLO="L": linalg.eigvalsh(_in_lower_triangle(a, UPLO)), "eigvalsh")


def _checked_real(x: Array) -> Array:
    """MXNet has no complex numbers, and drops imaginary parts without a word."""
    message = "the matrix has complex eigenvalues, which numbagrad.linalg.eig can give"
    is_real = ops.imag(x) == 0
    return ops.where(checked(is_real, is_real, message), ops.real(x), math.nan)


eig = _operator(lambda a: tuple(map(_checked_real, linalg.eig(a))), "eig")
eigvals = _operator(lambda a: _checked_real(linalg.eigvals(a)), "eigvals")


@_operator
def tensorinv(a: Array, ind: int = 2) -> Array:
    if ind < 1:
        raise ValueError(f"tensorinv: ind must be positive, got {ind}")
    inverse = linalg.inv(ops.reshape(a, (math.prod(a.shape[:ind]), -1)))
    return ops.reshape(inverse, a.shape[ind:] + a.shape[:ind])


@_operator
def tensorsolve(a: Array, b: Array, axes: Sequence[int] | None = None) -> Array:
    if axes:
        a = ops.moveaxis(a, axes, range(-len(axes), 0))
    return ops.reshape(linalg.solve(ops.reshape(a, (b.size, -1)), ops.ravel(b)), a.shape[b.ndim - a.ndim :])
