"""The tracer: an interceptor that runs nothing, and adds each operator call to a Graph."""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from numbagrad.autograd.engine import ancestry
from numbagrad.autograd.tape import Leaf, Node as TapeNode, next_order
from numbagrad.base.deferred import Deferred, NeedsValue, is_known
from numbagrad.base.layout import Layout, Placement
from numbagrad.base.modes import modes
from numbagrad.base.storage import Storage
from numbagrad.core.arrays import Array, make
from numbagrad.core.dispatch import Run, blaming, escaped_error, infer, install, locate
from numbagrad.core.operands import Operand, Ref, Weak
from numbagrad.core.operators import Operator, Parameters
from numbagrad.graph.nodes import Graph, Node
from numbagrad.ir.tasks import Buffer

# Made-up addresses, far from real ones and from each other, so that tests of overlap work as they are.
_next_address = itertools.count(1 << 80, 1 << 70).__next__


class TracedStorage(Storage):
    """Its `owner` is None, or the real Storage of a captured array."""

    __slots__ = ("buffer", "graph")

    buffer: Buffer
    graph: Graph


class Outside(TapeNode):
    """Stands, in a trace, for the history of an argument."""

    __slots__ = ()

    def __init__(self, real: TapeNode) -> None:
        super().__init__(real.spec)
        self.is_differentiable = real.is_differentiable


class Assumption:
    """Something in Python that traces freeze, such as which array a parameter holds. Drop it, and they are redone."""

    __slots__ = ("holds",)

    def __init__(self) -> None:
        self.holds = True

    def __reduce__(self) -> tuple[Any, ...]:
        return Assumption, ()

    def rely(self) -> None:
        if modes.tracer is not None:
            modes.tracer.assumptions.add(self)

    def renewed(self) -> Assumption:
        self.holds = False
        return Assumption()


def ahead_of_trace(make_arrays: Callable[[], list[Array]]) -> list[Array]:
    """Real arrays, made with nothing traced or recorded, as if before the trace that may be under way."""
    tracer, modes.tracer = modes.tracer, None
    earlier = install(())
    try:
        arrays = make_arrays()
    finally:
        modes.tracer = tracer
        install(earlier)
    for x in arrays:
        if tracer is not None and x._node is not None:
            x._node.order = tracer.born - 1
    return arrays


