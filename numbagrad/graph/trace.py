"""One trace of a function, for one kind of arguments, ready to be called again and again."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from typing import Any

import numpy as np

from numbagrad.autograd.calls import CallNode
from numbagrad.autograd.nodes import Leaf, Node, python_value
from numbagrad.autograd.saving import copy_borrowed, keep_saved_values
from numbagrad.autograd.tape import is_recording
from numbagrad.autograd.writes import WriteLog
from numbagrad.base import trees
from numbagrad.base.deferred import Deferred, NeedsValue
from numbagrad.base.modes import modes
from numbagrad.base.storage import PARAMETER_ERA, StoragePart
from numbagrad.core.arrays import Array, addresses, alias, memory_of
from numbagrad.core.interceptors import note_use
from numbagrad.graph.call import Call
from numbagrad.graph.closures import tape_with_closures
from numbagrad.graph.compiled_vjp import Compile, CompiledRule, free_passed_calls
from numbagrad.graph.executable import Executable
from numbagrad.graph.inner_tape import is_live, is_source
from numbagrad.graph.passes.simplify import without_dead_code
from numbagrad.graph.pullback import Pullback
from numbagrad.graph.tracing import TracedStorage, Tracer
from numbagrad.ops.casting import copy
from numbagrad.ops.random.generators import GENERATORS
from numbagrad.ops.random.keys import Discarded, Stream
from numbagrad.ops.writing import is_writable_in_place, prepare_write

_COMPUTED, _ARGUMENT, _AS_IS = range(3)
_SAFE_TO_REPEAT = (Array, type(None), int, float, complex, str, bytes, range, type, Enum, np.generic, np.dtype)


class Trace:
    """Calls take the leaves of the arguments, which must have the key that the traced ones had."""

    def __init__(
        self,
        function: Callable[..., Any],
        structure: trees.Structure,
        leaves: Sequence[Any],
        floats: dict[int, Deferred],
        compile_backward: Compile,
    ) -> None:
        """`floats` stand in for the leaves at these positions."""
        tracer = Tracer()
        self._floats = list(floats)
        firsts = {id(leaf): position for position, leaf in reversed(list(enumerate(leaves))) if isinstance(leaf, Array)}
        self._arrays = sorted(firsts.values())  # an array that is passed twice is one input
        self._recorded = [position for position in self._arrays if leaves[position]._node is not None]
        self._attached = [position for position in self._arrays if isinstance(leaves[position]._node, Leaf)]
        self._exact = [position for position in self._recorded if type(python_value(leaves[position])) is float]
        self._rule: CompiledRule | None = None
        self._rewritten: dict[int, int] = {}  # the arguments that get a new history, each with the result that has it
        stand_ins = self._stand_ins(tracer, leaves, floats)
        stand_ins = [stand_ins[firsts.get(id(leaf), position)] for position, leaf in enumerate(leaves)]
        streams = _stand_in_for_generators(stand_ins, tracer)
        nodes = [stand_ins[position]._node for position in self._recorded]
        exact = [stand_ins[position]._node.python_value for position in self._exact]
        as_given = trees.Contents(arguments := trees.unflatten(structure, stand_ins))

        def outputs() -> list[Any]:
            results, self._structure = trees.flatten(function(*arguments[0], **arguments[1]))
            if not as_given.matches(arguments):
                raise NeedsValue("it changes a list or a dict that it was given")
            computed = self._sort_results([_own(result, tracer) for result in results], stand_ins, tracer.born)
            for position in self._arrays:
                if (log := (x := stand_ins[position])._storage.log) is not None and log.version:
                    self._rewritten[position] = len(computed)
                    computed.append(x)
            self._dialects = [
                (k, type(x)) for k, x in enumerate(computed) if isinstance(x, Array) and type(x) is not Array
            ]
            self._live = [number for number, x in enumerate(computed) if is_live(x)]
            if not self._live:
                return computed
            # Sizes that depend on data would need a new trace of the backward pass for each count.
            is_static = not any(equation.on_host for equation in tracer.graph.equations)
            tape = tape_with_closures(computed, tracer.born, nodes, may_read_values=not is_static)
            self._rule = CompiledRule(Pullback(tape), compile_backward if is_static else None)
            self._captured_sources = tape.sources[len(nodes) :]
            return [*computed, *tape.residuals]

        graph = tracer.graph
        graph.outputs = [tracer.ref(value) if isinstance(value, Array) else value for value in tracer.trace(outputs)]
        graph.numbers = [*floats.values(), *exact, *tracer.draws]
        self._outside, self._detached = list(tracer.outside.values()), tracer.detached
        self._outside_nodes = {node for _, node, _ in self._outside}
        # Each is a function to call, or the position of the generator whose next key it is.
        self._draws: list[Any] = [streams.get(draw.function, draw.function) for draw in tracer.draws]
        self._assumptions = list(tracer.assumptions)
        graph = without_dead_code(graph, graph.inputs)
        # What it does not use is no operand, so that a checkpoint around it does not save that.
        used = graph.returned | {ref.buffer for equation in graph.equations for ref in equation.arrays}
        is_used = [ref.buffer in used for ref in graph.inputs]
        count = len(self._arrays) + len(self._attached)
        self._given = list(itertools.compress(self._arrays, is_used))
        self._given_grads = list(itertools.compress(self._attached, is_used[len(self._arrays) :]))
        self._captured = list(itertools.compress(tracer.captured, is_used[count:]))
        graph.inputs = list(itertools.compress(graph.inputs, is_used))
        self.executable = Executable(graph, self._captured, packs_weights=not (self._rule or modes.is_training))
        self._call = Call(graph, "compiled function", self.executable)

    def _stand_ins(self, tracer: Tracer, leaves: Sequence[Any], floats: dict[int, Deferred]) -> list[Any]:
        stand_ins: list[Any] = [floats.get(position, leaf) for position, leaf in enumerate(leaves)]
        for position in self._arrays:
            stand_ins[position] = alias(tracer.argument(leaves[position]), type(leaves[position]))
        for position in self._recorded:
            real = leaves[position]._node
            node = (
                Leaf(real.spec, real.request, tracer.argument(real.gradient)) if type(real) is Leaf else Node(real.spec)
            )
            node.is_differentiable, stand_ins[position]._node = real.is_differentiable, node
            node.is_mutable = True  # if it is written to and is not, the call runs eagerly
            if type(real) is Leaf:
                stand_ins[position]._storage.era = PARAMETER_ERA
            node.python_value = Deferred(float) if position in self._exact else python_value(leaves[position])
        return stand_ins

    def _sort_results(self, results: Sequence[Any], stand_ins: Sequence[Any], born: int) -> list[Any]:
        """Note where each result will come from, and return those that the graph must compute."""
        positions = {
            id(x): k for k, x in enumerate(stand_ins) if isinstance(x, Array) or not isinstance(x, _SAFE_TO_REPEAT)
        }
        computed: dict[int, Any] = {}
        self._origins: list[tuple[int, Any]] = []
        for result in results:
            if id(result) in positions:
                self._origins.append((_ARGUMENT, positions[id(result)]))
            elif _is_traced(result, born):
                computed.setdefault(id(result), (len(computed), result))
                self._origins.append((_COMPUTED, computed[id(result)][0]))
            elif isinstance(result, _SAFE_TO_REPEAT):
                self._origins.append((_AS_IS, result))
            else:
                raise NeedsValue(f"it returns a {type(result).__name__}, which is no array, list, tuple or dict")
        return [result for _, result in computed.values()]

    def is_current(self) -> bool:
        """False once an assumption has been dropped, or a captured array's `attach_grad` has changed."""
        for assumption in self._assumptions:
            if not assumption.holds:
                return False
        for x, node, gradient in self._outside:
            if x._node is not node or (node is not None and node.gradient is not gradient):
                return False
        return True

    def inputs(self, leaves: Sequence[Any]) -> list[Array] | None:
        """The arrays to run on, or None if they are related in a way that the trace took them not to be."""
        if self._rewritten and not all(_made_writable(leaves[position]) for position in self._rewritten):
            return None
        arrays = [leaves[position] for position in self._given]
        if self._attached:
            nodes = [leaves[position]._node for position in self._attached]
            if len(set(nodes) - self._outside_nodes) < len(nodes):
                return None
            arrays += [leaves[position]._node.gradient for position in self._given_grads]
        arrays += self._captured
        return None if self._call.written and _collide(arrays, self._call.written) else arrays

    def __call__(self, leaves: Sequence[Any], arrays: Sequence[Array]) -> Any:
        numbers = [leaves[position] for position in self._floats] if self._floats else []
        for position in self._exact:
            numbers.append(leaves[position]._node.python_value)
        for draw in self._draws:  # all of them, and in order, as the eager function would
            numbers.append(leaves[draw]._stream.next_key() if type(draw) is int else draw())
        if modes.interceptors.observers:
            self._tell_observers(leaves)
        if self._rule is not None:
            free_passed_calls()
        if self._call.written and is_recording():
            for position in self._call.written:
                keep_saved_values(arrays[position])
        computed = self._call.apply(arrays, numbers)
        if self._rule is not None:
            self._record(self._rule, leaves, computed)
        for position, number in self._rewritten.items():
            WriteLog.of(leaves[position]).add(leaves[position], computed[number]._link)
        for number, dialect in self._dialects:
            computed[number] = alias(computed[number], dialect)
        results = [
            computed[where] if origin == _COMPUTED else leaves[where] if origin == _ARGUMENT else where
            for origin, where in self._origins
        ]
        return trees.unflatten(self._structure, results)

    def _tell_observers(self, leaves: Sequence[Any]) -> None:
        """What they would have heard from the function itself."""
        for observer, (x, out) in itertools.product(modes.interceptors.observers, self._detached):
            observer.note_detach(x, out)
        for x in (*(leaves[position] for position in self._recorded), *(x for x, _, _ in self._outside)):
            note_use(x)

    def _record(self, rule: CompiledRule, leaves: Sequence[Any], computed: list[Any]) -> None:
        """Give the results their nodes. `computed` ends with the residuals."""
        inputs = [leaves[position]._node for position in self._recorded] + self._captured_sources
        call = CallNode(rule, inputs, computed[rule.pullback.first_residual :], rule.pullback.links)
        copy_borrowed(call)
        for number in self._live:
            computed[number]._node = call.result_node(number, computed[number])


