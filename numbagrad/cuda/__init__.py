"""NVIDIA GPUs. Importing this touches no driver; the first use of a device does."""

from numbagrad.base.layout import as_device as _as_device
from numbagrad.cuda import gpu as _gpu
from numbagrad.cuda.driver import CudaError

__all__ = ["CudaError", "device_count", "empty_cache", "is_available", "memory_info", "synchronize"]


def device_count() -> int:
    """How many GPUs the driver shows: 0 without one."""
    try:
        return _gpu.count()
    except CudaError:
        return 0


def is_available() -> bool:
    """Whether there is a driver, and a GPU."""
    return device_count() > 0


def _chosen(device: str | None) -> list[_gpu.Gpu]:
    if device is None:
        return _gpu.in_use()
    return [_gpu.gpu_named(name)] if (name := _as_device(device)).startswith("cuda") else []


def synchronize(device: str | None = None) -> None:
    """Wait for the work on a device, or on all, and raise what a kernel has reported, such as a bad index."""
    for gpu in _chosen(device):
        gpu.synchronize()


def empty_cache(device: str | None = None) -> None:
    """Give the memory that no array uses back to the system, for other libraries to have."""
    for gpu in _chosen(device):
        gpu.pool.release_reserve()


def memory_info(device: str = "cuda:0") -> dict[str, int]:
    """Bytes: the GPU's "total" and "free" ones, those "in_use" by numbagrad, and its "reserve"."""
    gpu = _gpu.gpu_named(_as_device(device))
    (free, total), reserve = gpu.memory(), gpu.pool.free_bytes
    return {"total": total, "free": free, "in_use": gpu.pool.held_bytes - reserve, "reserve": reserve}
