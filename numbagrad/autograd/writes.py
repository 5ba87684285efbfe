"""Writes on the tape. Each goes into a log on the Storage, from which any handle works out its new node.

So a view needs no link to its base, and it does not matter when, or under which modes, it was made.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from numbagrad.autograd.nodes import Gradient, Node, RefusingNode, constant_node, next_order
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.frames import warn_user
from numbagrad.base.layout import Layout, Placement
from numbagrad.base.lookup import ops
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.operators import BaseOperator


class MemoryRegion(NamedTuple):
    """The elements that a handle sees."""

    address: int
    layout: Layout

    @property
    def bounds(self) -> tuple[int, int]:
        if self.layout.placement is Placement.UNKNOWN:
            raise NeedsValue("it writes to a part of an array whose size depends on data, while that is recorded")
        low, high = self.layout.span
        return self.address + low, self.address + high

    def meets(self, other: MemoryRegion) -> bool:
        (low, high), (other_low, other_high) = self.bounds, other.bounds
        return max(low, other_low) < min(high, other_high)

    def covers(self, other: MemoryRegion) -> bool:
        """Whether it is sure to."""
        if self == other or not self.layout.is_contiguous or other.layout.placement is Placement.UNKNOWN:
            return self == other
        return self.bounds[0] <= other.bounds[0] and other.bounds[1] <= self.bounds[1]


def region_of(x: Array) -> MemoryRegion:
    return MemoryRegion(x._address, x._layout)


class WriteNode(Node):
    """An array after a write to some of its memory. Its parents are those of `old` and `new` that have a node."""

    label = "write"

    def __init__(
        self, own: MemoryRegion, written: MemoryRegion, old: Node | None, new: Node | None, order: int
    ) -> None:
        super().__init__(own.layout.spec, list(filter(None, (old, new))))
        self.order, self._own, self._written = order, own, written
        self._is_new = [is_new for is_new, node in enumerate((old, new)) if node]

    def backward(self, gradient: Array, wanted: Container[Node] | None) -> Iterable[tuple[Node, Gradient]]:
        return [
            (parent, (ops.restrided if is_new else ops.cleared)(gradient, self._own, self._written))
            for parent, is_new in zip(self.parents, self._is_new, strict=True)
            if parent.is_differentiable and (wanted is None or parent in wanted)
        ]

    def forward(self, tangents: Mapping[Node, Array]) -> Iterable[Array]:
        own, written = self._own, self._written
        return [
            ops.restrided(tangents[parent], written, own) if is_new else ops.cleared(tangents[parent], own, written)
            for parent, is_new in zip(self.parents, self._is_new, strict=True)
            if parent in tangents
        ]


class _Write(NamedTuple):
    version: int
    region: MemoryRegion
    node: Node | None  # of what is there now
    order: int  # for the nodes that handles get from it, whenever they ask


class WriteLog:
    def __init__(self) -> None:
        self.version = 0  # of the storage, after the last of the writes
        self._writes: list[_Write] = []
        self._replaced: list[tuple[int, MemoryRegion]] = []  # with the era in which `+=` gave a new array in its place

    @staticmethod
    def of(x: Array) -> WriteLog:
        x._storage.log = log = x._storage.log or WriteLog()
        return log

    @staticmethod
    def merged(logs: Sequence[WriteLog]) -> WriteLog:
        """Of memories that are disjoint, so that only the order within each matters."""
        log = WriteLog()
        log.version = max(each.version for each in logs)
        log._writes = sorted((write for each in logs for write in each._writes), key=lambda write: write.version)
        log._replaced = [pair for each in logs for pair in each._replaced]
        return log

    def add(self, x: Array, source: Node | None) -> None:
        """Note that `x` has just been given the values of an array with this node."""
        region, spec, writes = region_of(x), x._layout.spec, self._writes
        if source is not None:
            source = Node(spec, [source]) if source.is_differentiable else constant_node(spec, [source])
            source.is_mutable = True
        while writes and region.covers(writes[-1].region):
            writes.pop()
        x._node, self.version = source, x._storage.version
        writes.append(_Write(self.version, region, source, next_order()))

    def node_of(self, x: Array) -> Node | None:
        """After the writes that this handle has not seen."""
        own, node, first = region_of(x), x._link, len(self._writes)
        while first and self._writes[first - 1].version > x._seen:
            first -= 1
        for _, region, new, order in self._writes[first:]:
            if region == own:
                node = new
            elif region.meets(own):
                node = _after_write(own, region, None if region.covers(own) else node, new, order)
        return node

    def note_written(self, x: Array) -> None:
        """As `x[key] += y` ends, after which nothing has its old values."""
        self._replaced = [pair for pair in self._replaced if not region_of(x).covers(pair[1])]

    def note_replaced(self, x: Array) -> None:
        if x._layout.placement is not Placement.UNKNOWN and (pair := (modes.era, region_of(x))) not in self._replaced:
            self._replaced = [*(each for each in self._replaced[-64:] if each[0] == modes.era), pair]

    def note_use(self, x: Array, operator: BaseOperator[Any] | None = None) -> None:
        """Bring its node up to date, and warn if it should by now have other values."""
        x._node  # noqa: B018
        for era, region in () if operator and (operator.may_view or operator.writes) else self._replaced:
            if era == modes.era and x._layout.placement is not Placement.UNKNOWN and region.meets(region_of(x)):
                self._replaced = []
                return warn_user(
                    f"this array ({x._layout}) has its old values: while gradients are recorded, `+=` and the like "
                    "leave parameters, scalars and the caller's arrays as they are, and give a new one. "
                    "Write `x = x + y` if you mean that, or else `x[...] += y`, to a copy if need be"
                )


def _after_write(
    own: MemoryRegion, region: MemoryRegion, old: Node | None, new: Node | None, order: int
) -> Node | None:
    spec, parents = own.layout.spec, list(filter(None, (old, new)))
    if not parents:
        return None
    if not (spec.dtype.is_inexact and any(parent.is_differentiable for parent in parents)):
        node = constant_node(spec, parents)
    elif spec.dtype.real is not region.layout.dtype.real:
        node = RefusingNode(spec, parents, "an array was written to through a view of another dtype")
    else:
        node = WriteNode(own, region, old, new, order)
    node.order = order
    return node
