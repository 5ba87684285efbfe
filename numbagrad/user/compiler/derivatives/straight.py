"""Reverse mode for code on real numbers without loops. It takes every branch, and so needs no tape."""

from __future__ import annotations

import operator
from collections.abc import Sequence

from numba.core import types

from numbagrad.user.compiler.derivatives.activity import Activity
from numbagrad.user.compiler.derivatives.linearization import linearized
from numbagrad.user.compiler.derivatives.partials import Term, scaled
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.ssa.builder import Builder, can_raise, is_cheap
from numbagrad.user.compiler.ssa.ir import TRUE, Operation, SsaValue, Subroutine, constant, is_scalar
from numbagrad.user.compiler.ssa.rewriter import Rewriter
from numbagrad.user.compiler.ssa.simplify import simplified

_COSTLY = 15  # simple operations


def cost(function: Subroutine) -> int:
    return sum(1 if each.kind != "apply" or is_cheap(each) else _COSTLY for each in function.walk())


class _Flattening(Rewriter):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self._is_reached = TRUE

    def on_if(self, instruction: Operation) -> None:
        builder, outer, condition = self.builder, self._is_reached, self[instruction.arguments[0]]
        for region, is_taken in zip(
            instruction.regions, (condition, builder.apply(operator.not_, condition)), strict=True
        ):
            self._is_reached = builder.all(outer, is_taken)
            self.region(region)
        self._is_reached = outer
        pairs = zip(*(self.all(each.yields) for each in instruction.regions), strict=True)
        self.bind(instruction.results, [builder.select(condition, *pair) for pair in pairs])

    def on_raise(self, instruction: Operation) -> None:
        self.builder.branch(self._is_reached, lambda: self.copy(instruction))

    on_check = on_raise


def _can_flatten(instruction: Operation) -> bool:
    values = instruction.arguments + instruction.results
    is_real = all(is_scalar(each.type) and not isinstance(each.type, types.Complex) for each in values)
    has_floats = any(isinstance(each.type, types.Float) for each in values)
    kinds = ("apply", "cast", "select", "detach", "if", "check", "raise")
    return is_real and instruction.kind in kinds and (has_floats or not can_raise(instruction))


def jacobian(lowering: Lowering, source: Subroutine, directions: Sequence[Sequence[int]]) -> Subroutine | None:
    """What `programs.forward` gives, by one sweep for each result; or None if the code is not of this kind."""
    builder, body = lowering.builder, source.body
    if not (all(map(_can_flatten, body.walk())) and all(len(each) == 1 for each in directions)):
        return None
    if not all(is_scalar(each.type) and not isinstance(each.type, types.Complex) for each in body.parameters):
        return None
    flat, inputs = _Flattening(builder).function(source), [each[0] for each in directions]
    activity = Activity(flat, [flat.body.parameters[k] for k in inputs], flat.body.yields)
    found = linearized(lowering, flat, activity, inputs, [])
    if any(term.factor is None for terms in found.terms.values() for term in terms):
        return None
    body, rows = found.function.body, []
    instructions, tangents = list(body.instructions), [body.add_parameter(each.type) for each in found.inputs]
    with builder.at(body):
        for output in body.yields:
            adjoints = {output: constant(1, output.type)} if isinstance(output.type, types.Float) else {}
            for made in reversed(instructions):
                if made.results and made.results[0] in adjoints:
                    for x, change in _transposed(builder, made, adjoints[made.results[0]], found.terms):
                        adjoints[x] = builder.add(adjoints[x], change) if x in adjoints else change
            pairs = zip(found.inputs, tangents, strict=True)
            rows.append(
                [
                    scaled(builder, t, adjoints[x], output.type) if x in adjoints else constant(0, output.type)
                    for x, t in pairs
                ]
            )
    body.yields += [each for column in zip(*rows, strict=True) for each in column]
    return simplified(found.function)


def _transposed(
    builder: Builder, made: Operation, g: SsaValue, terms: dict[SsaValue, list[Term]]
) -> list[tuple[SsaValue, SsaValue]]:
    if made.kind == "select":
        (condition, a, b), zero = made.arguments, constant(0, g.type)
        return [(a, builder.select(condition, g, zero)), (b, builder.select(condition, zero, g))]
    own = [(made.arguments[k], factor) for k, factor, _ in terms.get(made.results[0], ()) if factor]
    return [(x, scaled(builder, g, factor, x.type)) for x, factor in own]
