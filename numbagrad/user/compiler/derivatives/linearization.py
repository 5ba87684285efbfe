"""The first step of reverse mode: the function with its shadows and partial derivatives, and what to transpose."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numba.core import types

from numbagrad.user.compiler.derivatives.activity import Activity, Edge, reached
from numbagrad.user.compiler.derivatives.calls import CallRule
from numbagrad.user.compiler.derivatives.companions import WithCompanions
from numbagrad.user.compiler.derivatives.partials import Term, terms_of
from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.ssa.aggregates import Aggregate, ArrayView, Compound, all_assembled, leaves
from numbagrad.user.compiler.ssa.aliasing import Aliasing, flows, references
from numbagrad.user.compiler.ssa.ir import (
    INDEX,
    MEMORY,
    Operation,
    SsaValue,
    Subroutine,
    constant,
    is_inexact,
    is_reference,
)


class RuleCall(NamedTuple):
    """The lists are for the leaves of the call's arguments and of its result."""

    rule: CallRule
    call: Operation
    values: list[SsaValue]  # with copies of the arrays that may change later
    adjoints: list[SsaValue | None]  # an active memory's shadow, or an active number itself


@dataclass
class Linearized:
    """`function` takes a shadow for each memory among the inputs too. The tables are by its values and instructions."""

    function: Subroutine
    inputs: list[SsaValue]
    seeds: list[SsaValue] = field(default_factory=list)  # the yields that have gradients
    outputs: list[SsaValue | None] = field(default_factory=list)  # a number, or a memory's shadow; None if constant
    terms: dict[SsaValue, list[Term]] = field(default_factory=dict)
    shadows: dict[Operation, SsaValue] = field(default_factory=dict)  # for the loads and stores of active memory
    rules: dict[Operation, RuleCall] = field(default_factory=dict)  # by the `hold` that follows the call
    active: set[SsaValue] = field(default_factory=set)  # the numbers that have adjoints
    aliasing: Aliasing = field(init=False)
    shadow_classes: set[SsaValue] = field(init=False)

    def is_shadow(self, memory: SsaValue) -> bool:
        return self.aliasing.class_of(memory) in self.shadow_classes


def linearized(
    lowering: Lowering, function: Subroutine, activity: Activity, inputs: Sequence[int], outputs: Sequence[int]
) -> Linearized:
    source, found = function.body, Linearized(Subroutine(function.name), [])
    rewriter = _Linearization(lowering, activity, found)
    with lowering.builder.at(found.function.body) as body:
        rewriter.values = {each: body.add_parameter(each.type) for each in source.parameters}
        found.inputs = rewriter.all(source.parameters[k] for k in inputs)
        rewriter.companions = {x: body.add_parameter(MEMORY) for x in references(source.parameters[k] for k in inputs)}
        rewriter.add_shadows(source.parameters)
        rewriter.region(source)
        body.yields = rewriter.all(source.yields)
        found.seeds = [body.yields[k] for k in outputs]
        found.outputs = [rewriter.adjoint(source.yields[k]) for k in outputs]
        rewriter.hold(*filter(None, found.outputs))
    found.aliasing = Aliasing(found.function)
    found.shadow_classes = set(map(found.aliasing.class_of, rewriter.companions.values()))
    sources, sinks = list(found.inputs), list(filter(None, found.outputs))
    edges = [edge for each in found.function.walk() for edge in _edges(found, each, sources, sinks)]
    active = reached(sources, edges) & reached(sinks, [(b, a) for a, b in edges])
    found.active = {each for each in active if is_inexact(each.type)}
    return found


def _edges(found: Linearized, each: Operation, sources: list[SsaValue], sinks: list[SsaValue]) -> Iterator[Edge]:
    """Where derivatives go among numbers. Those that come from memory, or go there, are added to the lists."""
    yield from flows(each)
    for result in each.results:
        yield from ((each.arguments[term.position], result) for term in found.terms.get(result, ()))
    if each in found.shadows or each in found.rules or each.kind in ("box", "unbox"):
        each = found.rules[each].call if each in found.rules else each
        sources += each.results
        sinks += each.arguments[: 1 if each.kind == "box" else 0 if each.kind == "unbox" else None]


class _Linearization(WithCompanions):
    def __init__(self, lowering: Lowering, activity: Activity, found: Linearized) -> None:
        super().__init__(lowering, activity)
        self._found = found

    def has_companion(self, value: SsaValue) -> bool:
        return is_reference(value.type) and value in self.activity

    def adjoint(self, value: SsaValue) -> SsaValue | None:
        return (self.companions.get(value) or self[value]) if value in self.activity else None

    def hold(self, *values: SsaValue) -> None:
        """Until here no other memory may be given these shadows."""
        if held := references(values):
            self.builder.emit("hold", held)

    def new_shadow(self, size: SsaValue) -> SsaValue:
        return self.builder.emit("shadow", [size], [MEMORY])[0]

    def item_companion(self, value: SsaValue) -> SsaValue:
        """The number of a cell for its adjoint, in the bits of a float."""
        if value not in self.activity:
            return constant(0, value.type)
        return self.builder.emit("box", [self[value]], [value.type])[0]

    def bind_item(self, value: SsaValue, companion: SsaValue) -> None:
        (cell,) = self.builder.emit("cell", [companion], [INDEX])
        self.values[value] = self.builder.emit("unbox", [self[value], cell], [value.type])[0]

    def on_apply(self, instruction: Operation) -> None:
        self.copy(instruction)
        arguments, (source,) = instruction.arguments, instruction.results
        y = self[source]
        if source in self.activity and y not in self._found.terms:
            wanted = [k for k, each in enumerate(arguments) if each in self.activity]
            with self.builder.at(y.region):
                is_attached = instruction.kind == "attach"
                terms = (
                    [Term(1, constant(1, types.float64))]
                    if is_attached
                    else terms_of(self.lowering, instruction, self.all(arguments), y, wanted)
                )
            self._found.terms[y] = terms

    on_cast = on_attach = on_apply

    def on_load(self, instruction: Operation) -> None:
        self.copy(instruction)
        memory, value = instruction.arguments[0], (instruction.results or instruction.arguments)[-1]
        if (value if instruction.kind == "load" else memory) in self.activity and is_inexact(value.type):
            self._found.shadows[self.builder.region.instructions[-1]] = self.companions[memory]
            self.hold(self.companions[memory])

    on_store = on_load

    def apply_rule(self, call: Operation, rule: CallRule) -> None:
        flat, kinds = call.arguments + call.results, [*call.detail.kinds, call.detail.result]
        given, adjoints = all_assembled(self.builder, kinds, self.all(flat)), list(map(self.adjoint, flat))
        changing = {
            self[x] for x in references(flat) if rule.reads_values and self.activity.aliasing.overwriters(call, x)
        }
        values = [self._unchanging(each, changing) for each in given]
        # Its reverse must come before those of the shadows and copies above.
        self.builder.emit("hold", references(filter(None, adjoints)))
        found = RuleCall(rule, self[call.results[0]].instruction, leaves(*values), adjoints)
        self._found.rules[self.builder.region.instructions[-1]] = found

    def _unchanging(self, x: Aggregate, changing: set[SsaValue]) -> Any:
        if isinstance(x, Compound):
            return Compound(x.type, tuple([self._unchanging(each, changing) for each in x.parts]))
        if isinstance(x, ArrayView) and x.memory in changing:
            return self.lowering.converted(arrays.copied(self.builder, x, x.type), x.type)
        return x
