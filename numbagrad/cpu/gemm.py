"""The kernel of the matrix product.

There is one per accumulator dtype, and it multiplies a tile. Operands reach it through packing kernels,
which it calls by address.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from numbagrad.base.dtypes import DType
from numbagrad.cpu.host import processor
from numbagrad.cpu.system import call_address
from numbagrad.kernels import memory
from numbagrad.kernels.control import choose, repeat, when
from numbagrad.kernels.maths.elementary import add_product
from numbagrad.kernels.primitive import Words, bind, primitive, skip
from numbagrad.kernels.tile import least
from numbagrad.kernels.values import Value, constant, lift

ROWS_LEFT, COLUMNS_LEFT, FIRST_COLUMN, LEFT, RIGHT, OUT = range(6)  # the words of `multiply`
STRIP_ROWS = 6  # of the block of results that is held in registers
STRIPS_PACKED = 16  # at a time


class GemmParameters(NamedTuple):
    """The geometry of the right operand follows these."""

    rows: int
    columns: int
    depth: int
    depth_block: int
    out_down: int
    pack_left: int  # a kernel's address, or 0 to read the operand where it is
    pack_right: int  # or 0 if the operand is packed already
    right_down: int  # 0 if all panels are packed; otherwise only a ragged last one is
    right_across: int  # from panel to panel, per column
    right_ahead: int  # the bytes by which prefetching leads
    left_across: int  # from strip to strip, per row
    left_down: int
    left_along: int


_GEOMETRY = len(GemmParameters._fields)
_ROWS, _COLUMNS, _DEPTH, _DEPTH_BLOCK, _OUT_DOWN, _PACK_LEFT, _PACK_RIGHT = range(7)
_RIGHT_DOWN, _RIGHT_ACROSS, _RIGHT_AHEAD, _LEFT_ACROSS, _DOWN, _ALONG = range(7, _GEOMETRY)


def vector_lanes(dtype: DType) -> int:
    return max(1, processor().target.vector_bytes // max(4, dtype.size))


def panel_width(dtype: DType) -> int:
    """As many columns as leave a few registers free beside STRIP_ROWS rows of sums."""
    return processor().vector_registers // 8 * vector_lanes(dtype)


def multiply(dtype: DType) -> Callable[..., None]:
    width, lanes, size = panel_width(dtype), vector_lanes(dtype), dtype.size
    blocks = (STRIP_ROWS, width), (STRIP_ROWS // 2, width), (STRIP_ROWS, lanes)
    whole, low, narrow = (bind(_multiply_strip, dtype=dtype, height=rows, width=columns) for rows, columns in blocks)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        rows = least(words[ROWS_LEFT], parameters[_ROWS])
        columns, first = least(words[COLUMNS_LEFT], parameters[_COLUMNS]), words[FIRST_COLUMN]
        in_place, out_down = columns // width * width if parameters[_RIGHT_DOWN] else 0, parameters[_OUT_DOWN]
        if parameters[_PACK_RIGHT] == 0:
            in_place = columns
        strips, panels = scratch, scratch + STRIPS_PACKED * STRIP_ROWS * parameters[_DEPTH_BLOCK] * size + 127 & -64
        for k in range(0, parameters[_DEPTH], parameters[_DEPTH_BLOCK]):
            depth = least(parameters[_DEPTH_BLOCK], parameters[_DEPTH] - k)
            if in_place < columns:
                pack, geometry = parameters[_PACK_RIGHT], skip(parameters, _GEOMETRY)
                call_address(pack, words[RIGHT], geometry, first + in_place, columns - in_place, k, depth, panels)
            for i in range(0, rows, STRIP_ROWS):
                down, along = parameters[_DOWN], parameters[_ALONG]
                strip = words[LEFT] + i * parameters[_LEFT_ACROSS] + k * along
                if parameters[_PACK_LEFT]:
                    packed = i % (STRIPS_PACKED * STRIP_ROWS)
                    if packed == 0:
                        pack, count = parameters[_PACK_LEFT], least(rows - i, STRIPS_PACKED * STRIP_ROWS)
                        call_address(pack, words[LEFT], skip(parameters, _DOWN), i, count, k, depth, strips)
                    strip, down, along = strips + packed * depth * size, size, STRIP_ROWS * size
                j = 0
                while j < columns:
                    panel, step = panels + ((j - j % width - in_place) * depth + j % width) * size, width * size
                    if j < in_place:
                        step = parameters[_RIGHT_DOWN]
                        panel = words[RIGHT] + k * step + (first + j - j % width) * parameters[_RIGHT_ACROSS]
                        panel += j % width * size
                    out = words[OUT] + i * out_down + j * size
                    ahead, height, rest = parameters[_RIGHT_AHEAD], rows - i, columns - j
                    if rest <= width // 2:
                        narrow(strip, down, along, panel, step, ahead, depth, out, out_down, height, rest, k > 0)
                        j += lanes - width
                    elif height <= STRIP_ROWS // 2:
                        low(strip, down, along, panel, step, ahead, depth, out, out_down, height, rest, k > 0)
                    else:
                        whole(strip, down, along, panel, step, ahead, depth, out, out_down, height, rest, k > 0)
                    j += width

    return kernel


@primitive
def _multiply_strip(
    strip: Value,
    down: Value,
    along: Value,
    panel: Value,
    step: Value,
    ahead: Value,
    depth: Value,
    out: Value,
    out_down: Value,
    rows: Value,
    columns: Value,
    adds: Value,
    *,
    dtype: DType,
    height: int,
    width: int,
) -> None:
    """`height` by `width` results, summed in registers. Only `rows` by `columns` are stored."""
    lines = [least(lift(row), rows - 1) for row in range(height)]  # missing rows repeat the last
    offsets = [line * down for line in lines]

    count = least(columns, width)
    for line in lines:
        memory.prefetch(out + line * out_down + (count - 1) * dtype.size)

    # Not unrolled: with strides known only at run time, the extra addresses would spill.
    def add_products(_: Value, strip: Value, panel: Value, *sums: Value) -> list[Value]:
        memory.prefetch(panel + ahead, width * dtype.size)
        right = memory.load(panel, dtype, width)
        lefts = (memory.load(strip + offset, dtype) for offset in offsets)
        return [strip + along, panel + step, *map(add_product, lefts, [right] * height, sums)]

    sums = repeat(depth, add_products, strip, panel, *[constant(0, dtype, width)] * height)[2:]
    add_or_store(sums, out, out_down, rows, count, adds)


def add_or_store(sums: Sequence[Value], out: Value, out_down: Value, rows: Value, columns: Value, adds: Value) -> None:
    """The first `rows` by `columns` of `sums`, which has a vector for each row."""

    dtype, width = sums[0].dtype, sums[0].lanes

    def put(address: Value, total: Value, count: Value | None) -> None:
        so_far = choose(adds, lambda: memory.load(address, dtype, width, count) + total, lambda: total)
        memory.store(address, so_far, count)

    def whole() -> None:
        for row, total in enumerate(sums):
            put(out + row * out_down, total, None)

    def ragged() -> None:  # in a loop, as partial loads and stores are slow to compile
        staging, size = memory.staging(dtype, len(sums) * width), width * dtype.size
        for row, total in enumerate(sums):
            memory.store(staging + row * size, total)
        repeat(
            least(rows, len(sums)),
            lambda row: put(out + row * out_down, memory.load(staging + row * size, dtype, width), columns),
        )

    when((rows >= len(sums)) & (columns == width), whole, ragged)
