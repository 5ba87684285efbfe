"""Interceptors that watch a user's forward and backward code for dependencies that no tape sees.

Each such dependency would be a gradient that is silently lost. So it is found, and refused when it is asked for.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakSet

from numbagrad.autograd.nodes import Leaf, Node, RefusingNode, ancestry, next_order
from numbagrad.base import trees
from numbagrad.base.modes import modes
from numbagrad.base.storage import Storage
from numbagrad.core.arrays import Array, alias, identity, memory_of, with_node
from numbagrad.core.interceptors import Interceptor, Run, note_use
from numbagrad.core.operands import Operand, Weak
from numbagrad.core.operators import BaseOperator, Parameters

Nodes = dict[Node, None]  # a set in order


def _floats(operator: BaseOperator[Any], out: Any) -> list[Array]:
    """The results of a call that can have a gradient."""
    results = out if operator.has_several_results else (out,)
    return [x for x in results if isinstance(x, Array) and x._layout.dtype.is_inexact]


class ForwardRecord(NamedTuple):
    """What `forward` did. It keeps no array alive."""

    orders: range  # of the nodes that were made meanwhile
    made: WeakSet[Storage]
    has_read_values: bool

    def is_unrecorded(self, x: Array) -> bool:
        """Whether `forward` computed `x`, and no node leads from it to the inputs."""
        node, born = x._node, self.orders.start
        if node is None:
            return memory_of(x) in self.made
        is_own = node.order in self.orders and node.is_differentiable
        return is_own and all(each.order > born for each in ancestry([node], born))


class ForwardWatcher(Interceptor):
    """Finds the closure of `forward`: the differentiated arrays that it was not given, yet its outputs depend on."""

    def __init__(self) -> None:
        self.born = next_order()
        self.originals: dict[Node, Node] = {}  # of the inputs, by their stand-ins
        self.closure: Nodes = {}
        self.made: WeakSet[Storage] = WeakSet()
        self.has_read_values = False
        self._stand_ins: dict[int, Array] = {}
        self._from_closure: dict[Any, Nodes] = {}  # by a view's identity, or for all of it by its Storage

    def with_stand_ins(self, argument: Any) -> Any:
        """With new nodes, so that an input can be told from the same array in the closure."""
        leaves, structure = trees.flatten(argument)
        if not any(isinstance(x, Array) and x._node is not None for x in leaves):
            return argument
        for x in leaves:
            if isinstance(x, Array) and (node := x._node) is not None and id(x) not in self._stand_ins:
                note_use(x)
                given = self._stand_ins[id(x)] = alias(x, type(x))
                given._node = Leaf(node.spec, node.request, node.gradient) if type(node) is Leaf else Node(node.spec)
                given._node.is_differentiable, self.originals[given._node] = node.is_differentiable, node
        return trees.unflatten(structure, [self._stand_ins.get(id(x), x) for x in leaves])

    def finish(self, outputs: Iterable[Array]) -> None:
        """An input that `forward` has kept is from now on the caller's array again."""
        for x in outputs:
            self.closure |= self._sources(x) if x._layout.dtype.is_inexact else {}
        for x in self._stand_ins.values():
            x._node = x._node and self.originals.get(x._node, x._node)
        for stand_in, node in self.originals.items():  # for the copies of those handles, which a dialect makes
            stand_in.parents, stand_in.request = (node,), "null"

    def _sources(self, x: Operand) -> Nodes:
        found: Nodes = {}
        if x._node is not None and x._node.is_differentiable and x._node.order < self.born:
            found[x._node] = None
        if self._from_closure and isinstance(x, Array):
            found |= self._from_closure.get(memory_of(x), {}) | self._from_closure.get(identity(x), {})
        return found

    def run(self, below: Run, operator: BaseOperator[Any], operands: tuple[Any, ...], parameters: Parameters) -> Any:
        out = below(operator, operands, parameters)
        sources = {node: None for x in operands for node in self._sources(x)}
        given = [memory_of(x) for x in operands if isinstance(x, Array)]
        for x in _floats(operator, out):
            if (memory := memory_of(x)) not in given:
                self.made.add(memory)
            if sources:
                self._from_closure.setdefault(identity(x) if memory in given else memory, {}).update(sources)
        for position in operator.written if sources else ():
            self._from_closure.setdefault(memory_of(operands[position]), {}).update(sources)
        return out

    def note_use(self, x: Array, reads_values: bool) -> None:
        if reads_values:  # and there is no telling where those go
            self.closure |= self._sources(x)
            self.has_read_values |= x._layout.dtype.is_inexact
        elif sources := self._sources(x):
            self._from_closure.setdefault(identity(x), {}).update(sources)

    def record(self) -> ForwardRecord:
        return ForwardRecord(range(self.born, next_order()), self.made, self.has_read_values)


class BackwardWatcher(Interceptor):
    """While a backward pass is recorded, finds what its gradients depend on by ways that are not.

    Those are values that Python has read, if floats then come back from Python; and arrays that `forward` computed,
    and kept elsewhere than in its attributes. `inputs` is a node that leads to the call's inputs.
    """

    def __init__(self, known: Iterable[Any], forward: ForwardRecord | None = None, inputs: Node | None = None) -> None:
        self._forward, self._inputs = forward, {} if inputs is None else {inputs: None}
        self._known = WeakSet([memory_of(x) for x in known if isinstance(x, Array)])
        self._read: Nodes = {}
        self._refused: Nodes = {}

    def suspect_floats(self) -> None:
        """For when `forward` has kept a Python float that it may have read from an array."""
        self._read |= self._inputs

    def _check(self, x: Operand) -> None:
        forward = self._forward
        if isinstance(x, Weak):
            self._refused |= self._read if x._layout.dtype.is_inexact else {}
        elif x._layout.dtype.is_inexact:
            if forward is not None and forward.is_unrecorded(x):
                self._refused |= self._inputs
            elif x._node is None and memory_of(x) not in self._known:
                self._refused |= self._read | (self._inputs if forward and forward.has_read_values else {})

    def run(self, below: Run, operator: BaseOperator[Any], operands: tuple[Any, ...], parameters: Parameters) -> Any:
        for x in operands:
            is_hidden = self._forward is not None and isinstance(x, Array) and memory_of(x) in self._forward.made
            if is_hidden or modes.interceptors.is_recording:
                self._check(x)
        out = below(operator, operands, parameters)
        self._known.update([memory_of(x) for x in _floats(operator, out)])
        return out

    def note_use(self, x: Array, reads_values: bool) -> None:
        if not (reads_values and x._layout.dtype.is_inexact):
            return
        if self._forward is not None and self._forward.is_unrecorded(x):
            self._read |= self._inputs
        elif x._node is not None and x._node.is_differentiable and modes.interceptors.is_recording:
            self._read[x._node] = None  # but not in a Function that this calls, which has its own backward pass

    def guarded(self, gradients: Sequence[Any], label: str) -> list[Any]:
        """With nodes that refuse the second derivatives which would be wrong."""
        arrays = [x for x in gradients if isinstance(x, Array)]
        for x in arrays:
            self._check(x)
        if not self._refused:
            return list(gradients)
        reason = (
            f"{label} has no second derivative: its backward goes through the values of arrays, "
            "or uses an array that is no input or output of forward"
        )
        return [
            with_node(x, RefusingNode(x._layout.spec, list(self._refused), reason, x._node))
            if isinstance(x, Array)
            else x
            for x in gradients
        ]
