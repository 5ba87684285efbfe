"""Passes over a graph's nodes: common subexpressions, then dead code."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from numbagrad.base.deferred import Deferred, unknowns
from numbagrad.core.operands import Ref, Weak
from numbagrad.graph.nodes import Graph
from numbagrad.ir.tasks import Buffer


def share_common_subexpressions(graph: Graph) -> None:
    """Drop a node that repeats an earlier one, unless its result must be an array of its own."""
    written = graph.written
    distinct = written | graph.returned
    writes: Counter[Buffer] = Counter()
    known: dict[Any, Buffer] = {}
    replaced: dict[Buffer, Buffer] = {}

    def renamed(operand: Any) -> Any:
        is_replaced = isinstance(operand, Ref) and operand.buffer in replaced
        return operand._replace(buffer=replaced[operand.buffer]) if is_replaced else operand

    def identity(operand: Ref | Weak) -> Any:
        if isinstance(operand, Weak):  # by its text, which tells 0.0 from -0.0
            return id(operand.value) if type(operand.value) is Deferred else repr(operand.value)
        return operand, writes[operand.buffer]

    nodes = []
    for node in graph.nodes:
        node = node._replace(operands=tuple(map(renamed, node.operands)), result=renamed(node.result))
        if node.operator.writes:
            writes[node.result.buffer] += 1
        elif not node.on_host and node.result.buffer not in written:
            key = (node.operator, node.parameters, *map(identity, node.operands))
            first = known.setdefault(key, node.result.buffer)
            if first is not node.result.buffer and node.result.buffer not in distinct:
                replaced[node.result.buffer] = first
                continue
        nodes.append(node)
    graph.nodes = nodes


def _sources(numbers: Iterable[Deferred]) -> Iterator[int]:
    return (id(source) for number in numbers for source in number.sources())


def remove_dead_code(graph: Graph) -> None:
    """Keep what the outputs need, and what writes to an input."""
    live = graph.returned | set(graph.inputs)
    sizes = set(_sources(unknowns(tuple(graph.outputs))))
    kept = []
    for node in reversed(graph.nodes):
        gives_size = any(id(size) in sizes for _, size in node.found_sizes)
        if node.result.buffer in live or gives_size:
            kept.append(node)
            live.update(ref.buffer for ref in node.arrays)
            sizes.update(_sources(node.numbers()))
    graph.nodes = kept[::-1]
