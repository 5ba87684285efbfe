"""New arrays: from data, from a shape, from a range."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from numbagrad import dtypes
from numbagrad.arrays import Array, ArrayLike, alias
from numbagrad.deferred import Deferred, size_from
from numbagrad.dispatch import Operator, scope
from numbagrad.dtypes import DType, DTypeLike
from numbagrad.kernels.tasks import Loop, Task, position
from numbagrad.layout import Form, Layout, as_device
from numbagrad.lookup import ops
from numbagrad.operands import Ref, operand
from numbagrad.ops.axes import as_shape, integer
from numbagrad.ops.casting import astype, fill
from numbagrad.ops.interchange import can_share, from_numpy
from numbagrad.ops.rules import check_fits, common_dtype

__all__ = [
    "arange",
    "array",
    "asarray",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "ones",
    "ones_like",
    "zeros",
    "zeros_like",
]

ShapeLike = int | Sequence[int]


def asarray(
    data: ArrayLike, /, dtype: DTypeLike = None, device: str | None = None, *, copy: bool | None = None
) -> Array:
    """`data` as an Array, sharing its memory where that is possible, unless `copy` says otherwise.

    NumPy input keeps its dtype. Python floats take the default dtype, and Python integers int64.
    """
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    is_new = False
    if isinstance(data, Array):
        x = data if type(data) is Array else alias(data, Array)
    else:
        x, is_new = _from_foreign(data, wanted, as_device(device))
    result = astype(x, wanted or x._layout.dtype, copy=bool(copy) and not is_new, device=device)
    if copy is False and (is_new or result is not x):
        raise ValueError("asarray: copy=False, but this data cannot be used without a copy")
    return result


def array(data: ArrayLike, /, dtype: DTypeLike = None, device: str | None = None, *, copy: bool | None = True) -> Array:
    """Like `asarray`, but a copy."""
    return asarray(data, dtype, device, copy=copy)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Array:
    """An Array over the memory of another library's array."""
    return asarray(x if isinstance(x, Array) else np.from_dlpack(x), device=device, copy=copy)


def _from_foreign(data: Any, dtype: DType | None, device: str) -> tuple[Array, bool]:
    """The Array, and whether its memory is new."""
    if isinstance(data, int | float | complex) and not isinstance(data, np.generic):
        return full((), data, dtype, device=device), True
    if isinstance(data, list | tuple | range):
        return _from_nested(data, dtype, device), True
    if isinstance(data, np.ndarray) and type(data).__name__ == "MaskedArray":
        raise TypeError("asarray: a masked array would lose its mask; pass data.filled(value)")
    held = np.asarray(data)
    native = dtypes.as_dtype(held.dtype).numpy
    if isinstance(data, np.generic) or not can_share(held):
        return _over(np.array(held, native), device, is_private=True), True
    return _over(held, device, is_private=False), False


def _over(data: np.ndarray[Any, Any], device: str, *, is_private: bool) -> Array:
    x = from_numpy(data, device)
    if scope.tracer is None:
        return x
    scope.tracer.adopt(x, is_private)
    return ops.copy(x) if is_private else x  # each run of a compiled function starts from the same data


def _leaf_types(data: Any) -> Iterator[type]:
    kinds = set(map(type, data))
    yield from kinds
    if any(issubclass(kind, list | tuple) for kind in kinds):
        for item in data:
            if isinstance(item, list | tuple):
                yield from _leaf_types(item)


def _from_nested(data: Any, dtype: DType | None, device: str) -> Array:
    kinds = set(_leaf_types(data))
    if any(issubclass(kind, Array | Deferred) for kind in kinds):  # through operators, which keep gradients
        scalars = [operand(item)._layout for item in data if not isinstance(item, list | tuple)]
        dtype = dtype or (common_dtype(*scalars) if len(scalars) == len(data) else None)
        return ops.stack([asarray(item, dtype, None if isinstance(item, Array) else device) for item in data])
    if any(issubclass(kind, str | bytes | type(None)) for kind in kinds):
        raise TypeError("asarray: the data holds something that is not a number")
    held = np.array(data, None if dtype is None else dtype.numpy)
    is_python = not any(hasattr(kind, "dtype") for kind in kinds)
    if (
        dtype is None
        and is_python
        and held.size
        and held.dtype.kind in "fO"
        and kinds <= {int, bool, list, tuple, range}
    ):
        held = np.array(data, np.int64 if min(np.array(data, object).flat) < 0 else np.uint64)  # exact, or an error
    elif dtype is None and is_python and held.dtype.kind in "fc":
        held = held.astype(dtypes.default_for(dtypes.as_dtype(held.dtype).kind).numpy)
    return _over(held, device, is_private=True)


