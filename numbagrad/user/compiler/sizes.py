"""The results' shapes as formulas in the arguments' shapes, for `jit` to know them ahead. See `user.shapes`."""

from __future__ import annotations

from typing import Any

from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.programs import UserProgram
from numbagrad.user.compiler.ssa.aggregates import split
from numbagrad.user.compiler.ssa.ir import BOOL, INDEX, SsaValue
from numbagrad.user.shapes import OPERATIONS, Formulas


def formulas(program: UserProgram, skipped: int) -> Formulas:
    """The first `skipped` parameters are no operands."""
    body, steps = program.function.body, []
    numbers: dict[SsaValue, int | None] = {}

    def add(*step: Any) -> int:
        steps.append(step)
        return len(steps) - 1

    for position, own in enumerate(split(program.parameters, body.parameters)[skipped:]):
        numbers |= {size: add("size", position, axis) for axis, size in enumerate(own[2:])}
        numbers |= {own[0]: add("value", position)} if own[0].type in (INDEX, BOOL) else {}

    def number(x: SsaValue) -> int | None:
        if x not in numbers:
            made, numbers[x] = x.instruction, None
            if x.type in (INDEX, BOOL) and x.is_constant:
                numbers[x] = add("constant", x.constant)
            elif x.type in (INDEX, BOOL) and made is not None:
                name = name_of(made.detail) if made.kind == "apply" else made.kind
                if name in OPERATIONS and None not in (given := list(map(number, made.arguments))):
                    numbers[x] = add(name, *given)
        return numbers[x]

    return Formulas(steps, [list(map(number, own[2:])) for own in split(program.results, body.yields)])
