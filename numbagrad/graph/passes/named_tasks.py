"""A task with the buffers that it reads and writes, which is what the fusion passes reason about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from numbagrad.ir.program import STORES
from numbagrad.ir.tasks import (
    APPLY,
    FOLD,
    LOAD,
    REQUIRE,
    WORD,
    Access,
    Buffer,
    ControlFlow,
    Expr,
    Loop,
    Opcode,
    Product,
    Routine,
    Task,
    walk,
)

MAX_INSTRUCTIONS = 160  # of a fused kernel: compile time and register pressure grow with them
_ACCUMULATE = Opcode.ACCUMULATE
_UPDATES = (_ACCUMULATE, Opcode.MAXIMIZE)  # stores that also read


class NamedTask:
    """It never changes. The passes ask all of this of every task, so one walk finds it."""

    __slots__ = (
        "can_fail",
        "direct_accesses",
        "folds",
        "is_map",
        "is_regular",
        "loads",
        "names",
        "nodes",
        "reads",
        "stores",
        "task",
        "writes",
    )

    def __init__(self, names: tuple[str, ...], task: Task) -> None:
        self.names, self.task = names, task  # `names` are of the operators in it
        self.stores: tuple[Expr, ...] = ()
        self.direct_accesses: tuple[Sequence[Access], Sequence[Access]] = (), ()  # reads and writes outside expressions
        self.reads: set[Buffer] = set()  # scalars that are passed by value count too
        self.writes: set[Buffer] = set()
        self.loads: list[Expr] = []
        self.folds = self.can_fail = False
        self.is_regular = True  # each index stores to elements of its own, and nothing stops it half-way
        if isinstance(task, Loop):
            self.stores = task.stores
        else:
            self._note_direct_accesses(task)
        self.nodes = walk(self.stores)
        self._note_nodes()
        self.is_map: bool = isinstance(task, Loop) and not task.reduced and not self.folds

    def _note_direct_accesses(self, task: Task) -> None:
        if isinstance(task, Product):
            self.stores = task.epilogue
            self.direct_accesses = (task.left.access, task.right.access), (task.out.access,)
        else:
            assert isinstance(task, Routine | ControlFlow)
            self.direct_accesses = task.reads, task.writes
            self.can_fail, self.is_regular = isinstance(task, ControlFlow), False
        self.reads = {access.buffer for access in self.direct_accesses[0] if access.buffer}
        self.writes = {access.buffer for access in self.direct_accesses[1] if access.buffer}

    def _note_nodes(self) -> None:
        for node in self.nodes:
            opcode = node.opcode
            if opcode is APPLY:
                continue
            if opcode is LOAD or opcode is WORD:
                if buffer := node.access.buffer:
                    self.reads.add(buffer)
                if opcode is LOAD:
                    self.loads.append(node)
            elif opcode in STORES:
                if buffer := node.access.buffer:
                    self.writes.add(buffer)
                    if opcode in _UPDATES:
                        self.reads.add(buffer)
                if opcode is _ACCUMULATE or len(node.arguments) > 1:
                    self.is_regular = False
            elif opcode is FOLD:
                self.folds = True
            elif opcode is REQUIRE:
                self.can_fail, self.is_regular = True, False

    def with_stores(self, stores: Sequence[Expr], names: Sequence[str] | None = None) -> NamedTask:
        task = self.task
        if isinstance(task, Loop):
            task = Loop(task.shape, tuple(stores), task.reduced)
        else:
            assert isinstance(task, Product)
            task = replace(task, epilogue=tuple(stores))
        return NamedTask(tuple(dict.fromkeys(names)) if names else self.names, task)
