"""Sums of products."""

from __future__ import annotations

from typing import Any

from numbagrad import linalg, ops
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.mxnet.dialects import np_operator
from numbagrad.mxnet.numpy.conventions import or_integers_of, weak

__all__ = ["cross", "dot", "einsum", "inner", "kron", "matmul", "outer", "tensordot", "trace", "vdot"]

dot = np_operator(lambda a, b: ops.dot(weak(a), weak(b)), "dot")
matmul = np_operator(lambda a, b: ops.matmul(a, b), "matmul")
inner = np_operator(lambda a, b: ops.inner(a, b), "inner")
outer = np_operator(lambda a, b: ops.outer(a, b), "outer")
vdot = np_operator(lambda a, b: ops.vecdot(ops.ravel(a), ops.ravel(b)), "vdot")
tensordot = np_operator(lambda a, b, axes=2: ops.tensordot(a, b, axes), "tensordot")
cross = np_operator(lambda a, b, *, axis=-1: linalg.cross(a, b, axis=axis), "cross")


@np_operator
def einsum(subscripts: str, *operands: ArrayLike, optimize: Any = False) -> Array:
    """The order of the products is always optimized."""
    result = ops.einsum(subscripts, *operands)
    return ops.copy(result) if len(operands) == 1 else result


@np_operator
def trace(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return ops.trace(a, offset, axis1, axis2, or_integers_of(a, None))


@np_operator
def kron(a: Array, b: Array) -> Array:
    rank = max(a.ndim, b.ndim)
    sizes = list(zip(*[(1,) * (rank - each.ndim) + each.shape for each in (a, b)], strict=True))
    blocks = ops.reshape(a, [size for m, _ in sizes for size in (m, 1)])
    within = ops.reshape(b, [size for _, n in sizes for size in (1, n)])
    return ops.reshape(blocks * within, [m * n for m, n in sizes])
