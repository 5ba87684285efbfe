"""DLPack, by way of NumPy.

That knows neither bfloat16 nor GPUs, but it never reads the memory either. So such a tensor passes
through it relabelled: as uint16, or as the host's.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.layout import ArraySpec, Layout, is_gpu
from numbagrad.core.arrays import Array
from numbagrad.cuda.gpu import gpu_named
from numbagrad.ops import transfers
from numbagrad.ops.creation import asarray
from numbagrad.ops.interchange import NumPyArray, as_numpy, check_has_data, over_address, over_foreign, share

__all__ = ["from_dlpack"]

_UNSIGNED, _BFLOAT = 1, 4  # DLPack's codes for kinds of number
_CPU, _CUDA = 1, 2  # and for kinds of device
_TENSOR_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}  # in what a capsule of that name points to
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _Tensor(ctypes.Structure):
    """The start of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
    )


def _tensor_in(capsule: Any) -> _Tensor:
    name = _name_of(capsule)
    if name not in _TENSOR_OFFSETS:
        raise ValueError(f"from_dlpack: a capsule named {name!r} holds no tensor, or has been used")
    return _Tensor.from_address(_pointer_in(capsule, name) + _TENSOR_OFFSETS[name])


def to_dlpack(x: Array, options: dict[str, Any]) -> Any:
    device = x._layout.spec.device
    if is_gpu(device) and options["dl_device"] == (_CPU, 0) and options["copy"] is not False:
        return to_dlpack(asarray(x, device="cpu"), options | {"stream": None, "copy": None})
    if is_gpu(device):
        if options["dl_device"] not in (None, Array.__dlpack_device__(x)):
            raise BufferError(f"an array on {device} cannot be exported to the device {options['dl_device']}")
        check_has_data(x)
        x = asarray(x, copy=options["copy"])
    is_bfloat16 = x._layout.dtype is dtypes.bfloat16
    shared = over_address(x) if is_gpu(device) else as_numpy(x)
    shared = shared.view(np.uint16) if is_bfloat16 else shared
    if is_gpu(device):
        transfers.make_stream_wait(x, options["stream"])
        transfers.keep_until_idle(shared, x._storage, gpu_named(device))  # the very object that the capsule holds
        share(x)
        options = {"max_version": options["max_version"]}
    capsule = shared.__dlpack__(**options)
    tensor = _tensor_in(capsule)
    tensor.code = _BFLOAT if is_bfloat16 else tensor.code
    tensor.device_type, tensor.device_id = Array.__dlpack_device__(x)
    return capsule


class _Producer:
    """Another library's array, as NumPy is to see it."""

    def __init__(self, source: Any) -> None:
        self.source, self.is_bfloat16 = source, False
        kind, index = source.__dlpack_device__() if hasattr(source, "__dlpack_device__") else (_CPU, 0)
        self.gpu = gpu_named(f"cuda:{index}") if kind == _CUDA else None

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options | ({"stream": self.gpu.stream} if self.gpu else {}))
        tensor = _tensor_in(capsule)
        if tensor.code == _BFLOAT:
            tensor.code, self.is_bfloat16 = _UNSIGNED, True
        if self.gpu:
            tensor.device_type, tensor.device_id = _CPU, 0
        return capsule


def imported(x: Any) -> NumPyArray | Array:
    """The memory of another library's array: as NumPy's if it is the host's, and as ours on a GPU."""
    producer = _Producer(x)
    shared = np.from_dlpack(producer)
    dtype = dtypes.bfloat16 if producer.is_bfloat16 else dtypes.as_dtype(shared.dtype)
    if producer.gpu is None:
        return shared.view(dtype.numpy)
    layout = Layout(ArraySpec(shared.shape, dtype, producer.gpu.name), shared.strides, shared.flags.writeable)
    return over_foreign(layout, shared.ctypes.data, shared)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """An Array over the memory of another library's array."""
    if isinstance(x, Array):
        return asarray(x, device=device, copy=copy)
    result = asarray(foreign := imported(x), device=device, copy=copy)
    if isinstance(foreign, Array) and result is not foreign:
        transfers.finish_reading(foreign)
    return result
