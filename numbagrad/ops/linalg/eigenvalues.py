"""Eigenvalues and eigenvectors."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Layout, Shape
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.ops.declaring.hosted import hosted, like_first, rounded, widened
from numbagrad.ops.interchange import NumPyArray
from numbagrad.ops.linalg.factors import finite, independent, pack, packed_form, recomposed, spectrum, unpack
from numbagrad.ops.linalg.matrices import (
    adjoint,
    diagonal,
    is_complex,
    on_diagonal,
    per_column,
    per_row,
    square_matrices,
)
from numbagrad.ops.linalg.solving import solve


class EighResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


def _shapes(shape: Shape) -> list[Shape]:
    return [shape[-1:], shape[-2:]]


def _overlaps(vectors: Array, by_vectors: Array, caller: str) -> Array:
    overlaps = adjoint(vectors) @ by_vectors
    if not is_complex(vectors):
        return overlaps
    return independent(overlaps, ops.imag(diagonal(overlaps)), caller, "the phase of an eigenvector")


def _in_eigenbasis(values: Array, by_values: Array, mixing: Array) -> Array:
    """A gradient: that of the values on the diagonal, and elsewhere `mixing` over the gap between two values."""
    eye = on_diagonal(mixing)
    gaps = ops.where(eye, 1, per_column(values) - per_row(values))
    return ops.where(eye, per_column(by_values), mixing / gaps)


def _eigh_vjp(g: Array, out: Array, shape: Shape) -> Array:
    (values, vectors), (by_values, by_vectors) = (unpack(each, _shapes(shape)) for each in (out, g))
    overlaps = _overlaps(vectors, by_vectors, "eigh")
    inner = _in_eigenbasis(ops.real(values), ops.real(by_values), (overlaps - adjoint(overlaps)) * 0.5)
    return vectors @ inner @ adjoint(vectors)


@hosted("eigh", lambda x: packed_form(x, _shapes(x.shape)), _eigh_vjp)
def _eigh(x: NumPyArray, /) -> Any:
    return pack(x, np.linalg.eigh(finite(np.tril(x))))


def eigh(x: ArrayLike, /) -> EighResult:
    """The ascending eigenvalues of each Hermitian matrix, and its orthonormal eigenvectors as columns.

    Only the lower triangle is read, and the gradient is Hermitian. That of the vectors needs distinct values.
    """
    x, dtype = widened(square_matrices(x, "eigh"))
    values, vectors = unpack(_eigh(x), _shapes(x.shape))
    return EighResult(rounded(spectrum(ops.real(values), x, vectors, vectors), dtype.real), ops.astype(vectors, dtype))


def _eigvalsh_vjp(g: Array, x: Array) -> Array:
    _, vectors = unpack(_eigh(x), _shapes(x.shape))
    return recomposed(vectors, g, vectors)


@hosted("eigvalsh", lambda x: (x.shape[:-1], x.dtype.real), _eigvalsh_vjp)
def _eigvalsh(x: NumPyArray, /) -> Any:
    return np.linalg.eigvalsh(finite(np.tril(x)))


def eigvalsh(x: ArrayLike, /) -> Array:
    """The ascending eigenvalues of each Hermitian matrix, of which only the lower triangle is read."""
    x, dtype = widened(square_matrices(x, "eigvalsh"))
    return rounded(_eigvalsh(x), dtype.real)


def _eig_spec(x: Layout) -> tuple[Shape, DType]:
    return packed_form(x, _shapes(x.shape), dtypes.promote(x.dtype, dtypes.complex64))


def _eig_vjp(g: Array, out: Array, shape: Shape) -> Array:
    (values, vectors), (by_values, by_vectors) = (unpack(each, _shapes(shape)) for each in (out, g))
    overlaps, rows = _overlaps(vectors, by_vectors, "eig"), adjoint(vectors)
    mixing = overlaps - (rows @ vectors) * per_column(ops.real(diagonal(overlaps)))  # the vectors keep their length
    return solve(rows, _in_eigenbasis(ops.conj(values), by_values, mixing) @ rows)


@hosted("eig", _eig_spec, _eig_vjp)
def _eig(x: NumPyArray, /) -> Any:
    return pack(x, np.linalg.eig(finite(x)))


def _skewed_spectrum_vjp(g: Array, vectors: Array) -> Array:
    rows = adjoint(vectors)
    return solve(rows, per_row(g) * rows)


@hosted("eigvals", like_first, None, _skewed_spectrum_vjp, None)
def _skewed_spectrum(values: NumPyArray, x: NumPyArray, vectors: NumPyArray, /) -> Any:
    """`spectrum`, for vectors that are not orthogonal."""
    return values.copy()


def eig(x: ArrayLike, /) -> EigResult:
    """The eigenvalues of each matrix, in no order, and its unit eigenvectors as columns. Both are always complex."""
    x, _ = widened(square_matrices(x, "eig"))
    values, vectors = unpack(_eig(x), _shapes(x.shape))
    return EigResult(_skewed_spectrum(values, x, vectors), ops.copy(vectors))


def eigvals(x: ArrayLike, /) -> Array:
    """The eigenvalues of each matrix, in no order, and always complex."""
    # Without the vectors LAPACK may give another order, which the gradient's vectors would not match.
    return eig(square_matrices(x, "eigvals")).eigenvalues
