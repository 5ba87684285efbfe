"""The members of Array that spell no public function: `flat`, `flags`, `view` and the methods that work in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.base.layout import ArraySpec, Layout, Placement
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.core.operators import Operator, View
from numbagrad.ops.casting import copy, has_fortran_layout, stop_gradient
from numbagrad.ops.creation import arange, storable
from numbagrad.ops.declaring.axes import one_axis
from numbagrad.ops.putting import put
from numbagrad.ops.shaping import reshape
from numbagrad.ops.writing import write


class FlatIterator:
    """What `x.flat` gives: the elements row by row, to iterate over, or to read and write as if they were a vector."""

    def __init__(self, x: Array) -> None:
        self.base, self.index = as_array(x), 0

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> FlatIterator:
        return self

    def __next__(self) -> Array:
        if self.index == len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def _element(self, index: Any) -> tuple[int, ...]:
        if not -len(self) <= index < len(self):
            raise IndexError(f"index {index} is out of bounds for size {len(self)}")
        return tuple(map(int, np.unravel_index(int(index) % len(self), self.base.shape)))

    def __getitem__(self, key: Any) -> Array:
        if _is_integer(key):
            return self.base[self._element(key)]
        picked = reshape(self.base, -1)[key]
        return copy(picked) if picked._storage is self.base._storage else picked

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        x = self.base
        if _is_integer(key):
            x[self._element(key)] = value
        elif isinstance(key, slice):  # without an index for every element
            put(x, arange(*key.indices(x.size), device=x.device), value)
        else:
            put(x, arange(x.size, device=x.device)[key], value)

    def copy(self) -> Array:
        """The elements as a new vector."""
        return self[...]

    _as_new_array = copy

    def __array__(self, dtype: DTypeLike = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        return np.asarray(reshape(self.base, -1), dtype, copy=copy)

    def __eq__(self, other: ArrayLike) -> Any:
        return self.copy() == other

    def __ne__(self, other: ArrayLike) -> Any:
        return self.copy() != other


def _is_integer(key: Any) -> bool:
    return type(key) is int or isinstance(key, np.integer)


@dataclass(frozen=True)
class MemoryFlags:
    """What `x.flags` gives. As in NumPy, `flags["C_CONTIGUOUS"]` and `flags["C"]` are `flags.c_contiguous`."""

    c_contiguous: bool
    f_contiguous: bool
    writeable: bool
    aligned: bool = True

    @property
    def contiguous(self) -> bool:
        return self.c_contiguous

    @property
    def fortran(self) -> bool:
        return self.f_contiguous

    @property
    def forc(self) -> bool:
        return self.f_contiguous or self.c_contiguous

    @property
    def fnc(self) -> bool:
        return self.f_contiguous and not self.c_contiguous

    def __getitem__(self, key: str) -> bool:
        name = {"C": "contiguous", "F": "fortran", "W": "writeable", "A": "aligned"}.get(key, key.lower())
        if not isinstance(flag := getattr(self, name, None), bool):
            raise KeyError(f"there is no flag {key!r}")
        return flag


def flags_of(x: Array) -> MemoryFlags:
    if x._layout.placement is Placement.UNKNOWN:
        raise NeedsValue("it reads the flags of an array whose size depends on data")
    return MemoryFlags(x._layout.is_contiguous, has_fortran_layout(x._layout), x._layout.is_writable)


class _Reinterpret(Operator[tuple[DType]]):
    """The same bytes as another dtype. If that has another size, the last axis changes its length."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[DType]) -> ArraySpec:
        (x,), (dtype,) = operands, parameters
        if dtype.size == x.dtype.size:
            return ArraySpec(x.shape, dtype, device)
        if not x.shape or (length := x.shape[-1] * x.dtype.size) % dtype.size:
            raise ValueError(f"needs a last axis whose bytes make whole elements of {dtype}")
        return ArraySpec((*x.shape[:-1], length // dtype.size), dtype, device)

    def view(self, spec: ArraySpec, operands: Sequence[Layout], parameters: tuple[DType]) -> View:
        (x,) = operands
        if spec.dtype.size == x.dtype.size:
            return View(x.strides)
        if x.shape[-1] > 1 and x.strides[-1] != x.dtype.size:
            raise ValueError("the last axis must be contiguous, for a dtype of another size")
        return View((*x.strides[:-1], spec.dtype.size))


_REINTERPRET = _Reinterpret("reinterpret", ("x",), ("dtype",), label="view")


def view_as(x: Array, dtype: DTypeLike) -> Any:
    x = as_array(x)
    if isinstance(dtype, type) and issubclass(dtype, Array | np.ndarray):  # NumPy takes a class here too
        return x[...] if dtype is Array else np.asarray(x).view(dtype)
    if dtype is None or (wanted := dtypes.as_dtype(dtype)).numpy == x.dtype == np.dtype(dtype):
        return x[...]
    if not np.dtype(dtype).isnative:
        raise NotImplementedError(f"view: elements must be in this machine's byte order, got {dtype!r}")
    view = _REINTERPRET(stop_gradient(x), parameters=(wanted,))
    if any(step % wanted.real.size for step in (view._address, *view.strides)):
        raise NotImplementedError(f"view: the elements would not be aligned as {wanted}; view a copy")
    return view


def fill_with(x: Array, value: ArrayLike) -> None:
    x = as_array(x)
    if (number := storable(value, x._layout.dtype, x.device))._layout.shape:
        raise ValueError(f"fill: needs one number, got {number._layout}")
    write(x, number)


def reorder(x: Array, function: Callable[..., Array], axis: int, **options: Any) -> None:
    """`sort` or `partition`, in place."""
    x = as_array(x)
    write(x, function(x, axis=one_axis(axis, x.ndim, function.__name__), **options))
