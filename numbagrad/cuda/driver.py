"""NVIDIA's driver, through ctypes, so that a process with a warm cache imports no bindings.

`call.cuInit(0)` loads the library on first use, and turns a failure into an exception.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable, Mapping
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p as pointer
from typing import Any

address = c_uint64  # CUdeviceptr
Prototypes = Mapping[str, tuple[Any, ...]]

PROTOTYPES: Prototypes = {
    "cuInit": (c_uint,),
    "cuDriverGetVersion": (pointer,),
    "cuGetErrorName": (c_int, pointer),
    "cuDeviceGetCount": (pointer,),
    "cuDeviceGet": (pointer, c_int),
    "cuDeviceGetName": (pointer, c_int, c_int),
    "cuDeviceGetAttribute": (pointer, c_int, c_int),
    "cuDeviceGetMemPool": (pointer, c_int),
    "cuDevicePrimaryCtxRetain": (pointer, c_int),
    "cuCtxPushCurrent_v2": (pointer,),
    "cuCtxPopCurrent_v2": (pointer,),
    "cuCtxSynchronize": (),
    "cuStreamCreate": (pointer, c_uint),
    "cuStreamSynchronize": (pointer,),
    "cuStreamWaitEvent": (pointer, pointer, c_uint),
    "cuStreamBeginCapture_v2": (pointer, c_int),
    "cuStreamEndCapture": (pointer, pointer),
    "cuEventCreate": (pointer, c_uint),
    "cuEventRecord": (pointer, pointer),
    "cuMemAllocAsync": (pointer, c_size_t, pointer),
    "cuMemFreeAsync": (address, pointer),
    "cuMemPoolTrimTo": (pointer, c_size_t),
    "cuMemGetInfo_v2": (pointer, pointer),
    "cuMemcpyHtoDAsync_v2": (address, pointer, c_size_t, pointer),
    "cuMemcpyDtoHAsync_v2": (pointer, address, c_size_t, pointer),
    "cuMemcpyPeerAsync": (address, pointer, address, pointer, c_size_t, pointer),
    "cuPointerGetAttributes": (c_uint, pointer, pointer, address),
    "cuModuleLoadData": (pointer, pointer),
    "cuModuleGetFunction": (pointer, pointer, pointer),
    "cuLaunchKernel": (pointer, *[c_uint] * 7, pointer, pointer, pointer),
    "cuGraphInstantiateWithFlags": (pointer, pointer, c_uint64),
    "cuGraphLaunch": (pointer, pointer),
    "cuGraphDestroy": (pointer,),
    "cuGraphExecDestroy": (pointer,),
}

CUDA_ERROR_OUT_OF_MEMORY = 2
CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT = 16
CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 75, 76
CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115
CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL = 2, 9
CU_STREAM_DEFAULT, CU_STREAM_NON_BLOCKING, CU_EVENT_DISABLE_TIMING, CU_STREAM_CAPTURE_MODE_RELAXED = 0, 1, 2, 2
CU_LAUNCH_PARAM_END_AS_INT, CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT, CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT = range(3)


class CudaError(RuntimeError):
    """A call of the driver or of cuBLAS failed."""


class Library:
    """The functions of a C library that return a status, which is 0 for success."""

    def __init__(self, load: Callable[[], Any], prototypes: Prototypes, error: Callable[[str, int], Exception]) -> None:
        self.load, self._prototypes, self._error = load, prototypes, error
        self._loaded: Any = None

    def __getattr__(self, name: str) -> Callable[..., None]:
        if name not in self._prototypes:
            raise AttributeError(name)
        self._loaded = self._loaded or self.load()
        function, error = getattr(self._loaded, name), self._error
        function.argtypes, function.restype = self._prototypes[name], c_int

        def checked(*arguments: Any) -> None:
            if status := function(*arguments):
                raise error(name, status)

        return vars(self).setdefault(name, checked)

    def _refuse_in_child(self) -> None:
        def refuse() -> None:
            raise CudaError(
                "CUDA cannot be used in a process that was forked after its parent had used it; start it with "
                "multiprocessing's 'spawn', or keep a DataLoader's data on the CPU"
            )

        if self._loaded is not None:
            self.load, self._loaded = refuse, None
            for name in self._prototypes:
                vars(self).pop(name, None)


def _load() -> ctypes.CDLL:
    name = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
    try:
        return ctypes.CDLL(name)
    except OSError:
        raise CudaError(f"there is no NVIDIA driver on this machine: {name} cannot be loaded") from None


def _error(function: str, status: int) -> Exception:
    name = c_char_p(b"an unknown error")
    if function != "cuGetErrorName":
        call.cuGetErrorName(status, ctypes.byref(name))
    kind = MemoryError if status == CUDA_ERROR_OUT_OF_MEMORY else CudaError
    return kind(f"{function} failed with {(name.value or b'').decode()} ({status})")


def returned(function: Callable[..., None], *arguments: Any, kind: Any = pointer) -> int:
    """What a function writes through its first parameter."""
    result = kind()
    function(ctypes.byref(result), *arguments)
    return result.value or 0


def pointer_attribute(attribute: int, place: int) -> int:
    """Unlike the call for a single attribute, this one does not fail for unknown memory, whose type is 0."""
    value = c_int()
    call.cuPointerGetAttributes(1, (c_int * 1)(attribute), (pointer * 1)(ctypes.addressof(value)), place)
    return value.value


call = Library(_load, PROTOTYPES, _error)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=call._refuse_in_child)
