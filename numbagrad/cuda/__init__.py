"""NVIDIA GPUs. Importing this touches no driver; the first use of a device does."""

import warnings as _warnings

from numbagrad.base.layout import as_device as _as_device
from numbagrad.cuda import gpu as _gpu, settings as _settings
from numbagrad.cuda.driver import CudaError

__all__ = [
    "CudaError",
    "device_count",
    "empty_cache",
    "get_tf32",
    "is_available",
    "memory_info",
    "set_tf32",
    "synchronize",
]


def device_count() -> int:
    """How many GPUs the driver shows: 0 without one."""
    try:
        return _gpu.count()
    except CudaError:
        return 0


def is_available() -> bool:
    """Whether kernels can run on "cuda:0". If there is a GPU on which they cannot, a warning says what to do."""
    if not device_count():
        return False
    from numbagrad.cuda import loader

    try:
        loader.check_compilers(_gpu.usable_architecture(0))
    except CudaError as error:
        _warnings.warn(f"cuda:0 cannot be used: {error}", stacklevel=2)
        return False
    return True


def get_tf32() -> bool:
    """Whether products of float32 may use TF32."""
    return _settings.allows_tf32


def set_tf32(allowed: bool) -> None:
    """Let products, convolution and attention round float32 factors to 11 bits, to use tensor cores. It starts off."""
    _settings.allows_tf32 = bool(allowed)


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
