"""What operators are applied to: arrays, and Python scalars, which are weak and travel by value."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape, WeakLayout
from numbagrad.base.lookup import ops
from numbagrad.base.storage import Storage
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.weak_arrays import WeakArray
from numbagrad.ir.tasks import Access, Buffer, Expr, Opcode


class Weak:
    """A Python scalar, with the attributes of an Array that dispatch reads. Its `_address` is its word."""

    __slots__ = ("_address", "_layout", "_memory", "value")
    _node: None = None
    _link: None = None
    _storage = Storage.at(0, None)

    _address: Any
    _layout: Layout
    _memory: Any
    value: Any


Operand = Array | Weak

_BOOL, _FLOAT, _COMPLEX = WeakLayout(dtypes.bool_), WeakLayout(dtypes.float64), WeakLayout(dtypes.complex128)
_SIZE = WeakLayout(dtypes.int64)  # whose range is checked once it is known


def _integer_layouts(sign: int, widths: tuple[int, ...]) -> list[WeakLayout]:
    """By the number of bits in the magnitude, up to one more than any dtype has."""
    layouts: list[WeakLayout] = []
    for bits in widths:
        layout = WeakLayout(
            dtypes.uint64 if bits == 64 else dtypes.int64, (0, 2**bits - 1) if sign > 0 else (-(2**bits), 0)
        )
        layouts += [layout] * (bits + 1 - len(layouts))
    return [*layouts, WeakLayout(dtypes.float64, (sign * math.inf,) * 2)]


_POSITIVE, _NEGATIVE = _integer_layouts(1, (7, 8, 15, 16, 31, 32, 63, 64)), _integer_layouts(-1, (7, 15, 31, 63))


def operand(value: ArrayLike, *peers: ArrayLike) -> Operand:
    """Data that is no Array yet goes to the device of the `peers`, and its Python floats take their float type."""
    kind = type(value)
    if kind is Array:
        return value
    weak = Weak()
    weak.value = weak._address = value
    if kind is float:
        weak._layout = _FLOAT
    elif kind is int:
        layouts, bits = (_POSITIVE, value.bit_length()) if value >= 0 else (_NEGATIVE, (~value).bit_length())
        weak._layout = layouts[bits] if bits < len(layouts) else layouts[-1]
    elif kind is bool:
        weak._layout = _BOOL
    elif kind is Deferred:
        weak._layout = _FLOAT if value.kind is float else _SIZE
    elif kind is complex:  # too wide for a word, so it goes by address
        weak._layout, weak._memory = _COMPLEX, np.array(value)
        weak._address = weak._memory.__array_interface__["data"][0]
    elif isinstance(value, int | float | complex) and not isinstance(value, np.generic):
        return operand(next(base(weak.value) for base in (int, float, complex) if isinstance(value, base)))
    else:
        return as_array(value, *peers)
    return weak


def as_array(value: ArrayLike, *peers: ArrayLike) -> Array:
    """Like `operand`, for operators to which a Python scalar is a 0-d array. A peer may be a DType."""
    if type(value) is Array:
        return value
    arrays = [peer for peer in peers if isinstance(peer, Array)]
    given = [x._layout.dtype for x in arrays if type(x) is not WeakArray]
    given += [peer for peer in peers if isinstance(peer, DType)]
    if type(value) is WeakArray:
        return value.beside(given)
    floats = [dtype.real for dtype in given if dtype.is_inexact]
    return ops.convert(value, dtypes.promote(*floats) if floats else None, arrays[0].device if arrays else None)


def value_of(x: Operand) -> Any:
    """The reverse of `operand`."""
    return x.value if isinstance(x, Weak) else x


def by_value(layout: Layout) -> bool:
    return isinstance(layout, WeakLayout) and layout is not _COMPLEX


class Ref(NamedTuple):
    """An operand as a task sees it."""

    layout: Layout
    buffer: Buffer
    offset: int = 0

    @classmethod
    def temporary(cls, layout: Layout) -> Ref:
        return cls(layout, Buffer(layout.spec.size * layout.dtype.size))

    def scratch(self, shape: Shape, dtype: DType) -> Ref:
        """A contiguous temporary on this operand's device."""
        return Ref.temporary(Layout(ArraySpec(shape, dtype, self.layout.spec.device)))

    @property
    def dtype(self) -> DType:
        return self.layout.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout.shape

    def access(self, strides: tuple[int, ...] | None = None) -> Access:
        """With its own strides, which broadcast, unless others are given."""
        return Access(self.buffer, self.offset, self.layout.strides if strides is None else strides)

    def load(self, strides: tuple[int, ...] | None = None, *displacement: Expr) -> Expr:
        if by_value(self.layout):
            word = dtypes.int64 if self.dtype is dtypes.bool_ else self.dtype
            return Expr(Opcode.WORD, word, (), self.access(())).to(self.dtype)
        return Expr(Opcode.LOAD, self.dtype, displacement, self.access(strides))

    def store(
        self, value: Expr, strides: tuple[int, ...] | None = None, *displacement: Expr, opcode: Opcode = Opcode.STORE
    ) -> Expr:
        return Expr(opcode, self.dtype, (value.to(self.dtype), *displacement), self.access(strides))
