"""Taking, sorting, searching and counting."""

from __future__ import annotations

from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.gluon.functional import as_indices
from numbagrad.mxnet.arrays import out_at
from numbagrad.mxnet.dialects import AnyFunction
from numbagrad.mxnet.numpy.conventions import np_operator, require_c_order, require_default
from numbagrad.ops.creation import ShapeLike

__all__ = [
    "argsort",
    "argwhere",
    "bincount",
    "compress",
    "diag_indices_from",
    "extract",
    "flatnonzero",
    "in1d",
    "isin",
    "msort",
    "nonzero",
    "searchsorted",
    "sort",
    "take",
    "take_along_axis",
    "unique",
    "unravel_index",
]


@np_operator
@out_at(4)
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, mode: str = "raise") -> Array:
    a = ops.asarray(a)
    return ops.take(a, as_indices(ops.asarray(indices, device=a.device)), axis, mode=mode)


@np_operator
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None) -> Array:
    return ops.take_along_axis(arr, as_indices(indices), axis)


def _sorting(name: str) -> AnyFunction:
    def sorting(
        a: ArrayLike,
        axis: int | None = -1,
        kind: str | None = None,
        order: None = None,
        *,
        descending: bool = False,
        stable: bool = True,
    ) -> Array:
        """Always stable, which satisfies every `kind`."""
        require_default(name, "order", order, None)
        return getattr(ops, name)(a, axis, descending=descending)

    return np_operator(sorting, name)


sort, argsort = _sorting("sort"), _sorting("argsort")
msort = np_operator(lambda a: ops.sort(a, 0), "msort")
nonzero = np_operator(lambda a: ops.nonzero(ops.atleast_1d(a)), "nonzero")
flatnonzero = np_operator(lambda a: ops.flatnonzero(a), "flatnonzero")
argwhere = np_operator(lambda a: ops.argwhere(a), "argwhere")
extract = np_operator(lambda condition, arr: ops.extract(condition, arr), "extract")
compress = np_operator(lambda condition, a, axis=None: ops.compress(condition, a, axis), "compress")


@np_operator
def searchsorted(a: ArrayLike, v: ArrayLike, side: Any = "left", sorter: ArrayLike = None) -> Array:
    return ops.searchsorted(a, v, side, None if sorter is None else as_indices(sorter))


@np_operator
def isin(element: ArrayLike, test_elements: ArrayLike, assume_unique: bool = False, invert: bool = False) -> Array:
    return ops.isin(element, test_elements, invert=invert)


@np_operator
def in1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, invert: bool = False) -> Array:
    return ops.isin(ops.ravel(ar1), ar2, invert=invert)


@np_operator
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    return ops.unique(ops.ravel(ar) if axis is None else ar, return_index, return_inverse, return_counts, axis)


@np_operator
def bincount(x: ArrayLike, weights: ArrayLike = None, minlength: int = 0) -> Array:
    return ops.bincount(as_indices(x), weights, minlength)


@np_operator
def unravel_index(indices: ArrayLike, shape: ShapeLike, order: str = "C") -> tuple[Array, ...]:
    require_c_order("unravel_index", order)
    return ops.unravel_index(as_indices(indices), shape)


@np_operator
def diag_indices_from(arr: Array) -> tuple[Array, ...]:
    return tuple(map(ops.copy, ops.diag_indices_from(arr)))
