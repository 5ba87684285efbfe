"""A user's function, traced once under the tape, to be the body of a loop, of a branch or of `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from numbagrad.autograd.calls import CallNode
from numbagrad.autograd.imperative import full_of
from numbagrad.autograd.nodes import Node
from numbagrad.autograd.saving import keep_saved_values
from numbagrad.autograd.tape import is_differentiated, is_recording
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.frames import warn_user
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.modes import Switch, modes
from numbagrad.core.arrays import Array, overlap, with_node
from numbagrad.core.interceptors import note_use
from numbagrad.core.operands import Ref
from numbagrad.graph.call import Call
from numbagrad.graph.closures import tape_with_closures
from numbagrad.graph.compiled_vjp import CompiledRule
from numbagrad.graph.equations import Equation, Graph, new_size_ids
from numbagrad.graph.inner_tape import is_source
from numbagrad.graph.pullback import Pullback
from numbagrad.graph.tracing import Tracer
from numbagrad.ops.copies import ASTYPE
from numbagrad.ops.gathering import gather, short_gather
from numbagrad.ops.random.keys import NextKey, StepKeys
from numbagrad.transforms.checkpoint import checkpoint
from numbagrad.transforms.control.operators import Closure
from numbagrad.transforms.control.subgraphs import closed, live_equations


def _warn_of_writes_to_copies(graph: Graph) -> None:
    """As in `c[i][0] = 1`, which would work if `i` were an int."""
    picked = {ref.buffer for each in graph.equations if each.operator in (gather, short_gather) for ref in each.made}
    live = set(map(id, live_equations(graph.equations, graph.outputs, graph.inputs)))
    last_uses = {ref.buffer: each for each in graph.equations for ref in each.arrays if ref.buffer in picked}
    if any(
        id(each) not in live and buffer in {ref.buffer for ref in each.written} for buffer, each in last_uses.items()
    ):
        warn_user("a write to `x[i]` is lost: that is a copy, as `i` is an array. Assign to `x[i]` or to `x[i, j]`")


def _as_outside(x: Array, born: int) -> Array:
    """Without a history that it got within the body, as a Function's or a checkpoint's result can."""
    return x if x._node is None or is_source(x._node, born) else with_node(x, None)


class BodyInput(NamedTuple):
    layout: Layout
    is_differentiated: bool = False
    is_updated: bool = False  # if the function writes to it, its new value is a further result
    is_step: bool = False  # the number on which random draws depend


class Body:
    """The graph's outputs are the function's results, the new values of the `updated` inputs, and the residuals.

    The graph writes to no input, but may to the arrays that it has `captured`.
    """

    def __init__(self, function: Callable[..., Sequence[Array]], inputs: Sequence[BodyInput], key: NextKey) -> None:
        tracer, outer = Tracer(), modes.tracer
        tracer.is_body, self.inputs, self._key = True, inputs, key
        stand_ins, nodes = (
            [tracer.placeholder(each.layout) for each in inputs],
            [Node(each.layout.spec) for each in inputs],
        )
        for x, node, each in zip(stand_ins, nodes, inputs, strict=True):
            node.is_differentiable = each.is_differentiated and is_recording() and node.is_differentiable
            x._node, node.is_mutable = node if node.is_differentiable else None, each.is_updated
        step = next((x for x, each in zip(stand_ins, inputs, strict=True) if each.is_step), 0)
        self.pullback: Pullback | None = None
        self.sources: Sequence[Node] = ()  # the nodes from outside that its results came from
        self.numbers: Sequence[Any] = ()  # the residuals that are no arrays

        def outputs() -> list[Array]:
            with Switch(keys=StepKeys(key, step)):
                results = list(function(*stand_ins))
            self.updated = [k for k, x in enumerate(stand_ins) if x._storage.version and inputs[k].is_updated]
            results += [stand_ins[k] for k in self.updated]
            self.specs = [x._layout.spec for x in results]
            if not all(spec.is_known for spec in self.specs):
                raise NeedsValue("a loop, a branch or vmap in it gives an array whose size depends on data")
            if not any(map(is_differentiated, results)):
                return results
            tape = tape_with_closures(results, tracer.born, nodes, may_read_values=False)
            self.pullback, self.sources, self.numbers = Pullback(tape), tape.sources[len(nodes) :], tape.numbers
            return [*results, *tape.arrays]

        self.graph = graph = tracer.graph
        graph.outputs = list(map(tracer.ref, tracer.trace(outputs)))
        if graph.written:
            _warn_of_writes_to_copies(graph)
        self.captured = [_as_outside(x, tracer.born) for x in tracer.captured]
        self._outside = [_as_outside(x, tracer.born) for x, _, _ in tracer.outside.values()]
        for k, x in enumerate(stand_ins):
            if x._storage.version:
                own, graph.inputs[k] = graph.inputs[k], Ref.temporary(x._layout)
                graph.equations.insert(0, Equation(ASTYPE, (graph.inputs[k],), (own.dtype, x.device, None), (own,)))
        if isinstance(outer, Tracer):
            tracer.inform(outer)

    @property
    def written(self) -> list[Array]:
        changed = self.graph.written
        return [
            x
            for x, ref in zip(self.captured, self.graph.inputs[len(self.inputs) :], strict=True)
            if ref.buffer in changed
        ]

    def prepare(self, given: Collection[Array]) -> None:
        """For a run on these arrays."""
        for x in self.written:
            if any(other is not x and overlap(x, other) for other in (*given, *self.captured)):
                raise NeedsValue("a loop, a branch or vmap in it writes to memory that it also reaches by another way")
            if is_recording():
                keep_saved_values(x)
        for x in (*given, *self._outside):
            note_use(x)

    def closure(self) -> Closure:
        graph, count = self.graph, len(self.inputs)
        captured = dict(zip(graph.inputs[count:], self.captured, strict=True))
        return closed(graph.equations, graph.inputs[:count], graph.outputs, captured)

    def with_fixed_residuals(self) -> Body:
        """Residuals whose sizes depend on data can be neither stacked nor chosen, and so are computed again."""
        if self._has_fixed_residuals():
            return self
        body = self.wrapped(checkpoint(self))
        if not body._has_fixed_residuals():
            raise NeedsValue("the gradient of a loop, a branch or vmap in it needs arrays whose sizes depend on data")
        return body

    def _has_fixed_residuals(self) -> bool:
        found = new_size_ids(self.graph.equations)
        return found.isdisjoint(map(id, self.numbers)) and all(ref.layout.spec.is_known for ref in self.graph.outputs)

    def wrapped(self, function: Callable[..., Sequence[Array]], updated: Sequence[int] | None = None) -> Body:
        """Another, of a function that calls this one."""
        body = Body(function, self.inputs, self._key)
        body.updated = list(self.updated if updated is None else updated)
        return body

    def __call__(self, *arguments: Array) -> list[Array]:
        """Within another trace: what the function would do, without running its Python again."""
        self.prepare(arguments)
        call = Call(replace(self.graph, outputs=[*self.graph.outputs, *self.numbers]), "body")
        found = call.inline(modes.interceptors.run_observed, [*arguments, *self.captured], [])
        results = [with_node(x, None) for x in found[: len(self.specs)]]
        if self.pullback is not None and is_recording():
            saved = [with_node(x, None) if isinstance(x, Array) else x for x in found[len(self.specs) :]]
            nodes = [*(x._node for x in arguments), *self.sources]
            node = CallNode(CompiledRule(self.pullback, None), nodes, saved, self.pullback.links)
            for number, x in enumerate(results):
                x._node = node.result_node(number, x)
        return results


def or_zeros(found: Mapping[int, Any], numbers: Sequence[int], specs: Sequence[ArraySpec]) -> list[Array]:
    """The gradients or tangents of these numbers, as a carry or a branch's result cannot be None."""
    return [full_of(specs[k], 0) if found.get(k) is None else found[k] for k in numbers]


def needed_residuals(pullback: Pullback, wanted: Sequence[bool]) -> list[int]:
    """The arrays among them that a derivative of any order may need, if only the `wanted` sources have one."""
    first, needs, count = pullback.first_residual, list[int](), -1
    while count < len(needs):
        outputs = [k for k in (*range(first), *(first + k for k in needs)) if pullback.is_differentiable[k]]
        found = pullback.path(tuple(outputs), tuple(wanted)).needs
        count, needs = len(needs), [k for k in found if first + k < len(pullback.is_differentiable)]
    return needs
