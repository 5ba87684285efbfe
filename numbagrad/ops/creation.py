"""New arrays: from data, from a shape, from a range."""

from __future__ import annotations

import math
from array import array as stdlib_array
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad.autograd.variables import Variable
from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred, size_from
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.layout import ArraySpec, Layout, Shape, as_device, is_gpu
from numbagrad.base.modes import modes
from numbagrad.base.storage import FOREIGN_ERA, borrowed, making_room
from numbagrad.core.arrays import Array, ArrayLike, alias
from numbagrad.core.operands import Operand, Ref, Weak, as_array, operand
from numbagrad.core.operators import Operator
from numbagrad.core.weak_arrays import WeakArray
from numbagrad.ir.tasks import Loop, Task, position
from numbagrad.ops.casting import astype, in_order, is_column_major, needs_transfer
from numbagrad.ops.copies import FILL, copying
from numbagrad.ops.declaring.axes import as_shape, integer
from numbagrad.ops.declaring.numpy_values import numpy_arrays_in, watched
from numbagrad.ops.declaring.rules import check_fits, common_dtype
from numbagrad.ops.interchange import NativeCopy, can_share, from_cuda_array_interface, from_numpy
from numbagrad.ops.shaping import expand_dims, with_rank
from numbagrad.ops.slicing import stack
from numbagrad.ops.transfers import finish_reading, shared_storages

__all__ = [
    "arange",
    "array",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]

ShapeLike = int | Sequence[int]

_MOST_STACKED = 256  # NumPy arrays in a list that a trace takes as inputs; each costs time on every call


def asarray(
    data: ArrayLike,
    /,
    dtype: DTypeLike = None,
    device: str | None = None,
    *,
    copy: bool | None = None,
    order: str | None = None,
) -> Array:
    """`data` as an Array, sharing its memory where that is possible, unless `copy` says otherwise.

    NumPy input keeps its dtype. Python floats take the default dtype, and Python integers int64.
    With `order="C"` the elements lie row by row, and with "F" column by column.
    """
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    is_new = False
    if isinstance(data, Array):
        x = data if type(data) is Array else alias(data, Array)
        x = data.beside(()) if type(data) is WeakArray and wanted is None else x
    else:
        x, is_new = making_room(_from_foreign, data, wanted, None, device)
    result = astype(x, wanted or x._layout.dtype, copy=bool(copy) and not is_new, device=device)
    result = result if order is None else in_order(result, order)
    if result._link is not None and result is not x:  # NumPy's is an array, even if it was made of a scalar
        result._link.is_mutable = True
    if result is not x and not (is_new or isinstance(data, Array)):
        finish_reading(x)
    if copy is False and (is_new or result is not x):
        raise ValueError("asarray: copy=False, but this data cannot be used without a copy")
    return result


def array(
    data: ArrayLike,
    /,
    dtype: DTypeLike = None,
    device: str | None = None,
    *,
    copy: bool | None = True,
    order: str | None = None,
    ndmin: int = 0,
) -> Array:
    """A new array with a copy of `data`. To share memory instead, use `asarray`.

    Args:
        data: A number, nested lists, or an array of ours, of NumPy or of another library.
        dtype: By default an array keeps its own, Python's floats get the default float, and its integers int64.
        device: "cpu", or a name such as "cuda:0".
        copy: With None it copies only if it must, and with False that is an error.
        order: The layout in memory, as in NumPy: "C" is row-major, and "F" column-major.
        ndmin: Leading axes of size 1 are added until there are this many.

    Examples:
        >>> x = ng.array([[1, 2], [3, 4.5]])
        >>> x.shape, x.dtype.name
        ((2, 2), 'float32')
    """
    return with_rank(asarray(data, dtype, device, copy=copy, order=order), ndmin)


def convert(data: ArrayLike, floats: DType | None, device: str | None) -> Array:
    """`asarray` for an operand: Python's floats become `floats`, and `device` never moves an Array."""
    if isinstance(data, Array):
        return asarray(data)
    x, is_new = making_room(_from_foreign, data, None, floats, device)
    if not is_new and x._layout.is_writable:
        borrowed.add(x._storage)
    return x


