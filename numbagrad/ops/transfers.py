"""Copies between the host and a GPU, or two GPUs, and arrays that other GPU libraries hand us or take."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from ctypes import c_int
from typing import Any, cast

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.layout import ArraySpec, Layout, is_gpu
from numbagrad.base.lookup import ops
from numbagrad.base.modes import modes
from numbagrad.base.storage import Storage
from numbagrad.core import targets
from numbagrad.core.arrays import Array, make
from numbagrad.core.dispatch import execute
from numbagrad.core.operands import Operand
from numbagrad.core.operators import Operator
from numbagrad.cuda import driver
from numbagrad.cuda.gpu import Gpu, gpu_named

LEGACY_STREAM, _NO_ORDER = 1, -1
_MOST_RETIRED = 64


def _is_dense(layout: Layout) -> bool:
    """Whether the elements fill their span, in some order of the axes."""
    size = layout.dtype.size
    for stride, extent in sorted(pair for pair in zip(layout.strides, layout.shape, strict=True) if pair[1] > 1):
        if stride != size:
            return False
        size *= extent
    return True


def transferred(x: Array, device: str) -> Array:
    """A copy without history, made now. A copy to the host waits for the GPU."""
    if not _is_dense(x._layout):
        x = execute(*ops.copying(x))
    spec, source = x._layout.spec, x._layout.spec.device
    nbytes = spec.size * spec.dtype.size
    storage = targets.allocator(nbytes, device)()
    if not is_gpu(device):
        gpu_named(source).download(storage.address, x._address, nbytes)
    elif nbytes and is_gpu(source):
        gpu_named(device).fetch(storage.address, gpu_named(source), x._address, nbytes)
    elif nbytes:
        gpu_named(device).upload(storage.address, x._address, nbytes)
    return make(Layout(ArraySpec(spec.shape, spec.dtype, device), x._layout.strides), storage, storage.address)


class _Transfer(Operator[tuple[str]]):
    runs_on_host = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[str]) -> ArraySpec:
        (x,) = operands
        (to_device,) = parameters
        return ArraySpec(x.shape, x.dtype, to_device)

    def run_on_host(self, operands: Sequence[Operand], parameters: tuple[str]) -> Array:
        (x,) = cast("Sequence[Array]", operands)
        (to_device,) = parameters
        return transferred(x, to_device)


TRANSFER = _Transfer("to_device", ("x",), ("to_device",), (lambda g: g,))


def keep_until_idle(handle: object, memory: Any, gpu: Gpu) -> None:
    """Once `handle` is gone, hold on to `memory` until no stream can be using it."""
    if len(gpu.retired) > _MOST_RETIRED:
        gpu.tidy()
    weakref.finalize(handle, gpu.retired.append, memory).atexit = False


def hand_over(x: Array, stream: int | None) -> None:
    """Make a consumer's stream, in DLPack's numbering, wait for the work on `x`."""
    if stream == 0 or not isinstance(stream, int | None):
        raise ValueError(f"the stream must be a handle, 1 or 2 for the default ones, or -1; got {stream!r}")
    if stream != _NO_ORDER:
        gpu = gpu_named(x._layout.spec.device)
        gpu.order(gpu.stream, stream or LEGACY_STREAM)


def over_foreign(layout: Layout, address: int, owner: Any) -> Array:
    """An Array over another library's memory on a GPU."""
    if any(step % layout.dtype.size for step in (address, *layout.strides)):
        raise ValueError("a GPU array whose elements are not aligned cannot be used")
    storage = Storage()
    storage.address, storage.version, storage.owner = address, 0, None
    keep_until_idle(storage, owner, gpu_named(layout.spec.device))
    return make(layout, storage, address)


def cuda_array_interface(x: Array) -> dict[str, Any]:
    layout = x._layout
    if not is_gpu(layout.spec.device):
        raise AttributeError("__cuda_array_interface__ is for arrays on a GPU")
    ops.check_has_data(x)
    gpu = gpu_named(layout.spec.device)
    keep_until_idle(x, x._storage, gpu)
    return {
        "version": 3,
        "data": (x._address if layout.spec.size else 0, not layout.is_writable),
        "shape": layout.shape,
        "strides": None if layout.is_contiguous else layout.strides,
        "typestr": "|V2" if layout.dtype is dtypes.bfloat16 else layout.dtype.numpy.str,
        "stream": gpu.stream,
    }


def from_cuda_array_interface(owner: Any) -> Array:
    described = owner.__cuda_array_interface__
    (address, is_read_only), code = described["data"], np.dtype(described["typestr"])
    if described.get("mask") is not None or not code.isnative:
        raise TypeError("asarray: a GPU array with a mask, or in another byte order, cannot be used")
    device = modes.device if is_gpu(modes.device) else "cuda:0"
    if address:
        with gpu_named(device):
            ordinal = driver.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
            device = f"cuda:{driver.returned(driver.call.cuPointerGetAttribute, ordinal, address, kind=c_int)}"
    if described.get("stream") is not None:
        gpu_named(device).order(described["stream"], gpu_named(device).stream)
    spec = ArraySpec(tuple(described["shape"]), dtypes.bfloat16 if code == "V2" else dtypes.as_dtype(code), device)
    return over_foreign(Layout(spec, described.get("strides"), not is_read_only), address, owner)
