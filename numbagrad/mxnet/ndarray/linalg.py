"""`mxnet.nd.linalg`: BLAS's and LAPACK's routines, over stacks of matrices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numbagrad import linalg, ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import ND
from numbagrad.mxnet.numpy.conventions import weak
from numbagrad.mxnet.records import numbered

__all__ = [
    "det",
    "extractdiag",
    "extracttrian",
    "gelqf",
    "gemm",
    "gemm2",
    "inverse",
    "makediag",
    "maketrian",
    "potrf",
    "potri",
    "slogdet",
    "sumlogdiag",
    "syevd",
    "syrk",
    "trmm",
    "trsm",
]

_operator = ND.namespace("nd.linalg")


def _transposed(x: Array, wanted: bool) -> Array:
    return x.mT if wanted else x


def _scaled(x: Array, factor: float) -> Array:
    return x if type(factor) in (int, float) and factor == 1 else x * weak(factor)


def _triangle(x: Array, lower: bool) -> Array:
    return ops.tril(x) if lower else ops.triu(x)


def _product(A: Array, B: Array, transpose_a: bool, transpose_b: bool, alpha: float, axis: int) -> Array:
    if min(A.ndim, B.ndim) < 2:
        raise ValueError(f"gemm: needs matrices, got {A._layout} and {B._layout}")
    product = _transposed(ops.swapaxes(A, axis, -2), transpose_a) @ _transposed(ops.swapaxes(B, axis, -2), transpose_b)
    return _scaled(product if axis == -2 else ops.copy(ops.swapaxes(product, axis, -2)), alpha)


@_operator
def gemm(
    A: Array,
    B: Array,
    C: Array,
    transpose_a: bool = False,
    transpose_b: bool = False,
    alpha: float = 1.0,
    beta: float = 1.0,
    axis: int = -2,
) -> Array:
    """`alpha * A @ B + beta * C`, where the rows lie along `axis`."""
    return _product(A, B, transpose_a, transpose_b, alpha, axis) + _scaled(C, beta)


@_operator
def gemm2(
    A: Array, B: Array, transpose_a: bool = False, transpose_b: bool = False, alpha: float = 1.0, axis: int = -2
) -> Array:
    """`alpha * A @ B`, where the rows lie along `axis`."""
    return _product(A, B, transpose_a, transpose_b, alpha, axis)


@_operator
def syrk(A: Array, transpose: bool = False, alpha: float = 1.0) -> Array:
    """`alpha * A @ A.T`."""
    return _product(A, A, transpose, not transpose, alpha, -2)


@_operator
def potrf(A: Array, lower: bool = True) -> Array:
    """Cholesky's factor."""
    return linalg.cholesky(A, upper=not lower)


@_operator
def potri(A: Array, lower: bool = True) -> Array:
    """The inverse of the matrix whose Cholesky factor is `A`."""
    identity = ops.eye(A.shape[-1], dtype=bool, device=A.device)
    inverse = linalg.solve_triangular(_transposed(A, not lower), identity, lower=True)
    return inverse.mT @ inverse


@_operator
def trmm(
    A: Array, B: Array, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1.0
) -> Array:
    """`alpha * A @ B`, or `alpha * B @ A`, with one triangle of `A`."""
    factor = _transposed(_triangle(A, lower), transpose)
    return _scaled(B @ factor if rightside else factor @ B, alpha)


@_operator
def trsm(
    A: Array, B: Array, transpose: bool = False, rightside: bool = False, lower: bool = True, alpha: float = 1.0
) -> Array:
    """The `X` with `A @ X == alpha * B`, or `X @ A == alpha * B`, with one triangle of `A`."""
    flips = transpose != rightside
    solution = linalg.solve_triangular(_transposed(A, flips), _transposed(B, rightside), bool(lower) != flips)
    return _scaled(ops.copy(solution.mT) if rightside else solution, alpha)


@_operator
def sumlogdiag(A: Array) -> Array:
    return ops.sum(ops.log(linalg.diagonal(A)), -1)


@_operator.declare(outputs=numbered(2))
def gelqf(A: Array) -> list[Array]:
    """`Q` with orthonormal rows and lower triangular `L`, with `L @ Q == A`."""
    return [ops.copy(factor.mT) for factor in linalg.qr(A.mT)]


@_operator.declare(outputs=numbered(2))
def syevd(A: Array) -> list[Array]:
    """The eigenvectors as rows, each with its largest entry positive, and the ascending eigenvalues."""
    values, columns = linalg.eigh(A)
    largest = ops.take_along_axis(columns, ops.argmax(abs(columns), -2, keepdims=True), -2)
    return [ops.copy(ops.where(largest < 0, -columns, columns).mT), values]


det = _operator(lambda A: linalg.det(A), "det", outputs="output0")
slogdet = _operator(lambda A: list(linalg.slogdet(A)), "slogdet", outputs=numbered(2))
inverse = _operator(lambda A: linalg.inv(A), "inverse")
extractdiag = _operator(lambda A, offset=0: ops.copy(linalg.diagonal(A, offset=offset)), "extractdiag")


def _scattered(entries: Array, is_used: np.ndarray[Any, Any]) -> Array:
    """Matrices with the last axis of `entries` where `is_used`, row by row, and zeros elsewhere."""
    sources = ops.array(np.maximum(np.cumsum(is_used) - 1, 0).reshape(is_used.shape), device=entries.device)
    return ops.where(ops.array(is_used, device=entries.device), ops.take(entries, sources, -1), 0)


@_operator
def makediag(A: Array, offset: int = 0) -> Array:
    return _scattered(A, np.eye(A.shape[-1] + abs(offset), k=offset, dtype=bool))


def _is_upper(offset: int, lower: bool) -> bool:
    """An offset picks the side, whatever `lower` says."""
    return offset > 0 or (offset == 0 and not lower)


@_operator
def extracttrian(A: Array, offset: int = 0, lower: bool = True) -> Array:
    """The entries of a lower triangle row by row, or of an upper one column by column."""
    if A.ndim < 2 or A.shape[-1] != A.shape[-2]:
        raise ValueError(f"extracttrian: needs square matrices, got {A._layout}")
    return _transposed(A, _is_upper(offset, lower))[..., *np.tril_indices(A.shape[-1], -abs(offset))]


@_operator
def maketrian(A: Array, offset: int = 0, lower: bool = True) -> Array:
    """The reverse of `extracttrian`."""
    side = math.isqrt(2 * A.shape[-1])
    if side * (side + 1) != 2 * A.shape[-1]:
        raise ValueError(f"maketrian: {A.shape[-1]} entries fill no triangle")
    triangle = _scattered(A, np.tri(side + abs(offset), k=-abs(offset), dtype=bool))
    return ops.copy(triangle.mT) if _is_upper(offset, lower) else triangle