def _from_foreign(data: Any, dtype: DType | None, floats: DType | None, device: str | None) -> tuple[Array, bool]:
    """The Array, and whether its memory is new."""
    if isinstance(data, int | float | complex) and not isinstance(data, np.generic):
        natural = _dtype_of_scalar(data)
        return full((), data, dtype or _with_precision(natural, floats), device=device), True
    if _is_nested(type(data)):
        return _from_nested(data, dtype, floats, device), True
    if isinstance(data, Variable):
        raise data._no_array_error()
    if hasattr(data, "_as_new_array"):  # `x.flat`, whose gradient NumPy would lose
        return data._as_new_array(), True
    if isinstance(data, np.ndarray) and type(data).__name__ == "MaskedArray":
        raise TypeError("asarray: a masked array would lose its mask; pass data.filled(value)")
    if hasattr(data, "__cuda_array_interface__"):
        return from_cuda_array_interface(data), False
    held = np.asarray(data)
    native = dtypes.as_dtype(held.dtype).numpy
    if modes.tracer is not None and not can_share(held):
        modes.tracer.adopt(read := NativeCopy(held)(), held)
        return astype(read, native, device=as_device(device)), True
    if isinstance(data, np.generic) or not can_share(held):
        return _over(np.array(held, native), device, is_private=True), True
    if is_gpu(as_device(device)):  # through an operator, so that a compiled function copies it on each run
        return astype(_over(held, "cpu", is_private=False), held.dtype, device=as_device(device)), True
    return _over(held, device, is_private=False), False


def _over(data: np.ndarray[Any, Any], device: str | None, *, is_private: bool) -> Array:
    x = from_numpy(data, as_device(device))
    if not is_private:
        shared_storages.add(x._storage)
        x._storage.era = min(x._storage.era, FOREIGN_ERA)
    if modes.tracer is None:
        return x
    modes.tracer.adopt(x, None if is_private else data)
    return modes.run(*copying(x)) if is_private else x  # each run of a compiled function starts from the same data


def _is_nested(kind: type) -> bool:
    return issubclass(kind, Sequence) and not issubclass(kind, str | bytes | bytearray | memoryview | stdlib_array)


def _leaves_of_each_type(data: Any) -> dict[type, Any]:
    leaves = {type(item): item for item in data}
    if any(map(_is_nested, leaves)):
        leaves = {kind: item for kind, item in leaves.items() if not _is_nested(kind)}
        for item in data:
            leaves |= _leaves_of_each_type(item) if _is_nested(type(item)) else {}
    return leaves


def holds_arrays(data: Any) -> bool:
    """Whether it is, or is a nested sequence that has, something that NumPy could take only by reading its values."""
    return any(issubclass(kind, Array | Deferred) for kind in _leaves_of_each_type([data]))


def _dtype_of_scalar(value: ArrayLike) -> DType:
    layout = operand(value)._layout
    return dtypes.uint64 if layout.dtype is dtypes.uint64 else common_dtype(layout)


def _with_precision(dtype: DType, floats: DType | None) -> DType:
    """For Python's floats and complex numbers, which have no precision of their own."""
    return dtypes.promote_weak(floats, dtype.kind) if dtype.is_inexact else dtype


def _from_nested(data: Any, dtype: DType | None, floats: DType | None, device: str | None) -> Array:
    leaves = _leaves_of_each_type(data)
    if any(issubclass(kind, Array | Deferred) for kind in leaves):  # through operators, which keep gradients
        peers = [*leaves.values(), floats]
        device = device or next((leaf.device for leaf in peers if isinstance(leaf, Array)), None)
        return stack([asarray(as_array(item, *peers) if dtype is None else item, dtype, device) for item in data])
    if variable := next((leaf for leaf in leaves.values() if isinstance(leaf, Variable)), None):
        raise variable._no_array_error()
    if any(issubclass(kind, str | bytes | type(None)) for kind in leaves):
        raise TypeError("asarray: the data holds something that is not a number")
    held = np.array(data, None if dtype is None else dtype.numpy)
    if dtype is None and held.dtype.kind in "fcO" and not any(hasattr(kind, "dtype") for kind in leaves):
        held = _exact_integers(data) if leaves and set(leaves) <= {int, bool} else held
        natural = dtypes.as_dtype(held.dtype)
        held = held.astype(_with_precision(natural, floats).numpy, copy=False)
    if modes.tracer is not None and _can_stack(list(numpy_arrays_in(data)), held.dtype):
        return stack([asarray(item, held.dtype, device) for item in data])  # which reads them on each run
    watched(data)
    return _over(held, device, is_private=True)


