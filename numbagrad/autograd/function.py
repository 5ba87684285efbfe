"""Function: an operator whose forward and backward passes are the user's own Python code."""

from __future__ import annotations

import copy
import itertools
import weakref
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from numbagrad.autograd.calls import CallNode, Destinations, Rule
from numbagrad.autograd.closed_over import ClosedOver, zeroed
from numbagrad.autograd.imperative import full_of
from numbagrad.autograd.nodes import Gradient, Leaf, Node, RefusingNode
from numbagrad.autograd.stand_ins import StandIns
from numbagrad.autograd.tape import Mode, is_recording
from numbagrad.autograd.watchers import BackwardWatcher, ForwardRecord, ForwardWatcher
from numbagrad.base import dtypes, trees
from numbagrad.base.deferred import differ, shapes_differ
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.lookup import ops
from numbagrad.base.modes import Switch, modes
from numbagrad.base.storage import Storage
from numbagrad.core.arrays import Array, identity, make, memory_of, with_node
from numbagrad.core.interceptors import Intercepting, note_use


class Function:
    """Define `forward(*inputs)`, and `backward(*output_grads)`, which returns the gradients of the inputs.

    Inputs may be arrays, nested lists, tuples and dicts of them, and other values. `backward` returns a gradient for
    each input, nested alike, or else just one for each array. A gradient may be None for zero, or of a broadcast
    shape. Unused outputs get zeros. Keep what backward needs with `save_for_backward`, or in attributes.

    Only inputs get gradients: asking for that of another array that `forward` used is an error.
    An instance can be called many times.

    Forward mode transposes `backward`, which must then be written in operators; or define `jvp(*input_tangents)`.

    Examples:
        >>> class ReversedGradient(ng.autograd.Function):
        ...     def forward(self, x):
        ...         return x.copy()
        ...
        ...     def backward(self, g):
        ...         return -g
        >>> ng.grad(lambda x: ReversedGradient()(x).sum())(ng.ones(2)).tolist()
        [-1.0, -1.0]
    """

    saved_tensors: tuple[Any, ...] = ()

    def forward(self, *inputs: Any) -> Any:
        """Compute the outputs, an array or a tuple of them. Call the instance itself, not this method."""
        raise NotImplementedError(f"{type(self).__name__} must define forward")

    def backward(self, *output_grads: Any) -> Any:
        """Given a gradient for each output, return those of the inputs."""
        raise NotImplementedError(f"{type(self).__name__} must define backward")

    def jvp(self, *input_tangents: Any) -> Any:
        """The outputs' tangents. Those of the inputs are nested as they are, with None for what is no array."""
        raise NotImplementedError(f"{type(self).__name__} does not define jvp")

    def save_for_backward(self, *arrays: Any) -> None:
        """Keep `arrays`, which `backward` then finds in `saved_tensors`."""
        self.saved_tensors = arrays

    def _handle(self, x: Array) -> Any:
        """`x` as the user's code gets it. A dialect wraps it."""
        return x

    def __call__(self, *inputs: Any) -> Any:
        if not is_recording():
            return self.forward(*inputs)
        watcher, stand_ins = ForwardWatcher(), StandIns()
        given, originals = [stand_ins.given(each) for each in inputs], stand_ins.originals
        before = [(x, _version(x)) for x in trees.flatten((given, vars(self)), trees.is_opaque)[0]]
        with Mode(False, None, is_call=True), Intercepting(watcher):
            result = self.forward(*given)
        leaves, structure = trees.flatten(result, trees.is_opaque)
        outputs = [x for x in leaves if isinstance(x, Array)]
        stand_ins.write_back()
        watcher.note_outputs(outputs)
        stand_ins.restore_nodes()
        if not (originals or watcher.closure):
            return result
        if originals and len(outputs) < len(leaves):
            raise TypeError(f"{type(self).__name__}.forward must return an array or a tuple of arrays")
        unchanged = {id(x) for x, version in before if _version(x) == version}
        call = _record(self, inputs, outputs, watcher, originals, unchanged)
        recorded = (self._handle(with_node(x, call.result_node(number, x))) for number, x in enumerate(outputs))
        return trees.unflatten(structure, [next(recorded) if isinstance(x, Array) else x for x in leaves])


def _version(value: Any) -> int | None:
    return value._storage.version if isinstance(value, Array) else None


@dataclass
class _Opaque:
    """An attribute of a Function that has recorded a tape of its own. It is no residual, and so keeps its very node."""

    array: Array


