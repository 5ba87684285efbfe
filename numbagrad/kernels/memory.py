"""Vector loads and stores. None writes beyond its first `count` lanes, or reads a page that those are not in."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from llvmlite import ir

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.kernels.control import choose, repeat, stack_slot, when
from numbagrad.kernels.primitive import WORD
from numbagrad.kernels.values import (
    I32,
    Value,
    builder,
    call,
    constant,
    from_lanes,
    ir_type,
    lift,
    make_complex,
    select,
    target,
    type_suffix,
)

CACHE_LINE = 64
AddressOf = Callable[[Value], Value]  # of a lane


def lane_numbers(lanes: int, dtype: DType = dtypes.int64) -> Value:
    """0, 1, 2, ..., one per lane."""
    if lanes == 1:
        return constant(0, dtype)
    return Value(ir.Constant(ir_type(dtype, lanes), list(range(lanes))), dtype, lanes)


def first_lanes(count: Value, lanes: int) -> Value:
    """True in the first `count` lanes."""
    return lane_numbers(lanes, dtypes.int32) < count


def load(address: Value, dtype: DType, lanes: int = 1, count: Value | None = None, alignment: int = 0) -> Value:
    """Adjacent elements. Lanes from `count` on are zero."""
    if dtype.kind == "bool":  # any byte but 0 is true, as NumPy can hand us such
        return load(address, dtypes.uint8, lanes, count, alignment) != 0
    if dtype.kind == "complex":
        parts = load(address, dtype.real, 2 * lanes, None if count is None else 2 * count)
        return make_complex(parts.shuffle(range(0, 2 * lanes, 2)), parts.shuffle(range(1, 2 * lanes, 2)))
    pointer = _pointer(address, dtype, lanes)

    def whole() -> Value:
        return Value(builder().load(pointer, align=alignment or dtype.size), dtype, lanes)

    def part(count: Value) -> Value:
        zeros, mask = constant(0, dtype, lanes), first_lanes(count, lanes)
        if target().has_masks:
            name = f"llvm.masked.load.{type_suffix(dtype, lanes)}.p0"
            return Value(call(name, zeros.ir.type, pointer, I32(dtype.size), mask.ir, zeros.ir), dtype, lanes)
        by_lane = partial(_load_by_lane, lambda lane: address + lane * dtype.size, dtype, lanes, count)
        if not target().page_bytes:
            return by_lane()
        is_in_page = (count > 0) & (address & target().page_bytes - 1 <= target().page_bytes - lanes * dtype.size)
        return choose(is_in_page, lambda: select(mask, whole(), zeros), by_lane)

    return whole() if count is None or lanes == 1 else choose(count == lanes, whole, lambda: part(count))


def store(address: Value, value: Value, count: Value | None = None, alignment: int = 0) -> None:
    """To adjacent elements."""
    dtype, lanes = value.dtype, value.lanes
    if dtype.kind == "bool":
        return store(address, value.cast(dtypes.uint8), count, alignment)
    if dtype.kind == "complex":
        if lanes == 1:
            return store(address, from_lanes([value.real, value.imag]))
        order = [lane + part for lane in range(lanes) for part in (0, lanes)]
        return store(address, value.real.shuffle(order, value.imag), None if count is None else 2 * count)
    pointer = _pointer(address, dtype, lanes)

    def whole() -> None:
        builder().store(value.ir, pointer, align=alignment or dtype.size)

    def part(count: Value) -> None:
        if not target().has_masks:
            return _store_by_halves(address, value, count)
        name = f"llvm.masked.store.{type_suffix(dtype, lanes)}.p0"
        call(name, ir.VoidType(), value.ir, pointer, I32(dtype.size), first_lanes(count, lanes).ir)

    return whole() if count is None or lanes == 1 else when(count == lanes, whole, lambda: part(count))


def _store_by_halves(address: Value, value: Value, count: Value) -> None:
    """Fewer than all lanes, with one plain store for each bit of `count`."""
    half = 1 << (value.lanes - 1).bit_length() - 1
    low, high = (value.shuffle([min(lane, value.lanes - 1) for lane in range(k, k + half)]) for k in (0, half))

    def after_low() -> Value:
        store(address, low)
        return high

    rest = choose((count & half) != 0, after_low, lambda: low)
    if half > 1:
        _store_by_halves(address + (count & half) * value.dtype.size, rest, count)


def prefetch(address: Value, nbytes: int = 1) -> None:
    """Ask for memory that will soon be read. The address need not be valid, but one that is not mapped is slow."""
    for offset in range(0, nbytes, CACHE_LINE):
        call("llvm.prefetch.p0", ir.VoidType(), _pointer(address + offset, dtypes.uint8, 1), I32(0), I32(3), I32(1))


def gather(address_of: AddressOf, dtype: DType, lanes: int, count: Value | None = None) -> Value:
    """One element per lane, each from its own address."""

    def whole() -> Value:
        return from_lanes([load(address_of(lift(lane)), dtype) for lane in range(lanes)])

    if count is None or lanes == 1:
        return whole()
    return choose(count == lanes, whole, lambda: _load_by_lane(address_of, dtype, lanes, count))


def load_spaced(first: Value, step: Value, dtype: DType, lanes: int, count: Value) -> Value:
    """Elements that are `step` bytes apart. Every other one, as pooling takes them, is picked from whole vectors."""

    def one_by_one() -> Value:
        return gather(lambda lane: first + lane * step, dtype, lanes, count)

    def every_other() -> Value:
        return load(first, dtype, 2 * lanes, select(count > 0, 2 * count - 1, count)).shuffle(range(0, 2 * lanes, 2))

    if lanes == 1 or dtype.kind != "float" or not target().vector_bytes:
        return one_by_one()
    return choose(step != 2 * dtype.size, one_by_one, every_other)


def scatter(
    address_of: AddressOf, value: Value, count: Value, combine: Callable[[Value, Value], Value] | None = None
) -> None:
    """Store lane by lane, in order, optionally combined with what is there."""
    element_in = spill(value)

    def put(lane: Value) -> None:
        address, element = address_of(lane), element_in(lane)
        store(address, element if combine is None else combine(load(address, value.dtype), element))

    repeat(count, put)


def store_spaced(first: Value, step: Value, value: Value, count: Value) -> None:
    """To elements that are `step` bytes apart."""

    def whole() -> None:
        for lane in range(value.lanes):
            store(first + lane * step, value.lane(lane))

    when(count == value.lanes, whole, lambda: scatter(lambda lane: first + lane * step, value, count))


def spill(value: Value) -> Callable[[Value], Value]:
    """Put `value` on the stack, to pick lanes from it by a number known only at run time."""
    if value.lanes == 1:
        return lambda _: value
    slot = staging(value.dtype, value.lanes)
    store(slot, value)
    return lambda lane: load(slot + lane * value.dtype.size, value.dtype)


def _load_by_lane(address_of: AddressOf, dtype: DType, lanes: int, count: Value) -> Value:
    slot = staging(dtype, lanes)
    store(slot, constant(0, dtype, lanes))
    repeat(count, lambda lane: store(slot + lane * dtype.size, load(address_of(lane), dtype)))
    return load(slot, dtype, lanes)


def staging(dtype: DType, lanes: int) -> Value:
    """The address of stack memory for so many elements."""
    slot = stack_slot(ir.ArrayType(WORD, -(-lanes * dtype.size // 8)))
    return Value(builder().ptrtoint(slot, WORD), dtypes.int64, weak=True)


def _pointer(address: Value, dtype: DType, lanes: int) -> ir.Value:
    return builder().inttoptr(address.ir, ir_type(dtype, lanes).as_pointer(target().address_space))
