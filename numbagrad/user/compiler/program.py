"""A user's function for one set of argument types, as blocks of simple statements.

`reading` makes these from bytecode, `tangents` makes derivatives of them, and `lanes` and `native` compile them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from numba.core import types
from numba.core.controlflow import CFGraph


@dataclass(frozen=True, eq=False)
class Constant:
    value: Any
    type: types.Type


Operand = str | Constant  # a string names a variable


class Statement(NamedTuple):
    """`target = op(*arguments)`.

    `op` is a function that Numba knows, a Program, or syntax: "copy", "tuple", "list", "unpack",
    "call", ".attribute", ".method()", and for loops "iter", "next", "item" and "has_item".
    """

    target: str
    op: Any
    arguments: tuple[Operand, ...]
    keywords: tuple[str, ...] = ()  # the names of the last arguments
    place: str = ""  # the user's file and line


class Jump(NamedTuple):
    """To the first label, or with a condition that is false to the second."""

    labels: tuple[int, ...]
    condition: Operand | None = None


class Return(NamedTuple):
    value: Operand


class Raise(NamedTuple):
    kind: type[BaseException]
    arguments: tuple[Operand, ...]


class Block(NamedTuple):
    statements: list[Statement]
    end: Jump | Return | Raise


class Cycle(NamedTuple):
    """A loop, which runs while control has come to its first block."""

    items: list[int | Cycle]


@dataclass(eq=False)
class Program:
    name: str
    parameters: list[str]
    result: types.Type
    types: dict[str, Any] = field(default_factory=dict)
    blocks: dict[int, Block] = field(default_factory=dict)  # the first is the entry
    own_derivative: Any = None  # the user's say, in place of the path executed: an equation's Program, or a reason

    def type_of(self, operand: Operand) -> Any:
        return operand.type if isinstance(operand, Constant) else self.types[operand]

    def new_variable(self, kind: Any) -> str:
        name = f"v{len(self.types)}"
        self.types[name] = kind
        return name

    def statements(self) -> Iterator[Statement]:
        return (statement for block in self.blocks.values() for statement in block.statements)

    def with_callees(self) -> list[Program]:
        found = {self: None}
        pending = [self]
        while pending:
            for statement in pending.pop().statements():
                if isinstance(statement.op, Program) and statement.op not in found:
                    found[statement.op] = None
                    pending.append(statement.op)
        return list(found)

    def in_order(self) -> list[int | Cycle]:
        """The blocks, nested by loops, so that every jump but one to a loop's start goes forwards."""
        graph = CFGraph()
        for label in self.blocks:
            graph.add_node(label)
        for label, block in self.blocks.items():
            for successor in block.end.labels if isinstance(block.end, Jump) else ():
                graph.add_edge(label, successor)
        graph.set_entry_point(next(iter(self.blocks)))
        graph.process()
        loops = graph.loops()

        def nested(labels: list[int], header: int | None) -> list[int | Cycle]:
            items: list[int | Cycle] = []
            while labels:
                inside = loops[labels[0]].body if labels[0] in loops and labels[0] != header else ()
                items.append(Cycle(nested([k for k in labels if k in inside], labels[0])) if inside else labels[0])
                labels = [k for k in labels[1:] if k not in inside]
            return items

        # Numba's own `topo_order` can put a block before one that jumps to it.
        dominators = graph.dominators()
        earlier = {k: sorted(p for p, _ in graph.predecessors(k) if k not in dominators[p]) for k in sorted(dominators)}
        return nested(list(TopologicalSorter(earlier).static_order()), None)


def parts_of(kind: Any) -> tuple[Any, ...]:
    """The types of what a value of this type holds or yields."""
    if isinstance(kind, types.BaseTuple):
        return tuple(kind.types)
    for holder, attribute in _HOLDERS:
        if isinstance(kind, holder):
            return (getattr(kind, attribute),)
    return ()


_HOLDERS = (
    (types.Array | types.List, "dtype"),
    (types.Optional, "type"),
    (types.Pair, "first_type"),
    (types.IteratorType, "yield_type"),
)


def has_floats(kind: Any) -> bool:
    return isinstance(kind, types.Float | types.Complex) or any(map(has_floats, parts_of(kind)))
