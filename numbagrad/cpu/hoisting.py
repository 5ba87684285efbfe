"""Computes once, ahead of a Loop, what would be the same for many of its rows."""

from __future__ import annotations

import math
from functools import cache

from numbagrad.ir.accesses import load, store, temporary
from numbagrad.ir.program import STORES
from numbagrad.ir.tasks import FOLD, LOAD, REQUIRE, Access, Expr, Loop, Opcode, walk
from numbagrad.kernels import costs

_REPEATS = 8  # the fewest that repay storing a value
_WORTH_A_LAUNCH = 4_000  # nanoseconds
_FROM_INT64 = 8  # AVX2 has no instruction for it
_CHEAP = 2  # operations, which cost no more than the load that would replace them


def hoisted(loop: Loop) -> list[Loop]:
    """The loops that do its work, or none if nothing is to be gained. Its lanes must run along its last axis."""
    rank, size = len(loop.shape), math.prod(loop.shape)
    everywhere, last = (1 << rank) - 1, 1 << rank - 1
    varying: dict[Expr, int] = {}  # a bit for each axis
    for node in walk(loop.stores):
        strides = node.detail.over(rank) if type(node.detail) is Access else ()
        is_fixed = node.opcode in (FOLD, REQUIRE, *STORES) or getattr(node.detail, "is_bundle", False)
        varying[node] = everywhere if is_fixed else sum(1 << axis for axis, stride in enumerate(strides) if stride)
        for argument in node.arguments:
            varying[node] |= varying[argument]
    ahead: dict[tuple[int, ...], list[Expr]] = {}

    @cache
    def replaced(node: Expr) -> Expr:
        shape = tuple([extent if varying[node] >> axis & 1 else 1 for axis, extent in enumerate(loop.shape)])
        if varying[node] & last and _REPEATS * math.prod(shape) <= size:
            cost = sum(_cost(each) for each in walk([node]) if varying[each] & last)
            if cost <= _CHEAP or size * cost * costs.NANOSECONDS < _WORTH_A_LAUNCH:
                return node
            access = temporary(shape, node.dtype)
            ahead.setdefault(shape, []).append(store(node, access))
            return load(access, node.dtype)
        return node.with_arguments(tuple(map(replaced, node.arguments))) if node.arguments else node

    rest = Loop(loop.shape, tuple(map(replaced, loop.stores)), loop.reduced)
    return [*(Loop(shape, tuple(stores)) for shape, stores in ahead.items()), rest] if ahead else []


def _cost(node: Expr) -> float:
    if node.opcode is LOAD:
        return costs.STRIDED if node.arguments or node.access.strides[-1] != node.dtype.size else 0
    if node.opcode is Opcode.CONVERT and (source := node.arguments[0].dtype).is_integer and source.size == 8:
        return _FROM_INT64
    return costs.cost_of(node)
