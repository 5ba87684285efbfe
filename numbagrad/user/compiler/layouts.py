"""Compiled code gets its arrays in C order. Where Numba's value depends on their own layout, they are given it back."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numba.core import errors, types

from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.programs import UserProgram, inlined, program
from numbagrad.user.compiler.ssa.aggregates import Aggregate, ArrayView, itemsize, leaves
from numbagrad.user.compiler.ssa.aliasing import Aliasing, references
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import ZERO, constant
from numbagrad.user.signatures import Steps

_VIEW_OR_COPY = frozenset("ravel ascontiguousarray asfortranarray".split())  # only a later write shows which
_SHOWING_LAYOUT = frozenset("flags strides ctypes as_strided nditer".split())


class _MarkingLowering(Lowering):
    """It leaves a `hold`, with the operation's name, wherever a layout may make a difference."""

    def operation(self, op: Any, arguments: Sequence[Aggregate], keywords: Sequence[str], kind: Any) -> Aggregate:
        found = super().operation(op, arguments, keywords, kind)
        if (name := name_of(op)) in _VIEW_OR_COPY or name in _SHOWING_LAYOUT:
            self.builder.emit("hold", references(leaves(*arguments, found)), detail=name)
        return found


def layout_matters(lowering: Lowering, lower: Callable[[Lowering], UserProgram]) -> bool:
    """`lower` makes the program for the arrays' own layouts. Code that Numba refuses for those is taken in C order."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", errors.NumbaPerformanceWarning)
            marked = lower(_MarkingLowering(lowering.frontend, lowering.custom_rule))
    except errors.NumbaError:
        return False
    aliasing = Aliasing(marked.function)
    return any(
        mark.detail in _SHOWING_LAYOUT or any(aliasing.overwriters(mark, each) for each in mark.arguments)
        for mark in marked.function.walk()
        if mark.kind == "hold" and mark.detail
    )


def in_c_order(kind: Any) -> Any:
    return kind.copy(layout="C") if isinstance(kind, types.Array) else kind


def taking_c_order(lowering: Lowering, source: UserProgram, steps: Mapping[int, Steps]) -> UserProgram:
    """It runs `source` on copies of the parameters at these positions, laid out as the caller has them."""
    builder, kinds = lowering.builder, source.parameters

    def body(*parameters: Aggregate) -> list[Aggregate]:
        given = [_laid_out(builder, x, kinds[k], steps[k]) if k in steps else x for k, x in enumerate(parameters)]
        results = inlined(lowering, source, given)
        for k in sorted(set(steps).intersection(source.written())):
            arrays.copy_into(builder, parameters[k], given[k])
        return results

    taken = [in_c_order(kind) if k in steps else kind for k, kind in enumerate(kinds)]
    return program(lowering, source.function.name, taken, body)


def _laid_out(builder: Builder, x: ArrayView, kind: Any, steps: Steps) -> ArrayView:
    if kind.layout == "F":
        return arrays.copied(builder, x, kind)
    size, offset, strides = constant(itemsize(x.dtype)), ZERO, list(x.strides)
    for axis, step in steps:
        strides[axis] = builder.mul(size, step)
        size = builder.mul(size, abs(step), x.shape[axis])
        offset = builder.add(offset, size, strides[axis]) if step < 0 else offset
    return arrays.copy_into(builder, ArrayView(kind, builder.allocate(size), offset, x.shape, tuple(strides)), x)
