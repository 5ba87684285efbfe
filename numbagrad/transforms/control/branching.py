"""`cond` on flat lists of arrays, with its derivatives, which are branches in turn.

Each branch's residuals are further results, which the other leaves unspecified.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from numbagrad import ops
from numbagrad.autograd.calls import CallNode, Destinations, Rule
from numbagrad.autograd.nodes import Gradient, Node
from numbagrad.autograd.tape import is_differentiated
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.layout import ArraySpec, Placement
from numbagrad.base.modes import Switch, modes
from numbagrad.base.replaceable import replaceable
from numbagrad.base.storage import next_era
from numbagrad.core.arrays import Array, with_node
from numbagrad.core.operands import Ref
from numbagrad.graph.pullback import Pullback
from numbagrad.graph.replaying import replay
from numbagrad.ops.random.keys import NextKey, StepKeys
from numbagrad.transforms.control.bodies import Body, BodyInput, needed_residuals, or_zeros
from numbagrad.transforms.control.falling_back import write_back
from numbagrad.transforms.control.leaves import MismatchError
from numbagrad.transforms.control.operators import run_branch
from numbagrad.transforms.control.subgraphs import below_the_tape, closed, dense

BranchFunction = Callable[..., Sequence[Array]]


@replaceable
def choose(
    condition: Array | bool,
    branches: Sequence[BranchFunction],
    operands: Sequence[Array] = (),
    key: NextKey | None = None,
) -> Sequence[Array]:
    """The results of the first of the two `branches` if the 0-d bool `condition` holds, and else of the second."""
    key = key or NextKey()
    if modes.tracer is None or not isinstance(condition, Array):
        with Switch(keys=StepKeys(key, 0)):
            era = next_era()
            return _with_own_memory(branches[0 if condition else 1](*operands), era)
    try:
        return _traced(condition, branches, operands, key)
    except NeedsValue as need:
        modes.tracer.failure = need
        raise


def _with_own_memory(results: Sequence[Array], era: int) -> list[Array]:
    """As a compiled branch gives them."""
    firsts = {x._storage: k for k, x in reversed(list(enumerate(results))) if x._storage.era >= era}
    return [x if firsts.get(x._storage) == k and x._layout.is_writable else ops.copy(x) for k, x in enumerate(results)]


def _traced(
    condition: Array, branches: Sequence[BranchFunction], operands: Sequence[Array], key: NextKey
) -> list[Array]:
    if not all(x._layout.spec.is_known for x in operands):
        raise NeedsValue("cond gets an array whose size depends on data")
    inputs = [
        BodyInput(
            dense(x._layout.spec) if x._layout.placement is Placement.UNKNOWN else x._layout,
            is_differentiated(x),
            is_updated=True,
        )
        for x in operands
    ]
    bodies = [Body(function, inputs, key) for function in branches]
    updated = sorted({k for body in bodies for k in body.updated})
    bodies = [_updating(body, updated).with_fixed_residuals() for body in bodies]
    if bodies[0].specs != bodies[1].specs:
        raise MismatchError(
            f"cond: the branches must give like arrays, but give {bodies[0].specs} and {bodies[1].specs}"
        )
    results = _run(condition, bodies, operands)
    count = len(results) - len(updated)
    for k, values in zip(updated, results[count:], strict=True):
        write_back(operands[k], values)
    return results[:count]


def _updating(body: Body, updated: Sequence[int]) -> Body:
    """With a result for each of these inputs, which the other branch writes to."""

    def function(*arguments: Array) -> list[Array]:
        results, count = body(*arguments), len(body.specs) - len(body.updated)
        new = dict(zip(body.updated, results[count:], strict=True))
        return [*results[:count], *(new.get(k, arguments[k]) for k in updated)]

    return body if body.updated == updated else body.wrapped(function, updated)


class _Side(NamedTuple):
    """How one branch's pullback is numbered within the call."""

    pullback: Pullback | None
    sources: list[int]  # among the inputs
    outputs: list[int]  # among the results
    saved: slice


def _run(condition: Array, bodies: Sequence[Body], operands: Sequence[Array]) -> list[Array]:
    captured = list(dict.fromkeys(node for body in bodies for node in body.sources))
    nodes, count = [*(x._node for x in operands), *captured], len(bodies[0].specs)
    ready: list[Any] = []  # each residual of either branch, unless the branch must give it
    given: list[dict[int, Ref]] = []
    for body in bodies:
        body.prepare([condition, *operands])
        known = _views_of_inputs(body, operands)
        wanted = [*(each.is_differentiated for each in body.inputs), *(node.is_differentiable for node in body.sources)]
        needs, residuals = needed_residuals(body.pullback, wanted) if body.pullback else [], body.graph.outputs[count:]
        given.append({len(ready) + k: residuals[k] for k in needs if residuals[k] not in known})
        ready += [known.get(ref) if k in needs else None for k, ref in enumerate(residuals)]
    positions = [*given[0], *given[1]]
    closures = [
        closed(
            body.graph.equations,
            [],
            [*body.graph.outputs[:count], *map(own.get, positions)],
            dict(zip(body.graph.inputs, [*operands, *body.captured], strict=True)),
        )
        for body, own in zip(bodies, given, strict=True)
    ]
    with below_the_tape():
        found = run_branch(condition, *closures)
    for k, x in zip(positions, found[count:], strict=True):
        ready[k] = x
    results = [with_node(x, None) for x in found[:count]]
    if any(body.pullback for body in bodies):
        _record(condition, bodies, nodes, results, ready)
    return results


