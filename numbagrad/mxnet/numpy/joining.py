"""One array from several, and several from one."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.gluon.functional import as_indices
from numbagrad.mxnet.arrays import out_at
from numbagrad.mxnet.dialects import AnyFunction
from numbagrad.mxnet.numpy.conventions import np_operator
from numbagrad.mxnet.numpy.shaping import with_rank
from numbagrad.ops.checks import checked
from numbagrad.ops.declaring.axes import one_axis

__all__ = [
    "append",
    "array_split",
    "column_stack",
    "concat",
    "concatenate",
    "delete",
    "dsplit",
    "dstack",
    "hsplit",
    "hstack",
    "insert",
    "row_stack",
    "split",
    "stack",
    "vsplit",
    "vstack",
]

Sections = int | Sequence[int]


@np_operator
@out_at(2)
def concatenate(seq: Sequence[ArrayLike], axis: int | None = 0) -> Array:
    return ops.concat(list(seq), axis)


concat = concatenate


@np_operator
@out_at(2)
def stack(arrays: Sequence[ArrayLike], axis: int = 0) -> Array:
    return ops.stack(list(arrays), axis)


@np_operator
@out_at(1)
def vstack(arrays: Sequence[ArrayLike]) -> Array:
    return ops.concat([with_rank(each, 2) for each in arrays], 0)


row_stack = vstack


@np_operator
def hstack(arrays: Sequence[ArrayLike]) -> Array:
    parts = [with_rank(each, 1) for each in arrays]
    return ops.concat(parts, 1 if parts and parts[0].ndim > 1 else 0)


@np_operator
def dstack(arrays: Sequence[ArrayLike]) -> Array:
    return ops.concat([with_rank(each, 3) for each in arrays], 2)


@np_operator
def column_stack(tup: Sequence[ArrayLike]) -> Array:
    return ops.concat([each if each.ndim > 1 else ops.reshape(each, (-1, 1)) for each in map(ops.asarray, tup)], 1)


@np_operator
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    return ops.concat([arr, values], axis)


def _pieces(ary: ArrayLike, sections: Sections, axis: int) -> list[Array]:
    return [ops.copy(piece) for piece in ops.split(ary, sections, axis)]


@np_operator
def split(ary: ArrayLike, indices_or_sections: Sections, axis: int = 0) -> list[Array]:
    return _pieces(ary, indices_or_sections, axis)


@np_operator
def array_split(ary: Array, indices_or_sections: Sections, axis: int = 0) -> list[Array]:
    """Like `split`, but where the size does not divide, the first pieces are one longer."""
    if isinstance(indices_or_sections, Sequence) or indices_or_sections < 1:
        return _pieces(ary, indices_or_sections, axis)
    size, longer = divmod(ary.shape[one_axis(axis, ary.ndim, "array_split")], indices_or_sections)
    return _pieces(ary, [k * size + min(k, longer) for k in range(1, indices_or_sections)], axis)


def _split_along(name: str, axis: int) -> AnyFunction:
    def split_along(ary: Array, indices_or_sections: Sections) -> list[Array]:
        return _pieces(ary, indices_or_sections, 0 if axis == ary.ndim == 1 else axis)

    return np_operator(split_along, name)


vsplit, hsplit, dsplit = _split_along("vsplit", 0), _split_along("hsplit", 1), _split_along("dsplit", 2)


def _along(arr: Array, axis: int | None, caller: str) -> tuple[Array, int]:
    return (ops.ravel(arr), 0) if axis is None else (arr, one_axis(axis, arr.ndim, caller))


def _positions(obj: Any, size: int, device: str) -> Array:
    if isinstance(obj, slice):
        return ops.arange(*obj.indices(size), device=device)
    given = ops.asarray(obj, device=device)
    return ops.nonzero(given)[0] if given._layout.dtype is dtypes.bool_ else as_indices(given)


@np_operator
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    """In an array of positions, those that are negative or too great are ignored."""
    arr, axis = _along(arr, axis, "delete")
    size = arr.shape[axis]
    positions = _positions(obj, size, arr.device)
    if isinstance(obj, Array | slice):
        is_kept = ops.isin(ops.arange(size, device=arr.device), positions, invert=True)
    else:
        is_kept = ops.ones(size, dtypes.bool_, device=arr.device)
        is_kept[positions] = False
    return ops.take(arr, ops.nonzero(is_kept)[0], axis)


@np_operator
def insert(arr: Array, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    arr, axis = _along(arr, axis, "insert")
    size, values = arr.shape[axis], ops.asarray(values, arr.dtype, arr.device)
    before = _positions(obj, size, arr.device)
    before = ops.where(before < 0, before + size, before)
    before = checked(before, (before >= 0) & (before <= size), f"insert: a position is out of range on axis {axis}")
    values = ops.reshape(values, (1,) * (arr.ndim - values.ndim) + values.shape)
    if not before.ndim:
        values = ops.moveaxis(values, 0, axis)
    count = values.shape[axis] if before.size == 1 else before.size
    values = ops.broadcast_to(values, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    # The sort is stable, so a new entry lands before the old one with the same number.
    order = ops.argsort(ops.concat([ops.broadcast_to(before, (count,)), ops.arange(size, device=arr.device)]))
    return ops.take(ops.concat([values, arr], axis), order, axis)