def _anchor() -> Array:
    """A residual without elements. With its node, a backward pass can say that a gradient depends on the inputs."""
    return make(Layout(ArraySpec((0,), dtypes.float32, "cpu")), Storage.at(0, None), 0)


def _record(
    function: Function,
    inputs: Sequence[Any],
    outputs: Sequence[Array],
    watcher: ForwardWatcher,
    originals: Mapping[Node, Node],
    unchanged: Container[int],
) -> CallNode:
    """It saves the attributes as they are now, since it may be called again; the specs, for their sizes; an anchor."""
    arrays = [x for x in trees.flatten(inputs, trees.is_opaque)[0] if isinstance(x, Array)]
    given = [x._node for x in arrays]
    nodes = [*given, *watcher.closure]
    # An input that `forward` reached only by another way, as a layer's parameter, is no less an input.
    used = {originals.get(node) for node in watcher.used if node is not None}
    closure = [
        ClosedOver(node.spec, node.gradient, given.index(node) if node in given and node not in used else None)
        for node in watcher.closure
    ]
    sources, (attributes, structure) = list(filter(None, nodes)), trees.flatten(vars(function), trees.is_opaque)
    rule = _FunctionRule(function, structure, inputs, len(outputs), closure, watcher.record())
    reason = f"{rule.label} has no second derivative: its backward uses an array that is no input or output of forward"
    results = {identity(x): number for number, x in enumerate(outputs)}
    own = [x._node for x in attributes if isinstance(x, Array) and x._node and x._node not in originals]
    has_tape = any(node.order > watcher.born for node in own)
    links: dict[int, int | Node] = {}
    for k, x in enumerate(attributes):
        if isinstance(x, float | complex):
            if id(x) in unchanged:
                rule.constants.append(x)
            else:
                rule.keeps_floats |= watcher.has_read_values
        elif not isinstance(x, Array):
            continue
        elif x._node is not None:
            node = originals.get(x._node, x._node)
            attributes[k] = _Opaque(x) if has_tape else with_node(x, node)
            rule.recorded[k] = (node.request, node.gradient)
        elif id(x) not in unchanged:
            number = results.get(identity(x))
            links[k] = RefusingNode(x._layout.spec, sources, reason) if number is None else number
            watcher.made.discard(memory_of(x))
    saved = [*attributes, *(x._layout.spec for x in (*arrays, *outputs)), anchor := _anchor()]
    links[len(saved) - 1] = Node(anchor._layout.spec, sources)
    call = CallNode(rule, nodes, saved, links)
    call.owner = function
    return call


