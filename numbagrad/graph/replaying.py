"""Runs a graph's equations one by one. Values go by name, so the arrays may lie in memory in any way."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

from numbagrad.base.deferred import Deferred, substitute
from numbagrad.base.modes import modes
from numbagrad.core.operands import Operand, Ref, Weak, operand
from numbagrad.core.operators import Parameters
from numbagrad.graph.equations import Equation

Apply = Callable[[Equation, tuple[Operand, ...], Parameters], Any]


def as_it_stands(equation: Equation, operands: tuple[Operand, ...], parameters: Parameters) -> Any:
    return modes.run(equation.operator, operands, parameters)


def replay(
    equations: Sequence[Equation],
    values: dict[Ref, Any],
    kept: Collection[Any],
    apply: Apply = as_it_stands,
    numbers: dict[int, Any] | None = None,
) -> None:
    """`values` gains the results, and loses what is no longer needed, unless it is `kept`. `numbers` gains sizes."""
    known = {} if numbers is None else numbers
    last_uses = {ref: k for k, each in enumerate(equations) for ref in (*each.arrays, *each.made)}
    last_uses |= {ref: -1 for ref in kept if isinstance(ref, Ref)}

    def fetch(each: Ref | Weak) -> Operand:
        if isinstance(each, Ref):
            return values[each]
        return operand(substitute(each.value, known)) if type(each.value) is Deferred else each

    for k, equation in enumerate(equations):
        parameters = substitute(equation.parameters, known) if known else equation.parameters
        out = apply(equation, tuple(map(fetch, equation.operands)), parameters)
        results = out if equation.operator.has_several_results else (out,)
        values.update([(ref, x) for ref, x in zip(equation.results, results, strict=True) if ref is not None])
        for number, axis, size in equation.found_sizes:  # counted from the last axis, as `vmap` adds a first
            known.setdefault(id(size), results[number].shape[axis - len(equation.results[number].shape)])  # type: ignore[union-attr]
        for ref in (*equation.arrays, *equation.made):
            if last_uses[ref] == k:
                values.pop(ref, None)
