"""The backward pass. All bookkeeping is here, once, for every operator.

A VJP never sees an absent gradient, and never has to match its input: the engine undoes
broadcasting, converts dtypes, moves between devices and adds up.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

from numbagrad.autograd.tape import Joint, Leaf, Node, Restore
from numbagrad.base.layout import ArraySpec
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array

_LARGE = 1 << 16  # elements from which it pays not to hold a gradient twice


class Patch(NamedTuple):
    """A gradient that is zero outside the slice `key`. Patches are put together once, not padded one by one."""

    key: tuple[Any, ...]
    values: Array


def ancestry(heads: Iterable[Node], oldest: int = 0) -> list[Node]:
    """`heads` and all that they came from, parents first. The search ends at nodes older than `oldest`."""
    found = dict.fromkeys(heads)
    pending = list(found)
    while pending:
        node = pending.pop()
        for parent in node.parents if node.order >= oldest else ():
            if parent not in found:
                found[parent] = None
                pending.append(parent)
    return sorted(found, key=attrgetter("order"))


def backpropagate(
    seeds: Sequence[tuple[Node, Any]],
    targets: Collection[Node] | None = None,
    *,
    retain: bool = False,
    restore: Restore | None = None,
    oldest: int | None = None,
    places: Mapping[Node, Array] | None = None,
) -> dict[Node, Any]:
    """The gradients of `targets`, or of all leaves, that the seeds came from. None stands for zero.

    Nodes of a lower order than `oldest` are not entered; by default those that are older than all targets.
    A gradient that has one of the `places` is written there as soon as it is whole.
    """
    if oldest is None:
        oldest = min((target.order for target in targets or ()), default=0)
    nodes = ancestry((node for node, _ in seeds), oldest)
    wanted = None if targets is None else _leading_to(targets, (node for node in nodes if node.order >= oldest))
    if places:
        _bring_forward(places, nodes)
    sums = _Sums(restore)
    for node, seed in seeds:
        if node.is_differentiable and (wanted is None or node in wanted):
            sums.add(node, seed)
    results = {}
    while nodes:
        node = nodes.pop()
        gradient = sums.take(node)
        if type(node) is Leaf if targets is None else node in targets:
            results[node] = gradient
            if places and node in places and gradient is not None:
                ops.assign(places[node], gradient)
                results[node] = places[node]
            if not node.parents or node.order < oldest or (wanted is not None and wanted.isdisjoint(node.parents)):
                continue
        if gradient is not None:
            if targets is None and isinstance(node, Joint) and all(map(_is_end, reversed(nodes))):
                shares = node.pull_last(gradient, sums.free_places(nodes))
            else:
                shares = node.pull(gradient, wanted, restore)
            for parent, share in shares:
                sums.add(parent, share)
            if not retain:
                node.release()
    return results


def _is_end(node: Node) -> bool:
    return type(node) is Leaf and not node.parents


def _bring_forward(leaves: Collection[Node], nodes: list[Node]) -> None:
    """Reorder `nodes`, so that each of the `leaves` comes just before the first that can send it a gradient."""
    first_sender: dict[Node, int] = {}
    for node in nodes:
        for parent in filter(leaves.__contains__, node.parents):
            first_sender[parent] = min(node.sender.order, first_sender.get(parent, node.order))
    nodes.sort(key=lambda node: first_sender[node] - 0.5 if node in first_sender else node.order)


def _leading_to(targets: Collection[Node], nodes: Iterable[Node]) -> set[Node]:
    wanted = set(targets)
    for node in nodes:
        # A released node has forgotten its parents. If a gradient gets there, it must say so.
        if node.is_released or not wanted.isdisjoint(node.parents):
            wanted.add(node)
    return wanted


class _Sums:
    """The gradients that nodes have been sent so far."""

    def __init__(self, restore: Restore | None) -> None:
        self.restore = restore
        self.whole: dict[Node, Any] = {}
        self.patches: dict[Node, list[Patch]] = {}

    def spec_of(self, node: Node) -> ArraySpec:
        return node.spec if self.restore is None else self.restore(node.spec)

    def add(self, node: Node, share: Any) -> None:
        if type(share) is Patch:
            patches = self.patches.setdefault(node, [])
            patches.append(share)
            size = share.values._layout.spec.size
            if node.spec.is_known and type(size) is int and len(patches) * size > 4 * node.spec.size:
                self.merge_patches(node)  # overlapping ones must not pile up
        elif type(share) is list:  # a node with several outputs sorts its gradients out itself
            self.whole.setdefault(node, []).extend(share)
        elif share is not None:
            spec, total = self.spec_of(node), self.whole.get(node)
            if share._layout.spec is not spec:
                share = ops.conform(share, spec, wide=total is not None)
            self.whole[node] = share if total is None else ops.accumulate(total, share)

    def free_places(self, leaves: Iterable[Any]) -> dict[Node, Array]:
        """The large gradient arrays that are to be overwritten, and have no part in the sums so far."""
        shares = [*self.whole.values(), *(patch.values for each in self.patches.values() for patch in each)]
        taken = {share._storage for share in shares}
        return {
            leaf: leaf.gradient
            for leaf in leaves
            if leaf.spec.size >= _LARGE
            and leaf.request == "write"
            and not (leaf in self.whole or leaf in self.patches or leaf.gradient._storage in taken)
        }

    def merge_patches(self, node: Node) -> None:
        self.add(node, ops.assemble(self.spec_of(node), *zip(*self.patches.pop(node), strict=True)))

    def take(self, node: Node) -> Any:
        if node in self.patches:
            self.merge_patches(node)
        total = self.whole.pop(node, None)
        if isinstance(total, Array) and total._layout.dtype is not node.spec.dtype:
            return ops.astype(total, node.spec.dtype)  # halves were summed in float32
        return total
