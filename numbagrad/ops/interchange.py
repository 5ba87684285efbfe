"""Exchange with NumPy and other libraries, without copying."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.layout import ArraySpec, Layout, Placement, is_gpu
from numbagrad.base.modes import modes
from numbagrad.base.storage import FOREIGN_ERA, Storage
from numbagrad.core.arrays import Array, make, with_node
from numbagrad.core.dispatch import escaped_error, is_tracing
from numbagrad.core.interceptors import note_use
from numbagrad.core.operands import Operand
from numbagrad.core.operators import Operator
from numbagrad.cuda import driver
from numbagrad.cuda.gpu import gpu_named
from numbagrad.ops.conversions import warn_of_lost_gradient
from numbagrad.ops.sharing import Loan, make_known
from numbagrad.ops.transfers import keep_until_idle, shared_storages, transferred

NumPyArray = np.ndarray[Any, Any]
_C_TYPES: dict[dtypes.DType, Any] = {
    dtypes.float32: ctypes.c_float,
    dtypes.float64: ctypes.c_double,
    **{dtype: getattr(ctypes, f"c_{dtype}") for dtype in dtypes.ALL if dtype.is_integer},
}

# By the id of the outermost NumPy array over the memory, so that all arrays over it share one write counter.
_borrowed: WeakValueDictionary[int, Storage] = WeakValueDictionary()
# By id, the arrays that have given out their `__cuda_array_interface__`.
_described: WeakValueDictionary[int, Array] = WeakValueDictionary()


class _Exported:
    """The base of a NumPy array over our memory, which it keeps alive."""

    def __init__(self, x: Array) -> None:
        layout, self.storage = x._layout, x._storage
        self.__array_interface__ = {
            "version": 3,
            "data": (x._address, not layout.is_writable or type(self.storage) is Loan),
            "shape": layout.shape,
            "strides": None if layout.is_contiguous else layout.strides,
            "typestr": "<u2" if layout.dtype is dtypes.bfloat16 else layout.dtype.numpy.str,  # void crashes old NumPy
        }


def check_has_data(x: Array) -> None:
    if is_tracing():  # even an array with data: that may change before the next call
        raise NeedsValue("it reads the value of an array")
    if x._layout.placement is not Placement.REAL:
        raise escaped_error("a conversion")
    note_use(x, reads_values=True)


def over_address(x: Array) -> NumPyArray:
    """Only for the host's memory may the result be read."""
    shared = np.asarray(_Exported(x))
    return shared.view(dtypes.bfloat16.numpy) if x._layout.dtype is dtypes.bfloat16 else shared


def on_host(x: Array) -> NumPyArray:
    """The values, for the library to read: a view if they are in the host's memory, and else a copy."""
    check_has_data(x)
    return over_address(transferred(x, "cpu") if is_gpu(x._layout.spec.device) else x)


def only_element(x: Array) -> Any:
    """As a Python scalar. Most are read directly, as making a NumPy array takes ten times as long."""
    spec = x._layout.spec
    if (kind := _C_TYPES.get(spec.dtype)) is None or spec.device != "cpu" or spec.shape:
        return on_host(x).item()
    check_has_data(x)
    return kind.from_address(x._address).value


def share(x: Array) -> None:
    """Note that others get its memory. They may write to it unseen, and hand it back by any route."""
    make_known(x)
    shared_storages.add(x._storage)


def for_callback(x: Array) -> NumPyArray:
    """`on_host`, for a user's function, which may write to it unseen."""
    values = on_host(x)
    share(x)
    return values


def as_numpy(x: Array) -> NumPyArray:
    """For others to keep: the same memory; or from a GPU a copy, which is read-only, as a write would be lost."""
    values = on_host(x)
    if is_gpu(x._layout.spec.device):
        values.flags.writeable = False
    else:
        share(x)
    return values


def can_share(data: NumPyArray) -> bool:
    """Kernels need native byte order and aligned elements."""
    return data.dtype.isnative and data.flags.aligned


def from_numpy(data: NumPyArray, device: str) -> Array:
    """An Array over the memory of `data`, which must be shareable; on a GPU, a copy."""
    if is_gpu(device):
        return transferred(from_numpy(np.ascontiguousarray(data).reshape(data.shape), "cpu"), device)
    owner: Any = data
    base = data.base
    while base is not None:
        owner = base if isinstance(base, np.ndarray | _Exported) else owner  # another kind may own several blocks
        base = getattr(base, "base", None)
    address, is_read_only = data.__array_interface__["data"]
    layout = Layout(ArraySpec(data.shape, dtypes.as_dtype(data.dtype), device), data.strides, not is_read_only)
    found = owner.storage if isinstance(owner, _Exported) else _borrowed.get(id(owner))
    if found is None:
        # With a view, because NumPy refuses to resize, and so to move, an array that has one.
        found = _borrowed[id(owner)] = Storage.at(address, (owner, data.view()))
    make_known(x := make(layout, found, address))
    return x


