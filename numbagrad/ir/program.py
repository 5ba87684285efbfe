"""A Loop's expression graph with its sizes, strides and scalars taken out: the key of a kernel."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple

from numbagrad.base.dtypes import DType
from numbagrad.ir.tasks import FOLD, WORD, Access, Body, Buffer, Expr, Fault, Fold, Loop, Opcode, rewrite, walk

ELEMENT_STORES = (Opcode.STORE, Opcode.ACCUMULATE, Opcode.MAXIMIZE)
STORES = (*ELEMENT_STORES, Opcode.STORE_ROW)
BY_ROW = frozenset({Opcode.FOLD, Opcode.STORE_ROW})  # a map has neither


class Instruction(NamedTuple):
    """An Expr whose arguments are earlier instructions, and whose Access or Fault is now a number."""

    opcode: Opcode
    dtype: DType
    arguments: tuple[int, ...]
    detail: int | Body | Fold | None

    @property
    def operand(self) -> int:
        """Of a load, a word or a store: the number of its Access."""
        assert isinstance(self.detail, int)
        return self.detail

    @property
    def check(self) -> int:
        """Of REQUIRE: the number of its Fault."""
        assert isinstance(self.detail, int)
        return self.detail

    @property
    def body(self) -> Body:
        assert callable(self.detail)
        return self.detail

    @property
    def fold(self) -> Fold:
        assert isinstance(self.detail, Fold)
        return self.detail

    @property
    def is_bundle(self) -> bool:
        return getattr(self.detail, "is_bundle", False)


class StrideClass(Enum):
    """How an operand moves from one vector lane to the next."""

    UNIT = "unit"
    BROADCAST = "broadcast"
    STRIDED = "strided"
    SCALAR = "scalar"  # a word that is the same in all rows too. Only the CPU tells it from BROADCAST

    __hash__ = object.__hash__  # Enum's own is written in Python


class Program(NamedTuple):
    """Instructions, and how their operands lie along the vector lanes."""

    instructions: tuple[Instruction, ...]
    stride_classes: tuple[StrideClass, ...]  # one per operand
    lanes_across_rows: bool  # whether lanes run along the kept axis, not the reduced one
    lanes: int = 0  # if not as many as suit the target
    spans_rows: bool = False  # whether its folds run over the whole tile


class LinearCode(NamedTuple):
    """An expression graph as a list of instructions, and the operands and faults that those refer to by number."""

    instructions: tuple[Instruction, ...]
    operands: list[Expr]  # those with an Access, in the order of their numbers
    faults: list[Fault]

    @property
    def scatters(self) -> bool:
        """Whether two indices may store to one place."""
        return any(len(operand.arguments) > 1 and operand.opcode in STORES for operand in self.operands)


def linearize(stores: Sequence[Expr]) -> LinearCode:
    """Number the nodes under `stores`, once each for those that compute the same thing."""
    instructions: list[Instruction] = []
    operands: list[Expr] = []
    faults: list[Fault] = []
    numbers: dict[Expr, int] = {}
    known: dict[object, int] = {}
    for node in walk(stores):
        arguments = tuple(map(numbers.__getitem__, node.arguments)) if node.arguments else ()
        # Merging constants that happen to be equal would make the kernel depend on their values.
        is_constant = node.opcode is WORD and node.access.buffer is None
        key = node if is_constant else (node.opcode, node.dtype, arguments, node.detail)
        numbers[node] = number = known.setdefault(key, len(instructions))
        if number == len(instructions):
            detail: int | Body | Fold | None
            if isinstance(node.detail, Access):
                detail = len(operands)
                operands.append(node)
            elif isinstance(node.detail, Fault):
                detail = len(faults)
                faults.append(node.detail)
            else:
                detail = node.detail
            instructions.append(Instruction(node.opcode, node.dtype, arguments, detail))
    return LinearCode(tuple(instructions), operands, faults)


def passes_before(instructions: Sequence[Instruction]) -> list[int]:
    """For each instruction, how many passes over a row must finish before it can be evaluated."""
    depths: list[int] = []
    for instruction in instructions:
        depths.append(max((depths[a] for a in instruction.arguments), default=0) + (instruction.opcode is FOLD))
    return depths


@lru_cache(maxsize=1024)
def pass_count(instructions: tuple[Instruction, ...]) -> int:
    """How often the kernel runs along each row."""
    ends = zip(instructions, passes_before(instructions), strict=True)
    return max(depth + (instruction.opcode in ELEMENT_STORES) for instruction, depth in ends)


def split_first_pass(loop: Loop) -> tuple[Loop, Loop]:
    """Two loops that do the work of one, the first holding just the folds that depend on no other.

    For rows too long or too scattered for one thread to run along them several times.
    """
    kept = [1 if axis in loop.reduced else size for axis, size in enumerate(loop.shape)]
    stores: list[Expr] = []
    second_pass: set[Expr] = set()

    def hoist(node: Expr) -> Expr:
        if any(argument in second_pass for argument in node.arguments):
            second_pass.add(node)
        elif node.opcode is Opcode.FOLD:
            strides = [node.dtype.size * math.prod(kept[axis + 1 :]) * (size != 1) for axis, size in enumerate(kept)]
            access = Access(Buffer(node.dtype.size * math.prod(kept)), 0, tuple(strides))
            stores.append(Expr(Opcode.STORE_ROW, node.dtype, (node,), access))
            node = Expr(Opcode.LOAD, node.dtype, (), access)
            second_pass.add(node)
        return node

    rest = rewrite(loop.stores, hoist)
    return Loop(loop.shape, tuple(stores), loop.reduced), Loop(loop.shape, rest, loop.reduced)
