"""Exchange with NumPy and other libraries, without copying."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from numbagrad import dtypes
from numbagrad.arrays import Array, make
from numbagrad.deferred import NeedsValue
from numbagrad.dispatch import escaped_error, scope
from numbagrad.layout import Form, Layout, Placement
from numbagrad.storage import Storage

NumPyArray = np.ndarray[Any, Any]

# By the id of the object that owns the memory, so that all arrays over it share one write counter.
_borrowed: WeakValueDictionary[int, Storage] = WeakValueDictionary()


class _Exported:
    """The base of a NumPy array over our memory, which it keeps alive."""

    def __init__(self, x: Array) -> None:
        layout, self.storage = x._layout, x._storage
        self.__array_interface__ = {
            "version": 3,
            "data": (x._address, not layout.is_writable),
            "shape": layout.shape,
            "strides": None if layout.is_contiguous else layout.strides,
            "typestr": "|V2" if layout.dtype is dtypes.bfloat16 else layout.dtype.numpy.str,
        }


def as_numpy(x: Array) -> NumPyArray:
    if scope.tracer is not None:  # even an array with data: that may change before the next call
        raise NeedsValue("it reads the value of an array")
    if x._layout.placement is not Placement.REAL:
        raise escaped_error("a conversion")
    shared = np.asarray(_Exported(x))
    return shared.view(dtypes.bfloat16.numpy) if x._layout.dtype is dtypes.bfloat16 else shared


def can_share(data: NumPyArray) -> bool:
    """Kernels need native byte order and aligned elements."""
    return data.dtype.isnative and data.flags.aligned


def from_numpy(data: NumPyArray, device: str) -> Array:
    """An Array over the memory of `data`, which must be shareable."""
    owner: Any = data
    while getattr(owner, "base", None) is not None:
        owner = owner.base
    storage = owner.storage if isinstance(owner, _Exported) else _borrowed.get(id(owner))
    if storage is None:
        storage = Storage()
        storage.address, storage.version = 0, 0
        # A view, because NumPy refuses to resize, and so to move, an array that has one.
        storage.owner = (owner, data.view())
        _borrowed[id(owner)] = storage
    layout = Layout(Form(data.shape, dtypes.as_dtype(data.dtype), device), data.strides, data.flags.writeable)
    return make(layout, storage, data.__array_interface__["data"][0])


def describe(x: Array, show: Callable[[NumPyArray], str]) -> str:
    """`repr` or `str`, as NumPy prints it."""
    if scope.tracer is not None or x._layout.placement is not Placement.REAL:
        return f"traced {x._layout}"
    text = show(as_numpy(x))
    return f"{text[:-1]}, device={x.device!r})" if show is repr and x.device != "cpu" else text
