"""`jvp`: forward mode."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any
from weakref import WeakKeyDictionary, WeakSet, ref

from numbagrad import ops
from numbagrad.autograd.calls import CallNode
from numbagrad.autograd.forward import sweep
from numbagrad.autograd.functional import Recording, split_aux
from numbagrad.autograd.imperative import full_of
from numbagrad.autograd.nodes import Leaf, Node, next_order
from numbagrad.autograd.tape import Mode, is_recording
from numbagrad.autograd.variables import as_variables
from numbagrad.base import trees
from numbagrad.base.deferred import shapes_differ
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.interceptors import Intercepting, Interceptor, Run
from numbagrad.core.operands import as_array
from numbagrad.core.operators import BaseOperator, Parameters

_NODES, _ELEMENTS = 256, 1 << 20  # after which the tangents catch up with the values


class _Tangents(Interceptor):
    """Keeps the tangents close behind the values, and cuts the tape behind them, so that memory does not grow.

    It leaves alone what comes from a variable of reverse mode, as a backward pass may yet go there.
    """

    def __init__(self) -> None:
        self.known: WeakKeyDictionary[Node, Array] = WeakKeyDictionary()
        self._done, self._kept = WeakSet[Node](), WeakSet[Node]()
        self._recent: list[ref[Node]] = []
        self._elements, self._born = 0, next_order()
        self.observers: Sequence[Interceptor] = ()  # as the function begins

    def start(self, node: Node, tangent: Array | None) -> None:
        self._done.add(node)
        self._born = min(self._born, node.order)
        if tangent is not None:
            self.known[node] = tangent

    def run(self, below: Run, operator: BaseOperator[Any], operands: tuple[Any, ...], parameters: Parameters) -> Any:
        is_due = len(self._recent) > _NODES or self._elements > _ELEMENTS
        if is_due and is_recording() and self._is_alone():
            self._catch_up()
        out = below(operator, operands, parameters)
        for x in (*operands, *(out if operator.has_several_results else (out,))):
            if getattr(x, "_link", None) is not None and x._link not in self._done:
                self._recent.append(ref(x._link))
                self._elements += x.size if x._layout.spec.is_known else 0
        return out

    def _is_alone(self) -> bool:
        """A checkpoint needs all the nodes of its function."""
        return modes.interceptors.observers == self.observers

    def _catch_up(self) -> None:
        recent, self._recent, self._elements = self._recent, [], 0
        nodes = []
        for node in self._unswept([node for each in recent if (node := each()) is not None], self._kept):
            parents = node.inputs if isinstance(node, CallNode) else node.parents
            is_variable = type(node) is Leaf or node.is_variable or node.is_released
            if node.is_differentiable and (
                is_variable or any(each in self._kept or type(each) is Leaf for each in parents if each)
            ):
                self._kept.add(node)
            else:
                nodes.append(node)
        with Mode(False, None):
            try:
                sweep(nodes, self.known)
            except RuntimeError:  # which matters only if a result depends on it
                self._kept.update(nodes)
                return
        for node in nodes:
            if not isinstance(node, CallNode):
                self._done.add(node)
                node.forget()

    def _unswept(self, outputs: Sequence[Node], ends: Any = ()) -> list[Node]:
        found, pending = set[Node](), list(outputs)
        while pending:
            node = pending.pop()
            if node.order >= self._born and not (node in found or node in self._done or node in ends):
                found.add(node)
                pending += node.parents
        return sorted(found, key=lambda node: node.order)

    def of(self, outputs: Sequence[Node | None]) -> list[Array | None]:
        sweep(self._unswept(list(filter(None, outputs))), self.known)
        return [None if node is None else self.known.get(node) for node in outputs]


def _checked(tangent: Any, x: Array) -> Array | None:
    if tangent is None or not x._layout.dtype.is_inexact:
        return None
    found, spec = as_array(tangent, x), x._layout.spec
    if shapes_differ(found.shape, x.shape) or (found.dtype.kind == "c" and x.dtype.kind != "c"):
        raise ValueError(f"jvp: the tangent of {x._layout} is {found._layout}")
    return ops.astype(found, spec.dtype, copy=False, device=spec.device)


def jvp(
    function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any], has_aux: bool = False
) -> tuple[Any, ...]:
    """Run a function, and find how fast its result changes as its arguments move in one direction.

    This Jacobian-vector product is forward-mode differentiation.

    Args:
        function: Returns an array, or nested lists, tuples and dicts of arrays.
        primals: A tuple of the arguments to call it with.
        tangents: The rates at which they move, nested and shaped alike. None stands for zero.
        has_aux: Whether `function` returns `(result, aux)`, where `aux` is passed through.

    Returns:
        `(result, tangent)`, or with `has_aux` `(result, tangent, aux)`.

    Examples:
        >>> squares, rates = ng.jvp(lambda x: x * x, (ng.array([1.0, 2.0]),), (ng.ones(2),))
        >>> rates.tolist()
        [2.0, 4.0]
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list) or len(primals) != len(tangents):
        raise TypeError("jvp: primals and tangents must be tuples of one length")
    if not has_aux and (own := getattr(type(function), "_jvp", None)) and (found := own(function, primals, tangents)):
        return found
    function, primals = as_variables(function, tuple(primals))
    follower, is_nested = _Tangents(), is_recording()

    def followed(*arguments: Any) -> Any:
        inputs, structure = trees.flatten(arguments)
        try:
            given = trees.flatten_like(structure, tuple(tangents))
        except ValueError as error:
            raise ValueError(f"jvp: the tangents must be nested as the primals are: {error}") from None
        for x, tangent in zip(inputs, given, strict=True):
            if x is not None:
                with Mode(is_nested, None):
                    follower.start(x._node, _checked(tangent, x))
        with nullcontext() if is_nested else Intercepting(follower):
            follower.observers = modes.interceptors.observers
            return function(*arguments)

    recording = Recording(followed, primals)
    result, aux = split_aux(recording.result, has_aux, "jvp")
    outputs, structure = trees.flatten(result)
    found = follower.of([x._node if isinstance(x, Array) else None for x in outputs])
    taken = {x._storage for x in trees.flatten((tangents, outputs))[0] if isinstance(x, Array)}
    for k, (x, tangent) in enumerate(zip(outputs, found, strict=True)):
        if tangent is None and isinstance(x, Array):
            found[k] = full_of(x._layout.spec, 0)
        elif tangent is not None:  # each has memory of its own
            found[k] = ops.copy(tangent) if tangent._storage in taken or not tangent._layout.is_writable else tangent
            taken.add(tangent._storage)
    return recording.visible((result, trees.unflatten(structure, found), aux)[: 2 + has_aux])
