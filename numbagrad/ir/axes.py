"""A loop's axes as memory sees them: ordered, merged, and classed by how each operand moves along them."""

from __future__ import annotations

import math
from typing import NamedTuple

from numbagrad.ir.accesses import changed
from numbagrad.ir.program import STORES, LinearCode, StrideClass
from numbagrad.ir.tasks import WORD, Loop, Opcode

_NO_GUIDES = (WORD, Opcode.STORE_ROW)


class Axis(NamedTuple):
    extent: int
    strides: tuple[int, ...]  # one per operand
    is_reduced: bool = False


def scaled(strides: tuple[int, ...], factor: int) -> tuple[int, ...]:
    return tuple([stride * factor for stride in strides])


def axes_of(code: LinearCode, shape: tuple[int, ...], reduced: tuple[int, ...]) -> list[Axis]:
    """The axes that matter, outermost in memory first, with those that are contiguous with each other merged."""
    strides = zip(*(operand.access.over(len(shape)) for operand in code.operands), strict=True)
    axes = [
        Axis(size, each, k in reduced) for k, (size, each) in enumerate(zip(shape, strides, strict=True)) if size != 1
    ]
    if 0 in shape:
        axes = [*(axis for axis in axes if not axis.is_reduced), Axis(0, (1,) * len(code.operands), True)]
    elif len(axes) > 1 and not code.scatters:  # among repeated indices the last must win
        # Follow the operand that spans most axes; among equals a later one, as stores cost most.
        columns = enumerate(zip(*[axis.strides for axis in axes], strict=True))
        *_, guide = max([(code.operands[k].opcode not in _NO_GUIDES, -each.count(0), k) for k, each in columns])
        axes.sort(key=lambda axis: -abs(axis.strides[guide]) or -math.inf)
    merged: list[Axis] = []
    for axis in axes:
        if merged and merged[-1][1:] == (scaled(axis.strides, axis.extent), axis.is_reduced):
            axis = Axis(merged.pop().extent * axis.extent, axis.strides, axis.is_reduced)
        merged.append(axis)
    return merged


def over_axes(loop: Loop, code: LinearCode, axes: list[Axis]) -> Loop:
    """The same loop, with the `axes` that `axes_of` found for it."""
    strides = {operand.access: tuple([axis.strides[k] for axis in axes]) for k, operand in enumerate(code.operands)}
    stores = changed(loop.stores, lambda access: access.with_strides(access.strides and strides[access]))
    return Loop(tuple([axis.extent for axis in axes]), stores, tuple([k for k, x in enumerate(axes) if x.is_reduced]))


def take_innermost(axes: list[Axis], code: LinearCode, *, is_reduced: bool) -> Axis:
    """Remove and return the innermost such axis, or make one up that has a single element."""
    for index in reversed(range(len(axes))):
        if axes[index].is_reduced == is_reduced:
            return axes.pop(index)
    return Axis(1, (0,) * len(code.operands), is_reduced)


def stride_classes(code: LinearCode, axis: Axis) -> tuple[StrideClass, ...]:
    """Each operand's stride class, in a kernel whose lanes lie along `axis`."""
    unit, broadcast, strided = StrideClass.UNIT, StrideClass.BROADCAST, StrideClass.STRIDED
    classes = []
    for operand, stride in zip(code.operands, axis.strides, strict=True):
        if axis.extent == 1:  # any would do: take the one that a longer axis most likely has
            stride = operand.dtype.size if operand.access.strides or operand.opcode in STORES else 0
        is_unit = stride == operand.dtype.size and operand.opcode is not WORD
        classes.append(unit if is_unit else strided if stride else broadcast)
    return tuple(classes)
