"""The compiler's IR: a function for one set of argument types, as basic blocks of typed statements."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

from numba.core import types
from numba.core.controlflow import CFGraph

from numbagrad.user.callees import Options


@dataclass(frozen=True, eq=False)
class Const:
    value: Any
    type: types.Type


Atom = str | Const  # a string names a variable


@dataclass(frozen=True, eq=False)
class ArrayExpression:
    """Operators and ufuncs that Numba applies element by element, in one pass."""

    tree: Any  # a function and its operands, each a tree or the number of an argument


class Statement(NamedTuple):
    """`target = op(*arguments)`.

    `op` is a function that Numba knows, a Procedure, an ArrayExpression, or syntax: "copy", "tuple", "list",
    "unpack", "call", ".attribute", ".method()", and for loops "iter", "next", "item" and "has_item".
    """

    target: str
    op: Any
    arguments: tuple[Atom, ...]
    keywords: tuple[str, ...] = ()  # the names of the last arguments
    location: str = ""  # the user's file and line


class Jump(NamedTuple):
    """To the first label, or with a condition that is false to the second."""

    labels: tuple[int, ...]
    condition: Atom | None = None


class Return(NamedTuple):
    value: Atom


class Raise(NamedTuple):
    kind: type[BaseException]
    arguments: tuple[Atom, ...]


class BasicBlock(NamedTuple):
    statements: list[Statement]
    end: Jump | Return | Raise


class NaturalLoop(NamedTuple):
    """It repeats for as long as control returns to its first block, the header."""

    items: list[int | NaturalLoop]


@dataclass(eq=False)
class Procedure:
    name: str
    parameters: list[str]
    result: types.Type
    types: dict[str, Any] = field(default_factory=dict)
    blocks: dict[int, BasicBlock] = field(default_factory=dict)  # the first is the entry
    custom_derivative: Any = None  # the callee, if it has a VJP or an equation
    options: Options = field(default_factory=Options)

    @property
    def parameter_types(self) -> list[Any]:
        return [self.types[name] for name in self.parameters]

    def type_of(self, operand: Atom) -> Any:
        return operand.type if isinstance(operand, Const) else self.types[operand]

    def new_variable(self, kind: Any) -> str:
        name = f"v{len(self.types)}"
        self.types[name] = kind
        return name

    def statements(self) -> Iterator[Statement]:
        return (statement for block in self.blocks.values() for statement in block.statements)

    def with_callees(self) -> list[Procedure]:
        found = {self: None}
        pending = [self]
        while pending:
            for statement in pending.pop().statements():
                if isinstance(statement.op, Procedure) and statement.op not in found:
                    found[statement.op] = None
                    pending.append(statement.op)
        return list(found)

    def in_order(self) -> list[int | NaturalLoop]:
        """The blocks, nested by loops, so that only jumps to a loop's header go backwards."""
        graph = CFGraph()
        for label in self.blocks:
            graph.add_node(label)
        for label, block in self.blocks.items():
            for successor in block.end.labels if isinstance(block.end, Jump) else ():
                graph.add_edge(label, successor)
        graph.set_entry_point(next(iter(self.blocks)))
        graph.process()
        loops = graph.loops()

        def nested(labels: list[int], header: int | None) -> list[int | NaturalLoop]:
            items: list[int | NaturalLoop] = []
            while labels:
                inside = loops[labels[0]].body if labels[0] in loops and labels[0] != header else ()
                items.append(
                    NaturalLoop(nested([k for k in labels if k in inside], labels[0])) if inside else labels[0]
                )
                labels = [k for k in labels[1:] if k not in inside]
            return items

        # Numba's own `topo_order` can put a block before one that jumps to it.
        dominators = graph.dominators()
        earlier = {k: sorted(p for p, _ in graph.predecessors(k) if k not in dominators[p]) for k in sorted(dominators)}
        return nested(list(TopologicalSorter(earlier).static_order()), None)