def _stand_in_for_generators(leaves: list[Any], tracer: Tracer) -> dict[Any, int]:
    """Replace the generators among `leaves`. Returns their positions, by the functions that give their keys."""
    aliases: dict[Stream, Stream] = {}
    positions: dict[Any, int] = {}
    for position, leaf in enumerate(leaves):
        if type(leaf) in GENERATORS:
            stream = aliases.setdefault(leaf._stream, leaf._stream.alias())
            leaves[position], positions[stream.next_key] = type(leaf)(stream), position
            tracer.assumptions.add(Discarded(leaves[position]))
    return positions


def _made_writable(x: Array) -> bool:
    """For a recorded write, which was traced as one in place."""
    layout = x._layout
    if is_writable_in_place(x):
        prepare_write(x)
    return is_writable_in_place(x) and x._layout is layout


def _collide(arrays: Sequence[Array], slots: Iterable[int]) -> bool:
    """Whether an input that is written, in one of these slots, may overlap another."""
    storages = {x._storage for x in arrays}
    if len(storages) == len(arrays) and StoragePart not in map(type, storages):
        return False
    written = set(slots)
    end = end_of_written = 0
    for low, high, slot in sorted((*addresses(x), slot) for slot, x in enumerate(arrays)):
        if low < min(high, end if slot in written else end_of_written):
            return True
        end, end_of_written = max(end, high), max(end_of_written, high if slot in written else 0)
    return False


def _is_traced(result: Any, born: int) -> bool:
    """Whether its value or its history is the trace's. A Function gives even a captured array a new history."""
    if not isinstance(result, Array):
        return type(result) is Deferred
    node = result._node
    return isinstance(result._storage, TracedStorage) or (node is not None and not is_source(node, born))


def _own(result: Any, tracer: Tracer) -> Any:
    """A result that lies in NumPy memory is copied, as the function may have made that memory itself."""
    is_borrowed = isinstance(result, Array) and memory_of(result) in tracer.borrowed
    return alias(copy(result), type(result)) if is_borrowed else result
