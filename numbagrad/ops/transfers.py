"""Copies between the host and a GPU, or two GPUs, and the care of memory that other GPU libraries use too."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any, cast

from numbagrad.base.layout import ArraySpec, Layout, is_gpu
from numbagrad.base.storage import Storage
from numbagrad.core import targets
from numbagrad.core.arrays import Array, make
from numbagrad.core.dispatch import execute
from numbagrad.core.operands import Operand
from numbagrad.core.operators import Operator
from numbagrad.cuda.gpu import Gpu, gpu_named
from numbagrad.ops.copies import copying

LEGACY_STREAM, _NO_ORDER = 1, -1
_MAX_RETIRED = 64

# Memory that another library holds too, and so may write to without our seeing it.
shared_storages: weakref.WeakSet[Storage] = weakref.WeakSet()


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
        x = execute(*copying(x))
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
    linear_inputs = 1
    runs_on_host = takes_stacks = True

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
    if len(gpu.retired) > _MAX_RETIRED:
        gpu.release_retired()
    weakref.finalize(handle, gpu.retired.append, memory).atexit = False


def make_stream_wait(x: Array, stream: int | None) -> None:
    """Make a consumer's stream, in DLPack's numbering, wait for the work on `x`."""
    if not isinstance(stream, int | None) or stream == 0 or (stream or 0) < _NO_ORDER:
        raise ValueError(f"the stream must be a handle, 1 or 2 for the default ones, or -1; got {stream!r}")
    if stream != _NO_ORDER:
        gpu = gpu_named(x._layout.spec.device)
        gpu.order(gpu.stream, stream or LEGACY_STREAM)


def finish_reading(x: Array) -> None:
    """After a copy, the owner of foreign memory may write to it at once, in a stream that we do not know."""
    if is_gpu(device := x._layout.spec.device):
        gpu_named(device).synchronize()
