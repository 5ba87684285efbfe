"""`mxnet.np._internal`: the private operators that programs call."""

from __future__ import annotations

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.mxnet.dialects import NP
from numbagrad.ops.declaring.axes import one_axis

__all__ = ["boolean_mask", "boolean_mask_assign_scalar", "boolean_mask_assign_tensor"]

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
