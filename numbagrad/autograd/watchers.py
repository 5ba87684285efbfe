"""Interceptors that watch a user's forward and backward code for dependencies that no tape sees.

Each such dependency would be a gradient that is silently lost. So it is found, and refused when it is asked for.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from numbagrad.autograd.nodes import Leaf, Node, RefusingNode, ancestry, next_order
from numbagrad.base.layout import Layout
from numbagrad.base.modes import modes
from numbagrad.base.storage import Storage
from numbagrad.core.arrays import Array, identity, memory_of, with_node
from numbagrad.core.interceptors import Interceptor, Run, note_use
from numbagrad.core.operands import Operand, Weak
from numbagrad.core.operators import BaseOperator, Operator, Parameters

Nodes = dict[Node, None]  # a set in order


def _floats(operator: BaseOperator[Any], out: Any) -> list[Array]:
    """The results of a call that can have a gradient."""
    results = out if operator.has_several_results else (out,)
    return [x for x in results if isinstance(x, Array) and x._layout.dtype.is_inexact]


def _passing_gradients(operator: BaseOperator[Any], operands: Sequence[Operand]) -> Sequence[Operand]:
    """The operands, but for those by which the derivative is declared to be zero."""
    if not isinstance(operator, Operator) or operator.writes or operator.may_view:
        return operands
    vjps = operator.vjps
    return [x for k, x in enumerate(operands) if vjps and vjps[min(k, len(vjps) - 1)] is not None]


class _Views:
    """A set of arrays, by the elements that they see. It keeps no memory alive."""

    def __init__(self) -> None:
        self._places: WeakKeyDictionary[Storage, set[tuple[int, Layout]]] = WeakKeyDictionary()

    def add(self, x: Array) -> None:
        self._places.setdefault(memory_of(x), set()).add((x._address, x._layout))

    def __contains__(self, x: Array) -> bool:
        return (x._address, x._layout) in self._places.get(memory_of(x), ())


class ForwardRecord(NamedTuple):
    """What `forward` did. It keeps no array alive."""

    orders: range  # of the nodes that were made meanwhile
    made: WeakSet[Storage]
    written: WeakSet[Storage]
    views: _Views  # of differentiated arrays
    has_read_values: bool

    def is_unrecorded(self, x: Array) -> bool:
        """Whether `forward` computed `x`, and no node leads from it to the inputs."""
        node, born, is_made = x._node, self.orders.start, memory_of(x) in self.made
        if node is None:
            return is_made
        is_own = (is_made or node.sender.order in self.orders) and node.is_differentiable
        return is_own and all(each.order > born for each in ancestry([node], born))


class ForwardWatcher(Interceptor):
    """Finds the closure of `forward`: the differentiated arrays that it was not given, yet its outputs depend on."""

    def __init__(self) -> None:
        self.born = next_order()
        self.closure: Nodes = {}
        self.made: WeakSet[Storage] = WeakSet()
        self.has_read_values = False
        self.used: set[Node | None] = set()  # the nodes of all that it has computed with
        self._written: WeakSet[Storage] = WeakSet()
        self._views = _Views()
        self._from_closure: dict[Any, Nodes] = {}  # by a view's identity, or for all of it by its Storage

    def note_outputs(self, outputs: Iterable[Array]) -> None:
        for x in outputs:
            note_use(x)
            self.used.add(x._node)
            self.closure |= self._sources(x) if x._layout.dtype.is_inexact else {}

    def _sources(self, x: Operand) -> Nodes:
        found: Nodes = {}
        if x._node is not None and x._node.is_differentiable and x._node.order < self.born:
            found[x._node] = None
        if self._from_closure and isinstance(x, Array):
            found |= self._from_closure.get(memory_of(x), {}) | self._from_closure.get(identity(x), {})
        return found

    def run(self, below: Run, operator: BaseOperator[Any], operands: tuple[Any, ...], parameters: Parameters) -> Any:
        out = below(operator, operands, parameters)
        self.used.update([x._node for x in operands])
        sources = {node: None for x in _passing_gradients(operator, operands) for node in self._sources(x)}
        given = [memory_of(x) for x in operands if isinstance(x, Array)]
        for x in _floats(operator, out):
            if (memory := memory_of(x)) not in given:
                self.made.add(memory)
            elif not operator.writes:  # a view, which a compiled call can give of any operand
                for base in operands:
                    if isinstance(base, Array) and memory_of(base) is memory:
                        self.note_detach(base, x)
            if sources:
                self._from_closure.setdefault(identity(x) if memory in given else memory, {}).update(sources)
        for position in operator.written:
            self._written.add(memory := memory_of(operands[position]))
            if sources:
                self._from_closure.setdefault(memory, {}).update(sources)
        return out

    def note_detach(self, x: Array, out: Array) -> None:
        if x._node.is_differentiable if x._node else x in self._views:
            self._views.add(out)

    def note_use(self, x: Array, reads_values: bool) -> None:
        if reads_values:  # and there is no telling where those go
            self.used.add(x._node)
            self.closure |= self._sources(x)
            self.has_read_values |= x._layout.dtype.is_inexact
        elif sources := self._sources(x):
            self._from_closure.setdefault(identity(x), {}).update(sources)

    def record(self) -> ForwardRecord:
        return ForwardRecord(
            range(self.born, next_order()), self.made, self._written, self._views, self.has_read_values
        )


class BackwardWatcher(Interceptor):
    """While a backward pass is recorded, finds what its gradients depend on by ways that are not.

    Those are values that Python has read, if floats other than the `known` then come back from Python; arrays that
    `forward` computed, and kept elsewhere than in its attributes; and memory that was written with the tape off, as a
    `grad` is. `inputs` is a node that leads to the call's inputs.
    """

    def __init__(self, known: Sequence[Any], forward: ForwardRecord | None = None, inputs: Node | None = None) -> None:
        self._born, self._forward, self._inputs = next_order(), forward, {} if inputs is None else {inputs: None}
        self._known = WeakSet([memory_of(x) for x in known if isinstance(x, Array)])
        self._floats = {id(x): x for x in known if isinstance(x, float | complex)}
        self._written: WeakSet[Storage] = WeakSet(forward.written if forward else ())
        self._from_written: WeakSet[Storage] = WeakSet()
        # By `id`: only the handle tells these from views of the same elements that `forward` took and hid.
        self._own_views = {id(x): x for x in known if isinstance(x, Array)}
        self._read: Nodes = {}
        self._refused: Nodes = {}

    def suspect_floats(self) -> None:
        """For when `forward` has kept a Python float that it may have read from an array."""
        self._read |= self._inputs

    def _is_view_of_forward(self, x: Array) -> bool:
        """Whether `forward` may have made this handle on a differentiated array, and so cut it from its history."""
        if self._forward is None or x not in self._forward.views or id(x) in self._own_views:
            return False
        is_new_leaf = type(x._node) is Leaf and x._node.order > self._born and not x._node.parents
        return x._node is None or (is_new_leaf and modes.interceptors.is_recording)

    def _is_unrecorded(self, x: Array) -> bool:
        return self._forward is not None and (self._forward.is_unrecorded(x) or self._is_view_of_forward(x))

    def _check(self, x: Operand) -> None:
        forward = self._forward
        if isinstance(x, Weak):
            self._refused |= self._read if x._layout.dtype.is_inexact and id(x.value) not in self._floats else {}
        elif x._layout.dtype.is_inexact:
            if self._is_unrecorded(x):
                self._refused |= self._inputs
            elif x._node is None and memory_of(x) not in self._known:
                self._refused |= self._read | (self._inputs if forward and forward.has_read_values else {})

    def run(self, below: Run, operator: BaseOperator[Any], operands: tuple[Any, ...], parameters: Parameters) -> Any:
        for x in operands:
            if modes.interceptors.is_recording or self._is_hidden(x):
                self._check(x)
        out = below(operator, operands, parameters)
        results = _floats(operator, out)
        for x in results:
            self._note_view(x)
        made = [memory_of(x) for x in results]
        self._known.update(made)
        if not modes.interceptors.is_recording:
            self._written.update([memory_of(operands[position]) for position in operator.written])
        elif any(map(self._comes_from_written, operands)):
            self._from_written.update(made)
        return out

    def _is_hidden(self, x: Operand) -> bool:
        """Such an operand counts even with the tape off, as it is within another Function."""
        if self._forward is None or isinstance(x, Weak):
            return False
        return memory_of(x) in self._forward.made or self._is_view_of_forward(x)

    def _note_view(self, x: Array) -> None:
        if self._forward is not None and x in self._forward.views:
            self._own_views[id(x)] = x

    def note_detach(self, x: Array, out: Array) -> None:
        if not self._is_view_of_forward(x):
            self._note_view(out)

    def _comes_from_written(self, x: Operand) -> bool:
        if isinstance(x, Weak) or not x._layout.dtype.is_inexact:
            return False
        return memory_of(x) in self._from_written or (x._node is None and memory_of(x) in self._written)

    def note_use(self, x: Array, reads_values: bool) -> None:
        if not x._layout.dtype.is_inexact:
            return
        if not reads_values:
            is_cut = self._is_view_of_forward(x) or (modes.interceptors.is_recording and self._is_unrecorded(x))
            self._refused |= self._inputs if is_cut else {}
        elif self._is_unrecorded(x):
            self._read |= self._inputs
        elif x._node is not None and x._node.is_differentiable and modes.interceptors.is_recording:
            self._read[x._node] = None  # but not in a Function that this calls, which has its own backward pass

    def guarded(self, gradients: Sequence[Any], label: str) -> list[Any]:
        """With nodes that refuse the second derivatives which would be wrong."""
        arrays = [x for x in gradients if isinstance(x, Array)]
        for x in arrays:
            self._check(x)
            self._refused |= self._inputs if self._comes_from_written(x) else {}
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
