"""Sorts on the CPU. A Loop turns the elements into keys, the quicksort orders those, and a Loop reads the result off.

For positions, each key is paired with its index in one integer. No two pairs are equal, so the sort is stable.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

from numbagrad.base.dtypes import DType, int32, int64
from numbagrad.base.layout import Shape, dense_strides
from numbagrad.cpu.sorting_routines import restore_ties, sort_by_low_bits, sort_keys
from numbagrad.ir.tasks import Access, Body, Buffer, Expr, Fold, Loop, Opcode, Task, number, position
from numbagrad.kernels import ordering
from numbagrad.kernels.primitive import bind, primitive
from numbagrad.kernels.tile import greatest
from numbagrad.kernels.values import Value, call, lift, type_suffix

_MOST_INDEX_BITS = 31  # beside which the bits that a pair dropped fit a second pair
_DIGIT_BITS = 22  # longer rows are sorted by one such part of the keys after the other


class _Elements(NamedTuple):
    access: Access
    dtype: DType

    def load(self) -> Expr:
        return Expr(Opcode.LOAD, self.dtype, (), self.access)

    def at(self, index: Expr) -> Expr:
        """Within each row."""
        *rows, stride = self.access.strides
        return Expr(Opcode.LOAD, self.dtype, (index * number(stride),), self.access.with_strides((*rows, 0)))

    def store(self, value: Expr, opcode: Opcode = Opcode.STORE) -> Expr:
        return Expr(opcode, self.dtype, (value.to(self.dtype),), self.access)


def _temporary(shape: Shape, dtype: DType) -> _Elements:
    return _Elements(Access(Buffer(math.prod(shape) * dtype.size), 0, dense_strides(shape, dtype.size)), dtype)


def _stored(value: Expr, shape: Shape, tasks: list[Task]) -> _Elements:
    elements = _temporary(shape, value.dtype)
    tasks.append(Loop(shape, (elements.store(value),)))
    return elements


def _no_bits(dtype: DType) -> int:
    return 0


def _union(value: Expr, shape: Shape, tasks: list[Task]) -> _Elements:
    """The bits that are set in any element."""
    union = _temporary((), value.dtype)
    store = union.store(value.fold(Fold(operator.or_, _no_bits)), Opcode.STORE_ROW)
    tasks.append(Loop(shape, (store,), tuple(range(len(shape)))))
    return union


def _inverted_if(descending: bool, key: Expr) -> Expr:
    return key.map(operator.xor, number(-descending, key.dtype))


def sort(dtype: DType, shape: Shape, values: Access, descending: bool, window: range, out: Access) -> list[Task] | None:
    if dtype.kind == "complex":
        return None
    tasks: list[Task] = []
    key = _Elements(values, dtype).load().map(ordering.exact_key, dtype=ordering.key_dtype(dtype))
    keys = _stored(_inverted_if(descending, key), shape, tasks)
    tasks += sort_keys(keys.access, keys.dtype, shape, window)
    if dtype.kind == "float":
        is_unusual = _inverted_if(descending, keys.load()).map(bind(ordering.is_unusual_tie, dtype=dtype))
        is_needed = _union(is_unusual, shape, tasks)
        tasks.append(restore_ties(keys.access, shape, values, dtype, -descending, is_needed.access))
    wanted = keys._replace(access=keys.access._replace(offset=window.start * keys.dtype.size))
    element = _inverted_if(descending, wanted.load()).map(bind(ordering.from_exact_key, dtype=dtype), dtype=dtype)
    return [*tasks, Loop((*shape[:-1], len(window)), (_Elements(out, dtype).store(element),))]


def _magnitude(key: Value) -> Value:
    return key ^ key >> 63


@primitive
def _excess_bits(magnitude: Value, index_bits: Value) -> Value:
    """By how many a key, its sign and an index exceed a word."""
    name = f"llvm.ctlz.{type_suffix(int64, magnitude.lanes)}"
    return greatest(index_bits + 1 - magnitude.like(call(name, magnitude.ir.type, magnitude.ir, lift(False).ir)), 0)


def _pair(key: Value, index: Value, index_bits: Value) -> Value:
    return key << index_bits | index


def _positions(key: Expr, key_bits: int, shape: Shape, wanted: int, tasks: list[Task]) -> Expr:
    """Those that sort each row of signed keys, of which the first `wanted` count."""
    index_bits = (shape[-1] - 1).bit_length()
    dtype, is_cut = int32 if key_bits + index_bits <= 32 else int64, key_bits + index_bits > 64
    if is_cut:
        keys, dropped = _stored(key, shape, tasks), _temporary((), int64)
        magnitude = _union(keys.load().map(_magnitude), shape, tasks)
        tasks.append(Loop((), (dropped.store(magnitude.load().map(_excess_bits, number(index_bits))),)))
        key = keys.load().map(operator.rshift, dropped.load())
    pairs = _stored(key.to(dtype).map(_pair, position((1,)).to(dtype), number(index_bits, dtype)), shape, tasks)
    tasks += sort_keys(pairs.access, dtype, shape, range(shape[-1] if is_cut else wanted))
    if is_cut:
        tasks.append(sort_by_low_bits(pairs.access, shape, index_bits, keys.access, dropped.access))
    return pairs.load().map(operator.and_, number((1 << index_bits) - 1, dtype)).to(int64)


@primitive
def _digit(x: Value, *, key: Body, shift: int) -> Value:
    """All but the highest are made positive."""
    digit = key(x) >> shift
    return digit if shift + _DIGIT_BITS >= 8 * digit.dtype.size else digit & (1 << _DIGIT_BITS) - 1


def _criteria(dtype: DType, length: int) -> tuple[Sequence[Callable[..., Value]], int]:
    """The keys to sort by in turn, the least significant first, and their bits."""
    keys: list[Body] = [ordering.tied_key]
    if dtype.kind == "complex":
        keys = [bind(ordering.part_key, part=part) for part in ("imag", "real")]
    if (length - 1).bit_length() <= _MOST_INDEX_BITS:
        return keys, 8 * dtype.real.size
    shifts = range(0, 8 * ordering.key_dtype(dtype.real).size, _DIGIT_BITS)
    return [bind(_digit, key=key, shift=shift) for key in keys for shift in shifts], _DIGIT_BITS + 1


def argsort(dtype: DType, shape: Shape, values: Access, descending: bool, wanted: int, out: Access) -> list[Task]:
    tasks: list[Task] = []
    x, (criteria, bits), order = _Elements(values, dtype), _criteria(dtype, shape[-1]), None
    for criterion in criteria:
        earlier = None if order is None else _stored(order, shape, tasks)
        key = (x.at(earlier.load()) if earlier else x.load()).map(criterion, dtype=ordering.key_dtype(dtype.real))
        is_last = criterion is criteria[-1]
        order = _positions(_inverted_if(descending, key), bits, shape, wanted if is_last else shape[-1], tasks)
        order = earlier.at(order) if earlier else order
    assert order is not None
    return [*tasks, Loop((*shape[:-1], wanted), (_Elements(out, int64).store(order),))]
