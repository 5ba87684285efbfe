"""A call with several results on the tape: of an operator, a Function, a compiled function or a checkpoint.

All save and restore in this one way, and differ only in their Rule. A residual that is one of the call's results gets
that result's node back when the backward pass is itself recorded, which is all that higher derivatives need.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, Self

from numbagrad.autograd.nodes import (
    Gradient,
    Node,
    Versions,
    ancestry,
    constant_node,
    next_order,
    overwritten_error,
    released_error,
)
from numbagrad.autograd.saving import note_saver
from numbagrad.base.layout import ArraySpec
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, with_node

Destinations = Mapping[int, Array]  # by input: the `grad` array that its gradient may be written to at once
FREED = object()  # in place of a residual


class Rule:
    """The VJP of one kind of call. It holds no arrays of the call: those are the node's residuals."""

    label: str
    is_users = False  # it runs the backward pass of a user, which may use a closure or read values
    has_jvp = True  # or at least a backward pass that is known to transpose

    def dependencies(self, result: int) -> Sequence[int] | None:
        """The inputs that a result came from; with None, all."""
        return None

    def is_differentiable(self, result: int, spec: ArraySpec, sources: Sequence[Node]) -> bool:
        return spec.dtype.is_inexact and any(source.is_differentiable for source in sources)

    def came_from(self, result: int, other: int) -> bool:
        """Whether one result was computed from another, within the call."""
        return result == other

    def needs(self, results: tuple[int, ...], wanted: tuple[bool, ...]) -> Iterable[int] | None:
        """The residuals that `backward` reads, from these results to the wanted inputs; with None, all."""
        return None

    def backward(
        self,
        gradients: Mapping[int, Array],
        saved: Sequence[Any],
        wanted: tuple[bool, ...],
        destinations: Destinations,
        /,
    ) -> Sequence[Gradient]:
        """From the gradients of the results that were used, one for each input."""
        raise NotImplementedError

    def forward(
        self, tangents: Mapping[int, Array], saved: Sequence[Any], results: tuple[int, ...], /
    ) -> Sequence[Array | None] | None:
        """From the tangents of some inputs, those of these results; or None to have `backward` transposed."""
        return None

    def release(self, call: CallNode, results: tuple[int, ...], wanted: tuple[bool, ...]) -> None:
        """Hear of a backward pass that does not retain the graph."""


