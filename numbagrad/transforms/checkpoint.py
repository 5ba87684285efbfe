"""`checkpoint`: a call that saves its inputs in place of its residuals, and computes those again for backward.

The function itself runs just once. What runs again is the graph of that run, so the two cannot differ.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from numbagrad.autograd.calls import CallNode, Destinations
from numbagrad.autograd.nodes import Gradient, Node
from numbagrad.autograd.tape import is_recording
from numbagrad.autograd.writes import WriteLog
from numbagrad.base import trees
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, alias, identity, with_node
from numbagrad.core.interceptors import Intercepting, note_use, without_history
from numbagrad.graph.call import Call
from numbagrad.graph.closures import tape_with_closures
from numbagrad.graph.concrete_tracing import ConcreteTracer
from numbagrad.graph.inner_tape import is_live, is_source
from numbagrad.graph.pullback import Path, Pullback, TracedRule


class _CheckpointRule(TracedRule):
    """It saves the call's arrays, then its numbers, and last an array for each of the `anchored` sources.

    Those last are only there to say where the recomputed residuals came from, for a second derivative.
    """

    def __init__(self, pullback: Pullback, call: Call, anchored: Sequence[int]) -> None:
        super().__init__("checkpoint", pullback)
        self._call, self._anchored = call, anchored

    def needs(self, results: tuple[int, ...], wanted: tuple[bool, ...]) -> Iterable[int]:
        return range(len(self._call.graph.inputs))

    def backward(
        self, gradients: Mapping[int, Array], saved: Sequence[Any], wanted: tuple[bool, ...], _: Destinations
    ) -> Sequence[Gradient]:
        path = self.pullback.path(tuple(gradients), wanted)
        return self.pullback(path, list(gradients.values()), self._needed(path, saved), {})

    def forward(
        self, tangents: Mapping[int, Array], saved: Sequence[Any], results: tuple[int, ...]
    ) -> Sequence[Array | None]:
        path = self.pullback.path_from(tangents, results)
        return self.pullback.push_forward(path, list(tangents.values()), self._needed(path, saved))

    def _needed(self, path: Path, saved: Sequence[Any]) -> list[Any]:
        """The residuals, computed again."""
        arrays, numbers = len(self._call.graph.inputs), len(self._call.graph.numbers)
        computed = self._call.apply(saved[:arrays], saved[arrays : arrays + numbers])
        residuals = [without_history(x) if isinstance(x, Array) else x for x in computed]
        if is_recording():
            anchors = dict(zip(self._anchored, saved[arrays + numbers :], strict=True))
            for x in anchors.values():
                note_use(x)
            again = CallNode(
                self, [anchors[k]._node if k in anchors else None for k in range(len(path.wanted))], [*saved], {}
            )
            for k, number in self.pullback.links.items():
                residuals[k]._node = again.result_node(number, residuals[k])
        return [residuals[k] for k in path.needs]


def _as_one_call(results: Sequence[Any], tracer: ConcreteTracer) -> list[Any]:
    """`results`, with one node in place of all that the function recorded on the way to them."""
    inner = [
        x if is_live(x) and x._node.is_differentiable and not is_source(x._node, tracer.born) else None for x in results
    ]
    if all(x is None for x in inner):
        return list(results)
    tape = tape_with_closures(inner, tracer.born, may_read_values=True)
    of_users = [saved for node, saved in tape.saved.items() if isinstance(node, CallNode) and node.rule.is_users]
    uncopied = {identity(x) for saved in (*of_users, tape.closure) for x in saved if isinstance(x, Array)}
    pullback, (graph, arrays) = Pullback(tape), tracer.graph_for(tape.residuals, uncopied)
    for node in tape.saved:  # which live on only if the function has kept an array
        node.is_in_checkpoint = True
    sources = {k for number in pullback.links.values() for k in pullback.dependencies[number]}
    anchored = [k for k in sorted(sources) if tape.sources[k].is_differentiable]
    saved = [
        *(x if x._node is not None and is_source(x._node, tracer.born) else without_history(x) for x in arrays),
        *graph.numbers,
        *(tracer.handles[tape.sources[k]] for k in anchored),
    ]
    call = CallNode(_CheckpointRule(pullback, Call(graph, "checkpoint"), anchored), tape.sources, saved, {})
    nodes: dict[Any, Node] = {}  # one for an array that is returned twice
    for number, x in enumerate(inner):
        if x is not None:
            nodes.setdefault(x._node, call.result_node(number, x))
    return [
        y if x is None else alias(with_node(x, nodes[x._node]), type(x)) for x, y in zip(inner, results, strict=True)
    ]


def _has_new_writes(x: Array, born: int) -> bool:
    log = x._storage.log
    is_logged = log is not None and log.version > 0 and x._layout.is_writable
    return is_logged and x._node is not None and not is_source(x._node, born)


def checkpoint(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, which may be a Block, but keeping only its inputs: the backward pass computes the rest again.

    That repeats the operators of the first run, on the same arrays and with the same random numbers. It runs no Python
    code of `function`, and writes to no array from outside.
    """

    def checkpointed(*arguments: Any, **keywords: Any) -> Any:
        if not is_recording():
            return function(*arguments, **keywords)
        given = [x for x in trees.flatten((arguments, keywords))[0] if isinstance(x, Array)]
        with Intercepting(tracer := ConcreteTracer(modes.interceptors.run_observed)):
            results, structure = trees.flatten(function(*arguments, **keywords))
        written = [x for x in (*given, *results) if isinstance(x, Array) and _has_new_writes(x, tracer.born)]
        found = _as_one_call([*results, *written], tracer)
        for x, new in zip(written, found[len(results) :], strict=True):  # or its log would keep the activations
            WriteLog.of(x).add(x, new._node)
        return trees.unflatten(structure, found[: len(results)])

    return checkpointed