class Tracer:
    def __init__(self) -> None:
        self.graph = Graph()
        self.captured: list[Array] = []  # the arrays of the last inputs, which are not arguments
        self.borrowed: set[Storage] = set()  # NumPy memory that the function itself turned into arrays
        self.watched: dict[int, tuple[Array, Any, Any]] = {}
        self.draws: list[Deferred] = []
        self.assumptions: set[Any] = set()
        self.born = next_order()  # nodes of the tape that are older belong to captured arrays
        self._checksums: list[tuple[np.ndarray[Any, Any], int]] = []
        self._written: list[Storage] = []
        self._stand_ins: dict[tuple[Any, ...], Array] = {}

    @contextmanager
    def active(self) -> Iterator[None]:
        """Trace beneath the interceptors that are there, so that a tape records traced arrays."""
        earlier = install((self._intercept, *modes.interceptors))
        modes.tracer, asked = self, NeedsValue.latest.set(None)
        try:
            yield
            if (swallowed := NeedsValue.latest.get()) is not None:  # by a bare `except`
                raise swallowed
            if any(zlib.crc32(data.tobytes()) != checksum for data, checksum in self._checksums):
                raise NeedsValue("it changes a NumPy array that it has already used")
        finally:
            NeedsValue.latest.reset(asked)
            for storage in self._written:
                storage.version -= 1
            modes.tracer = None
            install(earlier)

    def argument(self, x: Array) -> Array:
        """A traced array that stands for `x`. All arguments must come before the first operator."""
        if x._layout.placement is not Placement.REAL:
            raise escaped_error("a compiled function")
        traced = self._new(x._layout.placed(Placement.TRACED), _next_address())
        self.graph.inputs.append(self.ref(traced).buffer)
        return traced

    def adopt(self, x: Array, shared: np.ndarray[Any, Any] | None) -> None:
        """Hear that the function made `x` from Python data, or over the memory of the NumPy array `shared`."""
        if shared is None:
            self.graph.constants.add(self.ref(x).buffer)
        else:
            self.borrowed.add(x._storage)
            self._checksums.append((shared, zlib.crc32(shared.tobytes())))

    def watch(self, x: Array) -> None:
        """Note the state of an outside array's gradient, on which the trace now depends."""
        if not isinstance(x._storage, TracedStorage) and id(x) not in self.watched:
            self.watched[id(x)] = x, x._node, x._node and x._node.gradient

    def check_history(self, heads: Sequence[TapeNode]) -> None:
        """A backward pass in the function must not enter what was recorded outside, which changes between calls."""
        for node in ancestry(heads, self.born):
            if isinstance(node, Outside) or (node.order < self.born and not isinstance(node, Leaf)):
                raise NeedsValue("it differentiates through something that was recorded outside")

    def defer(self, draw: Callable[[], float]) -> Deferred:
        """A number that `draw` gives anew on each run."""
        self.draws.append(Deferred(float, draw))
        return self.draws[-1]

    def ref(self, x: Array) -> Ref:
        x = self._traced(x)
        storage = x._storage
        assert isinstance(storage, TracedStorage)
        return Ref(x._layout, storage.buffer, x._address - storage.address)

    def original(self, x: Array) -> Storage | None:
        """The real storage that `x` lies in, if it is captured or a view of what is."""
        return x._storage.owner if isinstance(x._storage, TracedStorage) else x._storage

    def _new(self, layout: Layout, address: int, original: Storage | None = None) -> Array:
        storage = TracedStorage()
        storage.address, storage.version, storage.owner, storage.graph = address, 0, original, self.graph
        storage.buffer = Buffer(layout.spec.size * layout.dtype.size if layout.spec.is_known else 0)
        return make(layout, storage, address)

    def _traced(self, x: Array) -> Array:
        if isinstance(x._storage, TracedStorage):
            if x._storage.graph is not self.graph:
                raise escaped_error("a compiled function")
            return x
        self.watch(x)
        key = (x._storage, x._address, x._layout)
        if key not in self._stand_ins:
            self._stand_ins[key] = self._new(x._layout.placed(Placement.TRACED), x._address, x._storage)
            self.captured.append(x)
            self.graph.inputs.append(self.ref(x).buffer)
        return self._stand_ins[key]

    def _intercept(self, _: Run) -> Run:
        return self._call

    def _call(self, operator: Operator[Any], operands: tuple[Operand, ...], parameters: Parameters) -> Array:
        traced = [each if isinstance(each, Weak) else self._traced(each) for each in operands]
        layouts = [each._layout for each in traced]
        with blaming(operator, traced):
            spec = infer(operator, layouts, parameters)
        on_host = (
            operator.runs_on_host
            or not (spec.is_known and is_known(parameters))
            or any(layout.placement is Placement.UNKNOWN for layout in layouts)
            or any(
                isinstance(each, Weak) and type(each.value) is Deferred and each.value.kind is int for each in traced
            )
        )
        if operator.writes:
            self._count_write(traced[0]._storage)
        if on_host and not operator.writes:
            is_placed = spec.is_known and not operator.may_view
            layout = Layout(spec, placement=Placement.TRACED if is_placed else Placement.UNKNOWN)
            out = self._new(layout, _next_address())
            if operator.may_view:  # in its operand's buffer, at an offset that only serves as its name
                out._storage = traced[0]._storage
        else:
            layout, offset = locate(operator, spec, layouts, parameters)
            if offset is None:
                out = self._new(layout.placed(Placement.TRACED), _next_address())
            else:
                out = make(layout, traced[0]._storage, traced[0]._address + offset)
                if not operator.writes:
                    return out
        refs = tuple([each if isinstance(each, Weak) else self.ref(each) for each in traced])
        self.graph.nodes.append(Node(operator, refs, parameters, self.ref(out), on_host))
        return out

    def _count_write(self, storage: Storage) -> None:
        if storage.owner in self.borrowed:  # it may be made anew in each call, or outlive them all
            raise NeedsValue("it writes to an array over NumPy's memory")
        storage.version += 1
        if storage.owner is not None:  # which is what a tape has saved
            storage.owner.version += 1
            self._written.append(storage.owner)
