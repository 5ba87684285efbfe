"""The calling convention of GPU kernels, and the primitives by which a generated one addresses its elements.

A kernel's parameters are 64-bit words, passed by value: the Header, a divisor for each axis, a base
and strides for each operand, and a code for each check.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.cuda import intrinsics
from numbagrad.cuda.intrinsics import WARP, barrier, load_shared, shuffle, store_shared
from numbagrad.ir.program import StrideClass
from numbagrad.ir.tasks import NOWHERE, Fold, Opcode
from numbagrad.kernels import memory
from numbagrad.kernels.control import choose, repeat, when
from numbagrad.kernels.primitive import Words, primitive
from numbagrad.kernels.tile import least
from numbagrad.kernels.values import Value, builder, constant, from_lanes, lift, select

WIDEST_LOAD = 16  # bytes


class Header(NamedTuple):
    """A row is `length` groups of lanes. A map is one row."""

    fault: int  # the address of the GPU's two words for a failed check
    length: int
    inner: int = 1  # the elements along the innermost axis, whose last group may be short
    rows: int = 1
    chunk: int = 0  # if rows are cut into pieces, which then are the first kept axis: the groups in each
    team_bits: int = 0  # 2 ** this many threads share a row
    spacing_bits: int = 0  # and their numbers are 2 ** this apart


FAULT, LENGTH, INNER, ROWS, CHUNK, TEAM_BITS, SPACING_BITS = range(len(Header._fields))
DIVISOR_WORDS = 3


def divisor(extent: int) -> tuple[int, int, int]:
    """Words by which a multiplication and a shift divide any number below 2**63: a GPU has no integer division."""
    shift = (max(extent, 1) - 1).bit_length()
    return extent, ((1 << shift) - extent << 64) // max(extent, 1) + 1 & (1 << 64) - 1, shift


@primitive
def quotient(words: Words, number: Any, *, at: int) -> Any:
    unsigned = number.cast(dtypes.uint64)
    total = intrinsics.high_product(unsigned, words[at + 1]) + unsigned
    return total.like(builder().lshr(total.ir, words[at + 2].ir)).cast(dtypes.int64)


@primitive
def onward(index: Any, step: Any) -> Any:
    """`index + step`, for a loop that mostly runs once. If NVVM saw that, it would divide to count iterations."""
    return index + step + (index >> 62)


class GpuOperand(NamedTuple):
    at: int  # where its base is among the words
    rank: int
    dtype: DType
    stride_class: StrideClass
    lanes: int

    def locate(self, words: Words, rest: Sequence[Value]) -> tuple[Value, Value, Sequence[Value]]:
        """Its word at the indices that `rest` starts with, the step to the next lane's, and the rest of `rest`."""
        strides = [words[self.at + 1 + axis] for axis in range(self.rank)]
        if self.lanes > 1 and self.stride_class is not StrideClass.STRIDED:
            strides[-1] = lift(self.dtype.size if self.stride_class is StrideClass.UNIT else 0)
        first = sum((index * stride for index, stride in zip(rest, strides, strict=False)), words[self.at])
        return first, strides[-1], rest[self.rank :]

    def is_whole(self, address: Value, count: Value) -> Value:
        """Whether all lanes can be moved by vector instructions, which fault unless aligned."""
        return (count == self.lanes) & (address & self.alignment - 1 == 0)

    @property
    def alignment(self) -> int:
        return min(WIDEST_LOAD, self.lanes * self.dtype.size)


@primitive
def word(words: Words, count: Value, *indices: Value, operand: GpuOperand) -> Value:
    first, step, _ = operand.locate(words, indices)
    lanes = 1 if operand.stride_class is StrideClass.BROADCAST else operand.lanes
    values = memory.lane_numbers(lanes) * step + first
    return (values.cast(dtypes.uint32) if operand.dtype.size == 4 else values).view(operand.dtype)


