"""A task with the buffers that it reads and writes, which is what the fusion passes reason about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from numbagrad.ir.program import STORES
from numbagrad.ir.tasks import Access, Buffer, ControlFlow, Expr, Loop, Opcode, Product, Routine, Task, walk

MAX_INSTRUCTIONS = 160  # of a fused kernel: compile time and register pressure grow with them
_READING = (Opcode.LOAD, Opcode.WORD, Opcode.ACCUMULATE, Opcode.MAXIMIZE)


@dataclass(frozen=True, eq=False)
class NamedTask:
    names: tuple[str, ...]  # of the operators in it
    task: Task

    @property
    def stores(self) -> tuple[Expr, ...]:
        task = self.task
        return task.stores if isinstance(task, Loop) else task.epilogue if isinstance(task, Product) else ()

    def with_stores(self, stores: Sequence[Expr], names: Sequence[str] | None = None) -> NamedTask:
        task = self.task
        assert isinstance(task, Loop | Product)
        task = replace(task, stores=tuple(stores)) if isinstance(task, Loop) else replace(task, epilogue=tuple(stores))
        return NamedTask(tuple(dict.fromkeys(names or self.names)), task)

    @cached_property
    def nodes(self) -> list[Expr]:
        return list(walk(self.stores))

    @cached_property
    def loads(self) -> list[Expr]:
        return [node for node in self.nodes if node.opcode is Opcode.LOAD]

    @cached_property
    def direct_accesses(self) -> tuple[Sequence[Access], Sequence[Access]]:
        """What it reads and writes other than through expressions."""
        task = self.task
        if isinstance(task, Product):
            return (task.left.access, task.right.access), (task.out.access,)
        return (task.reads, task.writes) if isinstance(task, Routine | ControlFlow) else ((), ())

    @cached_property
    def reads(self) -> set[Buffer]:
        """Scalars that are passed by value count too."""
        reading = [node.access for node in self.nodes if node.opcode in _READING]
        return {access.buffer for access in (*reading, *self.direct_accesses[0]) if access.buffer}

    @cached_property
    def writes(self) -> set[Buffer]:
        writing = [node.access for node in self.nodes if node.opcode in STORES]
        return {access.buffer for access in (*writing, *self.direct_accesses[1]) if access.buffer}

    @cached_property
    def can_fail(self) -> bool:
        return isinstance(self.task, ControlFlow) or any(node.opcode is Opcode.REQUIRE for node in self.nodes)

    @cached_property
    def is_regular(self) -> bool:
        """Whether each index stores to elements of its own, and nothing stops it half-way."""
        scatters = any(store.opcode is Opcode.ACCUMULATE or len(store.arguments) > 1 for store in self.stores)
        return not (isinstance(self.task, Routine) or scatters or self.can_fail)

    @property
    def is_map(self) -> bool:
        return (
            isinstance(self.task, Loop)
            and not self.task.reduced
            and all(n.opcode is not Opcode.FOLD for n in self.nodes)
        )
