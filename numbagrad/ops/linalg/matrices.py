"""Stacks of matrices: checks and notation for linear algebra, and its functions that need no LAPACK."""

from __future__ import annotations

from numpy.linalg import LinAlgError

from numbagrad.base.deferred import differ
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.ops.declaring.axes import one_axis
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.linalg.diagonals import take_diagonal


def matrices(x: ArrayLike, caller: str) -> Array:
    x = as_array(x)
    if x.ndim < 2:
        raise LinAlgError(f"{caller}: needs two axes or more, got {x._layout}")
    return x


def square_matrices(x: ArrayLike, caller: str) -> Array:
    x = matrices(x, caller)
    if differ(x.shape[-2], x.shape[-1]):
        raise LinAlgError(f"{caller}: needs square matrices, got {x._layout}")
    return x


def is_complex(x: Array) -> bool:
    return x._layout.dtype.kind == "complex"


def conjugate(x: Array) -> Array:
    """Without the copy that `conj` makes of real numbers."""
    return ops.conj(x) if is_complex(x) else x


def adjoint(x: Array) -> Array:
    return conjugate(ops.matrix_transpose(x))


def per_row(values: Array) -> Array:
    return ops.expand_dims(values, -1)


def per_column(values: Array) -> Array:
    return ops.expand_dims(values, -2)


def per_matrix(values: Array) -> Array:
    return ops.expand_dims(values, (-2, -1))


def on_diagonal(x: Array) -> Array:
    """A mask for square matrices like `x`."""
    return ops.eye(x.shape[-1], dtype=bool, device=x.device)


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """A read-only view of the diagonal `offset` above the main one of each matrix in the last two axes."""
    return take_diagonal(x, offset, (-2, -1), "diagonal")


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Array:
    """The sum of the diagonal `offset` above the main one of each matrix in the last two axes."""
    return ops.trace(x, offset, -2, -1, dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The matrix of each element of the vector `x1` times each element of the vector `x2`."""
    x1, x2 = as_array(x1), as_array(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"outer: needs two vectors, got {x1._layout} and {x2._layout}")
    return ops.outer(x1, x2)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of length 3 along `axis`. The other axes broadcast."""
    x1, x2 = as_array(x1), as_array(x2)
    dtype = common_dtype(x1._layout, x2._layout)
    if dtype.kind == "bool":
        raise TypeError("cross: not defined for bool")

    def components(x: Array) -> list[Array]:
        vectors = ops.moveaxis(ops.astype(x, dtype.compute, copy=False), one_axis(axis, x.ndim, "cross"), -1)
        if vectors.shape[-1] != 3:
            raise ValueError(f"cross: axis {axis} must have size 3, got shapes {x1.shape} and {x2.shape}")
        return [vectors[..., k] for k in range(3)]

    a, b = components(x1), components(x2)
    product = ops.stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)
    return ops.astype(product, dtype, copy=False)
