"""Transposition in registers, and the kernel that copies a tile of a transposed operand into rows."""

from __future__ import annotations

from collections.abc import Callable

from numbagrad.base.dtypes import DType
from numbagrad.cpu.host import processor
from numbagrad.kernels import memory
from numbagrad.kernels.primitive import Words, bind, primitive
from numbagrad.kernels.tile import least
from numbagrad.kernels.values import Value

MAX_BLOCK = 8


def block_size(dtype: DType) -> int:
    return max(2, min(MAX_BLOCK, processor().target.vector_bytes // dtype.size))


def turn(dtype: DType) -> Callable[..., None]:
    """The words are the rows and the length that are left, the source, and the target, which takes whole blocks.

    The parameters are a full tile's rows and length, the source's stride along a row, and the target's between rows.
    """
    block, size = block_size(dtype), dtype.size
    turn_block = bind(_turn_block, dtype=dtype, block=block)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        rows, length = least(words[0], parameters[0]), least(words[1], parameters[1])
        source, target, along, down = words[2], words[3], parameters[2], parameters[3]
        for j in range(0, length, block):
            for i in range(0, rows, block):
                turn_block(
                    source + i * size + j * along, along, rows - i, length - j, target + i * down + j * size, down
                )

    return kernel


@primitive
def _turn_block(
    source: Value, along: Value, rows: Value, length: Value, target: Value, down: Value, *, dtype: DType, block: int
) -> None:
    columns = [memory.load(line, dtype, block, least(rows, block)) for line in lines_from(source, along, length, block)]
    for k, row in enumerate(transposed(columns)):
        memory.store(target + k * down, row)


def lines_from(first: Value, stride: Value, present: Value, count: int) -> list[Value]:
    """The addresses of `count` lines. Those that are not `present` repeat the last."""
    return [first + least(present - 1, line) * stride for line in range(count)]


def transposed(vectors: list[Value]) -> list[Value]:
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
