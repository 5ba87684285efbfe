"""Matrix products."""

from __future__ import annotations

from functools import reduce

from numbagrad import ops
from numbagrad.base.deferred import differ
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.ndarray.tensors.common import are_equal, check_count, check_dense, with_an_axis
from numbagrad.mxnet.records import Attributes, Shapes
from numbagrad.mxnet.shape_rules import (
    size_along,
    with_size,
)

__all__ = ["batch_dot", "dot", "khatri_rao"]


def _dot_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    depth = size_along(shapes["lhs"], 0 if attributes["transpose_a"] else -1)
    return {"rhs": with_size(shapes["rhs"], -1 if attributes["transpose_b"] else 0, depth)}


@nd_operator.declare(shapes=_dot_shapes)
def dot(
    lhs: Array, rhs: Array, transpose_a: bool = False, transpose_b: bool = False, forward_stype: str | None = None
) -> Array:
    """Contracts the last axis of `lhs` with the first of `rhs`. Transposing one picks the axis at its other end."""
    check_dense(forward_stype)
    left, right = 0 if transpose_a else -1, -1 if transpose_b else 0
    if differ(lhs.shape[left], rhs.shape[right]):
        raise ValueError(f"dot: axis {left} of shape {lhs.shape} does not match axis {right} of shape {rhs.shape}")
    if lhs.ndim == rhs.ndim == 2:
        return ops.matmul(lhs.T if transpose_a else lhs, rhs.T if transpose_b else rhs)
    return with_an_axis(ops.tensordot(lhs, rhs, ([left], [right])))


@nd_operator
def batch_dot(
    lhs: Array, rhs: Array, transpose_a: bool = False, transpose_b: bool = False, forward_stype: str | None = None
) -> Array:
    """The products of the matrices in the last two axes. The other axes do not broadcast."""
    check_dense(forward_stype)
    if lhs.ndim < 3 or not are_equal(lhs.shape[:-2], rhs.shape[:-2]):
        raise ValueError(f"batch_dot: needs equal batches of matrices, got shapes {lhs.shape} and {rhs.shape}")
    return ops.matmul(lhs.mT if transpose_a else lhs, rhs.mT if transpose_b else rhs)


@nd_operator
def khatri_rao(*args: Array, num_args: int | None = None) -> Array:
    """The Kronecker product of the matrices' columns, column by column."""
    check_count("khatri_rao", args, num_args)
    if any(each.ndim != 2 or differ(each.shape[1], args[0].shape[1]) for each in args):
        raise ValueError(f"khatri_rao: needs matrices of one width, got shapes {[each.shape for each in args]}")
    return reduce(lambda a, b: ops.reshape(a[:, None] * b, (-1, b.shape[1])), args[1:], ops.copy(args[0]))
