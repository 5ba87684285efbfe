"""A Loop's expression graph with its sizes, strides and scalars taken out: the key of a kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

from numbagrad.base.dtypes import DType
from numbagrad.ir.tasks import Access, Buffer, Expr, Fault, Loop, Opcode, rewrite, walk

STORES = (Opcode.STORE, Opcode.ACCUMULATE, Opcode.MAXIMIZE, Opcode.STORE_ROW)


class Step(NamedTuple):
    """An Expr whose arguments are earlier steps, and whose Access or Fault is now a number."""

    opcode: Opcode
    dtype: DType
    arguments: tuple[int, ...]
    detail: Any

    @property
    def cost(self) -> int:
        return getattr(self.detail, "cost", 1)

    @property
    def is_bundle(self) -> bool:
        return getattr(self.detail, "is_bundle", False)


class StrideClass(Enum):
    """How an operand moves from one vector lane to the next."""

    UNIT = "unit"
    BROADCAST = "broadcast"
    STRIDED = "strided"


class Program(NamedTuple):
    """Steps and their layout class."""

    steps: tuple[Step, ...]
    stride_classes: tuple[StrideClass, ...]  # one per operand
    lanes_across_rows: bool  # whether lanes run along the kept axis, not the reduced one


class Linear(NamedTuple):
    steps: tuple[Step, ...]
    operands: list[Expr]  # those with an Access, in the order of their numbers
    faults: list[Fault]

    @property
    def scatters(self) -> bool:
        """Whether two indices may store to one place."""
        return any(step.opcode in STORES and len(step.arguments) > 1 for step in self.steps)


def linearize(stores: Sequence[Expr]) -> Linear:
    """Number the nodes under `stores`, once each for those that compute the same thing."""
    linear = Linear((), [], [])
    steps: list[Step] = []
    numbers: dict[Expr, int] = {}
    known: dict[object, int] = {}
    for node in walk(stores):
        arguments = tuple([numbers[argument] for argument in node.arguments])
        detail = node.detail
        # Merging constants that happen to be equal would make the kernel depend on their values.
        is_constant = node.opcode is Opcode.WORD and detail.buffer is None
        key = node if is_constant else (node.opcode, node.dtype, arguments, detail)
        if key not in known:
            known[key] = len(steps)
            if isinstance(detail, Access):
                detail = len(linear.operands)
                linear.operands.append(node)
            elif isinstance(detail, Fault):
                detail = len(linear.faults)
                linear.faults.append(node.detail)
            steps.append(Step(node.opcode, node.dtype, arguments, detail))
        numbers[node] = known[key]
    return linear._replace(steps=tuple(steps))


def passes_before(steps: Sequence[Step]) -> list[int]:
    """For each step, how many passes over a row must finish before it can be evaluated."""
    depths: list[int] = []
    for step in steps:
        depths.append(max((depths[a] for a in step.arguments), default=0) + (step.opcode is Opcode.FOLD))
    return depths


def pass_count(steps: Sequence[Step]) -> int:
    """How often the kernel runs along each row."""
    ends = zip(steps, passes_before(steps), strict=True)
    return max(depth + (step.opcode in (Opcode.STORE, Opcode.ACCUMULATE)) for step, depth in ends)


def split_first_pass(loop: Loop) -> tuple[Loop, Loop]:
    """Two loops that do the work of one, the first holding just the folds that depend on no other.

    For rows too long or too scattered for one thread to run along them several times.
    """
    kept = [1 if axis in loop.reduced else size for axis, size in enumerate(loop.shape)]
    stores: list[Expr] = []
    waiting: set[Expr] = set()

    def hoist(node: Expr) -> Expr:
        if any(argument in waiting for argument in node.arguments):
            waiting.add(node)
        elif node.opcode is Opcode.FOLD:
            strides = [node.dtype.size * math.prod(kept[axis + 1 :]) * (size != 1) for axis, size in enumerate(kept)]
            place = Access(Buffer(node.dtype.size * math.prod(kept)), 0, tuple(strides))
            stores.append(Expr(Opcode.STORE_ROW, node.dtype, (node,), place))
            node = Expr(Opcode.LOAD, node.dtype, (), place)
            waiting.add(node)
        return node

    rest = rewrite(loop.stores, hoist)
    return Loop(loop.shape, tuple(stores), loop.reduced), Loop(loop.shape, rest, loop.reduced)