def _can_stack(arrays: Sequence[np.ndarray[Any, Any]], dtype: np.dtype[Any]) -> bool:
    """Whether there are any, and operators convert them as NumPy does."""
    return 0 < len(arrays) <= _MOST_STACKED and all(
        type(x) is np.ndarray and x.dtype.char in "?bhilqBHILQefdFD" and np.can_cast(x.dtype, dtype, "same_kind")
        for x in arrays
    )


def _exact_integers(data: Any) -> np.ndarray[Any, Any]:
    """Where NumPy would fall back on floats or objects: uint64, or an OverflowError."""
    return np.array(data, np.int64 if min(np.array(data, object).flat) < 0 else np.uint64)


def storable(value: ArrayLike, dtype: DType, device: str) -> Operand:
    """`value` as an operand that is to be stored as `dtype`, refusing the Python scalars that NumPy does."""
    if isinstance(value, list | tuple):
        return asarray(value, dtype, device)
    if isinstance(value, Array):
        return as_array(value, dtype)
    found = asarray(value, device=device) if hasattr(value, "dtype") else operand(value)
    if isinstance(found, Weak) and dtype.kind not in ("bool", "complex") and type(found.value) is complex:
        raise TypeError(f"cannot store the complex number {found.value} as {dtype}")
    if isinstance(found, Weak) and dtype.is_integer and isinstance(found.value, float):
        return operand(int(found.value))
    return found


def fill(value: ArrayLike, shape: Shape, dtype: DType, device: str) -> Array:
    """A new contiguous array of `value`, broadcast."""
    values = storable(value, dtype, device)
    if isinstance(values, Array) and needs_transfer(values._layout.spec.device, device):
        values = astype(values, dtype, device=device)
    return modes.run(FILL, (values,), (dtype, device, shape))


def full(
    shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike = None, order: str = "C", *, device: str | None = None
) -> Array:
    """An array of `fill_value`, which is broadcast, and which decides the dtype unless that is given.

    Here and in `zeros`, `ones` and `empty`, `order="F"` gives a column-major array.
    """
    dtype = _dtype_of_scalar(fill_value) if dtype is None else dtypes.as_dtype(dtype)
    filled = fill(fill_value, as_shape(shape, "full"), dtype, as_device(device))
    return filled if order == "C" else in_order(filled, order)


def _constant(value: int, shape: ShapeLike, dtype: DTypeLike, order: str, device: str | None, caller: str) -> Array:
    dtype = dtypes.default_float() if dtype is None else dtype
    return full(as_shape(shape, caller), value, dtype, order, device=device)


def zeros(shape: ShapeLike, dtype: DTypeLike = None, order: str = "C", *, device: str | None = None) -> Array:
    """An array of zeros."""
    return _constant(0, shape, dtype, order, device, "zeros")


def ones(shape: ShapeLike, dtype: DTypeLike = None, order: str = "C", *, device: str | None = None) -> Array:
    """An array of ones."""
    return _constant(1, shape, dtype, order, device, "ones")


def empty(shape: ShapeLike, dtype: DTypeLike = None, order: str = "C", *, device: str | None = None) -> Array:
    """An array whose contents are unspecified."""
    return _constant(0, shape, dtype, order, device, "empty")


