"""One trace of a function, for one kind of arguments, ready to be called again and again."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum
from typing import Any

import numpy as np

from numbagrad.autograd.tape import Leaf
from numbagrad.base import trees
from numbagrad.base.deferred import Deferred, NeedsValue
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, addresses, alias
from numbagrad.graph.executable import Executable
from numbagrad.graph.history import Compile, History, is_live
from numbagrad.graph.tracing import Outside, TracedStorage, Tracer

_COMPUTED, _ARGUMENT, _AS_IS = range(3)
_SAFE_TO_REPEAT = (Array, type(None), int, float, complex, str, bytes, range, type, Enum, np.generic, np.dtype)


class Compiled:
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
        self._floats = list(floats.items())
        firsts = {id(leaf): position for position, leaf in reversed(list(enumerate(leaves))) if isinstance(leaf, Array)}
        self._arrays = sorted(firsts.values())  # an array that is passed twice is one input
        self._attached = [position for position in self._arrays if isinstance(leaves[position]._node, Leaf)]
        stand_ins = self._stand_ins(tracer, leaves, floats)
        stand_ins = [stand_ins[firsts.get(id(leaf), position)] for position, leaf in enumerate(leaves)]
        nodes = [stand_ins[position]._node for position in self._arrays]
        arguments = trees.unflatten(structure, stand_ins)
        with tracer.active():
            results, self._structure = trees.flatten(function(*arguments[0], **arguments[1]))
            _check_untouched(arguments, structure, stand_ins)
            computed = self._sort_results([_own(result, tracer) for result in results], stand_ins)
            self._history = None
            if any(isinstance(result, Array) and is_live(result._node) for result in computed):
                self._history = History(computed, nodes, tracer, compile_backward)
                computed += self._history.residuals
        tracer.graph.outputs = [tracer.ref(value) if isinstance(value, Array) else value for value in computed]
        self._captured, self._watched = tracer.captured, list(tracer.watched.values())
        self._captured_nodes = {node for _, node, _ in self._watched}
        self._draws, self._assumptions = tracer.draws, list(tracer.assumptions)
        self._dialects = [(k, type(x)) for k, x in enumerate(computed) if isinstance(x, Array) and type(x) is not Array]
        self.executable = Executable(tracer.graph, tracer.captured)

    def _stand_ins(self, tracer: Tracer, leaves: Sequence[Any], floats: dict[int, Deferred]) -> list[Any]:
        stand_ins: list[Any] = [floats.get(position, leaf) for position, leaf in enumerate(leaves)]
        for position in self._arrays:
            stand_ins[position] = alias(tracer.argument(leaves[position]), type(leaves[position]))
            if (node := leaves[position]._node) is not None:
                stand_ins[position]._node = Outside(node)
        for position in self._attached:
            real = leaves[position]._node
            leaf = stand_ins[position]._node = Leaf(real.spec)
            leaf.request, leaf.gradient = real.request, tracer.argument(real.gradient)
        return stand_ins

    def _sort_results(self, results: Sequence[Any], stand_ins: Sequence[Any]) -> list[Any]:
        """Note where each result will come from, and return those that the graph must compute."""
        positions = {id(stand_ins[position]): position for position in self._arrays}
        computed: dict[int, Any] = {}
        self._sources: list[tuple[int, Any]] = []
        for result in results:
            if id(result) in positions:
                self._sources.append((_ARGUMENT, positions[id(result)]))
            elif type(result) is Deferred or (isinstance(result, Array) and isinstance(result._storage, TracedStorage)):
                computed.setdefault(id(result), (len(computed), result))
                self._sources.append((_COMPUTED, computed[id(result)][0]))
            elif isinstance(result, _SAFE_TO_REPEAT) or any(result is given for given in stand_ins):
                self._sources.append((_AS_IS, result))
            else:
                raise NeedsValue(f"it returns a {type(result).__name__}, which is no array, list, tuple or dict")
        return [result for _, result in computed.values()]

    def is_current(self) -> bool:
        """False once an assumption has been dropped, or a captured array's `attach_grad` has changed."""
        for assumption in self._assumptions:
            if not assumption.holds:
                return False
        for x, node, gradient in self._watched:
            if x._node is not node or (node is not None and node.gradient is not gradient):
                return False
        return True

    def inputs(self, leaves: Sequence[Any]) -> list[Array] | None:
        """The arrays to run on, or None if they are related in a way that the trace took them not to be."""
        arrays = [leaves[position] for position in self._arrays]
        if self._attached:
            nodes = [leaves[position]._node for position in self._attached]
            if len(set(nodes) - self._captured_nodes) < len(nodes):
                return None
            arrays += [node.gradient for node in nodes]
        if self.executable.written:
            every = arrays + self._captured
            if len({x._storage for x in every}) < len(every) and _collide(every, self.executable):
                return None
        return arrays

    def __call__(self, leaves: Sequence[Any], arrays: Sequence[Array]) -> Any:
        numbers = {id(number): leaves[position] for position, number in self._floats}
        for draw in self._draws:  # all of them, and in order, as the eager function would
            numbers[id(draw)] = draw.function()  # type: ignore[misc]
        computed = self.executable(arrays, numbers)
        if self._history is not None:
            self._history.attach(computed, [leaves[position]._node for position in self._arrays], numbers)
        for number, dialect in self._dialects:
            computed[number] = alias(computed[number], dialect)
        results = [
            computed[where] if source == _COMPUTED else leaves[where] if source == _ARGUMENT else where
            for source, where in self._sources
        ]
        return trees.unflatten(self._structure, results)


def _collide(arrays: Sequence[Array], executable: Executable) -> bool:
    """Whether an input that is written may overlap another that is used."""
    written = set(executable.written)
    end = end_of_written = 0
    for low, high, slot in sorted((*addresses(arrays[slot]), slot) for slot in executable.used):
        if low < min(high, end if slot in written else end_of_written):
            return True
        end, end_of_written = max(end, high), max(end_of_written, high if slot in written else 0)
    return False


def _own(result: Any, tracer: Tracer) -> Any:
    """A result that lies in NumPy memory is copied, as the function may have made that memory itself."""
    is_borrowed = isinstance(result, Array) and tracer.original(result) in tracer.borrowed
    return alias(ops.copy(result), type(result)) if is_borrowed else result


def _check_untouched(arguments: Any, structure: trees.Structure, stand_ins: Sequence[Any]) -> None:
    leaves, now = trees.flatten(arguments)
    if now != structure or any(leaf is not given for leaf, given in zip(leaves, stand_ins, strict=True)):
        raise NeedsValue("it changes a list or a dict that it was given")
