"""Functions that the array API standard defines for `linalg` otherwise than NumPy does at the top level."""

from __future__ import annotations

from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.ops.casting import astype
from numbagrad.ops.declaring.axes import one_axis
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.linalg import contraction, diagonals
from numbagrad.ops.shaping import moveaxis
from numbagrad.ops.slicing import stack


def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """A read-only view of the diagonal `offset` above the main one of each matrix in the last two axes."""
    return diagonals.take_diagonal(x, offset, (-2, -1), "diagonal")


def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike = None) -> Array:
    """The sum of the diagonal `offset` above the main one of each matrix in the last two axes."""
    return diagonals.trace(x, offset, -2, -1, dtype)


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The matrix of each element of the vector `x1` times each element of the vector `x2`."""
    x1, x2 = as_array(x1), as_array(x2)
    if x1.ndim != 1 or x2.ndim != 1:
        raise ValueError(f"outer: needs two vectors, got {x1._layout} and {x2._layout}")
    return contraction.outer(x1, x2)


def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The cross product of vectors of length 3 along `axis`. The other axes broadcast."""
    x1, x2 = as_array(x1), as_array(x2)
    dtype = common_dtype(x1._layout, x2._layout)
    if dtype.kind == "bool":
        raise TypeError("cross: not defined for bool")

    def components(x: Array) -> list[Array]:
        vectors = moveaxis(astype(x, dtype.compute, copy=False), one_axis(axis, x.ndim, "cross"), -1)
        if vectors.shape[-1] != 3:
            raise ValueError(f"cross: axis {axis} must have size 3, got shapes {x1.shape} and {x2.shape}")
        return [vectors[..., k] for k in range(3)]

    a, b = components(x1), components(x2)
    product = stack([a[i] * b[j] - a[j] * b[i] for i, j in ((1, 2), (2, 0), (0, 1))], axis)
    return astype(product, dtype, copy=False)
