"""`mxnet.np._internal`: the one private operator that programs call."""

from __future__ import annotations

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import NP
from numbagrad.ops.declaring.axes import one_axis

__all__ = ["boolean_mask"]


@NP.namespace("np._internal")
def boolean_mask(data: Array, index: Array, axis: int = 0) -> Array:
    """The entries along `axis` where the vector `index` is not zero."""
    if index.ndim != 1:
        raise ValueError(f"boolean_mask: the mask must be a vector, got {index._layout}")
    whole = (slice(None),) * one_axis(axis, data.ndim, "boolean_mask")
    return data[*whole, ops.astype(index, dtypes.bool_, copy=False)]
