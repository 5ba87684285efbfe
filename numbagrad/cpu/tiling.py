"""Plans a Loop: picks the two axes of a tile and its size, and leaves the other axes to the grid.

Where a row is cut, and so the order of every sum, depends on sizes and strides alone, never on the
number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from numbagrad.base.dtypes import DType
from numbagrad.cpu import loader, template, transpose
from numbagrad.cpu.grid import CpuLaunch, KernelCall, evenly, remaining, tile_starts
from numbagrad.cpu.hoisting import hoisted
from numbagrad.cpu.host import processor
from numbagrad.cpu.template import MAX_LANES
from numbagrad.ir.axes import Axis, axes_of, over_axes, scaled, stride_classes, take_innermost
from numbagrad.ir.partial_folds import by_inner_axes
from numbagrad.ir.program import (
    BY_ROW,
    STORES,
    Instruction,
    LinearCode,
    Program,
    StrideClass,
    linearize,
    pass_count,
    split_first_pass,
)
from numbagrad.ir.recurrences import Recurrence
from numbagrad.ir.tasks import Access, Body, Buffer, Expr, Fold, Loop, Opcode
from numbagrad.ir.unrolling import unrolled
from numbagrad.kernels import costs
from numbagrad.kernels.primitive import bind
from numbagrad.kernels.tile import SCRATCH_BYTES, Sizes, constant_lanes, parameters_of

_TILE = 16384  # elements of a simple kernel; a costly one takes fewer
_SIMPLE = 0.3  # nanoseconds per element
_ROWS_TOGETHER = 16  # that a column fold reads side by side: about what the prefetcher can follow
_FAN_IN = 16  # partial results that one launch folds in sequence
_LONGEST_ROW = 1 << 17  # for several passes; a longer one is better shared between threads
_FEW_VECTORS, _FEW_FOLDED = 5, 3  # narrow ones, which take no longer than one that is masked
_WORTH_REWRITING = 2048  # elements
_SHORT = 4  # a last axis that would leave most lanes idle
_MOST_UNROLLED = 480  # instructions
_LARGEST_SPAN = 1 << 20  # elements of a tile that is folded as a whole
_STEPS = 1024  # of a recurrence in one tile


class _Partial(NamedTuple):
    """An operand that holds partial results, and its strides along a tile's rows and its parts."""

    access: Access = Access(None)
    strides: tuple[int, int] = (0, 0)


def launches(loop: Loop, name: str, is_repeated: bool = False) -> list[CpuLaunch]:
    """One that `is_repeated`, in the body of a loop, may get a kernel that is made for its size."""
    if any(size == 0 for axis, size in enumerate(loop.shape) if axis not in loop.reduced):
        return []
    if isinstance(loop, Recurrence):
        return [_recurrence(loop, name)]
    code = linearize(loop.stores)
    is_map = BY_ROW.isdisjoint([instruction.opcode for instruction in code.instructions])
    if is_map and 0 in loop.shape:
        return []
    outer = axes_of(code, loop.shape, () if is_map else loop.reduced)
    if parts := _rewritten(loop, code, outer):
        return [launch for part in parts for launch in launches(part, name, is_repeated)]
    if is_map:
        return [_map(code, name, outer, is_repeated)]
    across = bool(outer) and not outer[-1].is_reduced
    if _spans_rows(outer, 2):
        return [_fold_of_tiles(code, name, outer)]
    kept, along = take_innermost(outer, code, is_reduced=False), take_innermost(outer, code, is_reduced=True)
    if pass_count(code.instructions) > 1:
        per_element = sum(
            instruction.dtype.size for instruction in code.instructions if instruction.opcode is Opcode.APPLY
        )
        scratch = per_element * (along.extent + MAX_LANES) * (MAX_LANES if across else 1)
        if any(axis.is_reduced for axis in outer) or along.extent > _LONGEST_ROW or scratch > SCRATCH_BYTES:
            return [launch for part in split_first_pass(loop) for launch in launches(part, name)]
    return _fold(Tiles.of(code, name, kept, along, across, is_repeated), outer)


def _rewritten(loop: Loop, code: LinearCode, axes: list[Axis]) -> Sequence[Loop]:
    """Loops that do the same work faster, if there are any."""
    if len(axes) < 2 or math.prod(loop.shape) < _WORTH_REWRITING or code.scatters or code.faults:
        return ()
    plain = over_axes(loop, code, axes)
    if axes[-1].extent <= _SHORT and len(code.instructions) * axes[-1].extent <= _MOST_UNROLLED:
        return [unrolled(plain, len(axes) - 1, _identity)]
    if len(plain.reduced) > 2 and pass_count(code.instructions) == 1 and _spans_rows(axes, len(plain.reduced)):
        return by_inner_axes(plain, plain.reduced[-2:])
    return hoisted(plain)


