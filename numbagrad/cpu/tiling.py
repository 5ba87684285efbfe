"""Plans a Loop: picks the two axes of a tile and its size, and leaves the other axes to the grid.

Where a row is cut, and so the order of every sum, depends on sizes and strides alone, never on the
number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.cpu import loader, template, transpose
from numbagrad.cpu.grid import SCRATCH, Call, Launch
from numbagrad.cpu.host import processor
from numbagrad.cpu.template import MAX_LANES
from numbagrad.ir.axes import Axis, axes_of, scaled, stride_classes, take_innermost
from numbagrad.ir.program import STORES, Linear, Program, StrideClass, linearize, pass_count, split_first_pass
from numbagrad.ir.tasks import Access, Body, Buffer, Expr, Loop, Opcode
from numbagrad.kernels.tile import SCRATCH_BYTES, Sizes, parameters_of

_TILE = 16384  # elements of a simple kernel; a costly one takes fewer
_SIMPLE = 0.3  # nanoseconds per element
_ROWS_TOGETHER = 16  # that a column fold reads side by side: about what the prefetcher can follow
_TRANSPOSED_TILE = (64, 256)
_CACHE_LINE = 64
_BITS = {dtype.size: dtype for dtype in (dtypes.uint8, dtypes.uint16, dtypes.uint32, dtypes.uint64)}
_FAN_IN = 16  # partial results that one launch folds in sequence
_LONGEST_ROW = 1 << 17  # for several passes; a longer one is better shared between threads


class _Partial(NamedTuple):
    """An operand that holds partial results, and its strides along a tile's rows and its parts."""

    access: Access = Access(None)
    strides: tuple[int, int] = (0, 0)


def launches(loop: Loop, name: str) -> list[Launch]:
    if any(size == 0 for axis, size in enumerate(loop.shape) if axis not in loop.reduced):
        return []
    linear = linearize(loop.stores)
    if all(step.opcode not in (Opcode.FOLD, Opcode.STORE_ROW) for step in linear.steps):
        return [] if 0 in loop.shape else [_map(linear, name, axes_of(linear, loop.shape, ()))]
    outer = axes_of(linear, loop.shape, loop.reduced)
    across = bool(outer) and not outer[-1].is_reduced
    kept, along = take_innermost(outer, linear, is_reduced=False), take_innermost(outer, linear, is_reduced=True)
    if pass_count(linear.steps) > 1:
        per_element = sum(step.dtype.size for step in linear.steps if step.opcode is Opcode.APPLY)
        scratch = per_element * (along.extent + MAX_LANES) * (MAX_LANES if across else 1)
        if any(axis.is_reduced for axis in outer) or along.extent > _LONGEST_ROW or scratch > SCRATCH_BYTES:
            return [launch for part in split_first_pass(loop) for launch in launches(part, name)]
    return _fold(Tiles.of(linear, name, kept, along, across), outer)


def element_cost(linear: Linear) -> float:
    """A guess, in nanoseconds, that decides when threads pay and how often to look for Ctrl-C."""
    return sum(0.05 + 0.1 * step.cost * (step.opcode is Opcode.APPLY) for step in linear.steps)


def _tile_elements(linear: Linear) -> int:
    return _TILE >> min(7, max(0, int(math.log2(element_cost(linear) / _SIMPLE))))


def _generate(program: Program) -> Body:
    return template.generate(program, processor().target).kernel


def source_of(kernel: int) -> str | None:
    """The source of the kernel at this address, if it is a generated one."""
    make, statics = loader.recipe_of(kernel)
    return template.generate(statics[0], processor().target).source if make is _generate else None


def _left(kept: Axis, along: Axis, sizes: Sizes) -> tuple[Access, Access]:
    """How many rows, and how many elements of a row, there are from each tile on."""
    return Access(None, kept.extent, (-sizes.rows, 0)), Access(None, along.extent, (-sizes.length,))


def _tile_of(operand: Expr, k: int, outer: Sequence[Axis], kept: Axis, along: Axis, sizes: Sizes) -> Access:
    """Where each tile of operand `k` starts."""
    if operand.detail.buffer is SCRATCH:
        return operand.detail
    steps = (*[axis.strides[k] for axis in outer], kept.strides[k] * sizes.rows, along.strides[k] * sizes.length)
    return Access(operand.detail.buffer, operand.detail.offset, steps)


