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
    return ops.vstack(arrays)


row_stack = vstack


@np_operator
def hstack(arrays: Sequence[ArrayLike]) -> Array:
    return ops.hstack(arrays)


@np_operator
def dstack(arrays: Sequence[ArrayLike]) -> Array:
    return ops.dstack(arrays)


@np_operator
def column_stack(tup: Sequence[ArrayLike]) -> Array:
    return ops.column_stack(tup)


@np_operator
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    return ops.append(arr, values, axis)


def _pieces(ary: ArrayLike, sections: Sections, axis: int) -> list[Array]:
    return [ops.copy(piece) for piece in ops.split(ary, sections, axis)]


@np_operator
def split(ary: ArrayLike, indices_or_sections: Sections, axis: int = 0) -> list[Array]:
    return _pieces(ary, indices_or_sections, axis)


@np_operator
def array_split(ary: Array, indices_or_sections: Sections, axis: int = 0) -> list[Array]:
    """Like `split`, but where the size does not divide, the first pieces are one longer."""
    return [ops.copy(piece) for piece in ops.array_split(ary, indices_or_sections, axis)]


def _split_along(name: str, axis: int) -> AnyFunction:
    def split_along(ary: Array, indices_or_sections: Sections) -> list[Array]:
        return _pieces(ary, indices_or_sections, 0 if axis == ary.ndim == 1 else axis)

    return np_operator(split_along, name)


vsplit, hsplit, dsplit = _split_along("vsplit", 0), _split_along("hsplit", 1), _split_along("dsplit", 2)


def _positions(obj: Any, device: str) -> Any:
    """Floats are indices too."""
    if isinstance(obj, int | slice):
        return obj
    given = ops.asarray(obj, device=device)
    return ops.flatnonzero(given) if given._layout.dtype is dtypes.bool_ else as_indices(given)


@np_operator
def delete(arr: Array, obj: Any, axis: int | None = None) -> Array:
    """In an array of positions, those that are negative or too great are ignored."""
    positions = _positions(obj, arr.device)
    if isinstance(obj, Array):
        size = arr.size if axis is None else arr.shape[one_axis(axis, arr.ndim, "delete")]
        positions = ops.isin(ops.arange(size, device=arr.device), positions)
    return ops.delete(arr, positions, axis)


@np_operator
def insert(arr: Array, obj: Any, values: ArrayLike, axis: int | None = None) -> Array:
    return ops.insert(arr, _positions(obj, arr.device), ops.asarray(values, arr.dtype, arr.device), axis)
