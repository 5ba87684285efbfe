"""The backward pass. All bookkeeping is here, once, for every operator.

A VJP never has to match its input: the engine undoes broadcasting, converts dtypes, moves between devices and adds up.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any

from numbagrad.autograd.calls import CallNode
from numbagrad.autograd.nodes import Gradient, Leaf, Node, Patch, ancestry
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, memory_of

_LARGE = 1 << 16  # elements from which it pays not to hold a gradient twice
_retained_below = attrgetter("retained_below")


def backpropagate(
    outputs: Sequence[tuple[Node, Array]],
    targets: Collection[Node] | None = None,
    *,
    retain: bool = False,
    destinations: Mapping[Node, Array] | None = None,
) -> dict[Node, Array | None]:
    """From the outputs' gradients, those of `targets`, or of all leaves, that they came from. None stands for zero.

    A gradient that has one of the `destinations` is written there as soon as it is whole.
    """
    oldest = min((target.order for target in targets or ()), default=-1)
    nodes = ancestry([node for node, _ in outputs], oldest)
    wanted = None if targets is None else leading_to(targets, (node for node in nodes if node.order >= oldest))
    retained = _retained(nodes, outputs) if not retain and max(map(_retained_below, nodes), default=-1) >= 0 else ()
    if destinations:
        _bring_forward(destinations, nodes)
    sums = _Sums()
    for node, gradient in outputs:
        if node.is_differentiable and (wanted is None or node in wanted):
            sums.add(node, gradient)
    results: dict[Node, Array | None] = {}
    while nodes:
        node = nodes.pop()
        total = sums.take(node)
        if node.kept_by is not None and targets is None and (leaf := node.kept_by()) is not None:
            results[leaf] = total
        if type(node) is Leaf if targets is None else node in targets:
            results[node] = total
            if destinations and node in destinations and total is not None:
                ops.assign(destinations[node], total)
                results[node] = destinations[node]
            if not node.parents or node.order < oldest or (wanted is not None and wanted.isdisjoint(node.parents)):
                continue
        if total is not None:
            if targets is None and type(node) is CallNode and all(map(_sends_nothing, reversed(nodes))):
                gradients = node.backward(total, None, sums.free_buffers(nodes, results.values()))
            else:
                gradients = node.backward(total, wanted)
            for parent, contribution in gradients:
                sums.add(parent, contribution)
            if not retain and node not in retained:
                node.release()
    return results


def whole_gradient(gradient: Gradient, node: Node) -> Array:
    """What a VJP returned, with the spec of `node`."""
    sums = _Sums()
    sums.add(node, gradient)
    return sums.take(node)


def _sends_nothing(node: Node) -> bool:
    return (type(node) is Leaf and not node.parents) or not node.is_differentiable


def _retained(nodes: Sequence[Node], outputs: Iterable[tuple[Node, Array]]) -> set[Node]:
    """Those that the outputs lead to only by way of a gradient of theirs, for which they were retained."""
    direct = {node for node, _ in outputs}
    for node in reversed(nodes):
        if node in direct:
            direct.update([parent for parent in node.parents if parent.order >= node.retained_below])
    return set(nodes) - direct


def _bring_forward(leaves: Collection[Node], nodes: list[Node]) -> None:
    """Reorder `nodes`, so that each of the `leaves` comes just before the first that can send it a gradient."""
    first_sender: dict[Node, int] = {}
    for node in nodes:
        for parent in filter(leaves.__contains__, node.parents):
            first_sender[parent] = min(node.sender.order, first_sender.get(parent, node.order))
    nodes.sort(key=lambda node: first_sender[node] - 0.5 if node in first_sender else node.order)


def leading_to(targets: Iterable[Node], nodes: Iterable[Node]) -> set[Node]:
    """The `targets`, and those of `nodes`, which are in order, that came from them."""
    wanted = set(targets)
    for node in nodes:
        # A released node has forgotten its parents. If a gradient gets there, it must say so.
        if node.is_released or not wanted.isdisjoint(node.parents):
            wanted.add(node)
    return wanted


class _Sums:
    """The gradients that nodes have been sent so far."""

    def __init__(self) -> None:
        self.whole: dict[Node, Any] = {}
        self.patches: dict[Node, list[Patch]] = {}

    def add(self, node: Node, gradient: Gradient) -> None:
        if isinstance(gradient, Array):
            total = self.whole.get(node)
            if gradient._layout.spec is not node.spec:
                gradient = ops.conform(gradient, node.spec, wide=total is not None)
            self.whole[node] = gradient if total is None else ops.accumulate(total, gradient)
        elif isinstance(gradient, Patch):
            patches = self.patches.setdefault(node, [])
            patches.append(gradient)
            size = gradient.values._layout.spec.size
            if node.spec.is_known and type(size) is int and len(patches) * size > 4 * node.spec.size:
                self._merge_patches(node)  # overlapping ones must not pile up
        elif gradient is not None:
            totals = self.whole.setdefault(node, {})
            for number, each in gradient.items():  # a result has a second node if it is a residual too
                totals[number] = ops.add(totals[number], each) if number in totals else each

    def free_buffers(self, nodes: Iterable[Node], finished: Iterable[Array | None]) -> dict[Node, Array]:
        """The large `grad` arrays that are to be overwritten, and have no part in the sums so far."""
        leaves = [node for node in nodes if type(node) is Leaf and node.spec.size >= _LARGE and node.request == "write"]
        if not leaves:
            return {}
        patches = [patch.values for each in self.patches.values() for patch in each]
        taken = {memory_of(x) for x in (*self.whole.values(), *patches, *finished) if x is not None}
        return {
            leaf: leaf.gradient
            for leaf in leaves
            if not (leaf in self.whole or leaf in self.patches or memory_of(leaf.gradient) in taken)
        }

    def _merge_patches(self, node: Node) -> None:
        self.add(node, ops.assemble(node.spec, *zip(*self.patches.pop(node), strict=True)))

    def take(self, node: Node) -> Any:
        if node in self.patches:
            self._merge_patches(node)
        total = self.whole.pop(node, None)
        if isinstance(total, Array) and total._layout.dtype is not node.spec.dtype:
            return ops.astype(total, node.spec.dtype)  # half precision was summed in float32
        return total
