"""The shapes of a function's results, where they follow from its arguments' shapes and its Python integers."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from numbagrad.base.deferred import Deferred, size_from
from numbagrad.core.operands import Operand, Weak

OPERATIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in "add sub mul neg lt le gt ge eq ne and_ or_ not_".split()},
    "floordiv": lambda a, b: a // b if b else 0,
    "mod": lambda a, b: a % b if b else 0,
    "min": min,
    "max": max,
    "select": lambda condition, a, b: a if condition else b,
    "wrap": lambda index, size: index + size if index < 0 else index,
}


class Formulas(NamedTuple):
    steps: Sequence[Sequence[Any]]  # an operation and the numbers of earlier steps; or a constant, a size or a value
    results: Sequence[Sequence[int | None]]  # for each axis of each result, its step if it has one


def known_shapes(formulas: Formulas, operands: Sequence[Operand]) -> tuple[tuple[int | None, ...], ...]:
    values: list[int | None] = []
    for name, *given in formulas.steps:
        if name == "constant":
            value = given[0]
        elif name == "size":
            value = operands[given[0]]._layout.shape[given[1]]
        elif name == "value":
            value = x.value if isinstance(x := operands[given[0]], Weak) else None
        else:
            arguments = [values[k] for k in given]
            is_unknown = any(each is None for each in arguments)
            value = None if is_unknown else size_from(OPERATIONS[name], *arguments)
        if type(value) is Deferred:
            values.append(value if value.kind is int else None)  # type: ignore[arg-type]
        else:
            values.append(int(value) if isinstance(value, int) and abs(value) < 2**63 else None)
    return tuple([tuple([None if k is None else values[k] for k in each]) for each in formulas.results])
