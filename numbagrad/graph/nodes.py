"""The graph that tracing produces: operator calls in program order, over named memory.

Views leave no node. A value is a buffer, an offset and a layout, exactly as it would be eagerly, so
aliases and writes mean what they mean there.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numbagrad.base.deferred import Deferred, unknowns
from numbagrad.core.operands import Ref, Weak
from numbagrad.core.operators import Operator, Parameters
from numbagrad.ir.tasks import Buffer


class Node(NamedTuple):
    """A node is `on_host` if a size or a stride that it needs depends on data: it is then run eagerly."""

    operator: Operator[Any]
    operands: tuple[Ref | Weak, ...]
    parameters: Parameters
    result: Ref
    on_host: bool

    @property
    def arrays(self) -> list[Ref]:
        return [operand for operand in self.operands if isinstance(operand, Ref)]

    @property
    def found_sizes(self) -> list[tuple[int, Deferred]]:
        """The sizes of its result that only running it can tell, with their axes."""
        sizes: Any = self.result.shape if self.operator.runs_on_host else ()
        return [(axis, size) for axis, size in enumerate(sizes) if type(size) is Deferred and size.function is None]

    def numbers(self) -> Iterator[Deferred]:
        """The Deferred that it takes."""
        return unknowns((self.parameters, *(o.value for o in self.operands if isinstance(o, Weak))))


@dataclass
class Graph:
    nodes: list[Node] = field(default_factory=list)
    inputs: list[Buffer] = field(default_factory=list)  # whose offsets count from the array's first element
    constants: set[Buffer] = field(default_factory=set)  # those inputs that cannot change
    outputs: list[Any] = field(default_factory=list)  # Refs, and numbers that may be Deferred

    @property
    def written(self) -> set[Buffer]:
        """The buffers that change after they are made."""
        return {node.result.buffer for node in self.nodes if node.operator.writes}

    @property
    def returned(self) -> set[Buffer]:
        return {output.buffer for output in self.outputs if isinstance(output, Ref)}
