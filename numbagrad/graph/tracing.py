"""The tracer: an interceptor that runs nothing, and adds each operator call to a Graph.

Tracers nest. An inner one takes the arrays of an outer one as it takes real ones, by capturing them as inputs.
"""

from __future__ import annotations

import itertools
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from numbagrad.autograd.nodes import Leaf, Node, ancestry, next_order
from numbagrad.base.deferred import Deferred, NeedsValue, is_known
from numbagrad.base.layout import Layout, Placement
from numbagrad.base.modes import Switch, modes
from numbagrad.base.storage import Storage
from numbagrad.core.arrays import DETACHED, Array, identity, make, memory_of, with_node
from numbagrad.core.dispatch import escaped_error, infer, locate, naming_in_errors
from numbagrad.core.interceptors import Interceptor, Level, Run
from numbagrad.core.operands import Operand, Ref, Weak
from numbagrad.core.operators import BaseOperator, Parameters
from numbagrad.graph.array_slices import check_slices, distance
from numbagrad.graph.call import Call
from numbagrad.graph.effects import Effect, is_report
from numbagrad.graph.equations import Equation, Graph
from numbagrad.ir.tasks import Buffer

# Made-up addresses, far from real ones and from each other, so that tests of overlap work as they are.
_next_address = itertools.count(1 << 80, 1 << 70).__next__


class TracedStorage(Storage):
    """Its `owner` is None, or the Storage of a captured array."""

    __slots__ = ("buffer", "graph")

    buffer: Buffer
    graph: Graph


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


