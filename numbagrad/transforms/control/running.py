"""Runs a body for each row of some arrays: in turn, as `scan` does, or all at once, as `vmap` does."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum
from functools import cached_property
from typing import Any

from numbagrad import ops
from numbagrad.base.layout import ArraySpec
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, Ref
from numbagrad.graph.equations import Equation
from numbagrad.transforms.control.batched import repeated
from numbagrad.transforms.control.batching import replay_batched, run_batched, varying_buffers
from numbagrad.transforms.control.hoisting import Hoisting
from numbagrad.transforms.control.operators import run_loop
from numbagrad.transforms.control.subgraphs import Subgraph, closed, dense, live_equations
from numbagrad.transforms.control.sums import Sums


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


class Iteration:
    """The body's inputs are `carries`, then rows of `stacks`, then what it gets whole. With no length, the loop runs
    while the first carry is true.
    """

    def __init__(self, body: Subgraph, carries: int, stacks: int, length: Any, order: Order) -> None:
        self.body, self.carries, self.stacks, self.length, self.order = body, carries, stacks, length, order
        mapped = [ref.buffer for ref in body.inputs[:stacks]]
        self._varying = varying_buffers(body.equations, mapped) if order is Order.AT_ONCE else self._hoisting.varying

    @cached_property
    def _hoisting(self) -> Hoisting:
        """Only for steps that run in turn."""
        return Hoisting(self.body, self.carries, self.stacks, self.length)

    def shared_outputs(self) -> list[bool]:
        """Which can be had without a stack."""
        body = self.body
        known = body.outputs if self.order is Order.AT_ONCE else self._hoisting.ahead(body.equations)[1]
        return [ref.buffer not in self._varying and ref in known for ref in body.outputs]

    def run(self, operands: Sequence[Operand], gatherings: Sequence[Gathering]) -> list[Any]:
        is_at_once, outputs = self.order is Order.AT_ONCE, list(zip(self.body.outputs, gatherings, strict=True))
        summed = [ref for ref, gathering in outputs if gathering is Gathering.SUMMED]
        sums = Sums(
            self.body, summed, self._varying, lambda each: is_at_once or self._hoisting.may_stack_operands(each)
        )
        kept = [*(ref for ref, each in outputs if each in (Gathering.STACKED, Gathering.SHARED)), *sums.stacked]
        if is_at_once:
            carries, values, added = list[Any](), *self._at_once(operands, kept, list(sums.added))
        else:
            carries, values, added = self._in_turn(operands, gatherings, kept, list(sums.added))
        totals = sums.totals({ref: self._stack(ref, values[ref]) for ref in sums.stacked}, added)

        def gathered(ref: Ref, gathering: Gathering) -> Array | None:
            if gathering is Gathering.SUMMED:
                return ops.astype(totals[ref], ref.dtype, copy=False)
            if gathering is Gathering.STACKED:
                return self._stack(ref, values[ref])
            return values[ref] if gathering is Gathering.SHARED else None

        return [*carries, *(gathered(*pair) for pair in outputs[self.carries :])]

    def _stack(self, ref: Ref, x: Array) -> Array:
        return x if x.ndim > len(ref.shape) else repeated(x, self.length)

    def _at_once(
        self, operands: Sequence[Operand], kept: Sequence[Ref], added: Sequence[Ref]
    ) -> tuple[dict[Ref, Array], dict[Ref, Array]]:
        given = dict(zip(self.body.inputs, operands, strict=True))
        body, others = closed(self.body.equations, self.body.inputs[: self.stacks], [*kept, *added], given)
        mapped = [k < self.stacks for k in range(len(body.inputs))]
        found, _ = run_batched(body, [*operands[: self.stacks], *others], mapped, self.length)
        values = dict(zip(body.outputs, found, strict=True))
        return values, {ref: ops.sum(self._stack(ref, values[ref]), 0, ref.dtype.compute) for ref in added}

    def _in_turn(
        self, operands: Sequence[Any], gatherings: Sequence[Gathering], kept: Sequence[Ref], added: Sequence[Ref]
    ) -> tuple[list[Any], dict[Ref, Array], dict[Ref, Array]]:
        body, carried = self.body, self._needed_carries(gatherings, [*kept, *added])
        following = [body.outputs[k] for k in carried]
        ahead, inside, behind, stacked = self._hoisting.divided([*following, *added], kept)
        values = dict(zip(body.inputs[self.carries :], operands[self.carries :], strict=True))
        used = dict.fromkeys([*(ref for each in inside for ref in each.arrays), *following, *added, *stacked])
        later = [*kept, *(ref for each in behind for ref in each.arrays)]
        replay_batched(ahead, values, [*used, *later], self._varying, self.length)
        self._hoisting.lay_out_weights(inside, values)
        rows = [ref for ref in used if ref in values and len(values[ref]._layout.shape) > len(ref.shape)]
        additions = list(map(_addition, added))
        leading = [*(body.inputs[k] for k in carried), *(each.arrays[0] for each in additions), *rows]
        lagging = {body.inputs[k]: k for k in carried if self._hoisting.is_had_by_shifting(body.inputs[k])}
        stored = list(dict.fromkeys(body.outputs[lagging[ref]] if ref in lagging else ref for ref in stacked))
        outputs = [*following, *(each.made[0] for each in additions), *stored]
        zeros = [ops.zeros(ref.shape, ref.dtype.compute, device=ref.layout.spec.device) for ref in added]
        closure, first = closed([*inside, *additions], leading, outputs, values), [operands[k] for k in carried]
        stacks = [values[ref] for ref in rows]
        found = iter(run_loop(closure, [*first, *zeros], stacks, self.length, self.order is Order.BACKWARDS))
        carries = [next(found) if k in carried else None for k in range(self.carries)]
        totals = {ref: next(found) for ref in added}
        stacks_of = dict(zip(stored, found, strict=True))
        for ref in stacked:
            k = lagging.get(ref)
            values[ref] = stacks_of[ref] if k is None else self._shifted(operands[k], stacks_of[body.outputs[k]])
        replay_batched(behind, values, kept, self._varying, self.length)
        return carries, values, totals

    def _shifted(self, first: Array, stack: Array) -> Array:
        """The carries that the steps got, from those that they gave."""
        return ops.concat([first[None], stack[:-1]] if self.order is Order.FORWARDS else [stack[1:], first[None]])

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


def _addition(term: Ref) -> Equation:
    """Of `term` to a running total, in float32 if it is in half precision."""
    layout = dense(ArraySpec(term.shape, term.dtype.compute, term.layout.spec.device))
    return Equation(ops.add.operator, (Ref.temporary(layout), term), (), (Ref.temporary(layout),))  # type: ignore[attr-defined]
