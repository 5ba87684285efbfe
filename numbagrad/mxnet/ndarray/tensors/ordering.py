"""Sorting. Indices are float32 by default, and equal elements keep their order."""

from __future__ import annotations

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.ndarray.tensors.common import dtype_of
from numbagrad.mxnet.records import Attributes, DTypes

__all__ = ["argsort", "sort", "topk"]


def _rows(data: Array, axis: int | None) -> tuple[Array, int]:
    return (ops.ravel(data), 0) if axis is None else (data, axis)


@nd_operator.declare(outputs="output0")
def sort(data: Array, axis: int | None = -1, is_ascend: bool = True) -> Array:
    return ops.sort(*_rows(data, axis), descending=not is_ascend)


@nd_operator
def argsort(data: Array, axis: int | None = -1, is_ascend: bool = True, dtype: DTypeLike = "float32") -> Array:
    return ops.astype(ops.argsort(*_rows(data, axis), descending=not is_ascend), dtype)


def _topk_outputs(attributes: Attributes) -> list[str]:
    """In MXNet the values always come with their indices, which may be hidden, and so they have a number."""
    return {"both": ["output0", "output1"], "value": ["output0"]}.get(attributes["ret_typ"], ["output"])


def _topk_dtypes(attributes: Attributes, known: DTypes) -> DTypes:
    indices = dtypes.as_dtype(attributes["dtype"])
    values = indices if attributes["ret_typ"] == "indices" else known["data"]
    return {"output": values, "output0": values, "output1": indices}


@nd_operator.declare(outputs=_topk_outputs, dtypes=_topk_dtypes)
def topk(
    data: Array,
    axis: int | None = -1,
    k: int = 1,
    ret_typ: str = "indices",
    is_ascend: bool = False,
    dtype: DTypeLike = "float32",
) -> Array | list[Array]:
    """The `k` largest along `axis`, or all if `k` is below 1: their "indices", "value", "both", or a "mask"."""
    if ret_typ not in ("indices", "value", "both", "mask"):
        raise ValueError(f"topk: ret_typ must be 'indices', 'value', 'both' or 'mask', got {ret_typ!r}")
    rows, axis = _rows(data, axis)
    values, indices = ops.topk(rows, k if k > 0 else rows.shape[axis], axis, largest=not is_ascend)
    if ret_typ == "mask":
        ranks = ops.argsort(ops.argsort(rows, axis, descending=not is_ascend), axis)
        return ops.reshape(ops.astype(ranks < values.shape[axis], dtype_of(data)), data.shape)
    if ret_typ == "value":
        return values
    indices = ops.astype(indices, dtype)
    return [values, indices] if ret_typ == "both" else indices
