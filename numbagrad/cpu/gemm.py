"""The kernels of the matrix product.

One kernel per accumulator dtype multiplies a tile. Operands reach it through packing kernels, which
it calls by address; they convert any dtype and strides to panels that it reads in order.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from numbagrad.cpu.host import processor
from numbagrad.cpu.system import call_address
from numbagrad.dtypes import DType
from numbagrad.kernels import memory
from numbagrad.kernels.control import choose, repeat, when
from numbagrad.kernels.conversion import convert
from numbagrad.kernels.maths import multiply_add
from numbagrad.kernels.primitive import Words, bind, primitive
from numbagrad.kernels.program import Pace
from numbagrad.kernels.tile import least
from numbagrad.kernels.values import Value, constant, lift, select

ROWS_LEFT, COLUMNS_LEFT, LEFT, RIGHT, OUT = range(5)  # the words of `multiply`
STRIP_ROWS = 6  # of the block of results that is held in registers
STRIPS_PACKED = 16  # at a time


class Parameters(NamedTuple):
    rows: int
    columns: int
    depth: int
    depth_block: int
    left_down: int
    left_along: int
    right_down: int
    right_along: int
    out_down: int
    pack_left: int  # a kernel's address, or 0 to read the operand where it is
    pack_right: int
    packs_whole_panels: int  # if not, only a ragged last panel of the right operand is packed


(
    _ROWS,
    _COLUMNS,
    _DEPTH,
    _DEPTH_BLOCK,
    _LEFT_DOWN,
    _LEFT_ALONG,
    _RIGHT_DOWN,
    _RIGHT_ALONG,
    _OUT_DOWN,
    _PACK_LEFT,
    _PACK_RIGHT,
    _PACKS_WHOLE_PANELS,
) = range(len(Parameters._fields))


def panel_width(dtype: DType) -> int:
    """As many columns as leave a few registers free beside STRIP_ROWS rows of sums."""
    cpu = processor()
    return max(1, cpu.vector_registers // 8 * cpu.target.vector_bytes // max(4, dtype.size))


def multiply(dtype: DType) -> Callable[..., None]:
    width, size = panel_width(dtype), dtype.size
    multiply_strip = bind(_multiply_strip, dtype=dtype, width=width)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        rows = least(words[ROWS_LEFT], parameters[_ROWS])
        columns = least(words[COLUMNS_LEFT], parameters[_COLUMNS])
        in_place = 0 if parameters[_PACKS_WHOLE_PANELS] else columns // width * width
        strips, panels = scratch, scratch + STRIPS_PACKED * STRIP_ROWS * parameters[_DEPTH_BLOCK] * size + 127 & -64
        for k in range(0, parameters[_DEPTH], parameters[_DEPTH_BLOCK]):
            depth = least(parameters[_DEPTH_BLOCK], parameters[_DEPTH] - k)
            right = words[RIGHT] + k * parameters[_RIGHT_DOWN]
            if in_place < columns:
                source = right + in_place * parameters[_RIGHT_ALONG]
                along, down = parameters[_RIGHT_ALONG], parameters[_RIGHT_DOWN]
                call_address(parameters[_PACK_RIGHT], source, along, down, columns - in_place, depth, panels)
            for i in range(0, rows, STRIP_ROWS):
                down, along = parameters[_LEFT_DOWN], parameters[_LEFT_ALONG]
                strip = words[LEFT] + i * down + k * along
                if parameters[_PACK_LEFT]:
                    packed = i % (STRIPS_PACKED * STRIP_ROWS)
                    if packed == 0:
                        count = least(rows - i, STRIPS_PACKED * STRIP_ROWS)
                        call_address(parameters[_PACK_LEFT], strip, down, along, count, depth, strips)
                    strip, down, along = strips + packed * depth * size, size, STRIP_ROWS * size
                for j in range(0, columns, width):
                    panel, step = panels + (j - in_place) * depth * size, width * size
                    if j < in_place:
                        panel, step = right + j * size, parameters[_RIGHT_DOWN]
                    out = words[OUT] + i * parameters[_OUT_DOWN] + j * size
                    multiply_strip(
                        strip, down, along, panel, step, depth, out, parameters[_OUT_DOWN], rows - i, columns - j, k > 0
                    )

    return kernel


@primitive
def _multiply_strip(
    strip: Value,
    down: Value,
    along: Value,
    panel: Value,
    step: Value,
    depth: Value,
    out: Value,
    out_down: Value,
    rows: Value,
    columns: Value,
    adds: Value,
    *,
    dtype: DType,
    width: int,
) -> None:
    """STRIP_ROWS by `width` results, summed in registers. Only `rows` by `columns` are stored."""
    offsets = [least(lift(row), rows - 1) * down for row in range(STRIP_ROWS)]  # missing rows repeat the last

    # Not unrolled: with strides known only at run time, the extra addresses would spill.
    def add_products(_: Value, strip: Value, panel: Value, *sums: Value) -> list[Value]:
        right = memory.load(panel, dtype, width)
        lefts = (memory.load(strip + offset, dtype) for offset in offsets)
        return [strip + along, panel + step, *map(_add_product, lefts, [right] * STRIP_ROWS, sums)]

    sums = repeat(depth, add_products, strip, panel, *[constant(0, dtype, width)] * STRIP_ROWS)[2:]
    count = least(columns, width)

    def put(row: int) -> None:
        address = out + row * out_down
        total = choose(adds, lambda: memory.load(address, dtype, width, count) + sums[row], lambda: sums[row])
        memory.store(address, total, count)

    for row in range(STRIP_ROWS):
        when(rows > row, lambda: put(row))  # noqa: B023 (called at once)


def _add_product(a: Value, b: Value, total: Value) -> Value:
    return multiply_add(a, b, total) if a.dtype.kind == "float" else a * b + total


def pack(source_dtype: DType, dtype: DType, width: int, pace: Pace | None) -> Callable[..., None]:
    """Copy `count` lines of `depth` elements into panels of `width` lines, each laid out depth first.

    `pace` says how lines follow each other; None means that each line's own elements are adjacent.
    """
    size = dtype.size
    copy = bind(_copy_across, source_dtype=source_dtype, dtype=dtype, width=width, pace=pace)
    block = max(2, min(8, processor().target.vector_bytes // size))
    transpose = bind(_transpose, source_dtype=source_dtype, dtype=dtype, width=width, block=block)

    def across_lines(source: int, across: int, along: int, count: int, depth: int, panels: int) -> None:
        for k in range(depth):
            for line in range(0, count, width):
                copy(
                    source + line * across + k * along, across, count - line, panels + (line * depth + k * width) * size
                )

    def along_lines(source: int, across: int, along: int, count: int, depth: int, panels: int) -> None:
        for line in range(0, count, width):
            first, panel = source + line * across, panels + line * depth * size
            for k in range(0, depth - block + 1, block):
                transpose(first + k * along, across, count - line, panel + k * width * size)
            for k in range(depth // block * block, depth):
                copy(first + k * along, across, count - line, panel + k * width * size)

    return along_lines if pace is None else across_lines


@primitive
def _copy_across(
    source: Value,
    across: Value,
    lines: Value,
    panel: Value,
    *,
    source_dtype: DType,
    dtype: DType,
    width: int,
    pace: Any,
) -> None:
    count = least(lines, width)
    if pace is Pace.UNIT:
        elements = memory.load(source, source_dtype, width, count)
    else:
        elements = memory.gather(lambda lane: source + lane * across, source_dtype, width, count)
    memory.store(panel, convert(elements, dtype=dtype))


@primitive
def _transpose(
    source: Value,
    across: Value,
    lines: Value,
    panel: Value,
    *,
    source_dtype: DType,
    dtype: DType,
    width: int,
    block: int,
) -> None:
    """`block` elements of each of `width` lines, turned in registers. Missing lines repeat the last."""
    for first in range(0, width, block):
        addresses = [source + select(lines > first + line, first + line, lines - 1) * across for line in range(block)]
        vectors = [convert(memory.load(address, source_dtype, block), dtype=dtype) for address in addresses]
        for k, vector in enumerate(_transposed(vectors)):
            memory.store(panel + (k * width + first) * dtype.size, vector.shuffle(range(min(block, width - first))))


def _transposed(vectors: list[Value]) -> list[Value]:
    """Swap off-diagonal blocks of halving size."""
    lanes = len(vectors)
    bit = lanes // 2
    while bit:
        low = [lanes + lane - bit if lane & bit else lane for lane in range(lanes)]
        high = [lanes + lane if lane & bit else lane + bit for lane in range(lanes)]
        vectors = [
            vectors[row - bit].shuffle(high, vectors[row])
            if row & bit
            else vectors[row].shuffle(low, vectors[row + bit])
            for row in range(lanes)
        ]
        bit //= 2
    return vectors
