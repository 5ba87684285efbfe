"""Transposition in registers, and maps whose transposed operands are copied, tile by tile, into rows in scratch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.cpu import loader
from numbagrad.cpu.grid import SCRATCH, KernelCall, remaining, tile_starts
from numbagrad.cpu.host import processor
from numbagrad.ir.axes import Axis
from numbagrad.ir.program import LinearCode
from numbagrad.ir.tasks import Access, Opcode
from numbagrad.kernels import memory
from numbagrad.kernels.primitive import Words, bind, primitive
from numbagrad.kernels.tile import SCRATCH_BYTES, Sizes, least
from numbagrad.kernels.values import Value

_MAX_BLOCK = 8
_TILE = Sizes(rows=64, length=256)
_UNSIGNED = {dtype.size: dtype for dtype in (dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64)}


class StagedMap(NamedTuple):
    """A map that reads its transposed operands from scratch, where `copies` put each tile of them first."""

    copies: list[KernelCall]
    code: LinearCode
    kept: Axis
    along: Axis
    sizes: Sizes


def staged(code: LinearCode, name: str, outer: Sequence[Axis], kept: Axis, along: Axis) -> StagedMap:
    sizes = Sizes(min(_TILE.rows, kept.extent), min(_TILE.length, along.extent))
    in_scratch = _scratch_tiles(code, kept, along)

    def copy(k: int) -> KernelCall:
        operand, (_, offset, (down, size)) = code.operands[k], in_scratch[k]
        kernel = loader.kernel(_tile_copy, (_UNSIGNED[size],), name, [operand.dtype], "turning")
        source = tile_starts(operand.access, k, outer, kept, along, sizes)
        words = (*remaining(kept, along, sizes), source, Access(SCRATCH, offset))
        return KernelCall(kernel, words, (sizes.rows, sizes.length, along.strides[k], down))

    def redirected(axis: Axis, side: int) -> Axis:
        strides = [in_scratch[k].strides[side] if k in in_scratch else own for k, own in enumerate(axis.strides)]
        return Axis(axis.extent, tuple(strides))

    operands = [each.with_access(in_scratch[k]) if k in in_scratch else each for k, each in enumerate(code.operands)]
    copies = [copy(k) for k in in_scratch]
    return StagedMap(copies, code._replace(operands=operands), redirected(kept, 0), redirected(along, 1), sizes)


def _scratch_tiles(code: LinearCode, kept: Axis, along: Axis) -> dict[int, Access]:
    """Where each transposed operand's tile goes, by the operand's number, for as many as scratch memory holds."""
    tiles, offset = {}, 0
    for k, operand in enumerate(code.operands):
        size, is_plain_load = operand.dtype.size, operand.opcode is Opcode.LOAD and not operand.arguments
        if is_plain_load and size in _UNSIGNED and kept.strides[k] == size and along.strides[k]:
            down = _TILE.length * size + memory.CACHE_LINE  # so that rows fall into different sets of the cache
            if offset + _TILE.rows * down > SCRATCH_BYTES:
                break
            tiles[k] = Access(SCRATCH, offset, (down, size))
            offset += _TILE.rows * down
    return tiles


def block_size(dtype: DType) -> int:
    return max(2, min(_MAX_BLOCK, processor().target.vector_bytes // dtype.size))


def _tile_copy(dtype: DType) -> Callable[..., None]:
    """The words are the rows and the length that are left, the source, and the copy, which takes whole blocks.

    The parameters are a full tile's rows and length, the source's stride along a row, and the copy's between rows.
    """
    block, size = block_size(dtype), dtype.size
    transpose_block = bind(_transpose_block, dtype=dtype, block=block)

    def kernel(words: Words, parameters: Words, scratch: int, fault: Words) -> None:
        rows, length = least(words[0], parameters[0]), least(words[1], parameters[1])
        source, destination, along, down = words[2], words[3], parameters[2], parameters[3]
        for j in range(0, length, block):
            for i in range(0, rows, block):
                transpose_block(
                    source + i * size + j * along, along, rows - i, length - j, destination + i * down + j * size, down
                )

    return kernel


@primitive
def _transpose_block(
    source: Value,
    along: Value,
    rows: Value,
    length: Value,
    destination: Value,
    down: Value,
    *,
    dtype: DType,
    block: int,
) -> None:
    addresses = line_addresses(source, along, length, range(block))
    columns = [memory.load(line, dtype, block, least(rows, block)) for line in addresses]
    for k, row in enumerate(transposed(columns)):
        memory.store(destination + k * down, row)


def line_addresses(first: Value, stride: Value, count: Value, lines: range) -> list[Value]:
    """There are `count` lines. Those of `lines` that lie beyond them repeat the last."""
    return [first + least(count - 1, line) * stride for line in lines]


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
