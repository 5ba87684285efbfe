"""Copies that change dtype or device, and the promotion of dtypes."""

from __future__ import annotations

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import ArraySpec, Layout, as_device, is_gpu
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.interceptors import without_history
from numbagrad.core.operands import as_array, operand
from numbagrad.ops.copies import ASTYPE, copying
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.transfers import TRANSFER

__all__ = ["astype", "copy", "result_type", "stop_gradient"]


def needs_transfer(device: str, other: str) -> bool:
    """Whether no kernel can copy from one to the other."""
    return device != other and (is_gpu(device) or is_gpu(other))


def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None) -> Array:
    """`x` as `dtype`.

    Floats become integers by truncating and saturating, NaN as 0. Complex numbers lose their imaginary part.
    """
    dtype = dtypes.as_dtype(dtype)
    x = as_array(x, dtype)
    spec = x._layout.spec
    device = spec.device if device is None else as_device(device)
    if not copy and dtype is spec.dtype and device == spec.device:
        return x
    if needs_transfer(spec.device, device):
        if dtype.size < spec.dtype.size:  # the narrower type travels
            x = astype(x, dtype)
        return astype(TRANSFER(x, parameters=(device,)), dtype, copy=False)
    return modes.run(ASTYPE, (x,), (dtype, device, None))


def widened(x: Array) -> Array:
    """`x` in float32 if it is in half precision, and otherwise itself."""
    return astype(x, x._layout.dtype.compute, copy=False)


def copy(x: ArrayLike, /) -> Array:
    """A contiguous copy, through which gradients flow."""
    return modes.run(*copying(as_array(x)))


def stop_gradient(x: ArrayLike, /) -> Array:
    """The same memory, as a constant to the backward pass."""
    return without_history(as_array(x))


def result_type(*arrays_and_dtypes: ArrayLike | DTypeLike) -> DTypeLike:
    """The dtype that these arrays, dtypes and Python scalars promote to."""
    if not arrays_and_dtypes:
        raise ValueError("result_type: at least one array or dtype is required")
    layouts = [
        operand(item)._layout if isinstance(item, Array | int | float | complex) else _layout_of(item)
        for item in arrays_and_dtypes
    ]
    return common_dtype(*layouts).numpy


def _layout_of(item: DTypeLike) -> Layout:
    return Layout(
        ArraySpec((), dtypes.as_dtype(item if isinstance(item, type) else getattr(item, "dtype", item)), "cpu")
    )
