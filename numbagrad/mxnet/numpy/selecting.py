"""Taking, sorting, searching and counting."""

from __future__ import annotations

import math
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.gluon.functional import as_indices
from numbagrad.mxnet.arrays import out_at
from numbagrad.mxnet.dialects import AnyFunction
from numbagrad.mxnet.numpy.conventions import np_operator, require_c_order, require_default
from numbagrad.mxnet.numpy.shaping import with_rank
from numbagrad.ops.checks import checked
from numbagrad.ops.creation import ShapeLike
from numbagrad.ops.declaring.axes import as_shape, one_axis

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
    if mode not in ("raise", "clip", "wrap"):
        raise ValueError(f"take: mode must be 'raise', 'clip' or 'wrap', got {mode!r}")
    a = ops.asarray(a)
    indices = as_indices(ops.asarray(indices, device=a.device))
    if mode != "raise":
        size = a.size if axis is None else a.shape[one_axis(axis, a.ndim, "take")]
        indices = ops.astype(indices, dtypes.int64, copy=False)
        indices = indices % size if mode == "wrap" else ops.clip(indices, 0, size - 1)
    return ops.take(a, indices, axis)


@np_operator
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None) -> Array:
    return ops.take_along_axis(ops.ravel(arr) if axis is None else arr, as_indices(indices), axis or 0)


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
nonzero = np_operator(lambda a: ops.nonzero(with_rank(a, 1)), "nonzero")
flatnonzero = np_operator(lambda a: ops.nonzero(ops.ravel(a))[0], "flatnonzero")
argwhere = np_operator(lambda a: ops.stack(ops.nonzero(a), 1), "argwhere")
extract = np_operator(lambda condition, arr: ops.take(arr, ops.nonzero(ops.ravel(condition))[0]), "extract")
compress = np_operator(lambda condition, a, axis=None: ops.take(a, ops.nonzero(condition)[0], axis), "compress")


@np_operator
def searchsorted(a: ArrayLike, v: ArrayLike, side: Any = "left", sorter: ArrayLike = None) -> Array:
    return ops.searchsorted(a, v, side, None if sorter is None else as_indices(sorter))


@np_operator
def isin(element: ArrayLike, test_elements: ArrayLike, assume_unique: bool = False, invert: bool = False) -> Array:
    return ops.isin(element, test_elements, invert=invert)


@np_operator
def in1d(ar1: ArrayLike, ar2: ArrayLike, assume_unique: bool = False, invert: bool = False) -> Array:
    return ops.isin(ops.ravel(ar1), ar2, invert=invert)


def _ranks_of_rows(rows: Array) -> Array:
    """Numbers that are equal and ordered as the rows are, compared column by column."""
    ranks = ops.zeros(rows.shape[0], dtypes.int64, device=rows.device)
    for column in ops.unstack(rows, axis=1):
        ranks = ops.unique_inverse(ranks * rows.shape[0] + ops.unique_inverse(column)[1])[1]
    return ranks


@np_operator
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
) -> Any:
    if axis is None:
        return ops.unique(ops.ravel(ar), return_index, return_inverse, return_counts)
    slices = ops.moveaxis(ar, axis, 0)
    ranks = _ranks_of_rows(ops.reshape(slices, (slices.shape[0], math.prod(slices.shape[1:]))))
    _, first, inverse, counts = ops.unique_all(ranks)
    extras = [
        each for each, wanted in [(first, return_index), (inverse, return_inverse), (counts, return_counts)] if wanted
    ]
    values = ops.take(ar, first, axis)
    return (values, *extras) if extras else values


@np_operator
def bincount(x: ArrayLike, weights: ArrayLike = None, minlength: int = 0) -> Array:
    return ops.bincount(as_indices(x), weights, minlength)


@np_operator
def unravel_index(indices: ArrayLike, shape: ShapeLike, order: str = "C") -> tuple[Array, ...]:
    require_c_order("unravel_index", order)
    sizes, flat = as_shape(shape, "unravel_index"), as_indices(indices)
    flat = checked(flat, (flat >= 0) & (flat < math.prod(sizes)), "unravel_index: an index is out of range")
    return tuple(flat // math.prod(sizes[axis + 1 :]) % size for axis, size in enumerate(sizes))


@np_operator
def diag_indices_from(arr: Array) -> tuple[Array, ...]:
    if arr.ndim < 2 or len(set(arr.shape)) > 1:
        raise ValueError(f"diag_indices_from: needs two or more axes of one size, got shape {arr.shape}")
    return tuple(ops.arange(size, device=arr.device) for size in arr.shape)
