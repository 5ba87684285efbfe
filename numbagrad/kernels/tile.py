"""The calling convention of kernels, and the primitives by which a generated one addresses its tile.

Every kernel is `kernel(words, parameters, scratch, fault)` and handles one tile per call. `words`
change from tile to tile; `parameters` stay the same for a whole launch. A kernel that rejects a
value writes its check's number plus one, and the value, to `fault`.

A generated kernel's tile is `rows` by `length`, indexed by `i` and `j`, and folds run along `j`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from llvmlite import ir

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.ir.program import StrideClass
from numbagrad.kernels import memory
from numbagrad.kernels.control import choose, repeat, when
from numbagrad.kernels.primitive import Words, primitive
from numbagrad.kernels.values import Value, builder, constant, lift, select

SCRATCH_BYTES = 4 << 20  # what each thread may use while it runs a tile
PIECE_BYTES = 4 << 20  # what follows that, for the temporaries of a `Tiled`
THREAD_BYTES = SCRATCH_BYTES + PIECE_BYTES + 64  # with room to align them
_BYTES_AHEAD, _ROWS_AHEAD = 512, 6  # by which prefetching leads
_STREAMED = 2048  # elements of a tile
# Words: how many rows, elements and partial results are left from this tile on; then the operands.
ROWS, LENGTH, PARTS, FIRST_OPERAND = range(4)


class Sizes(NamedTuple):
    """The first parameters. Each operand's strides along `i` and along `j` follow them."""

    rows: int
    length: int
    parts: int = 0  # partial results of earlier launches to fold in
    block: int = 1  # elements summed apart before they join the total, which bounds rounding error
    unfinished: int = 0  # whether to store the folds as partial results and stop


BLOCK, UNFINISHED = map(Sizes._fields.index, ("block", "unfinished"))


def parameters_of(sizes: Sizes, strides: Sequence[tuple[int, int]]) -> tuple[int, ...]:
    return (*sizes, *(stride for pair in strides for stride in pair))


class TileOperand(NamedTuple):
    """What is known of an operand at compile time."""

    index: int  # type: ignore[assignment]
    dtype: DType
    stride_class: StrideClass
    lanes: int  # 1 where the kernel handles a single element
    across_rows: bool

    def locate(self, words: Words, parameters: Words, i: Value, j: Value) -> tuple[Value, Value]:
        """Its word at (i, j), and the step from there to the next lane's."""
        down, along = (parameters.fixed(len(Sizes._fields) + 2 * self.index + k) for k in (0, 1))
        if self.lanes > 1 and self.stride_class is not StrideClass.STRIDED:
            known = constant(self.dtype.size if self.stride_class is StrideClass.UNIT else 0, dtypes.int64)
            down, along = (known, along) if self.across_rows else (down, known)
        return words.fixed(FIRST_OPERAND + self.index) + i * down + j * along, down if self.across_rows else along


@primitive
def extent(words: Words, parameters: Words, *, of: int) -> Any:
    """The tile's rows, length or parts: those of a full tile, unless fewer are left."""
    return least(words.fixed(of), parameters.fixed(of))


@primitive
def least(a: Any, b: Any) -> Any:
    return select(a < b, a, b)


@primitive
def greatest(a: Any, b: Any) -> Any:
    return select(a > b, a, b)


@primitive
def word(words: Words, parameters: Words, i: Value, j: Value, count: Value, *, operand: TileOperand) -> Value:
    if operand.stride_class is StrideClass.SCALAR:  # so that what is computed from it can leave all loops
        return Value(words.fixed(FIRST_OPERAND + operand.index).ir, dtypes.int64).view(operand.dtype)
    first, step = operand.locate(words, parameters, i, j)
    lanes = 1 if operand.stride_class is StrideClass.BROADCAST else operand.lanes
    return (memory.lane_numbers(lanes) * step + first).view(operand.dtype)


@primitive
def load(
    words: Words, parameters: Words, i: Value, j: Value, count: Value, *displacement: Value, operand: TileOperand
) -> Value:
    first, step = operand.locate(words, parameters, i, j)
    if displacement and displacement[0].lanes > 1:
        of_lane = memory.spill(displacement[0])
        return memory.gather(lambda lane: first + lane * step + of_lane(lane), operand.dtype, operand.lanes, count)
    first = sum(displacement, first)
    if operand.stride_class is StrideClass.STRIDED:
        return memory.load_spaced(first, step, operand.dtype, operand.lanes, count)
    if operand.stride_class is StrideClass.BROADCAST or operand.lanes == 1:
        return memory.load(first, operand.dtype)
    if not (operand.across_rows or displacement):  # the processor's own prefetching stops at each page
        memory.prefetch(first + _lead(parameters, operand), operand.lanes * operand.dtype.size)
    return memory.load(first, operand.dtype, operand.lanes, count)


