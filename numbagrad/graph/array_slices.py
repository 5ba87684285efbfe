"""Slices whose bounds are traced arrays, such as `x[i : i + 3]`.

Their length follows from the graph. They are gathered copies, where eager code has views, which must not show.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from numbagrad.base.deferred import NeedsValue
from numbagrad.core.operands import Ref, Weak
from numbagrad.graph.equations import Equation, Graph
from numbagrad.ir.tasks import Buffer

_DEEPEST = 8  # operators between a bound and what both bounds are computed from


def distance(graph: Graph, start: Ref, stop: Ref) -> int | None:
    """`stop - start`, if that is the same whatever the inputs are."""
    written = graph.written
    producers = {
        each.made[0]: each
        for each in graph.equations
        if len(each.made) == 1 and written.isdisjoint(ref.buffer for ref in (*each.arrays, *each.made))
    }

    def terms(value: Ref | Weak, depth: int) -> Counter[Any]:
        """As a sum of multiples of other values, and of None, which is 1."""
        if isinstance(value, Weak):
            return Counter({None: value.value} if type(value.value) is int else {id(value.value): 1})
        equation = producers.get(value) if depth else None
        if equation is None or equation.operator.name not in ("add", "subtract", "multiply"):
            return Counter({value: 1})
        left, right = (terms(each, depth - 1) for each in equation.operands)
        if equation.operator.name != "multiply":
            (left.update if equation.operator.name == "add" else left.subtract)(right)
            return left
        factor, other = (left, right) if list(left) == [None] else (right, left)
        return Counter({key: n * factor[None] for key, n in other.items()} if list(factor) == [None] else {value: 1})

    difference = terms(stop, _DEEPEST)
    difference.subtract(terms(start, _DEEPEST))
    return None if any(n for key, n in difference.items() if key is not None) else difference[None]


def check_slices(equations: Sequence[Equation], bases: Mapping[Buffer, Buffer]) -> None:
    """`bases` has, for each such slice, the buffer that it is of. Only `x[i : i + 3] += y` may write to one."""
    made, outdated, changed = set[Buffer](), set[Buffer](), set[Buffer]()
    for equation in equations:
        if any(ref.buffer in outdated for ref in equation.arrays):
            raise NeedsValue("it uses a slice whose bounds are arrays after a write to what that is a view of")
        made.update(ref.buffer for ref in equation.made if ref.buffer in bases)
        for ref in equation.written:
            outdated.update(buffer for buffer in made if bases[buffer] is ref.buffer)
            changed = (changed | {ref.buffer}) & made - outdated
    if changed:
        raise NeedsValue("it writes through a slice whose bounds are arrays")