class CallNode(Node):
    """It has no parents of its own: each ResultNode names just those that it came from.

    `links` says which residuals are results, by their numbers, or else gives the node that a residual is to have.
    What it saved goes when the last of its results lets go of it.
    """

    owner: Any = None  # kept alive by this node, but not by one that is rebuilt from it
    _last_pass: tuple[tuple[int, ...], tuple[bool, ...]]

    def __init__(
        self, rule: Rule, inputs: Sequence[Node | None], saved: list[Any], links: Mapping[int, int | Node]
    ) -> None:
        self.parents, self.order, self.is_differentiable, self.label = (), next_order(), True, rule.label
        self.rule, self.inputs, self.residuals, self._links = rule, inputs, saved, links
        self._versions = [x._storage.version if isinstance(x, Array) else None for x in saved]
        note_saver(self)

    @property
    def versions(self) -> Versions:  # type: ignore[override]
        return [(x, version) for x, version in zip(self.residuals, self._versions, strict=True) if version is not None]

    def replace_saved(self, replacements: Mapping[int, Array]) -> None:
        for k, x in enumerate(self.residuals):
            if (copy := replacements.get(id(x))) is not None:
                self.residuals[k], self._versions[k] = copy, copy._storage.version

    def result_node(self, number: int, x: Array) -> Node:
        positions, inputs, spec = self.rule.dependencies(number), self.inputs, x._layout.spec
        sources = list(filter(None, inputs if positions is None else [inputs[k] for k in positions]))
        if self.rule.is_differentiable(number, spec, sources):
            return ResultNode(spec, self, number, sources)
        return constant_node(spec, sources)

    def saved(self) -> Sequence[Any]:
        saved = self.residuals.copy()
        for k, link in self._links.items():
            if (x := saved[k]) is not FREED:
                saved[k] = with_node(x, link if isinstance(link, Node) else self.result_node(link, x))
        return saved

    def rebuilt(self, nodes: Mapping[Node, Node], saved: Sequence[Any]) -> Self:
        inputs = [node and nodes.get(node) for node in self.inputs]  # those that no used result came from are absent
        twin = type(self)(self.rule, inputs, list(saved), {})
        twin._versions, twin.line = [None] * len(saved), self.line
        for k, version in enumerate(self._versions):
            if version is not None and (x := self.residuals[k])._storage.version != version:
                twin.residuals[k], twin._versions[k] = x, -1
        return twin

    def backward(
        self, gradient: dict[int, Array], wanted: Container[Node] | None, buffers: Mapping[Node, Array] | None = None
    ) -> Iterable[tuple[Node, Gradient]]:
        """`buffers` are the `grad` arrays of leaves that will get no other gradient."""
        inputs, rule = self.inputs, self.rule
        mask = tuple(
            [node is not None and node.is_differentiable and (wanted is None or node in wanted) for node in inputs]
        )
        self._last_pass = tuple(gradient), mask
        saved = self._checked(*self._last_pass)
        gradients = rule.backward(gradient, saved, mask, self._destinations(buffers, gradient) if buffers else {})
        return [
            (node, each) for node, each, is_wanted in zip(inputs, gradients, mask, strict=True) if node and is_wanted
        ]

    def result_tangents(
        self, tangents: Mapping[Node, Array], results: tuple[int, ...]
    ) -> Sequence[Array | None] | None:
        given = {k: tangents[node] for k, node in enumerate(self.inputs) if node is not None and node in tangents}
        saved = self._checked(results, tuple([k in given for k in range(len(self.inputs))]))
        return self.rule.forward(given, saved, results)

    def _checked(self, results: tuple[int, ...], wanted: tuple[bool, ...]) -> Sequence[Any]:
        """The residuals, for a pass between these results and inputs."""
        saved = self.saved() if modes.interceptors.is_recording else self.residuals.copy()
        needs = self.rule.needs(results, wanted)
        for k in range(len(saved)) if needs is None else needs:
            if (x := saved[k]) is FREED:
                raise released_error(self.label)
            if (version := self._versions[k]) is not None and x._storage.version != version:
                raise overwritten_error(x, self.label)
        return saved

    def _destinations(self, buffers: Mapping[Node, Array], gradient: Mapping[int, Array]) -> Destinations:
        """Those that the backward pass does not read, and that only one input leads to."""
        read = {x._storage for x in (*gradient.values(), *self.residuals) if isinstance(x, Array)}
        uses = Counter(self.inputs)
        return {
            k: buffers[node]
            for k, node in enumerate(self.inputs)
            if node is not None and node in buffers and uses[node] == 1 and buffers[node]._storage not in read
        }

    def release(self) -> None:
        self.rule.release(self, *self._last_pass)

    def free(self, positions: Iterable[int]) -> None:
        for k in positions:
            self._versions[k], self.residuals[k] = None, FREED


class ResultNode(Node):
    def __init__(self, spec: ArraySpec, call: CallNode, number: int, sources: Sequence[Node]) -> None:
        self.spec, self.parents, self.order, self.is_differentiable = spec, [call, *sources], next_order(), True
        self.label, self.number = call.label, number

    @property
    def sender(self) -> Node:
        return self.parents[0] if self.parents else self

    def backward(self, gradient: Array, wanted: Container[Node] | None) -> Iterable[tuple[Node, Gradient]]:
        if self.is_released:
            raise released_error(self.label)
        return [(self.parents[0], {self.number: gradient})]

    def release(self) -> None:
        self._cut_off()


def is_used_within_its_call(variable: Node, outputs: Iterable[Node]) -> bool:
    """Whether `outputs` depend on another result of the call that gave `variable`, which was computed from it."""
    if not (isinstance(variable, ResultNode) and isinstance(call := variable.sender, CallNode)):
        return False
    return any(
        isinstance(node, ResultNode) and node.sender is call and call.rule.came_from(node.number, variable.number)
        for node in ancestry(outputs, call.order)
        if node is not variable
    )
