"""New arrays."""

from __future__ import annotations

import math
from collections.abc import Sequence
from inspect import signature, unwrap
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import as_device
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.io import tables
from numbagrad.mxnet.arrays import out_at
from numbagrad.mxnet.dialects import AnyFunction
from numbagrad.mxnet.ndarray import tensors
from numbagrad.mxnet.numpy.conventions import np_operator, or_float, require_c_order, require_default, weak
from numbagrad.mxnet.versions import current_version
from numbagrad.ops.creation import ShapeLike

__all__ = [
    "arange",
    "array",
    "asarray",
    "blackman",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "genfromtxt",
    "hamming",
    "hanning",
    "identity",
    "indices",
    "linspace",
    "logspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tri",
    "zeros",
    "zeros_like",
]


def _dtype_for(data: ArrayLike) -> DTypeLike:
    is_kept = current_version().np_array_keeps_numpy_dtype if isinstance(data, np.ndarray) else hasattr(data, "dtype")
    return data.dtype if is_kept else dtypes.default_float()


@np_operator
def array(object: ArrayLike, dtype: DTypeLike = None, device: Any = None) -> Array:
    """A copy of `object`. Python's numbers become float32, its integers and bools too."""
    if isinstance(object, np.ndarray) and object.dtype.kind == "O":  # as a table with mixed columns gives
        object = object.tolist()
    result = ops.array(object, _dtype_for(object) if dtype is None else dtype, as_device(device))
    return result if isinstance(object, Array) else ops.stop_gradient(result)


@np_operator
def asarray(obj: ArrayLike, dtype: DTypeLike = None, device: Any = None, copy: bool | None = None) -> Array:
    """Unlike `array`, this keeps the kind of Python's numbers, and copies only if it must."""
    return ops.asarray(obj, dtype, device, copy=copy)


from_dlpack = np_operator(lambda x: ops.from_dlpack(x), "from_dlpack")


@np_operator
def genfromtxt(*arguments: Any, device: Any = None, **options: Any) -> Array:
    """`numbagrad.genfromtxt` with NumPy's arguments and defaults, by which a field that is no number is NaN."""
    options = {"loose": True, **signature(np.genfromtxt).bind_partial(*arguments).arguments, **options}
    if "dtype" not in options:
        options["dtype"] = _dtype_for(np.empty(0))
    table = tables.read(**options)
    return ops.array(table, options["dtype"] or _dtype_for(table), device)


def _constant(name: str) -> tuple[AnyFunction, AnyFunction]:
    """The function `name`, and its variant `name_like`."""
    create = getattr(ops, name)

    def of_shape(shape: ShapeLike, dtype: DTypeLike = None, order: str = "C", device: Any = None) -> Array:
        require_default(name, "order", order, "C", None)
        return create(shape, dtype, device=device)

    @out_at(4)
    def like(a: ArrayLike, dtype: DTypeLike = None, order: str = "C", device: Any = None) -> Array:
        require_c_order(f"{name}_like", order)
        a = ops.asarray(a)
        return of_shape(a.shape, a.dtype if dtype is None else dtype, "C", device or a.device)

    return np_operator(of_shape, name), np_operator(like, f"{name}_like")


zeros, zeros_like = _constant("zeros")
ones, ones_like = _constant("ones")
empty, empty_like = _constant("empty")


@np_operator
@out_at(5)
def full(
    shape: ShapeLike, fill_value: ArrayLike, dtype: DTypeLike = None, order: str = "C", device: Any = None
) -> Array:
    require_c_order("full", order)
    if isinstance(fill_value, Array):
        device = device or fill_value.device
    elif not (current_version().np_full_follows_value or isinstance(fill_value, bool)):
        dtype = or_float(dtype)
    return ops.full(shape, weak(fill_value), dtype, device=device)


@np_operator
@out_at(5)
def full_like(
    a: ArrayLike, fill_value: ArrayLike, dtype: DTypeLike = None, order: str = "C", device: Any = None
) -> Array:
    require_c_order("full_like", order)
    return ops.full_like(a, fill_value, dtype, device=device)


@np_operator
def arange(
    start: float, stop: float | None = None, step: float | None = 1, dtype: DTypeLike = None, device: Any = None
) -> Array:
    """Float32 by default, even between integers."""
    return unwrap(tensors.arange)(start, stop, 1 if step is None else step, device=device, dtype=or_float(dtype))


def _spaced(
    start: ArrayLike, stop: ArrayLike, num: int, endpoint: bool, axis: int, dtype: DTypeLike, device: Any
) -> Array:
    return ops.copy(ops.moveaxis(ops.linspace(start, stop, num, endpoint, dtype=dtype, device=device), 0, axis))


@np_operator
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: DTypeLike = None,
    axis: int = 0,
    device: Any = None,
) -> Any:
    points = _spaced(start, stop, num, endpoint, axis, or_float(dtype), device)
    if not retstep:
        return points
    return points, (stop - start) / (num - endpoint) if num > endpoint else math.nan


@np_operator
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    base: float = 10.0,
    dtype: DTypeLike = None,
    axis: int = 0,
    device: Any = None,
) -> Array:
    return ops.logspace(start, stop, num, endpoint, base, or_float(dtype), axis, device=device)


@np_operator
def eye(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None, device: Any = None) -> Array:
    return ops.eye(N, M, k, dtype, device=device)


@np_operator
def identity(n: int, dtype: DTypeLike = None, device: Any = None) -> Array:
    return ops.identity(n, dtype, device=device)


@np_operator
def tri(N: int, M: int | None = None, k: int = 0, dtype: DTypeLike = None, device: Any = None) -> Array:
    return ops.tri(N, M, k, dtype, device=device)


@np_operator
def meshgrid(*xi: ArrayLike, indexing: str = "xy") -> list[Array]:
    return [ops.copy(grid) for grid in ops.meshgrid(*xi, indexing=indexing)]


@np_operator
def indices(dimensions: Sequence[int], dtype: DTypeLike = "int32", device: Any = None) -> Array:
    return ops.indices(dimensions, dtype, device=device)


def _window(name: str) -> AnyFunction:
    def window(M: int, dtype: DTypeLike = None, device: Any = None) -> Array:
        return getattr(ops, name)(M, dtype=dtype, device=device)

    return np_operator(window, name)


hanning, hamming, blackman = map(_window, ("hanning", "hamming", "blackman"))
