"""Function: an operator whose forward and backward passes are the user's own Python code."""

from __future__ import annotations

import copy
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numbagrad.autograd.calls import CallNode, Destinations, Rule
from numbagrad.autograd.imperative import full_of
from numbagrad.autograd.nodes import Gradient, Leaf, Node, RefusingNode, next_order
from numbagrad.autograd.tape import Mode, is_recording
from numbagrad.base import trees
from numbagrad.base.deferred import differ
from numbagrad.base.layout import ArraySpec
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, alias, identity, with_node
from numbagrad.core.interceptors import Intercepting, Interceptor, Run, note_use
from numbagrad.core.operands import Operand
from numbagrad.core.operators import BaseOperator, Parameters


class Function:
    """Define `forward(*inputs)`, and `backward(*output_grads)`, which returns the gradients of the inputs.

    Inputs may be arrays, nested lists, tuples and dicts of them, and other values. `backward` returns a gradient for
    each input, nested alike, or else just one for each array. A gradient may be None for zero, or of a broadcast
    shape. Unused outputs get zeros. Keep what backward needs with `save_for_backward`, or in attributes.

    Only inputs get gradients: asking for that of another array that `forward` used is an error.
    An instance can be called many times.
    """

    saved_tensors: tuple[Any, ...] = ()

    def forward(self, *inputs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def backward(self, *output_grads: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} must define backward")

    def save_for_backward(self, *arrays: Any) -> None:
        self.saved_tensors = arrays

    def _handle(self, x: Array) -> Any:
        """`x` as the user's code gets it. A dialect wraps it."""
        return x

    def __call__(self, *inputs: Any) -> Any:
        if not is_recording():
            return self.forward(*inputs)
        uses = _OutsideUses()
        given = [uses.with_stand_ins(each) for each in inputs]
        constants = [(x, x._storage.version) for x in _arrays_in((given, vars(self))) if x._node is None]
        with Mode(False, None), Intercepting(uses):
            result = self.forward(*given)
        leaves, structure = trees.flatten(result)
        outputs = [x for x in leaves if isinstance(x, Array)]
        for x in outputs:  # which may be returned untouched
            uses.note_use(x, False)
        uses.give_back_nodes()
        if not (uses.originals or uses.closure):
            return result
        if uses.originals and len(outputs) < len(leaves):
            raise TypeError(f"{type(self).__name__}.forward must return an array or a tuple of arrays")
        unchanged = {id(x) for x, version in constants if x._storage.version == version}
        call = _record(self, inputs, outputs, uses, unchanged)
        recorded = (self._handle(with_node(x, call.result_node(number, x))) for number, x in enumerate(outputs))
        return trees.unflatten(structure, [next(recorded) if isinstance(x, Array) else x for x in leaves])


class _OutsideUses(Interceptor):
    """Finds the differentiated arrays that `forward` uses without being given them: its closure."""

    def __init__(self) -> None:
        self.born = next_order()
        self.originals: dict[Node, Node] = {}
        self.closure: dict[Node, None] = {}
        self._given: list[Array] = []

    def with_stand_ins(self, argument: Any) -> Any:
        """With new nodes, so that an input can be told from the same array in the closure."""
        leaves, structure = trees.flatten(argument)
        if not any(isinstance(x, Array) and x._node is not None for x in leaves):
            return argument
        for k, x in enumerate(leaves):
            if isinstance(x, Array) and (node := x._node) is not None:
                note_use(x)
                leaves[k] = alias(x, type(x))
                twin = Leaf(node.spec, node.request, node.gradient) if isinstance(node, Leaf) else Node(node.spec)
                twin.is_differentiable, self.originals[twin], leaves[k]._node = node.is_differentiable, node, twin
                self._given.append(leaves[k])
        return trees.unflatten(structure, leaves)

    def give_back_nodes(self) -> None:
        """So that an input which `forward` has kept is the caller's array again."""
        for x in self._given:
            x._node = x._node and self.originals.get(x._node, x._node)
        for twin, node in self.originals.items():  # for the copies of those handles, which a dialect makes
            twin.parents, twin.request = (node,), "null"

    def run(
        self, below: Run, operator: BaseOperator[Any], operands: tuple[Operand, ...], parameters: Parameters
    ) -> Any:
        out = below(operator, operands, parameters)
        if operator.has_several_results or out._layout.dtype.is_inexact:
            for x in operands:
                self._note(x._node)
        return out

    def note_use(self, x: Array, reads_values: bool) -> None:
        self._note(x._node)

    def _note(self, node: Node | None) -> None:
        if node is not None and node.is_differentiable and node.order < self.born:
            self.closure[node] = None


@dataclass
class _Opaque:
    """An attribute that `forward` recorded on a tape of its own, and which must keep that history."""

    array: Array


def _arrays_in(tree: Any) -> list[Array]:
    return [leaf for leaf in trees.flatten(tree)[0] if isinstance(leaf, Array)]


def _record(
    function: Function, inputs: Sequence[Any], outputs: Sequence[Array], uses: _OutsideUses, constants: Container[int]
) -> CallNode:
    """It saves the attributes as they are now, since it may be called again; and the specs, for their sizes."""
    arrays = _arrays_in(inputs)
    nodes = [*(x._node for x in arrays), *uses.closure]
    attributes, structure = trees.flatten(vars(function))
    rule = _FunctionRule(function, structure, inputs, len(outputs), list(uses.closure))
    reason = f"{rule.label} has no second derivative: its backward uses an array that is no input or output of forward"
    results = {identity(x): number for number, x in enumerate(outputs)}
    links: dict[int, int | Node] = {}
    for k, x in enumerate(attributes):
        if not isinstance(x, Array) or id(x) in constants:
            continue
        if x._node is None:
            number = results.get(identity(x))
            links[k] = RefusingNode(x._layout.spec, list(filter(None, nodes)), reason) if number is None else number
        elif x._node in uses.originals:
            attributes[k] = with_node(x, uses.originals[x._node])
        elif x._node.order > uses.born:
            attributes[k] = _Opaque(x)
    return CallNode(rule, nodes, [*attributes, *(x._layout.spec for x in (*arrays, *outputs))], links)


class _FunctionRule(Rule):
    is_users = has_closures = True

    def __init__(
        self, function: Function, attributes: trees.Structure, inputs: Sequence[Any], outputs: int, closure: list[Node]
    ) -> None:
        self.label, self._attributes, self._outputs = type(function).__name__, attributes, outputs
        self._function = copy.copy(function)
        vars(self._function).clear()
        # For each input, which of its leaves are arrays.
        self._masks = [([isinstance(x, Array) for x in leaves], nest) for leaves, nest in map(trees.flatten, inputs)]
        self._arrays = sum(sum(mask) for mask, _ in self._masks)
        self._closure = [(node.spec, node.request, node.gradient) for node in closure]

    def _restored(self, attributes: Sequence[Any]) -> Function:
        function = copy.copy(self._function)
        vars(function).update(trees.unflatten(self._attributes, attributes))

        def as_given(x: Any) -> Any:
            return x.array if type(x) is _Opaque else function._handle(x) if isinstance(x, Array) else x

        vars(function).update(trees.unflatten(self._attributes, map(as_given, attributes)))
        return function

    def backward(
        self, gradients: Mapping[int, Array], saved: Sequence[Any], wanted: tuple[bool, ...], _: Destinations
    ) -> Sequence[Gradient]:
        function, specs = self._restored(saved), saved[len(saved) - self._arrays - self._outputs :]
        # Copies, as the engine may have handed the same array to another node.
        given = [
            ops.copy(gradients[k]) if k in gradients else full_of(s, 0) for k, s in enumerate(specs[self._arrays :])
        ]
        versions = [buffer is not None and buffer._storage.version for _, _, buffer in self._closure]
        found = self._by_array(function.backward(*map(function._handle, given)))
        by_input = [
            self._checked(gradient, spec.shape) if is_wanted else None
            for gradient, spec, is_wanted in zip(found, specs, wanted, strict=False)
        ]
        pairs = zip(self._closure, versions, wanted[self._arrays :], strict=True)
        return [
            *by_input,
            *(self._by_hand(*each, version) if is_wanted else None for each, version, is_wanted in pairs),
        ]

    def _by_hand(self, spec: ArraySpec, request: str, buffer: Array | None, version: int) -> Array | None:
        """The gradient of an array of the closure. `backward` may have stored it, by a backward pass of its own."""
        if buffer is None or buffer._storage.version == version:
            raise RuntimeError(
                f"{self.label}.forward uses a differentiated array ({spec}) that is none of its inputs, so backward "
                "gives it no gradient; pass it as an input, or detach() it if it is meant as a constant"
            )
        return ops.copy(buffer) if request == "write" else None

    def _by_array(self, result: Any) -> list[Any]:
        """A gradient for each array among the inputs, or NotImplemented if `backward` left it out.

        It returns one entry for each array, or for each input, or for each that holds arrays, or for each that is one.
        """
        entries = list(result) if isinstance(result, list | tuple) else [result]
        masks, count = self._masks, self._arrays
        is_nested = any(structure is not None and any(mask) for mask, structure in masks)
        if len(entries) == count and not (is_nested and any(isinstance(each, list | tuple | dict) for each in entries)):
            return entries
        every = range(len(masks))
        holders = [k for k in every if any(masks[k][0])]
        for positions in (every, holders, [k for k in holders if masks[k][1] is None]):
            if len(entries) == len(positions):
                by_input = dict(zip(positions, entries, strict=True))
                return [each for k in holders for each in self._flattened(*masks[k], by_input.get(k, NotImplemented))]
        raise ValueError(f"{self.label}.backward returned {len(entries)} gradients for {count} arrays")

    def _flattened(self, mask: Sequence[bool], structure: trees.Structure, gradients: Any) -> list[Any]:
        if gradients is None or gradients is NotImplemented:
            return [gradients] * sum(mask)
        try:
            leaves = trees.flatten_like(structure, gradients)
        except ValueError as error:
            raise ValueError(f"{self.label}.backward must nest the gradients as the inputs are: {error}") from None
        return [leaf for leaf, is_array in zip(leaves, mask, strict=True) if is_array]

    def _checked(self, found: Any, shape: Sequence[int]) -> Array | None:
        if found is NotImplemented:
            raise RuntimeError(f"{self.label}.backward returned no gradient for the arrays in a list, tuple or dict")
        return checked_gradient(found, shape, f"{self.label}.backward")


def checked_gradient(found: Any, shape: Sequence[int], source: str) -> Array | None:
    """What a user's code returned as the gradient of an input of this shape."""
    if found is None:
        return None
    gradient = ops.asarray(found)
    got = gradient._layout.shape
    pairs = zip(reversed(shape), reversed(got), strict=False)
    if len(got) < len(shape) or any(differ(size, other) and differ(size, 1) for size, other in pairs):
        raise ValueError(f"{source} returned a gradient of shape {got} for an input of shape {shape}")
    return gradient