def full_like(
    x: ArrayLike,
    /,
    fill_value: ArrayLike,
    dtype: DTypeLike = None,
    order: str = "C",
    *,
    shape: ShapeLike | None = None,
    device: str | None = None,
) -> Array:
    """`full`, by default with the shape, dtype and device of `x`. Unlike NumPy's, it is row-major unless told."""
    x = asarray(x)
    spec, order = x._layout.spec, "F" if order != "C" and is_column_major(order, x) else "C"
    shape, dtype = spec.shape if shape is None else shape, spec.dtype if dtype is None else dtype
    return full(shape, fill_value, dtype, order, device=device or spec.device)


def zeros_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike = None,
    order: str = "C",
    *,
    shape: ShapeLike | None = None,
    device: str | None = None,
) -> Array:
    """`zeros`, by default with the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype, order, shape=shape, device=device)


def ones_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike = None,
    order: str = "C",
    *,
    shape: ShapeLike | None = None,
    device: str | None = None,
) -> Array:
    """`ones`, by default with the shape, dtype and device of `x`."""
    return full_like(x, 1, dtype, order, shape=shape, device=device)


def empty_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike = None,
    order: str = "C",
    *,
    shape: ShapeLike | None = None,
    device: str | None = None,
) -> Array:
    """`empty`, by default with the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype, order, shape=shape, device=device)


_RangeParameters = tuple[int, DType, str]


class _Range(Operator[_RangeParameters]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: _RangeParameters) -> ArraySpec:
        count, dtype, to_device = parameters
        return ArraySpec((count,), dtype, to_device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _RangeParameters) -> Sequence[Task]:
        start, step = operands
        exact = dtypes.float64 if "float" in (start.dtype.kind, step.dtype.kind) else dtypes.int64
        value = start.load().to(exact) + position((1,)).to(exact) * step.load().to(exact)
        return [Loop(out.shape, (out.store(value),))]


_RANGE = _Range("arange", ("start", "step"), ("count", "dtype", "to_device"))


def _count(start: float, stop: float, step: float) -> int:
    if step == 0:
        raise ZeroDivisionError("arange: step is zero")
    steps = -((start - stop) // step) if all(isinstance(n, int) for n in (start, stop, step)) else (stop - start) / step
    if not math.isfinite(steps):
        raise ValueError(f"arange: cannot count from {start} to {stop} by {step}")
    return max(0, math.ceil(steps))


def _as_number(x: Array | np.generic) -> Any:
    """`float` warns if a gradient is lost."""
    return float(x.reshape(())) if x.dtype.kind == "f" else x.item()


def arange(
    start: float, /, stop: float | None = None, step: float = 1, dtype: DTypeLike = None, *, device: str | None = None
) -> Array:
    """The numbers from `start`, by default 0, up to but without `stop`, `step` apart.

    For an integer `dtype` the first two are truncated, and their distance is the step, as in NumPy.
    """
    given = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (_as_number(n) if isinstance(n, Array | np.generic) else n for n in given)
    if not all(isinstance(n, int | float) for n in (start, stop, step)):
        raise TypeError(f"arange: start, stop and step must be real numbers, got {given}")
    dtype = (
        common_dtype(operand(0)._layout, *(operand(n)._layout for n in given))
        if dtype is None
        else dtypes.as_dtype(dtype)
    )
    count = size_from(_count, start, stop, step)
    if dtype.is_integer and not (isinstance(start, int) and isinstance(step, int)):
        start, step = int(start), int(start + step) - int(start)
    if type(count) is int and count:
        check_fits(dtype, operand(start)._layout, operand(start + (count - 1) * step)._layout)
    return _RANGE(operand(start), operand(step), parameters=(count, dtype, as_device(device)))


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    k: int = 0,
    dtype: DTypeLike = None,
    order: str = "C",
    *,
    device: str | None = None,
) -> Array:
    """Ones on the diagonal that lies `k` above the main one, and zeros elsewhere."""
    rows, columns = (arange(n, device=device) for n in as_shape((n_rows, n_rows if n_cols is None else n_cols), "eye"))
    diagonal = expand_dims(rows, 1) + integer(k, "eye", "k") == columns
    return asarray(diagonal, dtypes.default_float() if dtype is None else dtype, order=order)
