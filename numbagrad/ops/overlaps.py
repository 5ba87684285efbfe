"""Adds up pieces that mostly overlap, as the gradients of a stencil's slices do, in one pass over what they share."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence

from numbagrad.core.operands import Ref
from numbagrad.ir.tasks import Loop, Opcode, Task, number

Box = tuple[range, ...]  # the indices along each axis
_LARGE, _MOST_PIECES = 1 << 15, 9  # the borders take a launch for each side and piece


def added_by_regions(out: Ref, pieces: Sequence[Ref], boxes: Sequence[Box]) -> list[Task] | None:
    """`boxes` has where each piece lies in `out`. None if this would not pay."""
    whole, core, size = tuple(map(range, out.shape)), functools.reduce(_common, boxes), math.prod(out.shape)
    if size < _LARGE or len(pieces) > _MOST_PIECES or 4 * math.prod(map(len, core)) < 3 * size:
        return None
    terms = [_within(piece, box, core).load().to(out.dtype) for piece, box in zip(pieces, boxes, strict=True)]
    tasks: list[Task] = [Loop(tuple(map(len, core)), (_within(out, whole, core).store(sum(terms[1:], terms[0])),))]
    for border in _borders(whole, core):
        tasks.append(Loop(tuple(map(len, border)), (_within(out, whole, border).store(number(0)),)))
        for piece, box in zip(pieces, boxes, strict=True):
            if all(region := _common(box, border)):
                term = _within(piece, box, region).load()
                store = _within(out, whole, region).store(term, opcode=Opcode.ACCUMULATE)
                tasks.append(Loop(tuple(map(len, region)), (store,)))
    return tasks


def _common(a: Box, b: Box) -> Box:
    return tuple([range(max(x.start, y.start), min(x.stop, y.stop)) for x, y in zip(a, b, strict=True)])


def _borders(whole: Box, core: Box) -> Iterator[Box]:
    for axis, (outer, inner) in enumerate(zip(whole, core, strict=True)):
        for side in filter(None, (range(inner.start), range(inner.stop, outer.stop))):
            yield *core[:axis], side, *whole[axis + 1 :]


def _within(x: Ref, box: Box, region: Box) -> Ref:
    """`x`, which covers `box`, from the start of `region` on."""
    steps = (inner.start - outer.start for inner, outer in zip(region, box, strict=True))
    return x._replace(offset=x.offset + sum(map(operator.mul, steps, x.layout.strides)))
