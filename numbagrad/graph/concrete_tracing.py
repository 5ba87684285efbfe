"""A tracer that lets the calls run, and keeps a graph from which their results can be computed again.

It works alike on real arrays and within a trace, whose arrays it then captures. Python may do anything meanwhile: the
graph holds the operators that really ran, with the random keys that they drew.
"""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from numbagrad.autograd.nodes import Node, next_order, overwritten_error
from numbagrad.base.deferred import Deferred, sources_of
from numbagrad.base.storage import Storage
from numbagrad.core.arrays import DETACHED, Array, identity, memory_of, with_node
from numbagrad.core.interceptors import Interceptor, Level, Run, without_history
from numbagrad.core.operands import Operand, Ref, Weak
from numbagrad.core.operators import BaseOperator, Parameters
from numbagrad.graph.call import Call
from numbagrad.graph.equations import Equation, Graph, new_size_ids
from numbagrad.graph.inner_tape import is_source
from numbagrad.graph.passes.simplify import without_dead_code
from numbagrad.graph.snapshots import snapshot, snapshot_equations
from numbagrad.ir.tasks import Buffer
from numbagrad.ops.transfers import shared_storages


class ConcreteTracer(Interceptor):
    """Every array that the graph cannot compute is an input of its own, with the values that it had when it was read.

    So it is a copy if its memory changes meanwhile, as running statistics do, or if NumPy could change that unseen.
    """

    level = Level.TRACER

    def __init__(self, below: Run) -> None:
        self.born = next_order()
        self.handles: dict[Node, Array] = {}  # an array for each node from outside
        self._below, self._graph = below, Graph()
        self._made: WeakKeyDictionary[Storage, dict[tuple[Any, ...], Ref]] = WeakKeyDictionary()
        self._inputs: dict[Ref, Array] = {}
        self._latest: dict[tuple[Any, ...], Ref] = {}  # the input that each outside array was last read as
        self._uncopied: dict[Storage, dict[Ref, int]] = {}  # inputs, with the count of writes when they were read
        self._written: set[Storage] = set()

    def note_use(self, x: Array, reads_values: bool) -> None:
        if x._node is not None and is_source(x._node, self.born):
            self.handles.setdefault(x._node, with_node(x, x._node))._seen = DETACHED  # so that it keeps that node

    def run(self, below: Run, operator: BaseOperator[Any], operands: tuple[Any, ...], parameters: Parameters) -> Any:
        if isinstance(operator, Call) and not operator.is_repeatable:  # so that all else in it can be computed again
            return operator.inline(partial(self.run, below), operands, parameters)
        arrays = [x for x in operands if not isinstance(x, Weak)]
        for x in arrays:
            self.note_use(x, False)
        for position in operator.written:
            self._before_write(operands[position])
        # What the graph leaves out is an input to whatever reads it later.
        if not operator.is_repeatable or (operator.writes and self._own(operands[0]) is None):
            return below(operator, operands, parameters)
        if operator.may_view and self._own(operands[0]) is None:
            out = below(operator, operands, parameters)
            # A broadcast cannot be written to, and is made again if its size depends on data, as that is not kept.
            is_repeated = operator.name == "broadcast_to" and not out._layout.spec.is_known
            if memory_of(out) is memory_of(operands[0]) and not is_repeated:
                return out  # which is as much an outside array as its operand is
            refs, arrays = self._refs(operands), []
        else:
            refs = self._refs(operands)
            out = below(operator, operands, parameters)
        given = {memory_of(x): self._own(x) for x in arrays}
        results = tuple([self._result(x, given) for x in (out if operator.has_several_results else (out,))])
        self._graph.equations += self._private_copies(Equation(operator, refs, parameters, results))
        return out

    def _own(self, x: Array) -> Ref | None:
        """The value of `x` in the graph, if that computes it."""
        made = self._made.get(memory := memory_of(x))
        return None if made is None or memory in shared_storages else made.get((x._address, x._layout))

    def _result(self, x: Any, given: dict[Storage, Ref | None]) -> Ref | None:
        if not isinstance(x, Array):
            return None
        memory = memory_of(x)
        if memory in given and given[memory] is None:
            return None  # it lies in an outside array
        made = self._made.setdefault(memory, {})
        buffer = next(iter(made.values())).buffer if made else Buffer(0)
        return made.setdefault((x._address, x._layout), Ref(x._layout, buffer, x._address - memory.address))

    def _refs(self, operands: tuple[Operand, ...]) -> tuple[Ref | Weak, ...]:
        return tuple([x if isinstance(x, Weak) else self._own(x) or self._read(x) for x in operands])

    def _read(self, x: Array) -> Ref:
        memory, key = memory_of(x), identity(x)
        may_change = memory in self._written or (x._node is None and memory in shared_storages)
        if may_change or key not in self._latest:
            ref = self._latest[key] = Ref(x._layout, Buffer(0))
            # A Function's watcher refuses a detached handle whose making it has not seen.
            kept = without_history(x) if may_change or x._node is None else with_node(x, x._node)
            self._inputs[ref] = snapshot(self._below, kept) if may_change else kept
            if not may_change:
                self._uncopied.setdefault(memory, {})[ref] = x._storage.version
        return self._latest[key]

    def _before_write(self, x: Array) -> None:
        memory = memory_of(x)
        if self._own(x) is None:
            self._made.pop(memory, None)
        self._written.add(memory)
        for ref in self._uncopied.pop(memory, ()):
            self._inputs[ref] = snapshot(self._below, without_history(self._inputs[ref]))

    def _private_copies(self, equation: Equation) -> list[Equation]:
        """A compiled function may write to outside arrays on its way to its results. Each later run needs its own."""
        operands, copies = list(equation.operands), list[Equation]()
        for position in equation.operator.written:
            if isinstance(ref := operands[position], Ref) and ref in self._inputs:
                copies += snapshot_equations(ref)
                operands[position] = copies[-1].made[0]
        return [*copies, equation._replace(operands=tuple(operands))]

    def graph_for(self, outputs: list[Any], uncopied: Container[Any]) -> tuple[Graph, list[Array]]:
        """What it takes to compute these arrays and numbers again, and the arrays of its inputs.

        The outside arrays whose identities are `uncopied` are handed on themselves, as they may be written to.
        """
        refs = [self._output(x, identity(x) in uncopied) if isinstance(x, Array) else x for x in outputs]
        graph = without_dead_code(replace(self._graph, outputs=refs))
        used = {ref for ref in refs if isinstance(ref, Ref)}
        used.update(ref for equation in graph.equations for ref in equation.arrays)
        graph.inputs = [ref for ref in self._inputs if ref in used]
        for ref, version in (pair for each in self._uncopied.values() for pair in each.items()):
            if ref in used and self._inputs[ref]._storage.version != version:  # by another thread
                raise overwritten_error(self._inputs[ref], "a checkpoint")
        taken = [number for equation in graph.equations for number in equation.numbers()]
        found = new_size_ids(graph.equations)
        numbers = sources_of([*taken, *(number for number in refs if type(number) is Deferred)])
        graph.numbers = [number for number in numbers if id(number) not in found]
        return graph, [self._inputs[ref] for ref in graph.inputs]

    def _output(self, x: Array, is_uncopied: bool) -> Ref:
        self.note_use(x, False)
        if own := self._own(x):
            return own
        if is_uncopied:
            self._inputs[ref := Ref(x._layout, Buffer(0))] = x
            return ref
        is_as_read = memory_of(x) not in self._written and identity(x) in self._latest
        return self._latest[identity(x)] if is_as_read else self._read(x)
