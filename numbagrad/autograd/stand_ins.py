"""The inputs of a Function's `forward`, under new nodes, so that each can be told from the same array in a closure."""

from __future__ import annotations

from typing import Any

from numbagrad.autograd.nodes import Leaf, Node
from numbagrad.base import trees
from numbagrad.core.arrays import Array, alias
from numbagrad.core.interceptors import note_use


class StandIns:
    def __init__(self) -> None:
        self.originals: dict[Node, Node] = {}  # of the inputs, by their stand-ins
        self._copies: list[tuple[trees.Contents, Any, list[tuple[Any, Any]]]] = []
        self._callers: dict[int, Any] = {}  # the caller's arrays and containers, by the `id` of what stands in
        self._stand_ins: dict[int, Array] = {}

    def given(self, argument: Any) -> Any:
        """`argument` as `forward` gets it."""
        leaves, structure = trees.flatten(argument, trees.is_opaque)
        if not any(isinstance(x, Array) and x._node is not None for x in leaves):
            return argument
        for x in leaves:
            if isinstance(x, Array) and (node := x._node) is not None and id(x) not in self._stand_ins:
                note_use(x)
                stand_in = self._stand_ins[id(x)] = alias(x, type(x))
                stand_in._node = Leaf(node.spec, node.request, node.gradient) if type(node) is Leaf else Node(node.spec)
                stand_in._node.is_differentiable, self.originals[stand_in._node] = node.is_differentiable, node
                self._callers[id(stand_in)] = x
        copy = trees.unflatten(structure, [self._stand_ins.get(id(x), x) for x in leaves])
        if structure is not None:
            pairs = list(zip(trees.containers(argument), trees.containers(copy), strict=True))
            self._copies.append((trees.Contents(copy, trees.is_opaque), copy, pairs))
            self._callers |= {id(ours): theirs for theirs, ours in pairs}
        return copy

    def write_back(self) -> None:
        """What `forward` has changed in the copies of the caller's lists and dicts."""
        for as_given, copy, pairs in self._copies:
            for theirs, ours in () if as_given.matches(copy) else pairs:
                if isinstance(ours, dict):
                    trees.refill(theirs, {key: self._callers.get(id(each), each) for key, each in ours.items()})
                elif isinstance(ours, list):
                    trees.refill(theirs, [self._callers.get(id(each), each) for each in ours])

    def restore_nodes(self) -> None:
        """An input that `forward` has kept is from now on the caller's array again."""
        for x in self._stand_ins.values():
            x._node = x._node and self.originals.get(x._node, x._node)
        for stand_in, node in self.originals.items():  # for the copies of those handles, which a dialect makes
            stand_in.parents, stand_in.request = (node,), "null"
