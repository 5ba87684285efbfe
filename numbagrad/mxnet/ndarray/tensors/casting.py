"""Copies: plain, in another dtype, or without a gradient."""

from __future__ import annotations

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.ndarray.tensors.common import check_count, check_dense, dtype_of

__all__ = [
    "amp_cast", "amp_multicast", "cast", "cast_storage", "identity", "stop_gradient",
]  # fmt: skip


@nd_operator
def identity(data: Array) -> Array:
    return ops.copy(data)


@nd_operator
def stop_gradient(data: Array) -> Array:
    """A copy that stays in the recorded graph, so that what lies behind it gets zeros and not a stale gradient."""
    constant = ops.stop_gradient(data)
    return ops.where(data, constant, constant)


@nd_operator
def cast(data: Array, dtype: DTypeLike) -> Array:
    return ops.astype(data, dtype)


@nd_operator
def cast_storage(data: Array, stype: str) -> Array:
    check_dense(stype)
    return ops.copy(data)


def _floats_as(data: Array, dtype: DTypeLike) -> Array:
    return ops.astype(data, dtype) if dtype_of(data).is_inexact else ops.copy(data)


@nd_operator
def amp_cast(data: Array, dtype: DTypeLike) -> Array:
    """`cast`, which leaves integers as they are."""
    return _floats_as(data, dtype)


@nd_operator
def amp_multicast(*data: Array, num_outputs: int | None = None, cast_narrow: bool = False) -> Array | list[Array]:
    """The arrays, with all floats in the widest of their dtypes, or the narrowest."""
    check_count("amp_multicast", data, num_outputs)
    floats = [dtype for dtype in map(dtype_of, data) if dtype.is_inexact] or [dtypes.float32]
    common = min(floats, key=lambda dtype: dtype.size) if cast_narrow else dtypes.promote(*floats)
    results = [_floats_as(each, common) for each in data]
    return results if len(results) > 1 else results[0]
