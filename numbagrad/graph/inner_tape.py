"""The part of the tape that one call of a function recorded: its nodes, what they saved, and where it ends."""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from numbagrad.autograd.calls import CallNode
from numbagrad.autograd.nodes import Leaf, Node
from numbagrad.autograd.tape import is_recording
from numbagrad.base.deferred import sources_of, unknowns
from numbagrad.base.layout import ArraySpec
from numbagrad.core.arrays import Array, identity


def is_live(x: Any) -> bool:
    """Whether `x` is an array at which a later backward pass could start, or which it could pass through."""
    node = x._node if isinstance(x, Array) else None
    return node is not None and not node.is_released and (node.is_differentiable or is_recording())


def is_source(node: Node, born: int) -> bool:
    """Whether gradients leave, at this node, a call whose own nodes were made since `born`."""
    return node.sender.order < born or (type(node) is Leaf and node.request != "null")


def handle_key(x: Array) -> tuple[Any, ...]:
    """Equal for handles with the same elements and the same history."""
    return *identity(x), x._node


def _nodes_of(values: Sequence[Any]) -> list[Node]:
    return [x._node for x in values if isinstance(x, Array) and x._node is not None]


class InnerTape:
    """The `sources` are the nodes from outside that it leads to, starting with the `arguments`.

    `closure` has traced arrays and numbers that the backward pass of a Function uses without having saved them.
    """

    def __init__(
        self, results: Sequence[Any], born: int, arguments: Sequence[Node] = (), closure: Sequence[Any] = ()
    ) -> None:
        self.results, self.closure = [x._node if is_live(x) else None for x in results], closure
        sources = dict.fromkeys(arguments)
        saved: dict[Node, Sequence[Any]] = {}
        pending = [*filter(None, self.results), *_nodes_of(closure)]
        while pending:
            node = pending.pop()
            if is_source(node, born):
                sources[node] = None
            elif node not in saved:
                saved[node] = node.saved()
                pending += [*node.parents, *_nodes_of(saved[node])]
        self.sources = list(sources)
        self.saved = {node: saved[node] for node in sorted(saved, key=attrgetter("order"))}  # parents first

        values = [*(value for each in self.saved.values() for value in each), *closure]
        self.arrays = list({handle_key(x): x for x in values if isinstance(x, Array)}.values())
        values += [node.spec for node in (*sources, *saved) if not isinstance(node, CallNode)]
        values = [
            x.shape if isinstance(x, ArraySpec) else x for x in values if not (isinstance(x, ArraySpec) and x.is_known)
        ]
        self.numbers = sources_of(unknowns(tuple(values)))

    @property
    def residuals(self) -> list[Any]:
        """All that a backward pass needs of one call."""
        return [*self.arrays, *self.numbers]
