"""Passes over a graph's equations: common subexpressions, and dead code. Each returns a new graph."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from numbagrad.base.deferred import Deferred, sources_of, unknowns
from numbagrad.core.operands import Ref, Weak
from numbagrad.graph.equations import Equation, Graph
from numbagrad.ir.tasks import Buffer


def without_views(graph: Graph) -> Graph:
    """A Ref says all that compiled code needs to know of a view."""
    return replace(graph, equations=[equation for equation in graph.equations if not equation.is_view])


def without_common_subexpressions(graph: Graph) -> Graph:
    """Drop an equation that repeats an earlier one, unless a result of it must be an array of its own."""
    written = graph.written
    distinct = written | graph.returned
    writes: Counter[Buffer] = Counter()
    known: dict[Any, list[Buffer]] = {}
    replaced: dict[Buffer, Buffer] = {}

    def renamed(operand: Any) -> Any:
        is_replaced = isinstance(operand, Ref) and operand.buffer in replaced
        return operand._replace(buffer=replaced[operand.buffer]) if is_replaced else operand

    def value(operand: Ref | Weak) -> Any:
        if isinstance(operand, Weak):  # by its text, which tells 0.0 from -0.0
            return id(operand.value) if type(operand.value) is Deferred else repr(operand.value)
        return operand, writes.get(operand.buffer)

    equations = []
    for each in graph.equations:
        if any(isinstance(operand, Ref) and operand.buffer in replaced for operand in each.operands):
            each = each._replace(operands=tuple(map(renamed, each.operands)), results=tuple(map(renamed, each.results)))
        buffers = [result.buffer for result in each.made]
        if each.operator.written:
            writes.update(ref.buffer for ref in each.written)
        elif not each.on_host and written.isdisjoint(buffers):
            first = known.setdefault((each.operator, each.parameters, each.region, *map(value, each.operands)), buffers)
            if first is not buffers and distinct.isdisjoint(buffers):
                replaced.update(zip(buffers, first, strict=True))
                continue
        equations.append(each)
    return replace(graph, equations=equations)


def without_dead_code(graph: Graph, seen_outside: Iterable[Ref] = ()) -> Graph:
    """Keep what the outputs need, what has effects, and what writes to memory that is `seen_outside`."""
    live = graph.returned | {ref.buffer for ref in seen_outside}
    sizes = set(map(id, sources_of(unknowns(tuple(graph.outputs)))))
    finds_sizes = any(equation.operator.runs_on_host for equation in graph.equations)
    kept = []
    for equation in reversed(graph.equations):
        if _is_needed(equation, live, sizes):
            kept.append(equation)
            for operand in equation.operands:
                if isinstance(operand, Ref):
                    live.add(operand.buffer)
            if finds_sizes:
                sizes.update(map(id, sources_of(equation.numbers())))
    return replace(graph, equations=kept[::-1])


def _is_needed(equation: Equation, live: set[Buffer], sizes: set[int]) -> bool:
    for result in equation.results:
        if result is not None and result.buffer in live:
            return True
    return (
        equation.operator.has_effects
        or any(ref.buffer in live for ref in equation.written)
        or any(id(size) in sizes for _, _, size in equation.found_sizes)
    )