@primitive
def load(words: Words, count: Value, *rest: Value, operand: GpuOperand) -> Value:
    """Lanes from `count` on repeat the first."""
    first, step, displacement = operand.locate(words, rest)
    is_scattered = any(each.lanes > 1 for each in displacement)

    def address(lane: int) -> Value:
        return sum((each.lane(lane) for each in displacement), first + lane * step)

    def by_lane() -> Value:
        addresses = [select(count > lane, address(lane), address(0)) for lane in range(operand.lanes)]
        return from_lanes([memory.load(each, operand.dtype) for each in addresses])

    if operand.lanes == 1 or (operand.stride_class is StrideClass.BROADCAST and not is_scattered):
        return memory.load(address(0), operand.dtype)
    if is_scattered or operand.stride_class is not StrideClass.UNIT:
        return by_lane()
    start = address(0)
    return choose(
        operand.is_whole(start, count),
        lambda: memory.load(start, operand.dtype, operand.lanes, alignment=operand.alignment),
        by_lane,
    )


@primitive
def store(words: Words, count: Value, *rest: Value, operand: GpuOperand, opcode: Opcode) -> None:
    """Several lanes are adjacent. Only with a displacement can two threads store to one element."""
    first, step, (value, *displacement) = operand.locate(words, rest)
    address = sum(displacement, first)
    if displacement:
        put = {Opcode.ACCUMULATE: intrinsics.atomic_add, Opcode.MAXIMIZE: intrinsics.atomic_max}.get(
            opcode, memory.store
        )
        return when((count > 0) & (displacement[0] != NOWHERE), lambda: put(address, value))
    if opcode is Opcode.ACCUMULATE:
        value = load(words, count, *rest[: operand.rank], operand=operand) + value

    def by_lane() -> None:
        for lane in range(operand.lanes):
            when(count > lane, lambda: memory.store(address + lane * step, value.lane(lane)))  # noqa: B023 (called at once)

    if operand.lanes == 1:
        return by_lane()
    whole = value.spread(operand.lanes)
    when(operand.is_whole(address, count), lambda: memory.store(address, whole, alignment=operand.alignment), by_lane)


@primitive
def checked(words: Words, count: Value, value: Value, condition: Value, *, code_at: int) -> Value:
    """`value`, or 0 where `condition` fails. The first thread to fail leaves a report for the host."""

    def report() -> None:
        earlier = intrinsics.compare_and_swap(words[FAULT], constant(0, dtypes.int64), words[code_at])
        when(earlier != 0, lambda: None, lambda: memory.store(words[FAULT] + 8, value.cast(dtypes.int64)))

    when(condition | (count == 0), lambda: None, report)
    return select(condition, value, 0)


@primitive
def has_failed(words: Words) -> Any:
    return Value((memory.load(words[FAULT], dtypes.int64) != 0).ir, dtypes.bool_, weak=True)


@primitive
def identity(*, fold: Fold, dtype: DType, lanes: int) -> Value:
    return constant(fold.identity(dtype), dtype, lanes)


@primitive
def include(total: Value, value: Value, count: Value, *, fold: Fold) -> Value:
    """`total` combined with the first `count` lanes of `value`, lane by lane."""
    neutral = identity(fold=fold, dtype=total.dtype, lanes=total.lanes)
    lanes = [select(count > k, value.lane(k), neutral.lane(k)) for k in range(total.lanes)]
    return fold.combine(total, from_lanes(lanes))


@primitive
def fold_team(words: Words, total: Value, *, fold: Fold) -> Value:
    """Combine the totals of the threads that share a row: within a warp by shuffles, then through shared memory."""
    while total.lanes > 1:
        half = total.lanes // 2
        total = fold.combine(total.shuffle(range(half)), total.shuffle(range(half, 2 * half)))
    thread, low = intrinsics.thread_index(), words[SPACING_BITS]
    high, warp_bits = low + words[TEAM_BITS], WARP.bit_length() - 1

    def with_partner(number: Value, own: Value) -> list[Value]:
        distance = 1 << low + number
        other, is_first = shuffle(own, thread ^ distance), thread & distance == 0
        return [fold.combine(select(is_first, own, other), select(is_first, other, own))]  # the same in both

    (of_warp,) = repeat(least(high, warp_bits) - low, with_partner, total)

    def across_warps() -> Value:
        bits = select(low > warp_bits, low, warp_bits)
        first = thread & -(1 << high) | thread & (1 << bits) - 1
        store_shared(thread, of_warp)
        barrier()
        (result,) = repeat(
            (1 << high - bits) - 1,
            lambda k, so_far: [fold.combine(so_far, load_shared(first + (k + 1 << bits), dtype=total.dtype))],
            load_shared(first, dtype=total.dtype),
        )
        barrier()
        return result

    return choose((high > warp_bits) & (high > low), across_warps, lambda: of_warp)
