"""One GPU: its context, the one stream that all our work goes to, copies, and errors that kernels report."""

from __future__ import annotations

import ctypes
import os
import threading
from ctypes import byref, c_int, c_size_t
from typing import Any, Self

from numbagrad.cuda import driver
from numbagrad.cuda.driver import CudaError, call, returned
from numbagrad.cuda.pool import MemoryPool
from numbagrad.ir.tasks import Fault

_OLDEST = (7, 5)  # that CUDA 13 compiles for
_OLDEST_DRIVER = 13_000  # CUDA 13.0
_gpus: dict[str, Gpu] = {}
_opening = threading.Lock()


def count() -> int:
    """Raises CudaError without a driver."""
    call.cuInit(0)
    return returned(call.cuDeviceGetCount, kind=c_int)


def _attribute(handle: int, number: int) -> int:
    return returned(call.cuDeviceGetAttribute, number, handle, kind=c_int)


def _model(handle: int) -> str:
    text = ctypes.create_string_buffer(256)
    call.cuDeviceGetName(text, len(text), handle)
    return text.value.decode()


def driver_version() -> str:
    """The newest CUDA that it runs. Raises CudaError if that is too old."""
    number = returned(call.cuDriverGetVersion, kind=c_int)
    version = f"{number // 1000}.{number % 1000 // 10}"
    if number < _OLDEST_DRIVER:
        raise CudaError(f"the NVIDIA driver is for CUDA {version}, and 13.0 is needed; install driver 580 or later")
    return version


def usable_architecture(index: int) -> tuple[int, int]:
    """A GPU's compute capability, or a CudaError that says why it cannot be used. This makes no context."""
    driver_version()
    if index >= (present := count()):
        raise CudaError(f"this machine has {present} GPUs")
    handle = returned(call.cuDeviceGet, index, kind=c_int)
    major = _attribute(handle, driver.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
    minor = _attribute(handle, driver.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)
    if (major, minor) < _OLDEST:
        raise CudaError(
            f"{_model(handle)} has compute capability {major}.{minor}, and CUDA 13 needs 7.5; "
            "use the CPU, or pick a newer GPU with CUDA_VISIBLE_DEVICES"
        )
    if not _attribute(handle, driver.CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED):
        raise CudaError(f"{_model(handle)} lacks stream-ordered memory; on a virtual GPU, enable unified memory")
    return major, minor


def gpu_named(name: str) -> Gpu:
    """By its canonical name, such as "cuda:0"."""
    if name not in _gpus:
        with _opening:
            try:
                _gpus[name] = _gpus.get(name) or Gpu(int(name.partition(":")[2]))
            except CudaError as error:
                raise CudaError(f"cannot use {name}: {error}") from None
    return _gpus[name]


def in_use() -> list[Gpu]:
    return list(_gpus.values())


def _forget_locks() -> None:
    """So that a forked child gets the driver's refusal, and does not wait for a thread that it lacks."""
    for gpu in _gpus.values():
        gpu._lock = threading.RLock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_locks)


class Gpu:
    """Call the driver within `with gpu:`. That keeps other threads out, and other libraries' context as it was."""

    def __init__(self, index: int) -> None:
        self.index, self.name, self.architecture = index, f"cuda:{index}", usable_architecture(index)
        self._handle = returned(call.cuDeviceGet, index, kind=c_int)
        self.model = _model(self._handle)
        self.processors = _attribute(self._handle, driver.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)
        self.context = returned(call.cuDevicePrimaryCtxRetain, self._handle)
        self._lock, self._popped = threading.RLock(), byref(ctypes.c_void_p())
        self.may_have_failed = False  # a kernel that checks its data has been launched since we last looked
        self.retired: list[Any] = []  # memory that work on some stream may still use, with what keeps it alive
        self.retired_graphs: list[int] = []
        self._faults: dict[Fault, int] = {}
        with self:
            # This one takes turns with the default stream, in which other libraries work without telling us.
            self.stream = returned(call.cuStreamCreate, driver.CU_STREAM_DEFAULT)
            self.capturing_stream = returned(call.cuStreamCreate, driver.CU_STREAM_NON_BLOCKING)
            self._event = returned(call.cuEventCreate, driver.CU_EVENT_DISABLE_TIMING)
            self.pool = MemoryPool(self, returned(call.cuDeviceGetMemPool, self._handle))
            self.fault = self.pool.allocator(16)()  # the first failed check's code, and the value that failed it
            self._clear_fault()

    def __enter__(self) -> Self:
        self._lock.acquire()
        try:
            call.cuCtxPushCurrent_v2(self.context)
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        try:
            call.cuCtxPopCurrent_v2(self._popped)
        finally:
            self._lock.release()

    def memory(self) -> tuple[int, int]:
        """Free and total bytes."""
        free, total = c_size_t(), c_size_t()
        with self:
            call.cuMemGetInfo_v2(byref(free), byref(total))
        return free.value, total.value

    # Order

    def order(self, first: int, then: int) -> None:
        """What is put in the stream `then` from now on waits for all that is in `first`, a stream of this GPU."""
        if first != then:
            with self:
                call.cuEventRecord(self._event, first)
                call.cuStreamWaitEvent(then, self._event, 0)

    def synchronize(self) -> None:
        """Wait for our work, and raise the first error that a kernel has reported."""
        with self:
            report = (ctypes.c_int64 * 2)()
            if self.may_have_failed:
                call.cuMemcpyDtoHAsync_v2(report, self.fault.address, 16, self.stream)
            call.cuStreamSynchronize(self.stream)
            self.may_have_failed = False
            self.release_retired()
            if report[0]:
                self._clear_fault()
                raise list(self._faults)[report[0] - 1].error(report[1])

    def release_retired(self) -> None:
        """Release what other libraries may have been using, after waiting for their streams too."""
        with self:
            if retired := len(self.retired):
                call.cuCtxSynchronize()
                del self.retired[:retired]
            self.destroy_retired_graphs()

    def destroy_retired_graphs(self) -> None:
        while self.retired_graphs:
            call.cuGraphExecDestroy(self.retired_graphs.pop())

    def code_of(self, fault: Fault) -> int:
        with self._lock:
            return self._faults.setdefault(fault, len(self._faults) + 1)

    def _clear_fault(self) -> None:
        call.cuMemcpyHtoDAsync_v2(self.fault.address, bytes(16), 16, self.stream)

    # Copies

    def upload(self, to: int, source: int, nbytes: int) -> None:
        """The host's memory is free to change once this returns."""
        with self:
            call.cuMemcpyHtoDAsync_v2(to, source, nbytes, self.stream)
            # Of pageable memory, which it does not know, the driver has taken a copy.
            if driver.pointer_attribute(driver.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, source):
                call.cuStreamSynchronize(self.stream)

    def download(self, to: int, source: int, nbytes: int) -> None:
        with self:
            if nbytes:
                call.cuMemcpyDtoHAsync_v2(to, source, nbytes, self.stream)
            self.synchronize()

    def fetch(self, to: int, other: Gpu, source: int, nbytes: int) -> None:
        """Copy from another GPU, which may not reuse the source before that is done."""
        other.order(other.stream, self.stream)
        with self:
            call.cuMemcpyPeerAsync(to, self.context, source, other.context, nbytes, self.stream)
        self.order(self.stream, other.stream)
