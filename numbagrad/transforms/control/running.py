"""Runs a body for each row of some arrays: in turn, as `scan` does, or all at once, as `vmap` does.

What need not be in a loop is taken out of it: work that is the same at each step, views of the rows and their
products with weights, and sums of products.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from enum import Enum
from typing import Any, NamedTuple

from numbagrad import ops
from numbagrad.base.deferred import is_known
from numbagrad.base.layout import ArraySpec
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, Ref
from numbagrad.graph.equations import Equation
from numbagrad.ir.tasks import Buffer
from numbagrad.ops.products import MATMUL
from numbagrad.transforms.control.batched import repeated
from numbagrad.transforms.control.batching import replay_batched, run_batched, varying_buffers
from numbagrad.transforms.control.operators import run_loop
from numbagrad.transforms.control.subgraphs import Subgraph, can_fail, closed, dense, live_equations
from numbagrad.transforms.control.sums import Sums

_SMALL = 16 << 20  # bytes of a further stack that are never worth saving


class Order(Enum):
    FORWARDS = "forwards"
    BACKWARDS = "backwards"
    AT_ONCE = "at once"

    def reversed(self) -> Order:
        return {Order.FORWARDS: Order.BACKWARDS, Order.BACKWARDS: Order.FORWARDS}.get(self, self)


class Gathering(Enum):
    """What becomes of a body's output."""

    CARRIED = "carried"
    STACKED = "stacked"
    SUMMED = "summed"
    SHARED = "shared"  # it is the same each time
    DROPPED = "dropped"


