"""A fold in two steps: partial results are stored, and a second Loop combines them."""

from __future__ import annotations

import operator
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from numbagrad.base.dtypes import DType
from numbagrad.base.layout import Shape
from numbagrad.ir.accesses import load, store, temporary
from numbagrad.ir.tasks import FOLD, Access, Expr, Fold, Loop, Opcode, walk


def _zero(dtype: DType) -> float:
    return 0


SUM = Fold(operator.add, _zero)


class TwoSteps(NamedTuple):
    stores: tuple[Expr, ...]  # of the first step: the loop's own that use no fold, and those of the partial results
    partials: list[Access]
    second: Loop


def in_two_steps(loop: Loop, parts: Shape) -> TwoSteps:
    """For a loop of one pass. Each of its axes is cut into so many `parts`: all elements, if it is a kept one."""
    partials = {node: temporary(parts, node.dtype) for node in walk(loop.stores) if node.opcode is FOLD}
    by_row = [each for each in loop.stores if each.opcode is Opcode.STORE_ROW]
    first = [each for each in loop.stores if each not in by_row]
    first += [store(node, access, Opcode.STORE_ROW) for node, access in partials.items()]

    @cache
    def combining(node: Expr) -> Expr:
        if node in partials:
            assert isinstance(node.detail, Fold)
            return load(partials[node], node.dtype).fold(node.detail)
        return node.with_arguments(tuple(map(combining, node.arguments))) if node.arguments else node

    return TwoSteps(tuple(first), list(partials.values()), Loop(parts, tuple(map(combining, by_row)), loop.reduced))


def by_inner_axes(loop: Loop, inner: Collection[int]) -> tuple[Loop, Loop]:
    """The first step folds along the `inner` axes only."""
    steps = in_two_steps(loop, tuple([1 if axis in inner else size for axis, size in enumerate(loop.shape)]))
    return Loop(loop.shape, steps.stores, tuple(inner)), steps.second