def _identity(fold: Fold, dtype: DType) -> Expr:
    return Expr(Opcode.APPLY, dtype, (), bind(constant_lanes, value=fold.identity(dtype), dtype=dtype, lanes=1))


def _spans_rows(axes: list[Axis], count: int) -> bool:
    """Whether there are `count` reduced axes, of which the last two suit a tile, and tiles enough for the threads."""
    reduced = [axis.extent for axis in axes if axis.is_reduced]
    if len(reduced) != count or not axes[-1].is_reduced or reduced[-1] > _TILE:
        return False
    tile, size = reduced[-2] * reduced[-1], math.prod([axis.extent for axis in axes])
    return tile <= _TILE or (tile <= _LARGEST_SPAN and size >= 8 * tile)


def _fold_of_tiles(code: LinearCode, name: str, outer: list[Axis]) -> CpuLaunch:
    along, rows = take_innermost(outer, code, is_reduced=True), take_innermost(outer, code, is_reduced=True)
    block = max(1, math.isqrt(rows.extent * 32 // along.extent), 256 // along.extent)
    launch = Tiles.of(code, name, rows, along, spans_rows=True).launch(
        outer, Sizes(rows.extent, along.extent, 0, block)
    )
    return launch._replace(uses_scratch=False)


def element_cost(code: LinearCode) -> float:
    """A guess, in nanoseconds, that decides when threads pay and how often to look for Ctrl-C."""
    return _cost(code.instructions)


@lru_cache(maxsize=1024)
def _cost(instructions: tuple[Instruction, ...]) -> float:
    return costs.NANOSECONDS * sum(1 + costs.cost_of(instruction) for instruction in instructions)


def _tile_elements(code: LinearCode) -> int:
    return _TILE >> min(7, max(0, int(math.log2(element_cost(code) / _SIMPLE))))


def _fitting_lanes(program: Program, extent: int) -> int:
    """A step waits for the last, so latency counts: a masked store delays its readers, and a sum is a chain of adds."""
    usual = template.lane_count(program, processor().target)
    lanes = math.gcd(extent, min(MAX_LANES, 2 * usual if program.lanes_across_rows else usual))
    few = _FEW_FOLDED if any(each.opcode is Opcode.FOLD for each in program.instructions) else _FEW_VECTORS
    return lanes if lanes != usual and (lanes > usual or 0 < extent <= few * lanes) else 0


def _generate(program: Program) -> Body:
    return template.generate(program, processor().target).kernel


def source_of(kernel: int) -> str | None:
    """The source of the kernel at this address, if it is a generated one."""
    make, statics = loader.recipe_of(kernel)
    return template.generate(statics[0], processor().target).source if make is _generate else None


class Tiles(NamedTuple):
    """A kernel, and the axes that its `i` and `j` run along."""

    code: LinearCode
    program: Program
    kernel: int
    kept: Axis
    along: Axis

    @classmethod
    def of(
        cls,
        code: LinearCode,
        name: str,
        kept: Axis,
        along: Axis,
        across: bool = False,
        is_repeated: bool = False,
        spans_rows: bool = False,
    ) -> Tiles:
        classes = [
            StrideClass.SCALAR if operand.opcode is Opcode.WORD and not operand.access.strides else stride_class
            for operand, stride_class in zip(
                code.operands, stride_classes(code, kept if across else along), strict=True
            )
        ]
        program = Program(code.instructions, tuple(classes), across, 0, spans_rows)
        if is_repeated:
            program = program._replace(lanes=_fitting_lanes(program, (kept if across else along).extent))
        if kernel := loader.loaded(_generate, (program,)):  # which then needs no description
            return cls(code, program, kernel, kept, along)
        read = [
            (operand.dtype, "broadcast" if stride_class is StrideClass.SCALAR else stride_class.value)
            for operand, stride_class in zip(code.operands, program.stride_classes, strict=True)
            if operand.opcode not in STORES
        ]
        folds = any(instruction.opcode is Opcode.FOLD for instruction in code.instructions)
        layout = ("columns: " if across else "rows: " if folds else "") + ", ".join(
            stride_class for _, stride_class in read
        )
        kernel = loader.kernel(_generate, (program,), name, [dtype for dtype, _ in read], layout)
        return cls(code, program, kernel, kept, along)

    @property
    def folds(self) -> list[DType]:
        return [instruction.dtype for instruction in self.code.instructions if instruction.opcode is Opcode.FOLD]

    def call(
        self, outer: Sequence[Axis], sizes: Sizes, parts: int = 0, partials: Sequence[_Partial] = ()
    ) -> KernelCall:
        """For a grid of the `outer` axes, then the tiles along `kept`, then those along `along` or the parts."""
        kept, along = self.kept, self.along
        words = [*remaining(kept, along, sizes), Access(None, parts, (-sizes.parts,))]
        words += [
            tile_starts(operand.access, k, outer, kept, along, sizes) for k, operand in enumerate(self.code.operands)
        ]
        words += [partial.access for partial in partials]
        strides = [*zip(kept.strides, along.strides, strict=True), *[partial.strides for partial in partials]]
        return KernelCall(self.kernel, tuple(words), parameters_of(sizes, strides))

    def pieces(self, sizes: Sizes, parts: int) -> int:
        """How many tiles share a row."""
        return -(-parts // sizes.parts) if parts else max(1, -(-self.along.extent // max(1, sizes.length)))

    def launch(
        self, outer: Sequence[Axis], sizes: Sizes, parts: int = 0, partials: Sequence[_Partial] = ()
    ) -> CpuLaunch:
        code, passes = self.code, pass_count(self.code.instructions)
        grid = (*[axis.extent for axis in outer], -(-self.kept.extent // sizes.rows), self.pieces(sizes, parts))
        per_row = sizes.length + sizes.parts + (0 if self.program.lanes_across_rows else 16 * passes)
        call = self.call(outer, sizes, parts, partials)
        cost = sizes.rows * per_row * element_cost(code)
        return CpuLaunch(grid, (call,), cost, code.scatters, passes > 1, tuple(code.faults))


def _map(code: LinearCode, name: str, outer: list[Axis], is_repeated: bool) -> CpuLaunch:
    along = take_innermost(outer, code, is_reduced=False)
    strided = [k for k, stride_class in enumerate(stride_classes(code, along)) if stride_class is StrideClass.STRIDED]
    crossing = [axis for axis in outer if any(axis.strides[k] == code.operands[k].dtype.size for k in strided)]
    if crossing and not code.scatters:
        kept = outer.pop(outer.index(crossing[0]))
        if kept.extent <= _SHORT:  # too few rows to transpose in registers
            return Tiles.of(code, name, kept, along).launch(outer, Sizes(kept.extent, min(along.extent, _TILE // 8)))
        staged = transpose.staged(code, name, outer, kept, along)
        launch = Tiles.of(staged.code, name, staged.kept, staged.along).launch(outer, staged.sizes)
        return launch._replace(calls=(*staged.copies, *launch.calls), uses_scratch=bool(staged.copies))
    kept, elements = take_innermost(outer, code, is_reduced=False), _tile_elements(code)
    length = min(along.extent, elements)
    sizes = Sizes(evenly(kept.extent, elements // length), length)
    return Tiles.of(code, name, kept, along, is_repeated=is_repeated).launch(outer, sizes)


def _recurrence(loop: Recurrence, name: str) -> CpuLaunch:
    """Each step is a row of a tile."""
    code = linearize((*loop.carries, *loop.stores))
    axes = axes_of(code, loop.shape, (0,))
    steps, along = take_innermost(axes, code, is_reduced=True), take_innermost(axes, code, is_reduced=False)
    sizes = Sizes(min(_STEPS, steps.extent), along.extent)
    return Tiles.of(code, name, steps, along, is_repeated=True).launch([], sizes)._replace(in_order=True)


def _fold(tiles: Tiles, outer: list[Axis]) -> list[CpuLaunch]:
    across, is_one_pass = tiles.program.lanes_across_rows, pass_count(tiles.code.instructions) == 1
    is_scattered = any(axis.is_reduced for axis in outer)
    first = tiles
    if is_scattered and tiles.kept.extent == 1:  # with no rows to speak of, let a tile take many pieces of the one
        first = tiles._replace(kept=take_innermost(outer, tiles.code, is_reduced=True))
    length, elements = tiles.along.extent, _tile_elements(tiles.code)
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
) -> tuple[CpuLaunch, list[Buffer], int]:
    """One level of the tree, its buffers of partial results, and how many of those each row has."""
    # Partial results are laid out by part, then along the kept axes.
    extents = [
        *(axis.extent for axis in reduced),
        tiles.pieces(sizes, parts),
        *(axis.extent for axis in kept),
        tiles.kept.extent,
    ]
    element_strides = [math.prod(extents[axis + 1 :]) for axis in range(len(extents) - 1)]
    per_part = element_strides.pop(len(reduced))
    later = [Buffer(math.prod(extents) * dtype.size) for dtype in tiles.folds]
    partials = []
    for number, dtype in enumerate(tiles.folds):
        for buffer, parts_per_tile in ((earlier[number] if earlier else None, sizes.parts), (later[number], 1)):
            strides = scaled((*element_strides, sizes.rows, per_part * parts_per_tile), dtype.size)
            partials.append(_Partial(Access(buffer, 0, strides), (dtype.size, per_part * dtype.size)))
    left = math.prod(extents) // (1 if tiles.kept.is_reduced else per_part)
    return tiles.launch([*reduced, *kept], sizes._replace(unfinished=left > 1), parts, partials), later, left
