"""Exchange with NumPy and other libraries, without copying."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from numbagrad import dtypes
from numbagrad.arrays import Array, make
from numbagrad.autograd.tape import is_recording
from numbagrad.deferred import NeedsValue
from numbagrad.layout import Form, Layout
from numbagrad.lookup import ops
from numbagrad.storage import Storage

NumPyArray = np.ndarray[Any, Any]

_UFUNC_NAMES = {
    "absolute": "abs",
    "conjugate": "conj",
    "invert": "bitwise_invert",
    "left_shift": "bitwise_left_shift",
    "power": "pow",
    "right_shift": "bitwise_right_shift",
}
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
    if x._layout.is_traced:
        raise NeedsValue("it reads the value of an array")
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
    if x._layout.is_traced:
        return f"traced {x._layout}"
    text = show(as_numpy(x))
    return f"{text[:-1]}, device={x.device!r})" if show is repr and x.device != "cpu" else text


def call_ufunc(ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Run a NumPy ufunc as our operator of that name if there is one, which keeps the gradient."""
    function = getattr(ops, _UFUNC_NAMES.get(ufunc.__name__, ufunc.__name__), None)
    if method == "__call__" and callable(function) and not options:
        return function(*inputs)
    if any(isinstance(x, Array) for x in (*options.get("out", ()), *(inputs[:1] if method == "at" else ()))):
        return NotImplemented  # backward would not hear of the write
    if is_recording() and any(isinstance(x, Array) and x._node is not None for x in inputs):
        raise TypeError(
            f"this call of numpy.{ufunc.__name__} would lose the gradient; detach() the array if you mean that"
        )
    inputs = tuple([as_numpy(x) if isinstance(x, Array) else x for x in inputs])
    return getattr(ufunc, method)(
        *inputs, **{k: as_numpy(v) if isinstance(v, Array) else v for k, v in options.items()}
    )
