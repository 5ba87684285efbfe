"""Choosing elements by arrays of indices, which may be floats."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.deferred import differ
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array
from numbagrad.gluon.functional import as_indices
from numbagrad.mxnet.dialects import nd_operator, write_result
from numbagrad.mxnet.ndarray.tensors.common import are_equal, check_same_shape, dtype_of, several
from numbagrad.mxnet.records import Attributes, Shapes
from numbagrad.mxnet.shape_rules import (
    apart_from,
    is_complete,
    same_shape,
)
from numbagrad.ops.checks import checked
from numbagrad.ops.declaring.axes import as_shape, one_axis

__all__ = [
    "batch_take", "fill_element_0index", "gather_nd", "one_hot", "onehot_encode", "pick", "ravel_multi_index",
    "scatter_nd", "take", "unravel_index", "where",
]  # fmt: skip


def _wide(indices: Array) -> Array:
    """A narrow integer type might not hold the size of the axis."""
    return ops.astype(as_indices(indices), dtypes.int64, copy=False)


def _within(indices: Array, size: int, mode: str, caller: str) -> Array:
    indices = _wide(indices)
    if mode == "clip":
        return ops.clip(indices, 0, size - 1)
    if mode == "wrap":
        return indices % size
    if mode == "raise":
        return checked(indices, indices >= 0, f"{caller}: index {{}} is negative")  # gathering checks the other end
    raise ValueError(f"{caller}: mode must be 'clip', 'wrap' or 'raise', got {mode!r}")


@nd_operator.declare(dtypes=apart_from("indices"))
def take(a: Array, indices: Array, axis: int = 0, mode: str = "clip") -> Array:
    """By default an index outside the axis, a negative one too, stands for the nearest end."""
    axis = one_axis(axis, a.ndim, "take")
    return ops.take(a, _within(indices, a.shape[axis], mode, "take"), axis)


def _pick(data: Array, index: Array, axis: int, keepdims: bool, mode: str) -> Array:
    axis = one_axis(axis, data.ndim, "pick")
    before, after = data.shape[:axis], data.shape[axis + 1 :]
    kept, dropped = (*before, 1, *after), (*before, *after)
    if not (are_equal(index.shape, dropped) or are_equal(index.shape, kept)):
        raise ValueError(f"pick: along axis {axis} of shape {data.shape} the index needs {dropped}, got {index.shape}")
    picked = ops.take_along_axis(data, ops.reshape(_within(index, data.shape[axis], mode, "pick"), kept), axis)
    return picked if keepdims else ops.squeeze(picked, axis)


@nd_operator.declare(dtypes=apart_from("index"))
def pick(data: Array, index: Array, axis: int = -1, keepdims: bool = False, mode: str = "clip") -> Array:
    """One element from each row along `axis`."""
    return _pick(data, index, axis, keepdims, mode)


@nd_operator.declare(dtypes=apart_from("indices"))
def batch_take(a: Array, indices: Array) -> Array:
    return _pick(a, indices, -1, False, "clip")


def _is_hot(indices: Array, depth: int) -> Array:
    (depth,) = as_shape(depth, "one_hot")
    return ops.expand_dims(_wide(indices), -1) == ops.arange(depth, device=indices.device)


@nd_operator
def one_hot(
    indices: Array, depth: int, on_value: float = 1, off_value: float = 0, dtype: DTypeLike = "float32"
) -> Array:
    """An index outside `depth` gives a row of `off_value`."""
    on, off = (ops.full((), value, dtype, device=indices.device) for value in (on_value, off_value))
    return ops.where(_is_hot(indices, depth), on, off)


@nd_operator.declare(op=None)
def onehot_encode(indices: Array, out: Array) -> Array:
    write_result(out, _is_hot(indices, out.shape[-1]))
    return out


@nd_operator
def fill_element_0index(lhs: Array, mhs: Array, rhs: Array) -> Array:
    """A copy of the matrix `lhs`, with `mhs[i]` in row `i` at column `rhs[i]`."""
    check_same_shape("fill_element_0index", lhs[:, 0], mhs, rhs)
    return ops.index_update(lhs, (ops.arange(lhs.shape[0], device=lhs.device), as_indices(rhs)), mhs)


@nd_operator.declare(dtypes=apart_from("indices"))
def gather_nd(data: Array, indices: Array) -> Array:
    """`data[indices[0], indices[1], ...]`."""
    return data[tuple(ops.unstack(as_indices(indices)))]


@nd_operator.declare(dtypes=apart_from("indices"))
def scatter_nd(data: Array, indices: Array, shape: Sequence[int]) -> Array:
    """Zeros, with `data` where `gather_nd` would read it. Among repeated indices the last wins."""
    blank = ops.zeros(shape, dtype_of(data), device=data.device)
    return ops.index_update(blank, tuple(ops.unstack(as_indices(indices))), data)


def _where_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    found = same_shape(attributes, {name: shapes[name] for name in ("x", "y", "output")})
    return {**found, "condition": found["x"] if shapes["condition"] is None and is_complete(found["x"]) else None}


@nd_operator.declare(shapes=_where_shapes, dtypes=apart_from("condition"))
def where(condition: Array, x: Array, y: Array, **ignored: Any) -> Array:
    """Nothing broadcasts, but a vector as the condition chooses whole rows."""
    check_same_shape("where", x, y)
    if condition.ndim == 1 and x.ndim > 1 and not differ(condition.shape[0], x.shape[0]):
        return ops.where(ops.expand_dims(condition, tuple(range(1, x.ndim))), x, y)
    check_same_shape("where", condition, x)
    return ops.where(condition, x, y)


def _strides(shape: Sequence[int]) -> list[int]:
    """They do not depend on the first size, which may therefore be -1."""
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


@nd_operator.declare(op="_ravel_multi_index")
def ravel_multi_index(data: Array, shape: Sequence[int]) -> Array:
    """The flat index of each column of `data`."""
    strides = _strides(several(shape))
    if differ(data.shape[0], len(strides)):
        raise ValueError(f"ravel_multi_index: shape {shape} needs {len(strides)} rows of indices, got {data.shape[0]}")
    terms = [row * stride for row, stride in zip(ops.unstack(_wide(data)), strides, strict=True)]
    return ops.astype(sum(terms[1:], terms[0]), dtype_of(data))


@nd_operator.declare(op="_unravel_index")
def unravel_index(data: Array, shape: Sequence[int]) -> Array:
    """The index along each axis of `shape`, in a new first axis."""
    flat, lengths = _wide(data), several(shape)
    rows = [
        flat // stride % n if n > 0 else flat // stride for stride, n in zip(_strides(lengths), lengths, strict=True)
    ]
    return ops.astype(ops.stack(rows), dtype_of(data))