class Iteration(NamedTuple):
    """The body's inputs are `carries`, then rows of `stacks`, then what it gets whole. With no length, the loop runs
    while the first carry is true.
    """

    body: Subgraph
    carries: int
    stacks: int
    length: Any
    order: Order

    @property
    def rows(self) -> Sequence[Ref]:
        return self.body.inputs[self.carries : self.carries + self.stacks]

    def varying(self) -> set[Buffer]:
        return varying_buffers(
            self.body.equations, [ref.buffer for ref in self.body.inputs[: self.carries + self.stacks]]
        )

    def shared_outputs(self) -> list[bool]:
        """Which can be had without a stack."""
        varying = self.varying()
        known = self.body.outputs if self.order is Order.AT_ONCE else self._ahead(self.body.equations, varying)[1]
        return [ref.buffer not in varying and ref in known for ref in self.body.outputs]

    def run(self, operands: Sequence[Operand], gatherings: Sequence[Gathering]) -> list[Any]:
        body, varying = self.body, self.varying()

        def outputs(*kinds: Gathering) -> list[Ref]:
            return [ref for ref, gathering in zip(body.outputs, gatherings, strict=True) if gathering in kinds]

        sums = Sums(body, outputs(Gathering.SUMMED), varying, self._may_stack_operands)
        kept = list(dict.fromkeys([*outputs(Gathering.STACKED, Gathering.SHARED), *sums.stacked]))
        if self.order is Order.AT_ONCE:
            carries, values, added = list[Any](), *self._at_once(operands, kept, list(sums.added))
        else:
            carries, values, added = self._in_turn(operands, gatherings, kept, list(sums.added), varying)
        stacks = {
            ref: x if has_axis else repeated(x, self.length)
            for ref, (x, has_axis) in values.items()
            if self.length is not None
        }
        totals = sums.totals(stacks, added)
        results: list[Any] = carries
        for ref, gathering in zip(body.outputs[self.carries :], gatherings[self.carries :], strict=True):
            if gathering is Gathering.SUMMED:
                results.append(ops.astype(totals[ref], ref.dtype, copy=False))
            else:
                results.append(
                    None
                    if gathering is Gathering.DROPPED
                    else stacks[ref]
                    if gathering is Gathering.STACKED
                    else values[ref][0]
                )
        return results

    def _at_once(
        self, operands: Sequence[Operand], kept: Sequence[Ref], added: Sequence[Ref]
    ) -> tuple[dict[Ref, tuple[Array, bool]], dict[Ref, Array]]:
        values = dict(zip(self.body.inputs, operands, strict=True))
        body, others = closed(self.body.equations, self.rows, [*kept, *added], values)
        mapped = [k < self.stacks for k in range(len(body.inputs))]
        found = dict(
            zip(
                body.outputs,
                zip(*run_batched(body, [*operands[: self.stacks], *others], mapped, self.length), strict=True),
                strict=True,
            )
        )
        totals = {}
        for ref in added:
            x, has_axis = found[ref]
            totals[ref] = ops.sum(x if has_axis else repeated(x, self.length), 0, ref.dtype.compute)
        return {ref: found[ref] for ref in kept}, totals

    def _in_turn(
        self,
        operands: Sequence[Any],
        gatherings: Sequence[Gathering],
        kept: Sequence[Ref],
        added: Sequence[Ref],
        varying: Collection[Buffer],
    ) -> tuple[list[Any], dict[Ref, tuple[Array, bool]], dict[Ref, Array]]:
        body, carried = self.body, self._needed_carries(gatherings, [*kept, *added])
        following = [body.outputs[k] for k in carried]
        equations = live_equations(body.equations, [*following, *kept, *added], body.inputs[self.carries :])
        ahead, _ = self._ahead(equations, varying)
        values = dict(zip(body.inputs[self.carries :], operands[self.carries :], strict=True))
        is_ahead = set(map(id, ahead))
        inside = [equation for equation in equations if id(equation) not in is_ahead]
        used = dict.fromkeys([*(ref for equation in inside for ref in equation.arrays), *following, *added])
        by_row = varying_buffers(ahead, [ref.buffer for ref in self.rows])
        replay_batched(ahead, values, [*used, *kept], by_row, self.length)
        changing = body.graph.written
        ready = {
            ref: (values[ref], ref.buffer in by_row) for ref in kept if ref in values and ref.buffer not in changing
        }
        stacked = [ref for ref in kept if ref not in ready]
        rows = [ref for ref in dict.fromkeys([*used, *stacked]) if ref in values and ref.buffer in by_row]
        additions = list(map(_addition, added))
        leading = [*(body.inputs[k] for k in carried), *(each.arrays[0] for each in additions), *rows]
        outputs = [*following, *(each.made[0] for each in additions), *stacked]
        zeros = [ops.zeros(ref.shape, ref.dtype.compute, device=ref.layout.spec.device) for ref in added]
        found = iter(
            run_loop(
                closed([*inside, *additions], leading, outputs, values),
                [*(operands[k] for k in carried), *zeros],
                [values[ref] for ref in rows],
                self.length,
                self.order is Order.BACKWARDS,
            )
        )
        carries = [next(found) if k in carried else None for k in range(self.carries)]
        totals = {ref: next(found) for ref in added}
        return carries, ready | {ref: (next(found), True) for ref in stacked}, totals

    def _needed_carries(self, gatherings: Sequence[Gathering], outputs: Sequence[Ref]) -> list[int]:
        body, count = self.body, self.carries
        needed = [k for k in range(count) if gatherings[k] is Gathering.CARRIED]
        while len(needed) < count:
            results = [*outputs, *(body.outputs[k] for k in needed)]
            equations = live_equations(body.equations, results, body.inputs[count:])
            used = {*results, *(ref for equation in equations for ref in equation.arrays)}
            if not (more := [k for k in range(count) if k not in needed and body.inputs[k] in used]):
                break
            needed = sorted([*needed, *more])
        return needed

    def _ahead(self, equations: Sequence[Equation], varying: Collection[Buffer]) -> tuple[list[Equation], set[Ref]]:
        """The equations that run before the loop, and the values that are known by then."""
        written, may_be_skipped = self.body.graph.written, type(self.length) is not int or not self.length
        ahead, known = [], {ref for ref in self.body.inputs[self.carries :] if ref.buffer not in written}
        for equation in equations:
            is_ready = known.issuperset(equation.arrays) and len(equation.arrays) == len(equation.operands)
            if not is_ready or not all(ref.buffer not in written and is_known(ref.shape) for ref in equation.made):
                continue
            if any(ref.buffer in varying for ref in equation.made):
                is_worthwhile = equation.is_view or (
                    equation.operator is MATMUL
                    and sum(ref.buffer in varying for ref in equation.arrays) == 1
                    and self._may_stack(equation.made)
                )
            else:
                is_worthwhile = bool(equation.made) and not (may_be_skipped and can_fail(equation))
            if is_worthwhile and is_known(equation.parameters):
                ahead.append(equation)
                known.update(equation.made)
        return ahead, known

    def _may_stack(self, refs: Sequence[Ref]) -> bool:
        """A loop may be there to save memory, so it takes no more than about what its rows already do."""
        needed, given = (sum(ref.layout.spec.size * ref.dtype.size for ref in each) for each in (refs, self.rows))
        return needed <= given or (type(self.length) is int and needed * self.length <= _SMALL)

    def _may_stack_operands(self, equation: Equation) -> bool:
        given = {ref.buffer for ref in self.body.inputs[self.carries :]}
        return self.order is Order.AT_ONCE or self._may_stack(
            [ref for ref in equation.arrays if ref.buffer not in given]
        )


def _addition(term: Ref) -> Equation:
    """Of `term` to a running total, in float32 if it is in half precision."""
    layout = dense(ArraySpec(term.shape, term.dtype.compute, term.layout.spec.device))
    return Equation(ops.add.operator, (Ref.temporary(layout), term), (), (Ref.temporary(layout),))  # type: ignore[attr-defined]
