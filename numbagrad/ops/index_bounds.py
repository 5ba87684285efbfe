"""Brings arrays of indices within their bounds, or refuses them, without reading them in Python."""

from __future__ import annotations

from numbagrad.base import dtypes
from numbagrad.core.arrays import Array
from numbagrad.ops.casting import astype
from numbagrad.ops.checks import checked
from numbagrad.ops.maths.arithmetic import maximum, minimum
from numbagrad.ops.maths.comparisons import where


def _as_int64(index: Array, caller: str) -> Array:
    if index._layout.dtype.is_inexact:
        raise TypeError(f"{caller}: indices must be integers, got {index._layout}")
    return astype(index, dtypes.int64, copy=False)


def counted_from_start(index: Array, size: int, caller: str, *, may_be_end: bool = False) -> Array:
    """Indices into an axis of `size`, of which negative ones count from its end; or an IndexError."""
    index = _as_int64(index, caller)
    is_inside = (index >= -size) & (index < size + may_be_end)
    index = checked(index, is_inside, f"{caller}: index {{}} is out of range", IndexError)
    return where(index < 0, index + size, index)


def bounded(index: Array, size: int, mode: str, caller: str) -> Array:
    """Indices from 0 up to `size`. By NumPy's `mode`, others "wrap" around, "clip" to the ends or "raise"."""
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"{caller}: mode must be 'raise', 'wrap' or 'clip', got {mode!r}")
    index = _as_int64(index, caller)
    if mode == "raise" or (type(size) is int and not size):
        return checked(index, (index >= 0) & (index < size), f"{caller}: index {{}} is out of range")
    return index % size if mode == "wrap" else minimum(maximum(index, 0), size - 1)
