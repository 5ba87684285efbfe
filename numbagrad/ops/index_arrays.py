"""Arrays of indices: for grids, diagonals and triangles, and between flat indices and those along each axis."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.deferred import differ, is_known
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, ArrayLike, on_device_of
from numbagrad.core.operands import as_array
from numbagrad.ops.creation import ShapeLike, arange, array, zeros
from numbagrad.ops.declaring.axes import as_shape, integer
from numbagrad.ops.grids import along_one_axis, meshgrid
from numbagrad.ops.index_bounds import bounded
from numbagrad.ops.scattering import as_index_array
from numbagrad.ops.searching import flatnonzero
from numbagrad.ops.slicing import stack

__all__ = [
    "diag_indices",
    "diag_indices_from",
    "indices",
    "ix_",
    "ravel_multi_index",
    "tril_indices",
    "tril_indices_from",
    "triu_indices",
    "triu_indices_from",
    "unravel_index",
]


def indices(
    dimensions: Sequence[int], dtype: DTypeLike = int, sparse: bool = False, *, device: str | None = None
) -> Any:
    """The indices of a grid of this shape: `indices(shape)[k]` has each element's position along axis `k`.

    With `sparse`, the result is a tuple of arrays that broadcast to the grid.
    """
    axes = [arange(size, dtype=dtype, device=device) for size in as_shape(tuple(dimensions), "indices")]
    grids = meshgrid(*axes, indexing="ij", sparse=sparse, copy=False)
    return grids if sparse else stack(grids) if grids else zeros(0, dtype, device=device)


def _as_index_arrays(sequences: Sequence[ArrayLike]) -> list[Array]:
    with on_device_of(sequences):
        return [as_index_array(each, modes.device) for each in sequences]


def ix_(*args: ArrayLike) -> tuple[Array, ...]:
    """An index from a vector of indices, or a mask, for each axis: `x[ix_(rows, columns)]` is that submatrix."""
    vectors = _as_index_arrays(args)
    if any(x.ndim != 1 for x in vectors):
        raise ValueError(f"ix_: needs vectors, got {[x._layout for x in vectors]}")
    vectors = [flatnonzero(x) if x._layout.dtype is dtypes.bool_ else x for x in vectors]
    return tuple([along_one_axis(x, axis, len(vectors)) for axis, x in enumerate(vectors)])


def diag_indices(n: int, ndim: int = 2, *, device: str | None = None) -> tuple[Array, ...]:
    """The index of the main diagonal, of an array with `ndim` axes of size `n`."""
    return (arange(n, device=device),) * ndim


def diag_indices_from(arr: ArrayLike) -> tuple[Array, ...]:
    """`diag_indices` for the shape and device of `arr`."""
    arr = as_array(arr)
    if arr.ndim < 2 or any(differ(size, arr.shape[0]) for size in arr.shape):
        raise ValueError(f"diag_indices_from: needs two or more axes of one size, got shape {arr.shape}")
    return diag_indices(arr.shape[0], arr.ndim, device=arr.device)


def tril_indices(n: int, k: int = 0, m: int | None = None, *, device: str | None = None) -> tuple[Array, ...]:
    """The rows and columns of the elements that `tril` keeps of an `n` by `m` matrix."""
    # By NumPy, as they follow from sizes alone: a compiled function then knows how many there are.
    return tuple([array(x, device=device) for x in np.tril_indices(*_triangle(n, k, m, "tril_indices"))])


def triu_indices(n: int, k: int = 0, m: int | None = None, *, device: str | None = None) -> tuple[Array, ...]:
    """The rows and columns of the elements that `triu` keeps of an `n` by `m` matrix."""
    return tuple([array(x, device=device) for x in np.triu_indices(*_triangle(n, k, m, "triu_indices"))])


def _triangle(n: int, k: int, m: int | None, caller: str) -> list[int]:
    return [operator.index(integer(each, caller, "a size or k")) for each in (n, k, n if m is None else m)]


def _matrix(arr: ArrayLike, caller: str) -> Array:
    if (arr := as_array(arr)).ndim != 2:
        raise ValueError(f"{caller}: needs a matrix, got {arr._layout}")
    return arr


def tril_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`tril_indices` for the shape and device of the matrix `arr`."""
    arr = _matrix(arr, "tril_indices_from")
    return tril_indices(arr.shape[0], k, arr.shape[1], device=arr.device)


def triu_indices_from(arr: ArrayLike, k: int = 0) -> tuple[Array, ...]:
    """`triu_indices` for the shape and device of the matrix `arr`."""
    arr = _matrix(arr, "triu_indices_from")
    return triu_indices(arr.shape[0], k, arr.shape[1], device=arr.device)


def _steps(shape: Sequence[int], order: str, caller: str) -> list[int]:
    """How far the flat index moves for a step along each axis."""
    if order not in ("C", "F"):
        raise ValueError(f"{caller}: order must be 'C' or 'F', got {order!r}")
    if is_known(size := math.prod(shape)) and size >= 1 << 63:
        raise ValueError(f"{caller}: shape {shape} has too many elements for int64")
    return [math.prod(shape[axis + 1 :] if order == "C" else shape[:axis]) for axis in range(len(shape))]


def unravel_index(indices: ArrayLike, shape: ShapeLike, order: str = "C") -> tuple[Array, ...]:
    """The index along each axis, for `indices` into an array of `shape` that is flattened in this `order`."""
    sizes, (flat,) = as_shape(shape, "unravel_index"), _as_index_arrays([indices])
    if flat.ndim and not sizes:
        raise ValueError(f"unravel_index: shape () takes a single index, got {flat._layout}")
    steps, flat = _steps(sizes, order, "unravel_index"), bounded(flat, math.prod(sizes), "raise", "unravel_index")
    return tuple([flat // step % size for step, size in zip(steps, sizes, strict=True)])


def ravel_multi_index(
    multi_index: Sequence[ArrayLike], dims: ShapeLike, mode: str | Sequence[str] = "raise", order: str = "C"
) -> Array:
    """The indices into a flattened array of shape `dims`, for an array of indices along each axis.

    `mode` says, for all axes or for each, whether indices out of bounds "raise", "wrap" around or "clip" to the ends.
    """
    caller = "ravel_multi_index"
    sizes, given = as_shape(dims, caller), _as_index_arrays(list(multi_index))
    each_mode = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not 0 < len(sizes) == len(given) == len(each_mode):
        raise ValueError(f"{caller}: needs indices and a mode for each axis of shape {sizes}")
    axes = zip(given, sizes, each_mode, _steps(sizes, order, caller), strict=True)
    first, *others = (bounded(index, size, how, caller) * step for index, size, how, step in axes)
    return sum(others, first)