def full(shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """An array of `fill_value`, which is broadcast, and which decides the dtype unless that is given."""
    if dtype is None:
        layout = operand(fill_value)._layout
        dtype = dtypes.uint64 if layout.dtype is dtypes.uint64 else common_dtype(layout)
    return fill(fill_value, as_shape(shape, "full"), dtypes.as_dtype(dtype), as_device(device))


def _constant(value: int, shape: ShapeLike, dtype: DTypeLike, device: str | None, caller: str) -> Array:
    return full(as_shape(shape, caller), value, dtypes.default_float() if dtype is None else dtype, device=device)


def zeros(shape: ShapeLike, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """An array of zeros."""
    return _constant(0, shape, dtype, device, "zeros")


def ones(shape: ShapeLike, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """An array of ones."""
    return _constant(1, shape, dtype, device, "ones")


def empty(shape: ShapeLike, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """An array whose contents are unspecified."""
    return _constant(0, shape, dtype, device, "empty")


def full_like(x: ArrayLike, /, fill_value: ArrayLike, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """`full` with the shape of `x`, and by default its dtype and device."""
    form = asarray(x)._layout.form
    return full(form.shape, fill_value, form.dtype if dtype is None else dtype, device=device or form.device)


def zeros_like(x: ArrayLike, /, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """`zeros` with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 0, dtype, device=device)


def ones_like(x: ArrayLike, /, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """`ones` with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 1, dtype, device=device)


def empty_like(x: ArrayLike, /, dtype: DTypeLike = None, *, device: str | None = None) -> Array:
    """`empty` with the shape of `x`, and by default its dtype and device."""
    return full_like(x, 0, dtype, device=device)


class _Range(Operator):
    def infer(self, device: str, start: Layout, step: Layout, count: int, dtype: DType, to_device: str) -> Form:
        return Form((count,), dtype, to_device)

    def lower(self, out: Ref, start: Ref, step: Ref, *_: object) -> Sequence[Task]:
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


def arange(
    start: float, /, stop: float | None = None, step: float = 1, dtype: DTypeLike = None, *, device: str | None = None
) -> Array:
    """The numbers from `start`, by default 0, up to but without `stop`, `step` apart."""
    given = (0, start, step) if stop is None else (start, stop, step)
    start, stop, step = (n.item() if isinstance(n, Array | np.generic) else n for n in given)
    if not all(isinstance(n, int | float) for n in (start, stop, step)):
        raise TypeError(f"arange: start, stop and step must be real numbers, got {given}")
    dtype = (
        common_dtype(*(operand(n)._layout for n in (0, start, stop, step))) if dtype is None else dtypes.as_dtype(dtype)
    )
    count = size_from(_count, start, stop, step)
    if type(count) is int and count:
        check_fits(dtype, operand(start)._layout, operand(start + (count - 1) * step)._layout)
    return _RANGE(operand(start), operand(step), parameters=(count, dtype, as_device(device)))


def eye(
    n_rows: int, n_cols: int | None = None, /, k: int = 0, dtype: DTypeLike = None, *, device: str | None = None
) -> Array:
    """Ones on the diagonal that lies `k` above the main one, and zeros elsewhere."""
    rows, columns = (arange(n, device=device) for n in as_shape((n_rows, n_rows if n_cols is None else n_cols), "eye"))
    diagonal = ops.equal(ops.expand_dims(rows, 1) + integer(k, "eye", "k"), columns)
    return astype(diagonal, dtypes.default_float() if dtype is None else dtype)
