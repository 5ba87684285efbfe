"""Plans a Loop: picks the axes of a tile and its size, and leaves the other axes to the grid.

Where a row is cut, and so the order of every sum, depends on sizes and strides alone, never on the
number of threads.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from numbagrad.cpu import table
from numbagrad.cpu.grid import Call, Launch
from numbagrad.cpu.host import processor
from numbagrad.kernels import template, tile
from numbagrad.kernels.program import STORES, Linear, Pace, Program, linearize, pass_count, split_first_pass
from numbagrad.kernels.tasks import Access, Body, Buffer, Does, Loop
from numbagrad.kernels.template import MAX_LANES

_TILE = 16384  # elements
_ROWS_TOGETHER = 16  # that a column fold reads side by side: about what the prefetcher can follow
_TRANSPOSED_TILE = (32, 64)
_NOTHING = Access(None)
_FAN_IN = 16  # partial results that one launch folds in sequence
_LONGEST_ROW = 1 << 17  # for several passes; a longer one is better shared between threads


class Axis(NamedTuple):
    extent: int
    strides: tuple[int, ...]  # one per operand
    is_reduced: bool = False


def launches(loop: Loop, name: str) -> list[Launch]:
    if any(size == 0 for axis, size in enumerate(loop.shape) if axis not in loop.reduced):
        return []
    linear = linearize(loop.stores)
    if all(step.does not in (Does.FOLD, Does.STORE_ROW) for step in linear.steps):
        return [] if 0 in loop.shape else [_map(_axes(loop.shape, (), linear), linear, name)]
    outer = _axes(loop.shape, loop.reduced, linear)
    across = bool(outer) and not outer[-1].is_reduced and outer[-1].extent > 1
    kept, along = _take_innermost(outer, False, linear), _take_innermost(outer, True, linear)
    if pass_count(linear.steps) > 1:
        kept_bytes = sum(step.dtype.size for step in linear.steps if step.does is Does.APPLY)
        needed = kept_bytes * (along.extent + MAX_LANES) * (MAX_LANES if across else 1)
        if any(axis.is_reduced for axis in outer) or along.extent > _LONGEST_ROW or needed > tile.SCRATCH_BYTES:
            return [launch for part in split_first_pass(loop) for launch in launches(part, name)]
    return _Tiling(linear, name, kept, along, across).reduction(outer)


def map_call(linear: Linear, name: str, grid: Sequence[Axis], kept: Axis, along: Axis, size: tuple[int, int]) -> Call:
    """A map over tiles of this size. Its grid is `grid`, then the tiles along `kept` and `along`."""
    return _Tiling(linear, name, kept, along, across=False).call(grid, tile.Sizes(*size, 0, 1, 0))


def element_cost(linear: Linear) -> float:
    """A guess, in nanoseconds, that decides when threads pay and how often to look for Ctrl-C."""
    return sum(0.05 + 0.1 * (step.does is Does.APPLY) for step in linear.steps)


def _axes(shape: tuple[int, ...], reduced: tuple[int, ...], linear: Linear) -> list[Axis]:
    """The axes that matter, outermost in memory first, with those that run on from each other merged."""
    strides = [operand.detail.over(len(shape)) for operand in linear.operands]
    axes = [
        Axis(size, tuple([s[axis] for s in strides]), axis in reduced) for axis, size in enumerate(shape) if size != 1
    ]
    if 0 in shape:
        axes = [*(axis for axis in axes if not axis.is_reduced), Axis(0, (1,) * len(strides), True)]
    elif len(axes) > 1 and not _scatters(linear):  # among repeated indices the last must win
        # Follow the operand that spans most axes: an output if it can be, as stores cost most.
        spans = [
            (o.does not in (Does.WORD, Does.STORE_ROW), sum(a.strides[k] != 0 for a in axes), k)
            for k, o in enumerate(linear.operands)
        ]
        guide = max(spans)[-1]
        axes.sort(key=lambda axis: -abs(axis.strides[guide]) or -math.inf)
    merged: list[Axis] = []
    for axis in axes:
        outer = merged[-1] if merged else None
        if outer and outer.is_reduced == axis.is_reduced and outer.strides == _scaled(axis.strides, axis.extent):
            axis = axis._replace(extent=merged.pop().extent * axis.extent)
        merged.append(axis)
    return merged


def _scaled(strides: tuple[int, ...], factor: int) -> tuple[int, ...]:
    return tuple([stride * factor for stride in strides])


def _scatters(linear: Linear) -> bool:
    return any(step.does in STORES and len(step.arguments) > 1 for step in linear.steps)


def _take_innermost(axes: list[Axis], is_reduced: bool, linear: Linear) -> Axis:
    for index in reversed(range(len(axes))):
        if axes[index].is_reduced == is_reduced:
            return axes.pop(index)
    return Axis(1, (0,) * len(linear.operands), is_reduced)


def _map(outer: list[Axis], linear: Linear, name: str) -> Launch:
    along = _take_innermost(outer, False, linear)
    sizes = [operand.dtype.size for operand in linear.operands]
    strided = [k for k, pace in enumerate(_paces(linear, along)) if pace is Pace.STRIDED]
    crossing = [axis for axis in outer if any(axis.strides[k] == sizes[k] for k in strided)]
    if crossing and not _scatters(linear):  # a transposition: use each cache line while we have it
        kept, (rows, length) = outer.pop(outer.index(crossing[0])), _TRANSPOSED_TILE
    else:
        kept, length = _take_innermost(outer, False, linear), min(along.extent, _TILE)
        rows = _TILE // length
    tiling = _Tiling(linear, name, kept, along, across=False)
    return tiling.launch(outer, tile.Sizes(min(rows, kept.extent), min(length, along.extent), 0, 1, 0))


def _paces(linear: Linear, axis: Axis) -> tuple[Pace, ...]:
    def pace(operand_index: int) -> Pace:
        operand, stride = linear.operands[operand_index], axis.strides[operand_index]
        if axis.extent <= 1:  # any would do: take the one that longer axes most likely have
            return Pace.UNIT if operand.detail.strides or operand.does in STORES else Pace.BROADCAST
        return Pace.BROADCAST if stride == 0 else Pace.UNIT if stride == operand.dtype.size else Pace.STRIDED

    paces = map(pace, range(len(linear.operands)))
    # A position has no element size to step by.
    return tuple(
        [
            Pace.STRIDED if (p, o.does) == (Pace.UNIT, Does.WORD) else p
            for p, o in zip(paces, linear.operands, strict=True)
        ]
    )


def _generate(program: Program) -> Body:
    return template.generate(program, processor().target).kernel


def source_of(kernel: int) -> str | None:
    """The source of the kernel at this address, if it is a generated one."""
    make, statics = table.recipe_of(kernel)
    return template.generate(statics[0], processor().target).source if make is _generate else None


class _Tiling:
    """A program with the two axes of its tiles."""

    def __init__(self, linear: Linear, name: str, kept: Axis, along: Axis, across: bool) -> None:
        self.linear, self.kept, self.along, self.across = linear, kept, along, across
        self.passes = pass_count(linear.steps)
        paces = _paces(linear, kept if across else along)
        if along.extent == 0:  # no element exists that a load could be hoisted to
            paces = tuple([Pace.STRIDED if pace is Pace.BROADCAST else pace for pace in paces])
        self.program = Program(linear.steps, paces, across)
        self.folds = [step.dtype for step in linear.steps if step.does is Does.FOLD]
        inputs = [(o.dtype, pace.value) for o, pace in zip(linear.operands, paces, strict=True) if o.does not in STORES]
        layout = ("columns: " if across else "rows: " if self.folds else "") + ", ".join(pace for _, pace in inputs)
        self.kernel = table.kernel(_generate, (self.program,), name, [dtype for dtype, _ in inputs], layout)

    def call(
        self,
        outer: Sequence[Axis],
        sizes: tile.Sizes,
        parts: Access = _NOTHING,
        partials: Sequence[tuple[Access, int, int]] = (),
    ) -> Call:
        kept, along = self.kept, self.along
        words = [
            Access(None, kept.extent, (-sizes.rows, 0)),
            Access(None, along.extent, (-sizes.length,)),
            parts,
        ]
        for k, operand in enumerate(self.linear.operands):
            steps = (
                *[axis.strides[k] for axis in outer],
                kept.strides[k] * sizes.rows,
                along.strides[k] * sizes.length,
            )
            words.append(Access(operand.detail.buffer, operand.detail.offset, steps))
        words += [access for access, _, _ in partials]
        strides = [*zip(kept.strides, along.strides, strict=True), *[(down, over) for _, down, over in partials]]
        return Call(self.kernel, tuple(words), tile.parameters_of(sizes, strides))

    def launch(self, outer: Sequence[Axis], sizes: tile.Sizes, call: Call | None = None, pieces: int = 0) -> Launch:
        pieces = pieces or max(1, -(-self.along.extent // max(1, sizes.length)))
        grid = (*[axis.extent for axis in outer], -(-self.kept.extent // sizes.rows), pieces)
        row_overhead = 0 if self.across else 16 * self.passes
        cost = sizes.rows * (sizes.length + sizes.parts + row_overhead) * element_cost(self.linear)
        calls = (call or self.call(outer, sizes),)
        return Launch(grid, calls, cost, _scatters(self.linear), self.passes > 1, tuple(self.linear.faults))

    def reduction(self, outer: list[Axis]) -> list[Launch]:
        kept, along = self.kept, self.along
        length = along.extent
        if self.passes == 1 and not self.across:
            length = min(length, _TILE * (4 if length > 64 * _TILE else 1))
        elif self.passes == 1 and length * kept.extent > 4 * _TILE:
            length = min(length, max(_ROWS_TOGETHER, _TILE // kept.extent))
        rows = max(1, _TILE // max(1, length))
        rows = min(kept.extent, -(-rows // MAX_LANES) * MAX_LANES if self.across else rows)
        advance = 1 if self.across else template.lane_count(self.program, processor().target)
        sizes = tile.Sizes(rows, length, 0, advance * max(16, math.isqrt(length // advance)), 0)
        if length == along.extent and not any(axis.is_reduced for axis in outer):
            unused = [(_NOTHING, 0, 0)] * (2 * len(self.folds) if self.passes == 1 else 0)
            return [self.launch(outer, sizes, self.call(outer, sizes, partials=unused))]
        return self.tree(outer, sizes)

    def tree(self, outer: list[Axis], sizes: tile.Sizes) -> list[Launch]:
        """Each tile leaves a partial result; further launches of the same kernel fold those, in a tree."""
        kept_outer = [axis for axis in outer if not axis.is_reduced]
        reduced_outer = [axis for axis in outer if axis.is_reduced]
        pieces = -(-self.along.extent // sizes.length)
        # Partial results are laid out by part, then as `kept_outer`, then by row.
        extents = [*(axis.extent for axis in [*reduced_outer, Axis(pieces, ()), *kept_outer]), self.kept.extent]
        steps = [math.prod(extents[axis + 1 :]) for axis in range(len(extents) - 1)]
        reduced_steps, (per_part, *kept_steps) = steps[: len(reduced_outer)], steps[len(reduced_outer) :]

        def partials(
            buffers: Sequence[Buffer | None], lead: Sequence[int], parts_per_cell: int
        ) -> list[tuple[Access, int, int]]:
            strides = (*lead, *kept_steps, sizes.rows, per_part * parts_per_cell)
            return [
                (Access(buffer, 0, _scaled(strides, dtype.size)), dtype.size, per_part * dtype.size)
                for buffer, dtype in zip(buffers, self.folds, strict=True)
            ]

        result: list[Launch] = []
        axes, lead, parts = [*reduced_outer, *kept_outer], reduced_steps, 0
        earlier: list[Buffer | None] = [None] * len(self.folds)
        while parts != 1:
            left = pieces * math.prod(axis.extent for axis in axes if axis.is_reduced)
            later: list[Buffer | None] = [Buffer(left * per_part * dtype.size) for dtype in self.folds]
            pairs = zip(partials(earlier, lead, _FAN_IN), partials(later, lead, 1), strict=True)
            sizes = sizes._replace(unfinished=left > 1)
            call = self.call(axes, sizes, Access(None, parts, (-_FAN_IN,)), [p for pair in pairs for p in pair])
            result.append(self.launch(axes, sizes, call, pieces))
            axes, lead, parts, earlier, pieces = kept_outer, [], left, later, -(-left // _FAN_IN)
            sizes = sizes._replace(length=0, parts=min(parts, _FAN_IN))
        return result
