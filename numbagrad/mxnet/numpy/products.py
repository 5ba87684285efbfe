"""Sums of products."""

from __future__ import annotations

from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.mxnet.arrays import out_at
from numbagrad.mxnet.numpy.conventions import np_operator, or_integers_of, weak
from numbagrad.mxnet.records import UNKNOWN, Attributes, Shapes

__all__ = ["cross", "dot", "einsum", "inner", "kron", "matmul", "outer", "tensordot", "trace", "vdot"]

inner = np_operator(lambda a, b: ops.inner(a, b), "inner")
outer = np_operator(lambda a, b: ops.outer(a, b), "outer")
vdot = np_operator(lambda a, b: ops.vdot(a, b), "vdot")
tensordot = np_operator(lambda a, b, axes=2: ops.tensordot(a, b, axes), "tensordot")


def _summed_sizes(attributes: Attributes, shapes: Shapes) -> Shapes:
    """The last axis of `a` is as long as the last but one of `b`, or as its only one."""
    a, b = shapes.get("a"), shapes.get("b")
    if not a or not b:
        return {}
    axis = max(len(b) - 2, 0)
    size = b[axis] if a[-1] == UNKNOWN else a[-1]
    return {"a": (*a[:-1], size), "b": (*b[:axis], size, *b[axis + 1 :])}


@np_operator.declare(inputs="a b", shapes=_summed_sizes)
@out_at(2)
def dot(a: ArrayLike, b: ArrayLike) -> Array:
    return ops.dot(weak(a), weak(b))


@np_operator.declare(inputs="a b", shapes=_summed_sizes)
@out_at(2)
def matmul(a: ArrayLike, b: ArrayLike) -> Array:
    return ops.matmul(a, b)


@np_operator
def cross(a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int = -1) -> Array:
    return ops.copy(ops.cross(a, b, axisa, axisb, axisc, None if axis == -1 else axis))


@np_operator
def einsum(subscripts: str, *operands: ArrayLike, optimize: Any = False) -> Array:
    """The order of the products is always optimized."""
    result = ops.einsum(subscripts, *operands)
    return ops.copy(result) if len(operands) == 1 else result


@np_operator
@out_at(4)
def trace(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return ops.trace(a, offset, axis1, axis2, or_integers_of(a, None))


@np_operator
def kron(a: Array, b: Array) -> Array:
    return ops.kron(a, b)
