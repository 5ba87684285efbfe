"""What need not be in a loop is taken out of it, and done once or for all steps at once.

Ahead of it go work that is the same at each step, views of the rows, and their products with weights. Behind it goes
what no later step needs. A loop may be there to save memory, so it gets no large stacks that it did not have.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from numbagrad import ops
from numbagrad.base.deferred import is_known
from numbagrad.core.operands import Ref
from numbagrad.graph.equations import Equation
from numbagrad.ops.products import MATMUL
from numbagrad.transforms.control.batching import varying_buffers
from numbagrad.transforms.control.operators import ControlOperator
from numbagrad.transforms.control.subgraphs import Subgraph, can_fail, live_equations

_SMALL = 16 << 20  # bytes of stacks that are never worth saving
_MANY_STEPS = 32  # that repay a copy of the weights
_SHORT_ROW = 1024  # bytes that take less time to copy than a kernel does to start


class Division(NamedTuple):
    ahead: list[Equation]
    inside: list[Equation]
    behind: list[Equation]
    stacked: list[Ref]  # by the loop


def _bytes(refs: Iterable[Ref]) -> int:
    return sum(ref.layout.spec.size * ref.dtype.size for ref in refs)


def _without(equations: Iterable[Equation], others: Iterable[Equation]) -> list[Equation]:
    dropped = set(map(id, others))
    return [each for each in equations if id(each) not in dropped]


class Hoisting:
    """For a body as an Iteration has it."""

    def __init__(self, body: Subgraph, carries: int, stacks: int, length: Any) -> None:
        self._body, self._length, self._written = body, length, body.graph.written
        self._given, self._rows = body.inputs[carries:], body.inputs[carries : carries + stacks]
        changing = [ref.buffer for ref in body.inputs[: carries + stacks]]
        unrepeatable = [ref.buffer for each in body.equations if not each.operator.is_repeatable for ref in each.made]
        self.varying = varying_buffers(body.equations, [*changing, *self._written, *unrepeatable])

    def divided(self, each_step: Sequence[Ref], kept: Sequence[Ref]) -> Division:
        """The loop must give `each_step`, and all together the stacks of what is `kept`."""
        equations = live_equations(self._body.equations, [*each_step, *kept], self._given)
        ahead, known = self.ahead(equations)
        rest = _without(equations, ahead)
        optional = _without(rest, live_equations(rest, each_step, self._given))

        def with_behind(may_go: Callable[[Equation], bool]) -> Division:
            behind, needed = list[Equation](), set[Ref]()
            for equation in reversed(optional):
                if needed.isdisjoint(equation.made) and self._can_wait(equation, known) and may_go(equation):
                    behind.insert(0, equation)
                else:
                    needed.update(equation.arrays)
            had, wanted = set(known), list[Ref]()
            for equation in behind:  # in order, as a view may be made more than once
                wanted += [ref for ref in equation.arrays if ref not in had]
                had.update(equation.made)
            wanted += [ref for ref in kept if ref not in had]
            return Division(ahead, _without(rest, behind), behind, list(dict.fromkeys(wanted)))

        whole = with_behind(lambda each: not (each.operator.runs_on_host or isinstance(each.operator, ControlOperator)))
        further = [*whole.stacked, *(ref for each in whole.behind if not each.is_view for ref in each.made)]
        if self._may_stack([ref for ref in further if ref not in kept]):
            return whole
        return with_behind(lambda each: each.is_view and _bytes(each.made) >= _bytes(each.arrays))

    def ahead(self, equations: Sequence[Equation]) -> tuple[list[Equation], set[Ref]]:
        """The equations that run before the loop, and the values that are known by then."""
        may_be_skipped = type(self._length) is not int or not self._length
        ahead, known = [], {ref for ref in self._given if ref.buffer not in self._written}
        for equation in equations:
            if not (known.issuperset(equation.arrays) and self._is_plain(equation)):
                continue
            if any(ref.buffer in self.varying for ref in equation.made):
                is_by_weights = (
                    equation.operator is MATMUL and sum(ref.buffer in self.varying for ref in equation.arrays) == 1
                )
                is_worthwhile = equation.is_view or (is_by_weights and self._may_stack(equation.made))
            else:
                is_worthwhile = not (may_be_skipped and can_fail(equation))
            if is_worthwhile:
                ahead.append(equation)
                known.update(equation.made)
        return ahead, known

    def lay_out_weights(self, inside: Sequence[Equation], values: dict[Ref, Any]) -> None:
        """Copy those of products with one vector, if they lie so that each of its sums would go across lanes."""
        is_long = type(self._length) is not int or self._length >= _MANY_STEPS
        for equation in inside if is_long else ():
            if equation.operator is MATMUL and all(len(x.shape) == 2 and is_known(x.shape) for x in equation.arrays):
                left, right = equation.arrays
                weights, turn = (right, lambda x: x) if left.shape[0] == 1 else (left, ops.matrix_transpose)
                is_by_vector = left.shape[0] == 1 or right.shape[1] == 1
                is_fixed = weights in values and weights.buffer not in self.varying
                if is_by_vector and is_fixed and _bytes([weights]) <= _SMALL:
                    x = turn(values[weights])
                    values[weights] = turn(x if x._layout.is_contiguous else ops.copy(x))

    def is_had_by_shifting(self, carry: Ref) -> bool:
        """Whether to stack a carry as the steps give it, which takes no kernel, and not as they get it."""
        is_small = type(self._length) is int and self._length > 0 and _bytes([carry]) <= _SHORT_ROW
        return is_small and carry.buffer not in self._written

    def _can_wait(self, equation: Equation, known: set[Ref]) -> bool:
        """What comes from the loop is stacked, and so must count as differing from step to step."""
        refs = [*equation.made, *(ref for ref in equation.arrays if ref not in known)]
        return self._is_plain(equation) and all(ref.buffer in self.varying for ref in refs)

    def _is_plain(self, equation: Equation) -> bool:
        """Whether it may run at another time."""
        refs = [*equation.arrays, *equation.made]
        is_pure = equation.operator.is_repeatable and not equation.operator.has_effects
        is_fixed = is_known(equation.parameters) and len(equation.arrays) == len(equation.operands)
        return is_pure and is_fixed and all(ref.buffer not in self._written and is_known(ref.shape) for ref in refs)

    def _may_stack(self, refs: Sequence[Ref]) -> bool:
        needed = _bytes(refs)
        return needed <= _bytes(self._rows) or (type(self._length) is int and needed * self._length <= _SMALL)

    def may_stack_operands(self, equation: Equation) -> bool:
        given = {ref.buffer for ref in self._given}
        return self._may_stack([ref for ref in equation.arrays if ref.buffer not in given])
