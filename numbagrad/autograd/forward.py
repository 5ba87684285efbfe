"""Forward mode: a sweep along the tape that carries tangents from some nodes to later ones.

It needs just what the VJPs have saved. A node without a rule of its own has its VJP transposed, which is linear.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any
from weakref import WeakSet

from numbagrad.autograd.calls import CallNode, ResultNode
from numbagrad.autograd.engine import backpropagate, whole_gradient
from numbagrad.autograd.imperative import full_of
from numbagrad.autograd.nodes import Gradient, Node, NoDerivativeError, ancestry, released_error
from numbagrad.autograd.tape import Mode, is_recording
from numbagrad.base.layout import ArraySpec
from numbagrad.base.lookup import ops
from numbagrad.base.storage import Storage
from numbagrad.core.arrays import Array, memory_of, with_node
from numbagrad.core.interceptors import Intercepting, Interceptor, Run
from numbagrad.core.operators import BaseOperator, Parameters

Tangents = MutableMapping[Node, Array]  # each has its node's spec. A node without one has zeros


def push_forward(given: Mapping[Node, Array], outputs: Sequence[Node | None]) -> list[Array | None]:
    """The tangents of `outputs`. None stands for zero."""
    tangents, oldest = dict(given), min((node.order for node in given), default=0)
    nodes = ancestry(filter(None, outputs), oldest) if given else []
    sweep([node for node in nodes if node.order >= oldest and node not in given], tangents)
    return [None if node is None else tangents.get(node) for node in outputs]


def sweep(nodes: Sequence[Node], tangents: Tangents) -> None:
    """Add those of `nodes`, which are in order, to `tangents`."""
    results: dict[Node, list[ResultNode]] = {}
    for node in nodes:
        if node.is_released and node.is_differentiable:
            raise released_error(node.label)
        if isinstance(node, ResultNode):
            results.setdefault(node.sender, []).append(node)
    for node in nodes:
        if isinstance(node, CallNode):
            _through_call(node, results.get(node, []), tangents)
        elif (
            node.is_differentiable
            and not isinstance(node, ResultNode)
            and any(map(tangents.__contains__, node.parents))
        ):
            terms: Iterable[Array | None] | None = node.forward(tangents)
            if terms is None:
                terms = _transposed(partial(node.backward, wanted=tangents), [node.spec], tangents)
            _set_sum(node, terms, tangents)


def _set_sum(node: Node, terms: Iterable[Array | None], tangents: Tangents) -> None:
    total, spec = None, node.spec
    for term in terms:
        total = total if term is None else term if total is None else ops.accumulate(total, term)
    if total is not None and spec.is_known and not spec.size:  # as a Function's anchor, whose parents have elements
        total = full_of(spec, 0)
    elif total is not None and total._layout.spec is not spec:
        total = ops.astype(total, spec.dtype, copy=False, device=spec.device)
        total = total if spec.is_known and total._layout.spec is spec else ops.broadcast_to(total, spec.shape)
    if total is not None:
        tangents[node] = total


def _through_call(call: CallNode, results: Sequence[ResultNode], tangents: Tangents) -> None:
    reached = [node for node in results if any(map(tangents.__contains__, node.parents))]
    specs = {node.number: node.spec for node in reached}  # a result has a second node if it is a residual too
    if not specs:
        return
    found = call.result_tangents(tangents, tuple(specs))
    if found is None:

        def backward(*gradients: Array) -> Iterable[tuple[Node, Gradient]]:
            return call.backward(dict(zip(specs, gradients, strict=True)), tangents)

        found = _transposed(backward, list(specs.values()), tangents, call.label if call.rule.is_users else None)
    by_number = dict(zip(specs, found, strict=True))
    for node in reached:
        _set_sum(node, [by_number[node.number]], tangents)


def _transposed(
    backward: Callable[..., Iterable[tuple[Node, Gradient]]],
    specs: Sequence[ArraySpec],
    tangents: Tangents,
    user: str | None = None,
) -> list[Array | None]:
    """The tangents of results with these specs. `user` names the code if it is a user's, and so may leave the tape."""
    is_nested, variables = is_recording(), [Node(spec) for spec in specs]
    zeros = [with_node(full_of(node.spec, 0), node) for node in variables]
    watcher = None if user is None else _TransposeWatcher(zeros, user)
    with Mode(True, None), nullcontext() if watcher is None else Intercepting(watcher):
        pairs = [(whole_gradient(g, parent), tangents[parent]) for parent, g in backward(*zeros) if g is not None]
    for gradient, _ in pairs if watcher else ():
        watcher.check(gradient)  # type: ignore[union-attr]
    outputs = [(gradient._node, tangent) for gradient, tangent in pairs if gradient._node is not None]
    try:
        found = backpropagate(outputs, set(variables), retain=is_nested)
    except NoDerivativeError:
        if user is None:
            raise
        raise _no_jvp_error(user) from None
    return [found.get(node) for node in variables]


def _no_jvp_error(label: str) -> RuntimeError:
    return RuntimeError(
        f"{label} has no forward-mode derivative, as its backward pass takes the gradient out of the tape's sight; "
        "write that in differentiable operators, give a Function a `jvp` method, or use reverse mode"
    )


class _TransposeWatcher(Interceptor):
    """Follows the output gradients through a user's backward pass, to find what is made of them without a node."""

    def __init__(self, gradients: Iterable[Array], label: str) -> None:
        self._label, self._dependent = label, WeakSet(map(memory_of, gradients))
        self._lost: WeakSet[Storage] = WeakSet()
        self._has_read = False

    def _is_lost(self, x: Array) -> bool:
        is_cut = x._layout.dtype.is_inexact and not (x._node is not None and x._node.is_differentiable)
        return memory_of(x) in self._lost or (is_cut and memory_of(x) in self._dependent)

    def run(self, below: Run, operator: BaseOperator[Any], operands: tuple[Any, ...], parameters: Parameters) -> Any:
        floats = [x for x in operands if isinstance(x, Array) and x._layout.dtype.is_inexact]
        is_lost = is_recording() and any(map(self._is_lost, floats))
        out = below(operator, operands, parameters)
        if any(memory_of(x) in self._dependent for x in floats):
            results = [memory_of(x) for x in (out if operator.has_several_results else (out,)) if isinstance(x, Array)]
            self._dependent.update(results)
            self._lost.update(results if is_lost else ())
        return out

    def note_use(self, x: Array, reads_values: bool) -> None:
        self._has_read |= reads_values and is_recording() and self._is_lost(x)

    def check(self, gradient: Array) -> None:
        if self._has_read or self._is_lost(gradient):
            raise _no_jvp_error(self._label)
