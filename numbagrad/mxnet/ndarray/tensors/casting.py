"""Copies: plain, in another dtype, or without a gradient."""

from __future__ import annotations

from collections.abc import Iterable
from operator import itemgetter
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.ndarray.tensors.common import check_count, check_dense, dtype_of, with_zero_gradient
from numbagrad.mxnet.records import Attributes, DTypes, numbered
from numbagrad.mxnet.shape_rules import (
    same_shape,
)

__all__ = [
    "amp_cast", "amp_multicast", "cast", "cast_storage", "identity", "stop_gradient",
]  # fmt: skip


@nd_operator.declare(op="_copy", shapes=same_shape)
def identity(data: Array, **ignored: Any) -> Array:
    return ops.copy(data)


@nd_operator.declare(op="BlockGrad", shapes=same_shape)
def stop_gradient(data: Array, **ignored: Any) -> Array:
    return with_zero_gradient(data)


@nd_operator.declare(op="Cast", shapes=same_shape)
def cast(data: Array, dtype: DTypeLike) -> Array:
    return ops.astype(data, dtype)


@nd_operator.declare(shapes=same_shape)
def cast_storage(data: Array, stype: str) -> Array:
    check_dense(stype)
    return ops.copy(data)


def _floats_as(data: Array, dtype: DTypeLike) -> Array:
    return ops.astype(data, dtype) if dtype_of(data).is_inexact else ops.copy(data)


@nd_operator.declare(shapes=same_shape)
def amp_cast(data: Array, dtype: DTypeLike) -> Array:
    """`cast`, which leaves integers as they are."""
    return _floats_as(data, dtype)


def _common_float(given: Iterable[DType], is_narrow: bool) -> DType:
    floats = [dtype for dtype in given if dtype.is_inexact] or [dtypes.float32]
    return min(floats, key=lambda dtype: dtype.size) if is_narrow else dtypes.promote(*floats)


def _multicast_dtypes(attributes: Attributes, known: DTypes) -> DTypes:
    inputs = [dtype for name, dtype in known.items() if name.startswith("arg")]
    common = _common_float(filter(None, inputs), attributes["cast_narrow"]) if all(inputs) else None
    return {name: common for name in known if name.startswith("output")}


@nd_operator.declare(outputs=numbered(itemgetter("num_outputs")), dtypes=_multicast_dtypes)
def amp_multicast(*data: Array, num_outputs: int | None = None, cast_narrow: bool = False) -> Array | list[Array]:
    """The arrays, with all floats in the widest of their dtypes, or the narrowest."""
    check_count("amp_multicast", data, num_outputs)
    common = _common_float(map(dtype_of, data), cast_narrow)
    results = [_floats_as(each, common) for each in data]
    return results if len(results) > 1 else results[0]
