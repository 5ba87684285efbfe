"""Stacks of matrices: argument checks, and notation that works on the last two axes."""

from __future__ import annotations

from numpy.linalg import LinAlgError

from numbagrad.base.deferred import differ
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.ops.creation import eye
from numbagrad.ops.maths.arithmetic import conj
from numbagrad.ops.shaping import expand_dims, matrix_transpose


def as_matrices(x: ArrayLike, caller: str) -> Array:
    x = as_array(x)
    if x.ndim < 2:
        raise LinAlgError(f"{caller}: needs two axes or more, got {x._layout}")
    return x


def as_square_matrices(x: ArrayLike, caller: str) -> Array:
    x = as_matrices(x, caller)
    if differ(x.shape[-2], x.shape[-1]):
        raise LinAlgError(f"{caller}: needs square matrices, got {x._layout}")
    return x


def is_complex(x: Array) -> bool:
    return x._layout.dtype.kind == "complex"


def conj_if_complex(x: Array) -> Array:
    """Without the copy that `conj` makes of real numbers."""
    return conj(x) if is_complex(x) else x


def adjoint(x: Array) -> Array:
    return conj_if_complex(matrix_transpose(x))


def per_row(values: Array) -> Array:
    """Broadcasts one value to each row."""
    return expand_dims(values, -1)


def per_column(values: Array) -> Array:
    """Broadcasts one value to each column."""
    return expand_dims(values, -2)


def per_matrix(values: Array) -> Array:
    return expand_dims(values, (-2, -1))


def on_diagonal(x: Array) -> Array:
    """A mask for square matrices like `x`."""
    return eye(x.shape[-1], dtype=bool, device=x.device)
