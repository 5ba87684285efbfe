"""Kernels for thin products, in which one operand has only a few lines, as a vector has one.

The other, long operand is used too seldom to repay packing. It is read once, where it lies, in the order of memory.
They compute `out[few, long]`, the sum of `a[few, k] * b[k, long]`, for a tile of `long`.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from numbagrad.base.dtypes import DType
from numbagrad.cpu import transpose
from numbagrad.cpu.gemm import add_or_store, vector_lanes
from numbagrad.kernels import memory
from numbagrad.kernels.control import choose, repeat, when
from numbagrad.kernels.maths.elementary import multiply_add
from numbagrad.kernels.primitive import Words, bind, primitive
from numbagrad.kernels.tile import least
from numbagrad.kernels.values import Value, constant

_LONG_LEFT, _A, _B, _OUT = range(4)  # the words
MOST_TOGETHER = 3  # of the few lines, whose sums are held in registers


class ThinParameters(NamedTuple):
    tile: int
    few: int
    depth: int
    depth_block: int
    ahead: int  # the bytes by which prefetching leads in `b`
    a_down: int
    a_along: int
    b_down: int
    b_along: int
    out_down: int
    out_along: int


_TILE, _FEW, _DEPTH, _DEPTH_BLOCK, _AHEAD, _A_DOWN, _A_ALONG, _B_DOWN, _B_ALONG, _OUT_DOWN, _OUT_ALONG = range(11)


def block_width(dtype: DType, together: int, by_dots: bool) -> int:
    """How far a block of sums reaches along the long axis."""
    lanes = vector_lanes(dtype)
    return min(4, lanes) if by_dots else lanes * (4 if together < MOST_TOGETHER else 2)


def multiply(dtype: DType, together: int, by_dots: bool) -> Callable[..., None]:
    """`by_dots`, the lanes run along the depth of both operands; otherwise along the rows of `b` and `out`."""
    width = block_width(dtype, together, by_dots)
    block = bind(_dots if by_dots else _sum_of_rows, dtype=dtype, together=together, width=width)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        length, k = least(words[_LONG_LEFT], parameters[_TILE]), 0
        while k < parameters[_DEPTH]:
            depth, j = least(parameters[_DEPTH_BLOCK], parameters[_DEPTH] - k), 0
            while j < length:
                b, i = words[_B] + k * parameters[_B_DOWN] + j * parameters[_B_ALONG], 0
                while i < parameters[_FEW]:
                    a = words[_A] + i * parameters[_A_DOWN] + k * parameters[_A_ALONG]
                    out = words[_OUT] + i * parameters[_OUT_DOWN] + j * parameters[_OUT_ALONG]
                    block(parameters, a, b, out, parameters[_FEW] - i, least(length - j, width), depth, k > 0)
                    i += together
                j += width
            k += depth

    return kernel


@primitive
def _dots(
    parameters: Words,
    a: Value,
    b: Value,
    out: Value,
    rows: Value,
    columns: Value,
    depth: Value,
    adds: Value,
    *,
    dtype: DType,
    together: int,
    width: int,
) -> None:
    lanes, out_along = vector_lanes(dtype), parameters.fixed(_OUT_ALONG)
    a_lines = transpose.line_addresses(a, parameters.fixed(_A_DOWN), rows, range(together))
    b_lines = transpose.line_addresses(b, parameters.fixed(_B_ALONG), columns, range(width))

    def add_products(index: Value, *sums: Value, count: Value | None = None) -> list[Value]:
        offset = index * (lanes * dtype.size)
        lefts, rights = ([memory.load(x + offset, dtype, lanes, count) for x in side] for side in (a_lines, b_lines))
        for line in b_lines:
            memory.prefetch(line + offset + parameters.fixed(_AHEAD))
        return [multiply_add(lefts[n // width], rights[n % width], total) for n, total in enumerate(sums)]

    whole, rest = depth >> lanes.bit_length() - 1, depth & lanes - 1
    sums = repeat(whole, add_products, *[constant(0, dtype, lanes)] * (together * width))
    sums = repeat(least(rest, 1), lambda _, *sums: add_products(whole, *sums, count=rest), *sums)

    def put(row: int) -> None:
        first, totals = out + row * parameters.fixed(_OUT_DOWN), _lane_sums(sums[row * width : (row + 1) * width])
        so_far = choose(
            ~adds, lambda: totals, lambda: memory.load_spaced(first, out_along, dtype, width, columns) + totals
        )
        memory.store_spaced(first, out_along, so_far, columns)

    for row in range(together):
        when(rows > row, partial(put, row))


def _lane_sums(vectors: list[Value]) -> Value:
    """A lane for each vector, with the sum of its lanes."""
    while (lanes := vectors[0].lanes) > len(vectors):
        vectors = [x.shuffle(range(lanes // 2)) + x.shuffle(range(lanes // 2, lanes)) for x in vectors]
    first, *others = transpose.transposed(vectors)
    return sum(others, first)


@primitive
def _sum_of_rows(
    parameters: Words,
    a: Value,
    b: Value,
    out: Value,
    rows: Value,
    columns: Value,
    depth: Value,
    adds: Value,
    *,
    dtype: DType,
    together: int,
    width: int,
) -> None:
    a_lines = transpose.line_addresses(a, parameters.fixed(_A_DOWN), rows, range(together))

    def add_products(k: Value, *sums: Value) -> list[Value]:
        row = b + k * parameters.fixed(_B_DOWN)
        memory.prefetch(row + parameters.fixed(_AHEAD), width * dtype.size)
        right = memory.load(row, dtype, width, columns)
        lefts = (memory.load(line + k * parameters.fixed(_A_ALONG), dtype) for line in a_lines)
        return list(map(multiply_add, lefts, [right] * together, sums))

    sums = repeat(depth, add_products, *[constant(0, dtype, width)] * together)
    add_or_store(sums, out, parameters.fixed(_OUT_DOWN), rows, columns, adds)
