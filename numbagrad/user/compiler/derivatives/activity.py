"""Which values carry derivatives: those that depend on an input, and that an output depends on."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from numba.core import types

from numbagrad.user.compiler import rules
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.ssa.aggregates import float_leaves, split
from numbagrad.user.compiler.ssa.aliasing import Aliasing, flows
from numbagrad.user.compiler.ssa.ir import Operation, SsaValue, Subroutine, is_inexact, is_reference, uses

Edge = tuple[SsaValue, SsaValue]


def reached(starts: Iterable[SsaValue], edges: Iterable[Edge]) -> set[SsaValue]:
    following = defaultdict(list)
    for source, receiver in edges:
        following[source].append(receiver)
    found, pending = set(), list(starts)
    while pending:
        if (value := pending.pop()) not in found and not value.is_constant:
            found.add(value)
            pending += following[value]
    return found


def inputs_of(call: Operation) -> list[SsaValue]:
    """The arguments that may hold floats."""
    return float_leaves(call.detail.kinds, call.arguments)


def outputs_of(call: Operation) -> list[SsaValue]:
    """The results that may hold floats, and such arguments as it writes."""
    callee, groups = call.detail, split(call.detail.kinds, call.arguments)
    written = [x for k in callee.written for x in float_leaves([callee.kinds[k]], groups[k]) if is_reference(x.type)]
    return float_leaves([callee.result], call.results) + written


def is_locally_constant(name: str, kinds: Iterable[Any]) -> bool:
    is_complex = any(isinstance(each, types.Complex) for each in kinds)
    return name in rules.LOCALLY_CONSTANT and not (is_complex and name in rules.COMPLEX_JVPS)


def passes_derivatives(call: Operation) -> bool:
    callee = call.detail
    return bool(callee.rule) or not is_locally_constant(callee.name, [getattr(x, "dtype", x) for x in callee.kinds])


def _dependencies(instruction: Operation) -> Iterator[Edge]:
    kind, arguments, results = instruction.kind, instruction.arguments, instruction.results
    yield from flows(instruction)
    if kind in ("apply", "cast") and is_inexact(results[0].type):
        if kind == "cast" or not is_locally_constant(name_of(instruction.detail), [x.type for x in arguments]):
            yield from ((each, results[0]) for each in arguments)
    elif kind == "attach":
        yield arguments[1], results[0]
    elif kind == "load" and is_inexact(results[0].type):
        yield arguments[0], results[0]
    elif kind == "store":
        yield arguments[2], arguments[0]
    elif kind == "call" and passes_derivatives(instruction):
        yield from ((source, receiver) for source in inputs_of(instruction) for receiver in outputs_of(instruction))


class Activity:
    """A reference is active if anything in its class is."""

    def __init__(self, function: Subroutine, inputs: Iterable[SsaValue], outputs: Iterable[SsaValue]) -> None:
        self._function, self.aliasing = function, Aliasing(function)
        edges = [(self._node(a), self._node(b)) for each in function.walk() for a, b in _dependencies(each)]
        self._varied = reached(map(self._node, inputs), edges)
        self._active = self._varied & reached(map(self._node, outputs), [(b, a) for a, b in edges])

    @cached_property
    def used(self) -> set[SsaValue]:
        """By any instruction or as a result, with a derivative or without."""
        results = [x for each in self._function.with_callees() for x in each.body.yields]
        return {x for each in self._function.walk() for x in uses(each)}.union(results)

    def _node(self, value: SsaValue) -> SsaValue:
        return self.aliasing.class_of(value) if is_reference(value.type) else value

    def is_varied(self, value: SsaValue) -> bool:
        return self._node(value) in self._varied

    def __contains__(self, value: SsaValue) -> bool:
        return self._node(value) in self._active
