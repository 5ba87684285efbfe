"""More ways to make an array: special matrices, given layouts, iterators, buffers and functions of the indices."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.dispatch import is_tracing
from numbagrad.ops import reductions
from numbagrad.ops.checks import only_if
from numbagrad.ops.creation import array, asarray, eye, ones
from numbagrad.ops.index_arrays import indices
from numbagrad.ops.linalg.diagonals import diag
from numbagrad.ops.manipulation import tril
from numbagrad.ops.maths.comparisons import isfinite
from numbagrad.ops.shaping import reshape

__all__ = [
    "asanyarray",
    "asarray_chkfinite",
    "ascontiguousarray",
    "asfortranarray",
    "diagflat",
    "frombuffer",
    "fromfunction",
    "fromiter",
    "identity",
    "tri",
]


def identity(n: int, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """The square matrix with ones on its diagonal, and zeros elsewhere."""
    return eye(n, dtype=dtype, device=device)


def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """An `N` by `M` matrix with ones on and below the diagonal that lies `k` above the main one."""
    return tril(ones((N, N if M is None else M), dtype, device=device), k)


def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """A square matrix with the flattened `v` on the diagonal that lies `k` above the main one."""
    return diag(reshape(v, -1), k)


def asanyarray(
    a: ArrayLike,
    dtype: DTypeLike = None,
    order: str | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
) -> Array:
    """`asarray`. NumPy's would keep a subclass, but here the result is always an Array."""
    return asarray(a, dtype, device, copy=copy, order=order)


def ascontiguousarray(a: ArrayLike, dtype: DTypeLike = None) -> Array:
    """`a` with at least one axis, and its elements row by row without gaps. It is copied only if need be."""
    return array(a, dtype, copy=None, order="C", ndmin=1)


def asfortranarray(a: ArrayLike, dtype: DTypeLike = None) -> Array:
    """`a` with at least one axis, and its elements column by column without gaps. It is copied only if need be."""
    return array(a, dtype, copy=None, order="F", ndmin=1)


def asarray_chkfinite(a: ArrayLike, dtype: DTypeLike = None, order: str | None = None) -> Array:
    """`asarray`, or a ValueError if there is an infinity or a NaN. In a compiled function the result is a copy."""
    x = asarray(a, dtype, order=order)
    passed = only_if(reductions.all(isfinite(x)), x, "asarray_chkfinite: the array must not contain infs or NaNs")
    return passed if is_tracing() else x  # a check whose result is not used would be dropped


def fromiter(iter: Iterable[ArrayLike], dtype: DTypeLike, count: int = -1) -> Array:
    """A vector of the numbers that an iterable gives: of all, or of the first `count`. Arrays keep their gradients."""
    vector = array(list(itertools.islice(iter, count if count >= 0 else None)), dtypes.as_dtype(dtype))
    if vector.ndim != 1 or vector.size < count:
        raise ValueError(f"fromiter: expected {count if count >= 0 else 'only'} numbers, got {vector._layout}")
    return vector


def frombuffer(buffer: Any, dtype: DTypeLike = float, count: int = -1, offset: int = 0) -> Array:
    """A vector of `count` elements over the bytes of a buffer, from `offset` on. As in NumPy, the default is float64.

    It shares the buffer's memory, unless the elements are unaligned or byte-swapped, or the default device is a GPU.
    """
    return asarray(np.frombuffer(buffer, dtypes.bfloat16.numpy if dtype == "bfloat16" else dtype, count, offset))


def fromfunction(function: Callable[..., Any], shape: Sequence[int], *, dtype: DTypeLike = None, **kwargs: Any) -> Any:
    """`function` of the arrays in `indices(shape)`, which by default are floats. It is called just once."""
    return function(*indices(shape, dtypes.default_float() if dtype is None else dtype), **kwargs)