class _FunctionRule(Rule):
    is_users = True

    def __init__(
        self,
        function: Function,
        attributes: trees.Structure,
        inputs: Sequence[Any],
        outputs: int,
        closure: Sequence[ClosedOver],
        forward: ForwardRecord,
    ) -> None:
        self.label, self._attributes, self._outputs = type(function).__name__, attributes, outputs
        self._original, self._blank = weakref.ref(function), copy.copy(function)
        vars(self._blank).clear()
        # For each input, which of its leaves are arrays.
        flat = [trees.flatten(each, trees.is_opaque) for each in inputs]
        self._masks = [([isinstance(x, Array) for x in leaves], nest) for leaves, nest in flat]
        self._arrays = sum(sum(mask) for mask, _ in self._masks)
        self.constants = list(getattr(getattr(function.backward, "__code__", None), "co_consts", ()))
        self._closure, self._forward = closure, forward
        self._weights = Switch(overrides=modes.overrides)  # those that its layers had
        self.has_jvp = type(function).jvp is not Function.jvp
        self.recorded: dict[int, tuple[str, Array | None]] = {}  # the request and `grad` of attributes with nodes
        self.keeps_floats = False  # that it may have read from arrays

    def _restored(self, saved: Sequence[Any]) -> Function:
        """An instance with the attributes of this call, and any that have been added since."""
        function = copy.copy(self._blank)
        vars(function).update(vars(self._original() or function), **trees.unflatten(self._attributes, saved))

        def as_given(k: int, x: Any) -> Any:
            if not isinstance(x, Array):
                return x.array if type(x) is _Opaque else x
            if x._node is None and k in self.recorded:  # so that it can be a variable of a pass within this one
                (request, buffer), spec = self.recorded[k], x._layout.spec
                x = with_node(x, Node(spec) if buffer is None else Leaf(spec, request, buffer))
            return function._handle(x)

        vars(function).update(trees.unflatten(self._attributes, itertools.starmap(as_given, enumerate(saved))))
        return function

    def backward(
        self, gradients: Mapping[int, Array], saved: Sequence[Any], wanted: tuple[bool, ...], _: Destinations
    ) -> Sequence[Gradient]:
        specs = saved[-1 - self._arrays - self._outputs : -1]
        # Copies, as the engine may have handed the same array to another node.
        given = [
            ops.copy(gradients[k]) if k in gradients else full_of(s, 0) for k, s in enumerate(specs[self._arrays :])
        ]
        return self._watched(lambda function: self._run(function, given, specs, wanted), given, saved)

    def forward(
        self, tangents: Mapping[int, Array], saved: Sequence[Any], results: tuple[int, ...]
    ) -> Sequence[Array | None] | None:
        if not self.has_jvp:
            return None
        for k, each in enumerate(self._closure, self._arrays):
            if k in tangents and each.position is None:
                raise each.error(self.label)
        specs = saved[-1 - self._arrays - self._outputs : -1]
        given = [ops.copy(tangents[k]) if k in tangents else full_of(s, 0) for k, s in enumerate(specs[: self._arrays])]

        def run(function: Function) -> list[Array | None]:
            arrays = map(function._handle, given)
            nested = [trees.unflatten(nest, [next(arrays) if m else None for m in mask]) for mask, nest in self._masks]
            found = trees.flatten(function.jvp(*nested))[0]
            if len(found) != self._outputs:
                raise ValueError(f"{self.label}.jvp returned {len(found)} tangents for {self._outputs} outputs")
            return [self._checked_tangent(found[k], specs[self._arrays + k].shape) for k in results]

        return self._watched(run, given, saved)

    def _checked_tangent(self, found: Any, shape: Sequence[int]) -> Array | None:
        tangent = None if found is None else ops.asarray(found)
        if tangent is not None and (shapes_differ(tangent.shape, shape)):
            raise ValueError(f"{self.label}.jvp returned a tangent of shape {tangent.shape} for an output of {shape}")
        return checked_gradient(tangent, shape, f"{self.label}.jvp")

    def _watched(
        self, run: Callable[[Function], list[Array | None]], given: Sequence[Array], saved: Sequence[Any]
    ) -> list[Array | None]:
        """If this pass is recorded, with nodes that refuse the derivatives which would be wrong."""
        run = self._weights(run)
        if not is_recording():
            return run(self._restored(saved))
        note_use(anchor := saved[-1])
        function = self._restored(saved)
        attributes = [vars(function)[name] for name in trees.unflatten(self._attributes, saved)]
        arrays = [x for x in trees.flatten(attributes, trees.is_opaque)[0] if isinstance(x, Array)]
        watcher = BackwardWatcher([*given, *arrays, *self.constants], self._forward, anchor._node)
        if self.keeps_floats:
            watcher.suspect_floats()
        with Intercepting(watcher):
            found = run(function)
        return watcher.guarded(found, self.label)

    def _run(
        self, function: Function, given: Sequence[Array], specs: Sequence[ArraySpec], wanted: Sequence[bool]
    ) -> list[Array | None]:
        closure = list(zip(self._closure, wanted[self._arrays :], strict=True))
        buffers = [each.buffer for each, is_wanted in closure if is_wanted and each.buffer is not None]
        with zeroed(buffers) as versions:
            found = self._by_array(self._call_backward(function, given))
            by_input = [
                self._checked(gradient, spec.shape) if is_wanted else None
                for gradient, spec, is_wanted in zip(found, specs, wanted, strict=False)
            ]
            by_closure = [
                each.gradient(self.label, versions, found) if is_wanted else None for each, is_wanted in closure
            ]
            return [ops.copy(x) if x is not None and memory_of(x) in versions else x for x in (*by_input, *by_closure)]

    def _call_backward(self, function: Function, given: Sequence[Array]) -> Any:
        """What it changes in the attributes of this copy goes to the instance."""
        before = {name: (value, trees.Contents(value, trees.is_opaque)) for name, value in vars(function).items()}
        result = function.backward(*map(function._handle, given))
        if modes.tracer is None and (original := self._original()) is not None:
            for name, value in vars(function).items():
                if name in before and before[name][1].matches(value):
                    continue
                theirs = vars(original).get(name)
                is_same_object = name in before and before[name][0] is value
                if is_same_object and isinstance(theirs, list | dict) and type(theirs) is type(value):
                    trees.refill(theirs, value.copy())
                else:
                    vars(original)[name] = value
        return result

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
    if gradient._node is not None and not is_recording():  # such as a parameter, which the caller must not get
        return ops.copy(gradient)
    # By way of an operator, so that interceptors see even an array of a closure that is returned as it is.
    return ops.transpose(gradient, range(len(got))) if modes.interceptors.observers else gradient