def _views_of_inputs(body: Body, operands: Sequence[Array]) -> dict[Ref, Array]:
    """The residuals that need no copy."""
    graph, written = body.graph, body.graph.written
    pairs = zip(graph.inputs, [*operands, *body.captured], strict=True)
    known = {ref: x for ref, x in pairs if ref.buffer not in written}
    buffers = {ref.buffer for ref in known}
    views = [each for each in graph.equations if each.is_view and each.made[0].buffer in buffers and body.pullback]
    with below_the_tape():
        replay(views, known, graph.outputs)
    return known


def _record(
    condition: Array,
    bodies: Sequence[Body],
    nodes: list[Node | None],
    results: Sequence[Array],
    residuals: Sequence[Any],
) -> None:
    sides, saved, links, first = [], list[Any]([with_node(condition, None)]), {}, 0
    count, arguments = len(results), len(bodies[0].inputs)
    for body in bodies:
        own = range(first, first + len(body.graph.outputs) - count)
        sources = [*range(arguments), *(nodes.index(node, arguments) for node in body.sources)]
        for k in body.pullback.links if body.pullback else ():
            if residuals[own[k]] is not None:
                links[len(saved) + k] = count + own[k]
        start, first = len(saved), own.stop
        saved += [*(None if residuals[k] is None else with_node(residuals[k], None) for k in own), *body.numbers]
        sides.append(
            _Side(body.pullback, sources, [*range(count), *(count + k for k in own)], slice(start, len(saved)))
        )
    specs = [ref.layout.spec for body in bodies for ref in body.graph.outputs[count:]]
    rule = _BranchRule(sides, [node and node.spec for node in nodes], [*bodies[0].specs, *specs])
    call = CallNode(rule, nodes, saved, links)
    for number, x in enumerate(results):
        x._node = call.result_node(number, x)


class _BranchRule(Rule):
    """It saves the condition, and then the residuals of each side."""

    label = "cond"

    def __init__(self, sides: Sequence[_Side], inputs: Sequence[Any], results: Sequence[ArraySpec]) -> None:
        self._sides, self._inputs, self._results = sides, inputs, results
        self.is_users = any(side.pullback.is_users for side in sides if side.pullback)
        self.has_jvp = all(side.pullback.has_jvp for side in sides if side.pullback)

    def _outputs(self, side: _Side, results: Sequence[int]) -> tuple[int, ...]:
        """In the side's own numbers, those of the results that it makes differentiably."""
        flags = side.pullback.is_differentiable if side.pullback else ()
        return tuple([k for k, is_so in enumerate(flags) if is_so and side.outputs[k] in results])

    def is_differentiable(self, result: int, spec: ArraySpec, sources: Sequence[Node]) -> bool:
        return any(self._outputs(side, [result]) for side in self._sides)

    def backward(
        self, gradients: Mapping[int, Array], saved: Sequence[Any], wanted: tuple[bool, ...], _: Destinations
    ) -> Sequence[Gradient]:
        positions = [k for k, is_wanted in enumerate(wanted) if is_wanted]

        def branch(side: _Side) -> list[Array]:
            found = {}
            if side.pullback and (outputs := self._outputs(side, list(gradients))):
                path = side.pullback.path(outputs, tuple([wanted[k] for k in side.sources]))
                given, needed = (
                    [gradients[side.outputs[k]] for k in outputs],
                    [saved[side.saved][k] for k in path.needs],
                )
                found = dict(zip(side.sources, side.pullback(path, given, needed, {}), strict=True))
            return or_zeros(found, positions, self._inputs)

        found = dict(
            zip(positions, choose(saved[0], [functools.partial(branch, side) for side in self._sides]), strict=True)
        )
        return [found.get(k) for k in range(len(wanted))]

    def forward(
        self, tangents: Mapping[int, Array], saved: Sequence[Any], results: tuple[int, ...]
    ) -> Sequence[Array | None]:
        def branch(side: _Side) -> list[Array]:
            found = {}
            if side.pullback and (outputs := self._outputs(side, results)):
                path = side.pullback.path(outputs, tuple([k in tangents for k in side.sources]))
                given, needed = (
                    [tangents[k] for k in side.sources if k in tangents],
                    [saved[side.saved][k] for k in path.needs],
                )
                found = dict(
                    zip(
                        [side.outputs[k] for k in outputs], side.pullback.push_forward(path, given, needed), strict=True
                    )
                )
            return or_zeros(found, results, self._results)

        return choose(saved[0], [functools.partial(branch, side) for side in self._sides])
