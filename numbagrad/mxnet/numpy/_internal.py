"""`mxnet.np._internal`: the private operators, which programs call or graphs have."""

from __future__ import annotations

from inspect import unwrap
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, ArrayLike, overlap
from numbagrad.mxnet.dialects import NP
from numbagrad.mxnet.numpy import fallback, random, selecting, shaping
from numbagrad.mxnet.numpy.multiarray import ndarray
from numbagrad.ops.declaring.axes import one_axis
from numbagrad.ops.random.parameters import Size

__all__ = [
    "advanced_indexing",
    "advanced_indexing_multiple",
    "boolean_mask",
    "boolean_mask_assign_scalar",
    "boolean_mask_assign_tensor",
    "choice",
    "diag_indices_from",
    "fill_diagonal",
    "share_memory",
    "shuffle",
    "tril_indices",
]

_operator = NP.namespace("np._internal")


@_operator
def boolean_mask(data: Array, index: Array, axis: int = 0) -> Array:
    """The entries along `axis` where the vector `index` is not zero."""
    if index.ndim != 1:
        raise ValueError(f"boolean_mask: the mask must be a vector, got {index._layout}")
    whole = (slice(None),) * one_axis(axis, data.ndim, "boolean_mask")
    return data[*whole, ops.astype(index, dtypes.bool_, copy=False)]


def _assigned_where(data: Array, mask: Array, value: ArrayLike, start_axis: int = 0) -> Array:
    """A copy of `data` with `value` where `mask`, which covers the axes from `start_axis` on, is not zero."""
    return ops.index_update(data, (*[slice(None)] * start_axis, ops.astype(mask, dtypes.bool_, copy=False)), value)


boolean_mask_assign_scalar = _operator(_assigned_where, "boolean_mask_assign_scalar")
boolean_mask_assign_tensor = _operator(_assigned_where, "boolean_mask_assign_tensor")

advanced_indexing = _operator(lambda data, indices: unwrap(ndarray.__getitem__)(data, indices), "advanced_indexing")
diag_indices_from = _operator(lambda arr: ops.stack(unwrap(selecting.diag_indices_from)(arr)), "diag_indices_from")
share_memory = _operator(lambda a, b, max_work=None: ops.asarray(overlap(a, b), device=a.device), "share_memory")
shuffle = _operator(lambda x: unwrap(random.permutation)(x), "shuffle")
tril_indices = _operator(lambda n, k=0, m=None: unwrap(fallback.tril_indices)(n, k, m), "tril_indices")


@_operator
def advanced_indexing_multiple(data: Array, indices: Array) -> Array:
    """`indices` has an entry for each of the first axes."""
    return unwrap(ndarray.__getitem__)(data, tuple(ops.unstack(indices)))


@_operator
def choice(a: Any, size: Size = None, replace: bool = True, p: ArrayLike = None) -> Array:
    """Indices, even if `a` is an array."""
    return unwrap(random.choice)(len(a) if isinstance(a, Array) else a, size, replace, p)


@_operator
def fill_diagonal(a: Array, val: ArrayLike, wrap: bool = False) -> Array:
    unwrap(shaping.fill_diagonal)(filled := ops.copy(a), val, wrap)
    return filled
