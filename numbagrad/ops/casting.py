"""Copies that change dtype or device, and the promotion of dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.layout import ArraySpec, Layout, Placement, as_device, dense_strides, is_gpu
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.interceptors import without_history
from numbagrad.core.operands import as_array, operand
from numbagrad.ops.copies import ASTYPE, copying
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.transfers import TRANSFER

__all__ = ["astype", "copy", "promote_types", "result_type", "stop_gradient"]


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


def copy(x: ArrayLike, /, order: str | None = "C") -> Array:
    """A contiguous copy, through which gradients flow. With `order="F"` it is column-major, with "K" like `x`."""
    x = as_array(x)
    if order != "C" and is_column_major(order, x):
        return copy(x.T).T
    return modes.run(*copying(x))


def has_fortran_layout(layout: Layout) -> bool:
    """Whether the elements lie column by column, without gaps."""
    by_columns = range(len(layout.shape) - 1, -1, -1)
    return layout.placement is not Placement.UNKNOWN and (
        not layout.spec.size or layout.strides == dense_strides(layout.shape, layout.dtype.size, by_columns)
    )


def _order_letter(order: str | None) -> str:
    if order is not None and order not in tuple("CFAKcfak"):
        raise ValueError(f"order must be 'C', 'F', 'A' or 'K', got {order!r}")
    return (order or "K").upper()


def is_column_major(order: str | None, like: Array) -> bool:
    """Whether NumPy's `order` asks for that: "F" does, and so do "A" and "K" if `like` is not row-major too."""
    letter = _order_letter(order or "C")
    return letter == "F" or (letter != "C" and not like._layout.is_contiguous and has_fortran_layout(like._layout))


def in_order(x: Array, order: str | None) -> Array:
    """`x` itself, or a copy if `order` is "C" or "F" and its elements do not lie so."""
    letter = _order_letter(order)
    is_so = x._layout.is_contiguous if letter == "C" else letter != "F" or has_fortran_layout(x._layout)
    return x if is_so else copy(x, letter)


def is_cast_allowed(source: DType, target: DType, casting: Any) -> bool:
    """By one of NumPy's rules, which ml_dtypes follows for bfloat16 but for "same_kind"."""
    if casting == "same_kind":
        return dtypes.keeps_kind(source, target)
    return np.can_cast(source.numpy, target.numpy, casting)


def cast_by_rule(x: Array, dtype: DTypeLike, casting: str, caller: str) -> Array:
    """`x` as `dtype`, without a needless copy; or a TypeError if the rule `casting` forbids that."""
    source, target = x._layout.dtype, dtypes.as_dtype(dtype)
    if not is_cast_allowed(source, target, casting):
        raise TypeError(f"{caller}: casting={casting!r} does not allow {source} to become {target}")
    return astype(x, target, copy=False)


def converted(x: Array, dtype: DTypeLike, copy: bool, order: str, casting: str) -> Array:
    """`Array.astype` with all its options."""
    result = in_order(cast_by_rule(x, dtype, casting, "astype"), order)
    return astype(result, dtype, copy=copy and result is x)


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


def promote_types(type1: DTypeLike, type2: DTypeLike, /) -> np.dtype[Any]:
    """The dtype that two dtypes promote to. Unlike in NumPy, an integer type never widens a floating one."""
    return dtypes.promote(dtypes.as_dtype(type1), dtypes.as_dtype(type2)).numpy


def _layout_of(item: DTypeLike) -> Layout:
    return Layout(
        ArraySpec((), dtypes.as_dtype(item if isinstance(item, type) else getattr(item, "dtype", item)), "cpu")
    )
