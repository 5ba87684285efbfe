"""DLPack, by way of NumPy. That knows no bfloat16, so such a tensor passes through it labelled as uint16."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from numbagrad import dtypes
from numbagrad.arrays import Array
from numbagrad.ops.creation import asarray
from numbagrad.ops.interchange import as_numpy

__all__ = ["from_dlpack"]

_UNSIGNED, _BFLOAT = 1, 4  # DLPack's codes for kinds of number
# By a capsule's name, where that code lies in the structure that the capsule points to.
_CODE_OFFSETS = {b"dltensor": 20, b"dltensor_versioned": 52}
_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _relabel(capsule: Any, old: int, new: int) -> bool:
    """Change the tensor's code if it is `old`, and say whether it was."""
    name = _name_of(capsule)
    if name not in _CODE_OFFSETS:
        return False
    code = ctypes.c_uint8.from_address(_pointer_in(capsule, name) + _CODE_OFFSETS[name])
    if code.value != old:
        return False
    code.value = new
    return True


def to_dlpack(x: Array, options: dict[str, Any]) -> Any:
    if x._layout.dtype is not dtypes.bfloat16:
        return as_numpy(x).__dlpack__(**options)
    capsule = as_numpy(x).view(np.uint16).__dlpack__(**options)
    _relabel(capsule, _UNSIGNED, _BFLOAT)
    return capsule


class _Producer:
    """Another library's array, as NumPy is to see it."""

    def __init__(self, source: Any) -> None:
        self.source, self.is_bfloat16 = source, False

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self.source.__dlpack__(**options)
        self.is_bfloat16 = _relabel(capsule, _BFLOAT, _UNSIGNED)
        return capsule

    def __dlpack_device__(self) -> Any:
        return self.source.__dlpack_device__()


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """An Array over the memory of another library's array."""
    if isinstance(x, Array):
        return asarray(x, device=device, copy=copy)
    producer = _Producer(x)
    shared = np.from_dlpack(producer)
    return asarray(shared.view(dtypes.bfloat16.numpy) if producer.is_bfloat16 else shared, device=device, copy=copy)
