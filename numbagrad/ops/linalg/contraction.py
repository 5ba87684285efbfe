"""Sums of products, all lowered to matmul."""

from __future__ import annotations

import math
from collections.abc import Sequence

from numbagrad.base.deferred import differ
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.ops.declaring.axes import integer, one_axis, some_axes
from numbagrad.ops.linalg.diagonals import diag, diagonal, trace
from numbagrad.ops.linalg.einstein import einsum
from numbagrad.ops.maths.arithmetic import conj, multiply
from numbagrad.ops.products import matmul
from numbagrad.ops.shaping import expand_dims, moveaxis, permute_dims, reshape

__all__ = ["diag", "diagonal", "dot", "einsum", "inner", "outer", "tensordot", "trace", "vecdot"]


def _contract(x1: Array, x2: Array, axes1: Sequence[int], axes2: Sequence[int], caller: str) -> Array:
    summed1, summed2 = [x1.shape[axis] for axis in axes1], [x2.shape[axis] for axis in axes2]
    if summed1 != summed2:
        raise ValueError(
            f"{caller}: axes {tuple(axes1)} of shape {x1.shape} do not match axes {tuple(axes2)} of shape {x2.shape}"
        )
    free1 = [axis for axis in range(x1.ndim) if axis not in axes1]
    free2 = [axis for axis in range(x2.ndim) if axis not in axes2]
    rows, columns = [x1.shape[axis] for axis in free1], [x2.shape[axis] for axis in free2]
    left = reshape(permute_dims(x1, [*free1, *axes1]), (math.prod(rows), math.prod(summed1)))
    right = reshape(permute_dims(x2, [*axes2, *free2]), (math.prod(summed2), math.prod(columns)))
    return reshape(matmul(left, right) if axes1 else left * right, (*rows, *columns))


def tensordot(x1: ArrayLike, x2: ArrayLike, /, axes: int | Sequence[int | Sequence[int]] = 2) -> Array:
    """The sum of products over the last `axes` axes of `x1` and the first of `x2`, or over two lists of axes."""
    x1, x2 = as_array(x1), as_array(x2)
    if isinstance(axes, Sequence):
        if len(axes) != 2:
            raise ValueError(f"tensordot: axes must be a number, or one list of axes for each operand; got {axes}")
        axes1, axes2 = some_axes(axes[0], x1.ndim, "tensordot"), some_axes(axes[1], x2.ndim, "tensordot")
        return _contract(x1, x2, axes1, axes2, "tensordot")
    count = integer(axes, "tensordot", "axes")
    if not 0 <= count <= min(x1.ndim, x2.ndim):
        raise ValueError(f"tensordot: cannot sum over {count} axes of shapes {x1.shape} and {x2.shape}")
    return _contract(x1, x2, range(x1.ndim - count, x1.ndim), range(count), "tensordot")


def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """The sum of `conj(x1) * x2` along `axis`. The other axes broadcast."""
    x1, x2 = (moveaxis(x, one_axis(axis, x.ndim, "vecdot"), -1) for x in map(as_array, (x1, x2)))
    if differ(x1.shape[-1], x2.shape[-1]):
        raise ValueError(f"vecdot: the vectors have lengths {x1.shape[-1]} and {x2.shape[-1]}")
    rows = expand_dims(conj(x1) if x1._layout.dtype.kind == "complex" else x1, -2)
    product = matmul(rows, expand_dims(x2, -1))
    return reshape(product, product.shape[:-2])


def dot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The sum of products over the last axis of `x1` and the second last, or only, axis of `x2`. Scalars multiply."""
    left, right = as_array(x1), as_array(x2)
    if not (left.ndim and right.ndim):
        return multiply(x1, x2)
    return _contract(left, right, (left.ndim - 1,), (max(right.ndim - 2, 0),), "dot")


def inner(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The sum of products over the last axes, with nothing conjugated. Scalars multiply."""
    left, right = as_array(x1), as_array(x2)
    if not (left.ndim and right.ndim):
        return multiply(x1, x2)
    return _contract(left, right, (left.ndim - 1,), (right.ndim - 1,), "inner")


def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The matrix of each element of `x1` times each element of `x2`, both flattened."""
    return reshape(x1, (-1, 1)) * reshape(x2, -1)
