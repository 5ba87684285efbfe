"""Lowers a run of nodes with known sizes to fused tasks: a segment, which is one native call."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from numbagrad.base.deferred import Deferred
from numbagrad.core.operands import Ref, Weak
from numbagrad.graph.nodes import Node
from numbagrad.graph.passes.constants import split_off_constants
from numbagrad.graph.passes.inlining import inline_maps, remove_dead_stores
from numbagrad.graph.passes.merging import merge_loops, multiply_in_place
from numbagrad.graph.passes.named_tasks import NamedTask
from numbagrad.ir.tasks import Buffer
from numbagrad.ops.writing import ASSIGN


class Segment(NamedTuple):
    once: list[NamedTask]  # on constants, ahead of all runs
    always: list[NamedTask]
    scalars: dict[Buffer, Weak]  # the words that Python scalars are passed in
    device: str


def lower(
    nodes: Sequence[Node],
    kept: Collection[Buffer],
    inputs: Collection[Buffer],
    constants: Collection[Buffer],
    written: Collection[Buffer],
) -> Segment:
    """`kept` are the buffers that matter after the segment, the graph's `inputs` among them."""
    scalars: dict[Buffer, Weak] = {}

    def as_ref(operand: Any) -> Ref:
        if isinstance(operand, Ref):
            return operand
        buffer = Buffer(0)  # never shared: kernels must not depend on which scalars happen to be equal
        scalars[buffer] = operand
        return Ref(operand._layout, buffer)

    works = []
    for node in _without_copies(nodes, kept):
        tasks = node.operator.lower(node.result, list(map(as_ref, node.operands)), node.parameters)
        works += [NamedTask((node.operator.label,), task) for task in tasks]
    works = remove_dead_stores(inline_maps(works, kept), kept)
    literals = [buffer for buffer, scalar in scalars.items() if type(scalar.value) is not Deferred]
    once, always = split_off_constants(
        works, [*constants, *literals], lambda buffer: buffer in kept or buffer in written
    )
    needed = {buffer for work in always for buffer in work.reads}
    return Segment(
        _merged(once, needed, inputs), _merged(always, kept, inputs), scalars, nodes[0].result.layout.spec.device
    )


def _without_copies(nodes: Sequence[Node], kept: Collection[Buffer]) -> Iterator[Node]:
    """A sum that is only copied, as an embedding's gradient is, is added up in the place that it is copied to."""
    readers = Counter(ref.buffer for node in nodes for ref in node.arrays)
    pairs = itertools.pairwise([*nodes, nodes[-1]])
    for node, copy in pairs:
        if node.operator.accumulates and copy.operator is ASSIGN and copy.operands[1] == node.result:
            place, sums = copy.result, node.result
            is_private = readers[sums.buffer] == 1 and sums.buffer not in kept
            fits = (place.layout.spec, place.layout.strides) == (sums.layout.spec, sums.layout.strides)
            if is_private and fits and all(ref.buffer is not place.buffer for ref in node.arrays):
                node = node._replace(result=place)
                next(pairs)
        yield node


def _merged(works: Sequence[NamedTask], kept: Collection[Buffer], inputs: Collection[Buffer]) -> list[NamedTask]:
    return multiply_in_place(remove_dead_stores(merge_loops(works, inputs), kept), kept)