def adopted(data: NumPyArray) -> Array:
    """Quicker than `from_numpy`, for a new contiguous array that nobody else has."""
    layout = Layout(ArraySpec(data.shape, dtypes.as_dtype(data.dtype), "cpu"))
    address = data.__array_interface__["data"][0]
    return make(layout, Storage.at(address, data), address)


class NativeCopy(Operator[tuple[()]]):
    """The present values of a NumPy array that cannot be shared, which a compiled function copies on each run."""

    runs_on_host = True
    is_repeatable = False

    def __init__(self, data: NumPyArray) -> None:
        super().__init__("native_copy", (), label="asarray")
        self._data, self._dtype = data, dtypes.as_dtype(data.dtype)

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        return ArraySpec(self._data.shape, self._dtype, "cpu")

    def run_on_host(self, operands: Sequence[Operand], parameters: tuple[()]) -> Array:
        return adopted(np.array(self._data, self._dtype.numpy, order="C"))


def describe(x: Array, show: Callable[[NumPyArray], str]) -> str:
    """`repr` or `str`, as NumPy prints it."""
    if is_tracing() or x._layout.placement is not Placement.REAL:
        return f"traced {x._layout}"
    text = show(on_host(with_node(x, None)))  # printing is no part of a computation
    return f"{text[:-1]}, device={x.device!r})" if show is repr and x.device != "cpu" else text


def cuda_array_interface(x: Array) -> dict[str, Any]:
    layout = x._layout
    if not is_gpu(layout.spec.device):
        raise AttributeError("__cuda_array_interface__ is for arrays on a GPU")
    check_has_data(x)
    warn_of_lost_gradient(x, depth=2)
    gpu = gpu_named(layout.spec.device)
    gpu.synchronize()  # PyTorch ignores the stream, and the other consumers would wait for it themselves
    if id(x) not in _described:
        _described[id(x)] = x
        keep_until_idle(x, x._storage, gpu)
    share(x)
    return {
        "version": 3,
        "data": (x._address if layout.spec.size else 0, not layout.is_writable),
        "shape": layout.shape,
        "strides": None if layout.is_contiguous else layout.strides,
        "typestr": "|V2" if layout.dtype is dtypes.bfloat16 else layout.dtype.numpy.str,
        "stream": gpu.stream,
    }


def over_foreign(layout: Layout, address: int, owner: Any) -> Array:
    """An Array over memory on a GPU that comes from another library."""
    if any(step % layout.dtype.size for step in (address, *layout.strides)):
        raise ValueError("a GPU array whose elements are not aligned cannot be used")
    if layout.spec.size and not address:
        raise ValueError("a GPU array that has elements but no address cannot be used")
    x = make(layout, Storage.at(address, None), address)
    x._storage.era = FOREIGN_ERA
    keep_until_idle(x._storage, owner, gpu_named(layout.spec.device))
    share(x)
    return x


def from_cuda_array_interface(owner: Any) -> Array:
    described = owner.__cuda_array_interface__
    (address, is_read_only), code = described["data"], np.dtype(described["typestr"])
    if described.get("mask") is not None or not code.isnative:
        raise TypeError("asarray: a GPU array with a mask, or in another byte order, cannot be used")
    device = modes.device if is_gpu(modes.device) else "cuda:0"
    if address:
        with gpu_named(device):
            if not driver.pointer_attribute(driver.CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address):
                raise ValueError("asarray: the address in this __cuda_array_interface__ is not in a GPU's memory")
            device = f"cuda:{driver.pointer_attribute(driver.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address)}"
    if described.get("stream") is not None:
        gpu_named(device).order(described["stream"], gpu_named(device).stream)
    elif "stream" not in described and hasattr(owner, "__dlpack__"):
        # PyTorch's interface tells neither of its stream nor of a pending conjugation. An export sees to both.
        with gpu_named(device) as gpu:  # it exports only from the current device
            owner.__dlpack__(stream=gpu.stream)
    spec = ArraySpec(tuple(described["shape"]), dtypes.bfloat16 if code == "V2" else dtypes.as_dtype(code), device)
    return over_foreign(Layout(spec, described.get("strides"), not is_read_only), address, owner)
