"""NumPy's further products: of vectors, of matrices with vectors, and Kronecker's."""

from __future__ import annotations

from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.ops.casting import copy
from numbagrad.ops.creation import zeros_like
from numbagrad.ops.declaring.axes import one_axis
from numbagrad.ops.linalg import array_api
from numbagrad.ops.linalg.contraction import vecdot
from numbagrad.ops.linalg.stacks import conj_if_complex, per_column, per_row
from numbagrad.ops.promoting import as_arrays
from numbagrad.ops.shaping import moveaxis, reshape, squeeze
from numbagrad.ops.slicing import concat

__all__ = ["cross", "kron", "matvec", "vdot", "vecmat"]


def vdot(a: ArrayLike, b: ArrayLike, /) -> Array:
    """The sum of `conj(a) * b` over all elements, with both flattened."""
    return vecdot(*(reshape(x, -1) for x in as_arrays(a, b)))


def _check_axes(matrices: Array, vectors: Array, caller: str) -> None:
    if matrices.ndim < 2 or not vectors.ndim:
        raise ValueError(f"{caller}: got {matrices._layout} for the matrices and {vectors._layout} for the vectors")


def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Each matrix in the last two axes of `x1` times the vector in the last of `x2`. The other axes broadcast."""
    x1, x2 = as_arrays(x1, x2)
    _check_axes(x1, x2, "matvec")
    return squeeze(x1 @ per_row(x2), -1)


def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The conjugate of each vector in the last axis of `x1` times the matrix in the last two of `x2`."""
    x1, x2 = as_arrays(x1, x2)
    _check_axes(x2, x1, "vecmat")
    return squeeze(per_column(conj_if_complex(x1)) @ x2, -2)


def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """The cross product of the vectors along `axisa` of `a` and `axisb` of `b`, along `axisc`; or all along `axis`.

    A vector of two has 0 for its third element. Of two such vectors, only the third of the product is given.
    """
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = as_arrays(a, b)
    pair = [moveaxis(x, one_axis(own, x.ndim, "cross"), -1) for x, own in ((a, axisa), (b, axisb))]
    product = array_api.cross(*(concat([x, zeros_like(x[..., :1])], -1) if x.shape[-1] == 2 else x for x in pair))
    return copy(product[..., 2]) if all(x.shape[-1] == 2 for x in pair) else moveaxis(product, -1, axisc)


def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """The Kronecker product: an array of blocks, each of which is `b` times one element of `a`."""
    a, b = as_arrays(a, b)
    rank = max(a.ndim, b.ndim)
    sizes = list(zip(*[(1,) * (rank - x.ndim) + x.shape for x in (a, b)], strict=True))
    blocks = reshape(a, [size for m, _ in sizes for size in (m, 1)])
    within = reshape(b, [size for _, n in sizes for size in (1, n)])
    return reshape(blocks * within, [m * n for m, n in sizes])
