"""The same elements in another shape or order. Unlike NumPy's, these all copy."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.base.layout import Shape
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, Axes
from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.ndarray.tensors.common import several
from numbagrad.mxnet.records import UNKNOWN, Attributes, Shapes
from numbagrad.mxnet.shape_rules import (
    apart_from,
    gives,
    is_complete,
    same_shape,
    with_size,
)
from numbagrad.ops.creation import ShapeLike
from numbagrad.ops.declaring.axes import one_axis, sizes

__all__ = [
    "broadcast_axis", "broadcast_like", "broadcast_to", "depth_to_space", "diag", "expand_dims", "flatten", "flip",
    "moveaxis", "repeat", "reshape", "reshape_like", "shape_array", "size_array", "space_to_depth", "squeeze",
    "swapaxes", "tile", "transpose",
]  # fmt: skip

_KEEP, _INFER, _KEEP_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


def _is(code: Any, meaning: int) -> bool:
    """A size that a trace does not know yet is no code."""
    return type(code) is int and code == meaning


def _split_size(size: int, first: int, second: int) -> tuple[int, int]:
    parts = (size // second if _is(first, _INFER) else first, size // first if _is(second, _INFER) else second)
    if differ(math.prod(parts), size) or (_is(first, _INFER) and _is(second, _INFER)):
        raise ValueError(f"reshape: cannot split an axis of size {size} into {first} and {second}")
    return parts


def decoded(codes: ShapeLike, shape: Shape, reverse: bool = False) -> Shape:
    """The shape that `reshape`'s codes make of `shape`. A -1 is left in it."""
    direction = -1 if reverse else 1
    pending, old = list(sizes(codes, "reshape")[::direction]), list(shape[::direction])
    new: list[int] = []
    try:
        while pending:
            code = pending.pop(0)
            if _is(code, _KEEP):
                new.append(old.pop(0))
            elif _is(code, _KEEP_REST):
                new, old = new + old, []
            elif _is(code, _MERGE):
                new.append(old.pop(0) * old.pop(0))
            elif _is(code, _SPLIT):
                new += _split_size(old.pop(0), pending.pop(0), pending.pop(0))
            else:
                new, old = [*new, code], old[1:]
    except (IndexError, ZeroDivisionError):
        raise ValueError(f"reshape: the codes {codes} do not fit shape {shape}") from None
    return tuple(new[::direction])


def flat_shape(shape: Shape) -> Shape:
    return (*shape[:1], math.prod(shape[1:]))