def _lead(parameters: Words, operand: TileOperand) -> Value:
    """0 for a small operand: its end may be near a page that is not mapped, where each prefetch is slow."""
    rows, length, down = map(parameters.fixed, (ROWS, LENGTH, len(Sizes._fields) + 2 * operand.index))
    return select(select(down == 0, length, rows * length) >= _STREAMED, _BYTES_AHEAD, 0)


@primitive
def prefetch_row(
    words: Words, parameters: Words, i: Value, rows: Value, length: Value, *, operand: TileOperand, by: TileOperand
) -> None:
    """The start of a later row of an `operand` that is gathered `by` one displacement for each row."""
    later, zero = least(i + _ROWS_AHEAD, rows - 1), lift(0)
    first = operand.locate(words, parameters, later, zero)[0] + load(words, parameters, later, zero, zero, operand=by)
    lines = (least(length * operand.dtype.size, 2 * _BYTES_AHEAD) + 2 * memory.CACHE_LINE - 2) >> 6
    repeat(lines, lambda line: memory.prefetch(first + line * memory.CACHE_LINE))


@primitive
def store(
    words: Words,
    parameters: Words,
    i: Value,
    j: Value,
    count: Value,
    value: Value,
    *displacement: Value,
    operand: TileOperand,
    combine: Callable[[Value, Value], Value] | None = None,
) -> None:
    """`combine` takes what is there and `value`, and gives what is stored instead."""
    assert value.dtype is operand.dtype, f"{value.dtype} stored as {operand.dtype}"
    first, step = operand.locate(words, parameters, i, j)
    if operand.lanes > 1 and operand.stride_class is StrideClass.STRIDED and not (displacement or combine):
        return memory.store_spaced(first, step, value.spread(operand.lanes), count)
    if operand.lanes > 1 and (operand.stride_class is not StrideClass.UNIT or any(d.lanes > 1 for d in displacement)):
        shifts = [memory.spill(d) for d in displacement]
        memory.scatter(lambda lane: sum((shift(lane) for shift in shifts), first + lane * step), value, count, combine)
        return
    first, active = sum(displacement, first), count if operand.lanes > 1 else None
    if combine:
        value = combine(memory.load(first, operand.dtype, operand.lanes, active), value)
    memory.store(first, value.spread(operand.lanes), active)


@primitive
def keep(scratch: Value, length: Value, j: Value, value: Value, *, saved_before: int, lanes: int, per_j: int) -> None:
    """Save, in scratch memory, a value that a later pass needs. `per_j` is the scratch that one `j` takes."""
    memory.store(_scratch_address(scratch, length, j, saved_before, lanes, per_j, value.dtype), value.spread(lanes))


@primitive
def recall(
    scratch: Value, length: Value, j: Value, *, saved_before: int, lanes: int, per_j: int, dtype: DType
) -> Value:
    return memory.load(_scratch_address(scratch, length, j, saved_before, lanes, per_j, dtype), dtype, lanes)


def _scratch_address(
    scratch: Value, length: Value, j: Value, saved_before: int, lanes: int, per_j: int, dtype: DType
) -> Value:
    """`saved_before` is the bytes per element of all the values kept before this one."""
    return scratch + (((length + lanes - 1) & -lanes) * saved_before + j * dtype.size) * per_j


@primitive
def constant_lanes(*, value: Any, dtype: DType, lanes: int) -> Value:
    return constant(value, dtype, lanes)


@primitive
def padded(value: Value, count: Value, filler: Value) -> Value:
    """`value` in the first `count` lanes and `filler` in the others."""
    whole = value.spread(filler.lanes)
    return choose(
        count == filler.lanes, lambda: whole, lambda: select(memory.first_lanes(count, filler.lanes), whole, filler)
    )


@primitive
def low_half(value: Value) -> Value:
    return value.shuffle(range(value.lanes // 2))


@primitive
def high_half(value: Value) -> Value:
    return value.shuffle(range(value.lanes // 2, value.lanes))


@primitive
def rejects(fault: Words, count: Value, value: Value, condition: Value, *, check: int) -> Any:
    """Whether `condition` fails in one of the first `count` lanes. If so, report that lane's value."""
    failing = ~condition & memory.first_lanes(count, condition.lanes)
    bits = builder().bitcast(failing.ir, ir.IntType(failing.lanes))
    passes = Value(builder().icmp_unsigned("==", bits, bits.type(0)), dtypes.bool_, weak=True)

    def report() -> None:
        fails_in, value_in = memory.spill(failing), memory.spill(value)

        def keep_first(steps_back: Value, found: Value) -> list[Value]:
            lane = failing.lanes - 1 - steps_back
            return [select(fails_in(lane), value_in(lane), found)]

        fault[1] = repeat(failing.lanes, keep_first, value.lane(0))[0].cast(dtypes.int64)
        fault[0] = check + 1

    when(passes, lambda: None, report)
    return ~passes
