"""Removes what is not needed, and computes from the index what a loop only counts."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from numbagrad.user.compiler.ssa.aliasing import flows
from numbagrad.user.compiler.ssa.builder import PURE, Builder
from numbagrad.user.compiler.ssa.ir import INDEX, TRUE, Operation, Region, SsaValue, Subroutine
from numbagrad.user.compiler.ssa.rewriter import Rewriter

_WITHOUT_EFFECT = PURE | {"load", "allocate", "variable", "get"}


def simplified(function: Subroutine) -> Subroutine:
    return remove_dead_code(_InductionVariables(Builder(Region())).function(remove_dead_code(function)))


class _InductionVariables(Rewriter):
    """So that reverse mode need not save them, and their bounds can be checked ahead of the loop."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._steps: dict[Region, dict[int, tuple[SsaValue, SsaValue]]] = {}

    def iteration(self, region: Region, index: SsaValue, carried: Sequence[SsaValue]) -> list[SsaValue]:
        carried = list(carried)
        for k, (start, step) in self._steps[region].items():
            carried[k] = self.builder.add(start, self.builder.mul(index, step))
        return super().iteration(region, index, carried)

    def on_loop(self, instruction: Operation) -> None:
        (region,) = instruction.regions
        steps = self._steps[region] = {}
        for k, (parameter, following) in enumerate(zip(region.parameters[1:], region.yields[1:], strict=True)):
            others = [each for each in following.made_by("apply", operator.add) if each is not parameter]
            is_counted = parameter.type == INDEX and parameter in following.made_by("apply") and len(others) == 1
            if is_counted and (others[0].is_constant or others[0].region.depth < region.depth):
                steps[k] = self[instruction.arguments[k + 1]], self[others[0]]
        super().on_loop(instruction)
        trips = self[instruction.results[0]]
        for k, (start, step) in steps.items():
            self.values[instruction.results[k + 1]] = self.builder.add(start, self.builder.mul(trips, step))


def remove_dead_code(function: Subroutine) -> Subroutine:
    """In place. A loop that may not end, as any other, goes if nothing comes of it."""
    sources: dict[object, list[object]] = {}
    pending: list[object] = []

    def visit(region: Region, owner: Operation | None) -> None:
        for each in region.instructions:
            needs = each.arguments[: 1 if each.kind == "loop" else None]
            sources[each] = [*needs, owner, *(each.regions[0].yields[:1] if each.kind == "loop" else ())]
            for result in each.results:
                sources.setdefault(result, []).append(each)
            if each.regions:
                for source, receiver in flows(each):
                    sources.setdefault(receiver, []).append(source)
            elif each.kind not in _WITHOUT_EFFECT:
                pending.append(each)
            for inner in each.regions:
                visit(inner, each)

    functions = function.with_callees()
    for each in functions:
        visit(each.body, None)
        pending += each.body.yields
    live: set[object] = set()
    while pending:
        if (item := pending.pop()) not in live:
            live.add(item)
            pending += sources.get(item, ())
    for each in functions:
        _sweep(each.body, live)
    return function


def _sweep(region: Region, live: set[object]) -> None:
    region.instructions = [each for each in region.instructions if each in live]
    for each in region.instructions:
        if each.kind == "if":
            kept = [k for k, result in enumerate(each.results) if result in live]
        elif each.kind == "loop":
            (body,) = each.regions
            kept = [k for k, parameter in enumerate(body.parameters) if k == 0 or parameter in live]
            each.arguments, body.parameters = [each.arguments[k] for k in kept], [body.parameters[k] for k in kept]
        else:
            kept = list(range(len(each.results)))
        each.results = [each.results[k] for k in kept]
        for inner in each.regions:
            inner.yields = [inner.yields[k] for k in kept if inner.yields]
            _sweep(inner, live)


def is_counted(loop: Operation) -> bool:
    """Whether it never stops early."""
    return loop.regions[0].yields[0] is TRUE
