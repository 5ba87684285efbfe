"""Function: an operator whose forward and backward passes are the user's own Python code."""

from __future__ import annotations

import copy
from collections.abc import Container, Iterable, Sequence
from typing import Any

from numbagrad.autograd.imperative import filled
from numbagrad.autograd.tape import Joint, Mode, Node, Output, Restore, check_versions, is_recording
from numbagrad.base import trees
from numbagrad.base.deferred import differ
from numbagrad.base.layout import ArraySpec
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, make


class Function:
    """Define `forward(*inputs)`, and `backward(*output_grads)`, which returns a gradient for each array input.

    Keep what backward needs with `save_for_backward`, or in attributes. A gradient may be None for
    zero, or of a broadcast shape. Unused outputs get zeros. An instance can be called many times.
    """

    saved_tensors: tuple[Any, ...] = ()
    _takes_raw_gradients = False  # which backward does not write to, with None for an output that was not used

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
        with Mode(False, None):
            result = self.forward(*inputs)
        arrays = [x for x in inputs if isinstance(x, Array)]
        sources = [x._node for x in arrays if x._node is not None]
        if not (sources and is_recording()):
            return result
        outputs, structure = trees.flatten(result)
        if not all(isinstance(x, Array) for x in outputs):
            raise TypeError(f"{type(self).__name__}.forward must return an array or a tuple of arrays")
        call = _Call(self, arrays, outputs)
        recorded = [_with_node(x, Output(x._layout.spec, call, k, sources)) for k, x in enumerate(outputs)]
        return trees.unflatten(structure, map(self._handle, recorded))


def _with_node(x: Array, node: Node | None) -> Array:
    return make(x._layout, x._storage, x._address, node)


class _Unrecorded(Node):
    """On what `forward` computed on its way. It depends on the inputs in a way that no one recorded."""

    __slots__ = ("name",)

    def __init__(self, spec: ArraySpec, parents: Sequence[Node], name: str) -> None:
        super().__init__(spec, parents)
        self.name = name

    def pull(self, gradient: Any, wanted: Container[Node] | None, restore: Restore | None) -> Any:
        raise RuntimeError(
            f"{self.name} has no second derivative: its backward uses an array that is no input or output of forward"
        )


class _Call(Joint):
    __slots__ = ("attributes", "function", "inputs", "roles", "specs", "structure", "versions")

    def __init__(self, function: Function, inputs: Sequence[Array], outputs: Sequence[Array]) -> None:
        super().__init__(type(function).__name__)
        self.function, self.specs = function, [x._layout.spec for x in outputs]
        self.inputs = [(x._node, x._layout.shape) for x in inputs]
        self.attributes, self.structure = trees.flatten(vars(function))  # as they are now: it may be called again
        self.versions = [(x, x._storage.version) for x in self.saved()]
        roles = {id(x): number for number, x in enumerate(outputs)} | {id(x): -1 for x in inputs}
        self.roles = [roles.get(id(x)) for x in self.attributes]

    def saved(self) -> Iterable[Any]:
        return [x for x in self.attributes if isinstance(x, Array)]

    def _restored(self, value: Any, role: int | None, restore: Restore | None) -> Any:
        value = value if restore is None else restore(value)
        if not isinstance(value, Array):
            return value
        node, spec = value._node, value._layout.spec
        if role != -1 and node is None and is_recording():
            sources = [source for source, _ in self.inputs if source is not None]
            node = _Unrecorded(spec, sources, self.name) if role is None else Output(spec, self, role, sources)
        return self.function._handle(_with_node(value, node))

    def pull(
        self, gradient: Any, wanted: Container[Node] | None, restore: Restore | None
    ) -> Iterable[tuple[Node, Any]]:
        if restore is None:
            check_versions(self.versions, self.name)
        function = copy.copy(self.function)
        attributes = [self._restored(*pair, restore) for pair in zip(self.attributes, self.roles, strict=True)]
        vars(function).update(trees.unflatten(self.structure, attributes))
        given: dict[int, Array] = {}
        for number, share in gradient:
            given[number] = ops.add(given[number], share) if number in given else share
        if function._takes_raw_gradients:
            result = function.backward(*map(given.get, range(len(self.specs))))
        else:  # copies, as the engine may have handed the same array to another node
            specs = self.specs if restore is None else map(restore, self.specs)
            seeds = [ops.copy(given[k]) if k in given else filled(spec, 0) for k, spec in enumerate(specs)]
            result = function.backward(*map(function._handle, seeds))
        shares = list(result) if isinstance(result, list | tuple) else [result]
        if len(shares) != len(self.inputs):
            raise ValueError(f"{self.name}.backward returned {len(shares)} gradients for {len(self.inputs)} arrays")
        return [
            (node, self._checked(share, shape))
            for (node, shape), share in zip(self.inputs, shares, strict=True)
            if share is not None and node is not None and node.is_differentiable and (wanted is None or node in wanted)
        ]

    def _checked(self, share: Any, shape: Sequence[int]) -> Array:
        gradient = ops.asarray(share)
        got = gradient._layout.shape
        pairs = zip(reversed(shape), reversed(got), strict=False)
        if len(got) < len(shape) or any(differ(size, other) and differ(size, 1) for size, other in pairs):
            raise ValueError(f"{self.name}.backward returned a gradient of shape {got} for an input of shape {shape}")
        return gradient
