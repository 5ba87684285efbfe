"""Eigenvalues and eigenvectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.layout import Layout
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.ops.complex_parts import imag, real
from numbagrad.ops.declaring.hosted import Result, hosted, multi_hosted, rounded, to_working_precision
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.linalg.array_api import diagonal
from numbagrad.ops.linalg.factors import finite, recomposed, require_invariant
from numbagrad.ops.linalg.lapack import calls_lapack
from numbagrad.ops.linalg.solving import solve
from numbagrad.ops.linalg.stacks import (
    adjoint,
    as_square_matrices,
    is_complex,
    on_diagonal,
    per_column,
    per_row,
)
from numbagrad.ops.maths.arithmetic import conj
from numbagrad.ops.maths.comparisons import where


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


def _overlaps(vectors: Array, grad_vectors: Array, caller: str) -> Array:
    overlaps = adjoint(vectors) @ grad_vectors
    if not is_complex(vectors):
        return overlaps
    return require_invariant(overlaps, imag(diagonal(overlaps)), caller, "the phase of an eigenvector")


def _in_eigenbasis(values: Array, grad_values: Array | None, coupling: Array) -> Array:
    """A gradient: that of the values on the diagonal, and elsewhere `coupling` over the gap between two values."""
    eye = on_diagonal(coupling)
    gaps = where(eye, 1, per_column(values) - per_row(values))
    return where(eye, 0 if grad_values is None else per_column(grad_values), coupling / gaps)


def _eigh_vjp(g: Sequence[Any], out: Sequence[Array]) -> tuple[Array]:
    (values, vectors), (grad_values, grad_vectors) = out, g
    if grad_vectors is None:  # their terms would be 0 / 0 at repeated values
        return (recomposed(vectors, grad_values, vectors),)
    overlaps = _overlaps(vectors, grad_vectors, "eigh")
    return (vectors @ _in_eigenbasis(values, grad_values, (overlaps - adjoint(overlaps)) * 0.5) @ adjoint(vectors),)


@multi_hosted("eigh", lambda x: [(x.shape[:-1], x.dtype.real), (x.shape, x.dtype)], _eigh_vjp)
@calls_lapack(10)
def _eigh(x: NumPyArray, /) -> Any:
    return np.linalg.eigh(finite(np.tril(x)))


def _in_lower_triangle(x: ArrayLike, triangle: str, caller: str) -> Array:
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"{caller}: UPLO must be 'L' or 'U', got {triangle!r}")
    x = as_square_matrices(x, caller)
    return x if triangle.upper() == "L" else adjoint(x)


def eigh(x: ArrayLike, /, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of each Hermitian matrix, and its orthonormal eigenvectors as columns.

    Only the lower triangle is read, or with `UPLO="U"` the upper. The gradient is Hermitian, and that of the vectors
    needs distinct values.
    """
    x, dtype = to_working_precision(_in_lower_triangle(x, UPLO, "eigh"))
    values, vectors = _eigh(x)
    return EighResult(rounded(values, dtype.real), rounded(vectors, dtype))


def _eigvalsh_vjp(g: Array, x: Array) -> Array:
    _, vectors = _eigh(x)
    return recomposed(vectors, g, vectors)


@hosted("eigvalsh", lambda x: (x.shape[:-1], x.dtype.real), _eigvalsh_vjp)
@calls_lapack(4)
def _eigvalsh(x: NumPyArray, /) -> Any:
    return np.linalg.eigvalsh(finite(np.tril(x)))


def eigvalsh(x: ArrayLike, /, UPLO: str = "L") -> Array:
    """The ascending eigenvalues of each Hermitian matrix, of which only the triangle `UPLO` is read, as in `eigh`."""
    x, dtype = to_working_precision(_in_lower_triangle(x, UPLO, "eigvalsh"))
    return rounded(_eigvalsh(x), dtype.real)


def _eig_results(x: Layout) -> list[Result]:
    dtype = dtypes.promote(x.dtype, dtypes.complex64)
    return [(x.shape[:-1], dtype), (x.shape, dtype)]


def _eig_vjp(g: Sequence[Any], out: Sequence[Array]) -> tuple[Array]:
    (values, vectors), (grad_values, grad_vectors) = out, g
    rows = adjoint(vectors)
    if grad_vectors is None:
        return (solve(rows, per_row(grad_values) * rows),)
    overlaps = _overlaps(vectors, grad_vectors, "eig")
    coupling = overlaps - (rows @ vectors) * per_column(real(diagonal(overlaps)))  # the vectors keep their length
    return (solve(rows, _in_eigenbasis(conj(values), grad_values, coupling) @ rows),)


@multi_hosted("eig", _eig_results, _eig_vjp)
@calls_lapack(40)
def _eig(x: NumPyArray, /) -> Any:
    return np.linalg.eig(finite(x))


def eig(x: ArrayLike, /) -> EigResult:
    """The eigenvalues of each matrix, in no order, and its unit eigenvectors as columns. Both are always complex."""
    x, _ = to_working_precision(as_square_matrices(x, "eig"))
    return EigResult(*_eig(x))


def eigvals(x: ArrayLike, /) -> Array:
    """The eigenvalues of each matrix, in no order, and always complex."""
    # Without the vectors LAPACK may give another order, which the gradient's vectors would not match.
    return eig(as_square_matrices(x, "eigvals")).eigenvalues
