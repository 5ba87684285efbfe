"""DLPack, with the copies that a caller may ask for."""

from __future__ import annotations

from typing import Any

from numbagrad.base.layout import is_gpu
from numbagrad.core.arrays import Array
from numbagrad.ops import capsules
from numbagrad.ops.creation import asarray
from numbagrad.ops.interchange import check_has_data

__all__ = ["from_dlpack"]

_HOST = (1, 0)


def to_dlpack(x: Array, options: dict[str, Any]) -> Any:
    device = x._layout.spec.device
    if is_gpu(device) and options["dl_device"] == _HOST and options["copy"] is not False:
        return to_dlpack(asarray(x, device="cpu"), options | {"stream": None, "copy": None})
    if is_gpu(device):
        if options["dl_device"] not in (None, Array.__dlpack_device__(x)):
            raise BufferError(f"an array on {device} cannot be exported to the device {options['dl_device']}")
        check_has_data(x)
        x = asarray(x, copy=options["copy"])
    return capsules.exported(x, options)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """An Array over the memory of another library's array."""
    is_known = isinstance(x, Array) or capsules.offers_gpu_memory(x)
    return asarray(x if is_known else capsules.imported(x), device=device, copy=copy)
