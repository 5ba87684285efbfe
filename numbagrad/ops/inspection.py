"""Questions about dtypes, and what dtypes and devices there are, as the Array API standard asks."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from numbagrad import cuda
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.layout import MAX_RANK, as_device
from numbagrad.core.arrays import Array
from numbagrad.ops.casting import is_cast_allowed

__all__ = ["__array_namespace_info__", "can_cast", "finfo", "iinfo", "isdtype", "issubdtype"]

_KINDS = {
    "bool": ("bool",),
    "signed integer": ("signed",),
    "unsigned integer": ("unsigned",),
    "integral": ("signed", "unsigned"),
    "real floating": ("float",),
    "complex floating": ("complex",),
    "numeric": ("signed", "unsigned", "float", "complex"),
}


class FloatInfo(NamedTuple):
    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: np.dtype[Any]

    @property
    def tiny(self) -> float:
        return self.smallest_normal

    @property
    def smallest_subnormal(self) -> float:
        return self.smallest_normal * self.eps

    @property
    def nmant(self) -> int:
        """The number of bits in the fraction."""
        return -round(math.log2(self.eps))

    @property
    def precision(self) -> int:
        """About how many decimal digits are exact."""
        return int(-math.log10(self.eps))

    @property
    def resolution(self) -> float:
        return float(self.dtype.type(10.0**-self.precision))


def _dtype_of(value: Array | DTypeLike) -> DType:
    return dtypes.as_dtype(value.dtype if isinstance(value, Array | np.ndarray) else value)


def finfo(type: Array | DTypeLike, /) -> FloatInfo:
    """The limits of a floating type, or of the parts of a complex one."""
    dtype = _dtype_of(type).real
    if not dtype.is_inexact:
        raise ValueError(f"finfo: {dtype} is not a floating type")
    if dtype is dtypes.bfloat16:  # float32's exponent, and 7 bits of fraction
        largest = (2 - 2.0**-7) * 2.0**127
        return FloatInfo(16, 2.0**-7, largest, -largest, 2.0**-126, dtype.numpy)
    info = np.finfo(dtype.numpy)
    return FloatInfo(info.bits, float(info.eps), float(info.max), float(info.min), float(info.tiny), dtype.numpy)


def iinfo(type: Array | DTypeLike, /) -> np.iinfo[Any]:
    """The limits of an integer type."""
    return np.iinfo(_dtype_of(type).numpy)


def can_cast(from_: Array | DTypeLike, to: DTypeLike, /, casting: str | None = None) -> bool:
    """Whether promotion alone turns the first type into the second; or whether NumPy's rule `casting` allows it."""
    source, target = _dtype_of(from_), dtypes.as_dtype(to)
    return target in dtypes.at_or_above(source) if casting is None else is_cast_allowed(source, target, casting)


def issubdtype(arg1: DTypeLike, arg2: DTypeLike) -> bool:
    """Whether the first dtype is the second, or of its kind, such as `floating` or `integer`. bfloat16 is floating."""
    if np.issubdtype(arg1, arg2):
        return True
    is_floating = isinstance(arg2, type) and issubclass(np.floating, arg2)
    return is_floating and (arg1 if isinstance(arg1, type) else np.dtype(arg1).type).__name__ == "bfloat16"


def isdtype(dtype: DTypeLike, kind: DTypeLike | str | tuple[Any, ...]) -> bool:
    """Whether `dtype` is this dtype, or of a kind such as "integral" or "real floating", or any of several."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if isinstance(kind, str) and kind not in _KINDS:
        raise ValueError(f"isdtype: kind must be a dtype or one of {list(_KINDS)}, got {kind!r}")
    found = dtypes.as_dtype(dtype)
    return found.kind in _KINDS[kind] if isinstance(kind, str) else found is dtypes.as_dtype(kind)


class __array_namespace_info__:
    """The Array API standard's inspection interface."""

    def capabilities(self) -> dict[str, Any]:
        return {"boolean indexing": True, "data-dependent shapes": True, "max dimensions": MAX_RANK}

    def default_device(self) -> str:
        return "cpu"

    def devices(self) -> tuple[str, ...]:
        return ("cpu", *(f"cuda:{index}" for index in range(cuda.is_available() and cuda.device_count())))

    def default_dtypes(self, *, device: str | None = None) -> dict[str, Any]:
        as_device(device)
        real, complex_ = dtypes.default_float().numpy, dtypes.default_for("complex").numpy
        return {
            "real floating": real,
            "complex floating": complex_,
            "integral": dtypes.int64.numpy,
            "indexing": dtypes.int64.numpy,
        }

    def dtypes(self, *, device: str | None = None, kind: str | tuple[str, ...] | None = None) -> dict[str, Any]:
        """The standard's dtypes, which leave out float16 and bfloat16."""
        as_device(device)
        return {d.name: d.numpy for d in dtypes.ALL if not d.is_half and (kind is None or isdtype(d, kind))}