def _reshape_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    """One unknown size of the input follows from the size of the output."""
    data, output = shapes["data"], shapes["output"]
    if data is None or data.count(UNKNOWN) != 1 or output is None or not is_complete(output) or 0 in data:
        return {}
    rest = math.prod([size for size in data if size != UNKNOWN])
    return {"data": with_size(data, data.index(UNKNOWN), math.prod(output) // rest)}


@nd_operator.declare(op="Reshape", shapes=_reshape_shapes)
def reshape(
    data: Array,
    shape: ShapeLike | None = None,
    reverse: bool = False,
    target_shape: Sequence[int] | None = None,
    keep_highest: bool = False,
) -> Array:
    """In `shape`, 0 keeps a size, -1 infers one, -2 keeps the rest, -3 merges two, and -4 splits one into the next two.

    With `reverse` they are matched from the right. In the older `target_shape`, 0 infers.
    """
    if several(target_shape) and not several(shape):
        wanted = [size or _INFER for size in several(target_shape)]
        return ops.reshape(data, [data.shape[0], *wanted[1:]] if keep_highest else wanted, copy=True)
    if shape is None:
        raise ValueError("reshape: needs a shape")
    return ops.reshape(data, decoded(shape, data.shape, reverse), copy=True)


@nd_operator.declare(dtypes=apart_from("rhs"))
def reshape_like(
    lhs: Array,
    rhs: Array,
    lhs_begin: int | None = None,
    lhs_end: int | None = None,
    rhs_begin: int | None = None,
    rhs_end: int | None = None,
) -> Array:
    """`lhs`, with a range of its sizes replaced by a range of those of `rhs`; by default all by all."""
    shape = list(lhs.shape)
    shape[lhs_begin:lhs_end] = rhs.shape[rhs_begin:rhs_end]
    return ops.reshape(lhs, shape, copy=True)


@nd_operator.declare(op="Flatten")
def flatten(data: Array, **ignored: Any) -> Array:
    """A matrix, which keeps the first axis."""
    return ops.reshape(data, flat_shape(data.shape), copy=True)


@nd_operator
def expand_dims(data: Array, axis: int) -> Array:
    return ops.copy(ops.expand_dims(data, axis))


@nd_operator
def squeeze(data: Array, axis: Axes = None) -> Array:
    return ops.copy(ops.squeeze(data, axis))


@nd_operator
def transpose(data: Array, axes: Axes = None) -> Array:
    return ops.copy(ops.transpose(data, several(axes) or None))


@nd_operator.declare(op="SwapAxis")
def swapaxes(data: Array, dim1: int = 0, dim2: int = 0) -> Array:
    return ops.copy(ops.swapaxes(data, dim1, dim2))


@nd_operator.declare(op=None)
def moveaxis(tensor: Array, source: ShapeLike, destination: ShapeLike) -> Array:
    return ops.copy(ops.moveaxis(tensor, source, destination))


@nd_operator.declare(op="reverse", shapes=same_shape)
def flip(data: Array, axis: ShapeLike) -> Array:
    return ops.copy(ops.flip(data, axis))


@nd_operator
def tile(data: Array, reps: ShapeLike) -> Array:
    if not modes.np_shape and any(_is(count, 0) for count in several(reps)):
        raise ValueError(f"tile: without NumPy's shapes, each of reps must be positive, got {reps}")
    return ops.tile(data, several(reps))


@nd_operator
def repeat(data: Array, repeats: int, axis: int | None = None) -> Array:
    return ops.repeat(data, repeats, axis)


@nd_operator
def diag(data: Array, k: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    """A matrix with a vector on its diagonal `k`, or that diagonal of two axes, as the last axis."""
    if data.ndim == 1:
        return ops.diag(data, k)
    diagonal = ops.diagonal(data, k, axis1, axis2)
    if k and _is(diagonal.shape[-1], 0):
        raise ValueError(f"diag: shape {data.shape} has no diagonal {k}")
    return ops.copy(diagonal)


def _check_blocks(caller: str, data: Array, block_size: int, divided: slice, by: int) -> None:
    is_image = data.ndim == 4 and not any(_is(size, 0) for size in data.shape[1:])
    if not is_image or block_size < 1 or any(differ(size % by, 0) for size in data.shape[divided]):
        raise ValueError(f"{caller}: shape {data.shape} is no batch of images that fits a block_size of {block_size}")


@nd_operator
def depth_to_space(data: Array, block_size: int) -> Array:
    _check_blocks("depth_to_space", data, block_size, slice(1, 2), block_size**2)
    batch, channels, height, width = data.shape
    depth = channels // block_size**2
    blocks = ops.transpose(ops.reshape(data, (batch, block_size, block_size, depth, height, width)), (0, 3, 4, 1, 5, 2))
    return ops.reshape(blocks, (batch, depth, height * block_size, width * block_size), copy=True)


@nd_operator
def space_to_depth(data: Array, block_size: int) -> Array:
    _check_blocks("space_to_depth", data, block_size, slice(2, 4), block_size)
    batch, depth, height, width = data.shape
    rows, columns = height // block_size, width // block_size
    blocks = ops.transpose(ops.reshape(data, (batch, depth, rows, block_size, columns, block_size)), (0, 3, 5, 1, 2, 4))
    return ops.reshape(blocks, (batch, depth * block_size**2, rows, columns), copy=True)


@nd_operator
def broadcast_to(data: Array, shape: ShapeLike) -> Array:
    """A 0 in `shape` keeps the size that the axis has."""
    wanted = sizes(shape, "broadcast_to")
    old = (1,) * (len(wanted) - data.ndim) + data.shape
    return ops.copy(ops.broadcast_to(data, [old[k] if _is(size, _KEEP) else size for k, size in enumerate(wanted)]))


def _broadcast_along(data: Array, axes: Sequence[int], lengths: Sequence[int], caller: str) -> Array:
    if len(axes) != len(lengths):
        raise ValueError(f"{caller}: got {len(axes)} axes to broadcast, but {len(lengths)} sizes for them")
    shape = list(data.shape)
    for axis, length in zip(axes, lengths, strict=True):
        shape[one_axis(axis, data.ndim, caller)] = length
    return ops.copy(ops.broadcast_to(data, shape))


@nd_operator
def broadcast_axis(data: Array, axis: Axes = (), size: ShapeLike = ()) -> Array:
    return _broadcast_along(data, several(axis), several(size), "broadcast_axis")


@nd_operator.declare(dtypes=apart_from("rhs"))
def broadcast_like(lhs: Array, rhs: Array, lhs_axes: Axes = None, rhs_axes: Axes = None) -> Array:
    """`lhs` in the shape of `rhs`, or with only its `lhs_axes` as long as the `rhs_axes` of that."""
    if lhs_axes is None and rhs_axes is None:
        return ops.copy(ops.broadcast_to(lhs, rhs.shape))
    if not several(lhs_axes):
        raise ValueError("broadcast_like: lhs_axes and rhs_axes must name axes, or both be left out")
    lengths = [rhs.shape[one_axis(axis, rhs.ndim, "broadcast_like")] for axis in several(rhs_axes)]
    return _broadcast_along(lhs, several(lhs_axes), lengths, "broadcast_like")


@nd_operator.declare(dtypes=gives(dtypes.int64))
def shape_array(data: Array) -> Array:
    return ops.array(data.shape, dtypes.int64, data.device)


@nd_operator.declare(dtypes=gives(dtypes.int64))
def size_array(data: Array) -> Array:
    return ops.array([data.size], dtypes.int64, data.device)
