"""New arrays, which are float32 unless told otherwise, and arrays from and for other libraries."""

from __future__ import annotations

import os
import tempfile
from types import SimpleNamespace
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import as_device
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import ND, Namespace, nd_operator
from numbagrad.mxnet.files import load_nd
from numbagrad.mxnet.ndarray.tensors.common import check_dense
from numbagrad.mxnet.shape_rules import (
    same_shape,
)
from numbagrad.ops.creation import ShapeLike

__all__ = [
    "arange", "array", "eye", "from_dlpack", "from_numpy", "full", "linspace", "load_frombuffer", "ones", "ones_like",
    "to_dlpack_for_read", "waitall", "zeros", "zeros_like",
]  # fmt: skip

_converter = Namespace(ND, "nd", keeps_scalars=True)


def _or_float32(dtype: DTypeLike) -> DTypeLike:
    return dtypes.float32 if dtype is None else dtype


@_converter.declare(op=None)
def array(source_array: Any, device: Any = None, dtype: DTypeLike = None) -> Array:
    """A copy. Only an NDArray keeps its dtype; NumPy's arrays become float32 as lists do."""
    if not isinstance(source_array, Array):
        dtype = dtypes.as_dtype(_or_float32(dtype))
        if hasattr(source_array, "__array__"):
            source_array = np.asarray(source_array)
            if source_array.dtype == object:  # as a table of mixed columns gives
                source_array = source_array.astype(dtype.numpy)
    return ops.array(source_array, dtype, as_device(device))


@nd_operator.declare(op=None)
def zeros(shape: ShapeLike, device: Any = None, dtype: DTypeLike = None, stype: str | None = None) -> Array:
    check_dense(stype)
    return ops.zeros(shape, _or_float32(dtype), device=device)


@nd_operator.declare(op=None)
def ones(shape: ShapeLike, device: Any = None, dtype: DTypeLike = None) -> Array:
    return ops.ones(shape, _or_float32(dtype), device=device)


@nd_operator.declare(op=None)
def full(shape: ShapeLike, val: float, device: Any = None, dtype: DTypeLike = None) -> Array:
    return ops.full(shape, val, _or_float32(dtype), device=device)


@nd_operator.declare(shapes=same_shape)
def zeros_like(data: Array, **ignored: Any) -> Array:
    return ops.zeros_like(data)


@nd_operator.declare(shapes=same_shape)
def ones_like(data: Array, **ignored: Any) -> Array:
    return ops.ones_like(data)


@nd_operator.declare(op=None)
def arange(
    start: float,
    stop: float | None = None,
    step: float = 1,
    repeat: int = 1,
    infer_range: bool | None = None,
    device: Any = None,
    dtype: DTypeLike = None,
) -> Array:
    """The range, with each number `repeat` times. For integers, `start` and `step` each lose their fraction."""
    if infer_range and stop is None:
        raise ValueError("arange: only a symbol can infer its `stop`, from the graph around it")
    dtype = dtypes.as_dtype(_or_float32(dtype))
    if dtype.is_integer and not (isinstance(start, int) and isinstance(step, int)):
        first, count = 0 if stop is None else int(start), ops.arange(start, stop, step, device=device).size
        start, stop, step = first, first + count * int(step), int(step)
        if not step:
            return ops.full(count * repeat, first, dtype, device=device)
    numbers = ops.arange(start, stop, step, dtype, device=device)
    return numbers if repeat == 1 else ops.repeat(numbers, repeat)


@nd_operator.declare(op=None)
def linspace(
    start: float, stop: float, num: int, endpoint: bool = True, device: Any = None, dtype: DTypeLike = None
) -> Array:
    return ops.astype(ops.linspace(start, stop, num, endpoint, dtype=dtypes.float64, device=device), _or_float32(dtype))


@nd_operator.declare(op=None)
def eye(N: int, M: int = 0, k: int = 0, device: Any = None, dtype: DTypeLike = None) -> Array:
    return ops.eye(N, M or N, k, _or_float32(dtype), device=device)


@_converter.declare(op=None)
def from_numpy(ndarray: np.ndarray[Any, Any], zero_copy: bool = True) -> Array:
    """The array in its own dtype; with `zero_copy`, over the same memory."""
    return ops.asarray(ndarray, device="cpu", copy=not zero_copy)


class _Capsule:
    """MXNet passes DLPack's capsules around, where the protocol now passes their makers."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return 1, 0  # kDLCPU


@_converter.declare(op=None)
def from_dlpack(dlpack: Any) -> Array:
    """An array over the memory of a DLPack capsule, or of another library's array."""
    if hasattr(dlpack, "__dlpack__"):
        return ops.from_dlpack(dlpack)
    # A plain capsule cannot say whether it may be written. NumPy assumes not, and MXNet that it may.
    held = ops.as_numpy(ops.from_dlpack(_Capsule(dlpack)))
    interface = held.__array_interface__ | {"data": (held.ctypes.data, False)}
    return ops.asarray(np.asarray(SimpleNamespace(__array_interface__=interface, owner=held)).view(held.dtype))


@nd_operator.declare(op=None)
def to_dlpack_for_read(data: Array) -> Any:
    return data.__dlpack__()


def load_frombuffer(buf: bytes) -> Any:
    """`load`, from the contents of a file."""
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "buffer")
        with open(path, "wb") as file:
            file.write(buf)
        return load_nd(path)


def waitall() -> None:
    ops.synchronize()