class Tracer(Interceptor):
    level = Level.TRACER
    is_body = False  # of a loop, a branch or `vmap`, which runs more or less often than the function around it

    def __init__(self) -> None:
        self.graph = Graph()
        self.captured: list[Array] = []  # the arrays of the last inputs, which are not arguments
        self.borrowed: set[Storage] = set()  # NumPy memory that the function itself turned into arrays
        self.outside: dict[int, tuple[Array, Node | None, Array | None]] = {}  # each handle, its node, and its `grad`
        self.detached: list[tuple[Array, Array]] = []  # outside arrays, each with a handle that it has detached
        self.draws: list[Deferred] = []
        self.assumptions: set[Any] = set()
        self.failure: NeedsValue | None = None
        self.born = 0  # nodes of the tape that are older belong to arguments and to captured arrays
        outer = modes.tracer
        self._enclosing: list[Graph] = [*outer._enclosing, outer.graph] if isinstance(outer, Tracer) else []
        self._checksums: list[tuple[np.ndarray[Any, Any], int]] = []
        self._written: list[Storage] = []
        self._just_written: set[Storage] = set()
        self._stand_ins: dict[tuple[Any, ...], Array] = {}
        self._slices: dict[Buffer, Buffer] = {}
        self._region = self._regions = 0

    def trace(self, function: Callable[[], Any]) -> Any:
        """Call `function` beneath the tape and autocast. Other interceptors will see the graph's Call instead."""
        stack, self.born = modes.interceptors.replaced((self, *modes.interceptors.in_traces)), next_order()
        try:
            with Switch(interceptors=stack, run=stack.run, tracer=self, keys=None):
                result = function()
        except Exception:
            if self.failure is None:  # or it is what NumPy has made of that
                raise
        finally:
            for storage in self._written:
                storage.version -= 1
        if self.failure is not None:
            raise self.failure
        if self._slices:
            check_slices(self.graph.equations, self._slices)
        if any(zlib.crc32(data.tobytes()) != checksum for data, checksum in self._checksums):
            raise NeedsValue("it changes a NumPy array that it has already used")
        return result

    def argument(self, x: Array) -> Array:
        """A traced array that stands for `x`. All arguments must come before the first operator."""
        self._check_reachable(x)
        return self._input(x, _next_address(), None)

    def placeholder(self, layout: Layout) -> Array:
        """Like `argument`, for an array that does not exist yet."""
        traced = self._new(layout.placed(Placement.TRACED), _next_address())
        self.graph.inputs.append(self.ref(traced))
        return traced

    def inform(self, outer: Tracer) -> None:
        """Of what this trace rests on, as its graph becomes a part of that one."""
        outer.assumptions |= self.assumptions
        outer.borrowed |= self.borrowed
        outer._checksums += self._checksums

    def adopt(self, x: Array, shared: np.ndarray[Any, Any] | None) -> None:
        """Hear that the function made `x` from Python data, or over the memory of the NumPy array `shared`."""
        if shared is None:
            self.graph.constants.add(self.ref(x).buffer)
        else:
            self.borrowed.add(memory_of(x))
            self._checksums.append((shared, zlib.crc32(shared.tobytes())))

    def note_use(self, x: Array, reads_values: bool) -> None:
        """Note the state of an outside array's gradient, on which the trace now depends."""
        if not self._owns(x) and id(x) not in self.outside:
            self.outside[id(x)] = x, x._node, None if x._node is None else x._node.gradient

    def note_detach(self, x: Array, out: Array) -> None:
        if not self._owns(x):
            self.detached.append((x, out))

    def report(self, label: str, function: Callable[[Sequence[Array]], object], arrays: Sequence[Array]) -> None:
        """Have each run call `function(arrays)`, at the latest before the next host step."""
        Effect(label, lambda given, _: function(given), 0, is_report=True)(*[with_node(x, None) for x in arrays])

    def has_just_written(self, x: Array) -> bool:
        """Whether it has since the last host step."""
        return self._traced(x)._storage in self._just_written

    def check_history(self, outputs: Iterable[Node]) -> None:
        """A backward pass in the function must not enter what was recorded outside, which changes between calls."""
        if any(node.order < self.born and not isinstance(node, Leaf) for node in ancestry(outputs, self.born)):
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

    def distance(self, start: Array, stop: Array) -> int | None:
        return distance(self.graph, self.ref(start), self.ref(stop))

    def note_slice(self, x: Array, base: Array) -> None:
        """Hear that `x` is a copy, where eager code would have a view of `base`."""
        self._slices[self.ref(x).buffer] = self.ref(base).buffer

    def has_captured(self, x: Array) -> bool:
        """Whether its memory is neither an argument's nor made by the function."""
        return not self._owns(x) or x._storage.owner is not None

    def _owns(self, x: Array) -> bool:
        return isinstance(x._storage, TracedStorage) and x._storage.graph is self.graph

    def _check_reachable(self, x: Array) -> None:
        storage = x._storage
        if isinstance(storage, TracedStorage) and not any(storage.graph is graph for graph in self._enclosing):
            raise escaped_error("a compiled function")

    def _new(self, layout: Layout, address: int, owner: Storage | None = None) -> Array:
        storage = TracedStorage.at(address, owner)
        storage.graph, storage.era = self.graph, (owner or storage).era
        storage.buffer = Buffer(layout.spec.size * layout.dtype.size if layout.spec.is_known else 0)
        return make(layout, storage, address)

    def _input(self, x: Array, address: int, owner: Storage | None) -> Array:
        layout = x._layout
        traced = self._new(
            layout.placed(Placement.TRACED) if layout.placement is Placement.REAL else layout, address, owner
        )
        self.graph.inputs.append(self.ref(traced))
        return traced

    def _traced(self, x: Array) -> Array:
        if self._owns(x):
            return x
        self._check_reachable(x)
        self.note_use(x, False)
        if (key := identity(x)) not in self._stand_ins:
            self._stand_ins[key] = self._input(x, x._address, x._storage)
            self.captured.append(x)
        return self._stand_ins[key]

    def run(
        self, below: Run, operator: BaseOperator[Any], operands: tuple[Operand, ...], parameters: Parameters
    ) -> Any:
        return self._call(operator, operands, parameters)

    def _inline(self, call: Call, operands: tuple[Operand, ...], parameters: Parameters) -> list[Any]:
        """So that it fuses with what is around it."""
        self._regions += 1
        outer, self._region = self._region, self._regions
        results = call.inline(self._call, operands, parameters)
        self._region = outer
        return results

    def _call(self, operator: BaseOperator[Any], operands: tuple[Operand, ...], parameters: Parameters) -> Any:
        if isinstance(operator, Call):
            return self._inline(operator, operands, parameters)
        traced = [each if isinstance(each, Weak) else self._traced(each) for each in operands]
        layouts = [each._layout for each in traced]
        with naming_in_errors(operator, traced):
            specs = infer(operator, layouts, parameters)
        on_host = (
            operator.runs_on_host
            or not (all(spec.is_known for spec in specs) and is_known(parameters))
            or any(layout.placement is Placement.UNKNOWN for layout in layouts)
            or any(
                isinstance(each, Weak) and type(each.value) is Deferred and each.value.kind is int for each in traced
            )
        )
        for position in operator.written:
            self._count_write(traced[position])
        results, is_view = [], False
        for spec in specs:
            if on_host and not operator.writes:
                is_placed = spec.is_known and not operator.may_view
                out = self._new(
                    Layout(spec, placement=Placement.TRACED if is_placed else Placement.UNKNOWN), _next_address()
                )
                if operator.may_view:  # in its operand's buffer, at an offset that only serves as its name
                    out = make(out._layout, traced[0]._storage, out._address)
            else:
                layout, offset = locate(operator, spec, layouts, parameters)
                if offset is None:
                    out = self._new(layout.placed(Placement.TRACED), _next_address())
                else:
                    out, is_view = make(layout, traced[0]._storage, traced[0]._address + offset), not operator.writes
            if traced and out._storage is traced[0]._storage and operands[0]._seen is DETACHED:  # type: ignore[union-attr]
                out._seen = DETACHED
            results.append(out)
        refs = tuple([each if isinstance(each, Weak) else self.ref(each) for each in traced])
        made = tuple(map(self.ref, results))
        self.graph.equations.append(Equation(operator, refs, parameters, made, on_host, is_view, self._region))
        if on_host and not is_report(self.graph.equations[-1]):
            self._just_written.clear()
        return tuple(results) if operator.has_several_results else results[0]

    def _count_write(self, x: Any) -> None:
        if memory_of(x) in self.borrowed:  # it may be made anew in each call, or outlive them all
            raise NeedsValue("it writes to an array over NumPy's memory")
        self._just_written.add(storage := x._storage)
        storage.version += 1
        while isinstance(storage, TracedStorage) and (storage := storage.owner) is not None:  # which a tape has saved
            storage.version += 1
            self._written.append(storage)
