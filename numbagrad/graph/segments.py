"""Lowers a run of equations with known sizes to fused tasks: a segment, which is one native call."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from numbagrad.base.collector import collecting_seldom
from numbagrad.base.deferred import Deferred
from numbagrad.core.dispatch import lower
from numbagrad.core.operands import Ref, Weak
from numbagrad.core.targets import target_of
from numbagrad.graph.equations import Equation
from numbagrad.graph.passes.constants import split_off_constants
from numbagrad.graph.passes.inlining import inline_maps, remove_dead_stores
from numbagrad.graph.passes.merging import merge_loops, multiply_in_place
from numbagrad.graph.passes.named_tasks import NamedTask
from numbagrad.graph.passes.packing import Packing, pack_ahead, share_packing
from numbagrad.ir.tasks import Buffer
from numbagrad.ops.writing import ASSIGN


class Segment(NamedTuple):
    once: list[NamedTask]  # on constants, ahead of all runs
    always: list[NamedTask]
    packings: list[Packing]  # of weights, which `always` reads
    scalars: dict[Buffer, Weak]  # the words that Python scalars are passed in
    equations: Sequence[Equation]

    @property
    def device(self) -> str:
        return self.equations[0].device


@collecting_seldom()
def lower_segment(
    equations: Sequence[Equation],
    kept: Collection[Buffer],
    inputs: Collection[Buffer],
    constants: Collection[Buffer],
    written: Collection[Buffer],
    weights: Collection[Buffer] = (),
) -> Segment:
    """`kept` are the buffers that matter after the segment, the graph's `inputs` among them.

    `weights` are inputs that will stay the same for many runs.
    """
    scalars: dict[Buffer, Weak] = {}

    def as_ref(operand: Any) -> Ref:
        if isinstance(operand, Ref):
            return operand
        buffer = Buffer(0)  # never shared: kernels must not depend on which scalars happen to be equal
        scalars[buffer] = operand
        return Ref(operand._layout, buffer)

    named_tasks = []
    for equation in _without_copies(equations, kept):
        tasks = lower(equation.operator, equation.made, list(map(as_ref, equation.operands)), equation.parameters)
        named_tasks += [NamedTask((equation.operator.label,), task) for task in tasks]
    target = target_of(equations[0].device)
    lanes = target.LANES
    named_tasks = remove_dead_stores(inline_maps(named_tasks, kept, lanes), kept)
    literals = [buffer for buffer, scalar in scalars.items() if type(scalar.value) is not Deferred]
    once, always = split_off_constants(
        named_tasks, [*constants, *literals], lambda buffer: buffer in kept or buffer in written
    )
    needed = {buffer for named in always for buffer in named.reads}
    always, packings = _merged(always, kept, inputs, lanes), list[Packing]()
    if weights:
        packings, always = pack_ahead(always, weights, target, through_maps=True)
        always = remove_dead_stores(always, kept)
    always = share_packing(always, target)
    return Segment(_merged(once, needed, inputs, lanes), always, packings, scalars, equations)


def _without_copies(equations: Sequence[Equation], kept: Collection[Buffer]) -> Iterator[Equation]:
    """A sum that is only copied, as an embedding's gradient is, is added up in the place that it is copied to."""
    if not any(equation.operator.accumulates for equation in equations):
        yield from equations
        return
    readers = Counter(ref.buffer for equation in equations for ref in equation.arrays)
    pairs = itertools.pairwise([*equations, equations[-1]])
    for equation, copy in pairs:
        if equation.operator.accumulates and copy.operator is ASSIGN and copy.operands[1:] == equation.results:
            (place,), (sums,) = copy.made, equation.made
            is_private = readers[sums.buffer] == 1 and sums.buffer not in kept
            fits = (place.layout.spec, place.layout.strides) == (sums.layout.spec, sums.layout.strides)
            if is_private and fits and all(ref.buffer is not place.buffer for ref in equation.arrays):
                equation = equation._replace(results=(place,))
                next(pairs)
        yield equation


def _merged(
    named_tasks: Sequence[NamedTask], kept: Collection[Buffer], inputs: Collection[Buffer], lanes: int
) -> list[NamedTask]:
    return multiply_in_place(remove_dead_stores(merge_loops(named_tasks, inputs, lanes), kept), kept)