class Tiles(NamedTuple):
    """A kernel, and the axes that its `i` and `j` run along."""

    linear: Linear
    program: Program
    kernel: int
    kept: Axis
    along: Axis

    @classmethod
    def of(cls, linear: Linear, name: str, kept: Axis, along: Axis, across: bool = False) -> Tiles:
        program = Program(linear.steps, stride_classes(linear, kept if across else along), across)
        read = [
            (o.dtype, p.value)
            for o, p in zip(linear.operands, program.stride_classes, strict=True)
            if o.opcode not in STORES
        ]
        folds = any(step.opcode is Opcode.FOLD for step in linear.steps)
        layout = ("columns: " if across else "rows: " if folds else "") + ", ".join(
            stride_class for _, stride_class in read
        )
        kernel = loader.kernel(_generate, (program,), name, [dtype for dtype, _ in read], layout)
        return cls(linear, program, kernel, kept, along)

    @property
    def folds(self) -> list[DType]:
        return [step.dtype for step in self.linear.steps if step.opcode is Opcode.FOLD]

    def call(self, outer: Sequence[Axis], sizes: Sizes, parts: int = 0, partials: Sequence[_Partial] = ()) -> Call:
        """For a grid of the `outer` axes, then the tiles along `kept`, then those along `along` or the parts."""
        kept, along = self.kept, self.along
        words = [*_left(kept, along, sizes), Access(None, parts, (-sizes.parts,))]
        words += [_tile_of(operand, k, outer, kept, along, sizes) for k, operand in enumerate(self.linear.operands)]
        words += [partial.access for partial in partials]
        strides = [*zip(kept.strides, along.strides, strict=True), *[partial.strides for partial in partials]]
        return Call(self.kernel, tuple(words), parameters_of(sizes, strides))

    def pieces(self, sizes: Sizes, parts: int) -> int:
        """How many tiles share a row."""
        return -(-parts // sizes.parts) if parts else max(1, -(-self.along.extent // max(1, sizes.length)))

    def launch(self, outer: Sequence[Axis], sizes: Sizes, parts: int = 0, partials: Sequence[_Partial] = ()) -> Launch:
        linear, passes = self.linear, pass_count(self.linear.steps)
        grid = (*[axis.extent for axis in outer], -(-self.kept.extent // sizes.rows), self.pieces(sizes, parts))
        per_row = sizes.length + sizes.parts + (0 if self.program.lanes_across_rows else 16 * passes)
        call = self.call(outer, sizes, parts, partials)
        cost = sizes.rows * per_row * element_cost(linear)
        return Launch(grid, (call,), cost, linear.scatters, passes > 1, tuple(linear.faults))


def _map(linear: Linear, name: str, outer: list[Axis]) -> Launch:
    along = take_innermost(outer, linear, is_reduced=False)
    strided = [k for k, stride_class in enumerate(stride_classes(linear, along)) if stride_class is StrideClass.STRIDED]
    crossing = [axis for axis in outer if any(axis.strides[k] == linear.operands[k].dtype.size for k in strided)]
    if crossing and not linear.scatters:
        kept = outer.pop(outer.index(crossing[0]))
        return _transposing_map(linear, name, outer, kept, along)
    kept, length = take_innermost(outer, linear, is_reduced=False), min(along.extent, _tile_elements(linear))
    sizes = Sizes(min(_tile_elements(linear) // length, kept.extent), length)
    return Tiles.of(linear, name, kept, along).launch(outer, sizes)


def _transposing_map(linear: Linear, name: str, outer: list[Axis], kept: Axis, along: Axis) -> Launch:
    """A tile of an operand that lies across the rows is first turned into scratch, and is read from there."""
    sizes = Sizes(min(_TRANSPOSED_TILE[0], kept.extent), min(_TRANSPOSED_TILE[1], along.extent))
    operands, downs, steps, turns, used = list(linear.operands), list(kept.strides), list(along.strides), [], 0
    for k, operand in enumerate(linear.operands):
        bits = _BITS.get(operand.dtype.size)
        if operand.opcode is not Opcode.LOAD or operand.arguments or not bits or downs[k] != bits.size or not steps[k]:
            continue
        down = _TRANSPOSED_TILE[1] * bits.size + _CACHE_LINE  # so that rows fall into different sets of the cache
        if used + _TRANSPOSED_TILE[0] * down > SCRATCH_BYTES:
            break
        copy = Access(SCRATCH, used)
        words = (*_left(kept, along, sizes), _tile_of(operand, k, outer, kept, along, sizes), copy)
        kernel = loader.kernel(transpose.turn, (bits,), name, [operand.dtype], "turning")
        turns.append(Call(kernel, words, (sizes.rows, sizes.length, steps[k], down)))
        operands[k], downs[k], steps[k] = Expr(Opcode.LOAD, operand.dtype, (), copy), down, bits.size
        used += _TRANSPOSED_TILE[0] * down
    kept, along = Axis(kept.extent, tuple(downs)), Axis(along.extent, tuple(steps))
    launch = Tiles.of(linear._replace(operands=operands), name, kept, along).launch(outer, sizes)
    return launch._replace(calls=(*turns, *launch.calls), uses_scratch=bool(turns))


def _fold(tiles: Tiles, outer: list[Axis]) -> list[Launch]:
    across, is_one_pass = tiles.program.lanes_across_rows, pass_count(tiles.linear.steps) == 1
    is_scattered = any(axis.is_reduced for axis in outer)
    first = tiles
    if is_scattered and tiles.kept.extent == 1:  # with no rows to speak of, let a tile take many pieces of the one
        first = tiles._replace(kept=take_innermost(outer, tiles.linear, is_reduced=True))
    length, elements = tiles.along.extent, _tile_elements(tiles.linear)
    if is_one_pass and not across:
        length = min(length, _TILE * (4 if length > 64 * _TILE else 1))
    elif is_one_pass and length * tiles.kept.extent > 4 * _TILE:
        length = min(length, max(_ROWS_TOGETHER, _TILE // tiles.kept.extent))
    rows = max(1, (_TILE if across else elements) // max(1, length))
    rows = min(first.kept.extent, -(-rows // MAX_LANES) * MAX_LANES if across else rows)
    advance = 1 if across else template.lane_count(tiles.program, processor().target)
    sizes = Sizes(rows, length, block=advance * max(16, math.isqrt(length // advance)))
    if length == tiles.along.extent and not is_scattered:
        return [tiles.launch(outer, sizes, partials=[_Partial()] * (2 * len(tiles.folds) if is_one_pass else 0))]

    # Each tile leaves a partial result; further launches of the same kernel fold those, in a tree.
    kept_outer = [axis for axis in outer if not axis.is_reduced]
    launch, buffers, parts = _level(first, [axis for axis in outer if axis.is_reduced], kept_outer, sizes, None, 0)
    result = [launch]
    while parts > 1:
        sizes = Sizes(min(rows, tiles.kept.extent), 0, min(parts, _FAN_IN))
        launch, buffers, parts = _level(tiles, [], kept_outer, sizes, buffers, parts)
        result.append(launch)
    return result


def _level(
    tiles: Tiles, reduced: list[Axis], kept: list[Axis], sizes: Sizes, earlier: list[Buffer] | None, parts: int
) -> tuple[Launch, list[Buffer], int]:
    """One level of the tree, its buffers of partial results, and how many of those each row has."""
    # Partial results are laid out by part, then along the kept axes.
    extents = [
        *(axis.extent for axis in reduced),
        tiles.pieces(sizes, parts),
        *(axis.extent for axis in kept),
        tiles.kept.extent,
    ]
    steps = [math.prod(extents[axis + 1 :]) for axis in range(len(extents) - 1)]
    per_part = steps.pop(len(reduced))
    later = [Buffer(math.prod(extents) * dtype.size) for dtype in tiles.folds]
    partials = []
    for number, dtype in enumerate(tiles.folds):
        for buffer, parts_per_tile in ((earlier[number] if earlier else None, sizes.parts), (later[number], 1)):
            strides = scaled((*steps, sizes.rows, per_part * parts_per_tile), dtype.size)
            partials.append(_Partial(Access(buffer, 0, strides), (dtype.size, per_part * dtype.size)))
    left = math.prod(extents) // (1 if tiles.kept.is_reduced else per_part)
    return tiles.launch([*reduced, *kept], sizes._replace(unfinished=left > 1), parts, partials), later, left
