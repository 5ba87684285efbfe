"""Gradients of recorded computations: `attach_grad`, `backward` and `autograd.grad`."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from numbagrad.autograd.calls import is_used_within_its_call
from numbagrad.autograd.engine import backpropagate
from numbagrad.autograd.freshness import note_backward
from numbagrad.autograd.nodes import Leaf, Node, ancestry, constant_node, next_order
from numbagrad.autograd.tape import Mode, is_recording
from numbagrad.base.deferred import NeedsValue, shapes_differ
from numbagrad.base.layout import ArraySpec
from numbagrad.base.lookup import ops
from numbagrad.base.modes import modes
from numbagrad.base.storage import PARAMETER_ERA
from numbagrad.core.arrays import Array, ArrayLike, memory_of, with_node


def attach_grad(x: Array, grad_req: str = "write") -> None:
    if grad_req not in ("write", "add", "null"):
        raise ValueError(f"attach_grad: grad_req must be 'write', 'add' or 'null', got {grad_req!r}")
    if modes.tracer is not None:
        raise NeedsValue("it calls attach_grad")
    node, spec = x._node, x._layout.spec
    if isinstance(node, Leaf):
        node.request = "null"  # what was recorded under the earlier request has nowhere to go
    if grad_req == "null":
        x._node = None
    elif isinstance(node, Leaf):
        node.request, node.gradient = grad_req, full_of(spec, 0)
    else:
        x._node, x._storage.era = Leaf(spec, grad_req, full_of(spec, 0)), PARAMETER_ERA


def keep_grad(x: Array, grad_req: str = "write") -> None:
    """Like `attach_grad`, but gradients flow on into what `x` was computed from, and earlier uses of `x` count."""
    history = x._node
    attach_grad(x, grad_req)
    if x._node is not None and history is not None and not (isinstance(history, Leaf) or history.is_released):
        x._node.parents = (history,)
        history.kept_by = weakref.ref(x._node) if history.is_differentiable else None


def drop_grad(x: Array) -> None:
    """Undoes `keep_grad`."""
    if isinstance(leaf := x._node, Leaf):
        attach_grad(x, "null")
        x._node = leaf.parents[0] if leaf.parents else None


def backdate(x: Array) -> None:
    """Let a new leaf count as older than every call that is under way, and so as coming from outside them."""
    if x._node is not None:
        x._node.order = -1


def gradient_of(x: Array) -> Array | None:
    if modes.tracer is not None:
        modes.tracer.note_use(x, False)
    return None if x._node is None else x._node.gradient


def grad_buffer(x: Array) -> Array:
    """The `grad` of an array that is known to have one."""
    assert isinstance(x._node, Leaf)
    return x._node.gradient


def full_of(spec: ArraySpec, value: int) -> Array:
    return ops.full(spec.shape, value, spec.dtype, device=spec.device)


def output_gradient(output: Array, given: ArrayLike | None, caller: str) -> Array:
    """`given`, or ones, checked against `output`."""
    spec = output._layout.spec
    if given is None:
        return full_of(spec, 1)
    gradient = ops.asarray(given, spec.dtype if spec.dtype.is_inexact else None, device=spec.device)
    shape = gradient._layout.shape
    if shapes_differ(shape, spec.shape):
        raise ValueError(f"{caller}: the head gradient has shape {shape}, but its output has shape {spec.shape}")
    return gradient


def _listed(arrays: Any) -> list[Any]:
    return list(arrays) if isinstance(arrays, list | tuple) else [arrays]


def _outputs(heads: Array | Sequence[Array], head_grads: Any, caller: str) -> list[tuple[Node, Array]]:
    gradients = [head_grads] if isinstance(heads, Array) and not _is_list_of_one_array(head_grads) else head_grads
    heads = _listed(heads)
    gradients = [None] * len(heads) if gradients is None else _listed(gradients)
    if len(gradients) != len(heads):
        raise ValueError(f"{caller}: got {len(heads)} heads but {len(gradients)} head gradients")
    nodes = []
    for head in heads:
        if not isinstance(head, Array):
            raise TypeError(f"{caller}: a head must be an Array, got {type(head).__name__}")
        if head._node is None:
            raise RuntimeError(
                f"{caller}: this array was not recorded; call attach_grad() on the inputs, "
                "and compute it within `with autograd.record():`"
            )
        nodes.append(head._node)
    if modes.tracer is not None:
        modes.tracer.check_history(nodes)
    return [(node, output_gradient(x, g, caller)) for node, x, g in zip(nodes, heads, gradients, strict=True)]


def _is_list_of_one_array(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 1 and isinstance(value[0], Array)


def backward(
    heads: Array | Sequence[Array], head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    """Write or add the gradient of `heads` to the `grad` of each array that they came from.

    An array that they did not come from keeps its earlier gradient. After an error, all do.
    """
    with Mode(False, train_mode):
        results: dict[Any, Any] = backpropagate(_outputs(heads, head_grads, "backward"), retain=retain_graph)
        leaves = [leaf for leaf in results if leaf.request != "null"]
        buffers = {memory_of(leaf.gradient) for leaf in leaves}
        written = [leaf.gradient for leaf in leaves if leaf.request == "write"]
        added = [leaf.gradient for leaf in leaves if leaf.request == "add" and results[leaf] is not None]
        leaves = [leaf for leaf in leaves if leaf.request != "write" or results[leaf] is not leaf.gradient]
        for leaf in leaves:  # an output gradient may be one of the very buffers that we now write
            if results[leaf] is not None and memory_of(results[leaf]) in buffers:
                results[leaf] = ops.copy(results[leaf])
        for leaf in leaves:
            gradient = results.pop(leaf)
            if leaf.request == "write":
                ops.assign(leaf.gradient, False if gradient is None else gradient)
            elif gradient is not None:
                ops.update(leaf.gradient, ops.add, gradient)
        note_backward(written, added)


def grad(
    heads: Array | Sequence[Array],
    variables: Array | Sequence[Array],
    head_grads: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    train_mode: bool = True,
) -> Any:
    """Return the gradients of `heads` by the recorded arrays `variables`; no `grad` is touched.

    With `create_graph` the gradients are recorded too, so they can be differentiated in turn.
    """
    nodes: list[Any] = [getattr(variable, "_node", None) for variable in _listed(variables)]
    if None in nodes:
        raise RuntimeError("autograd.grad: a variable was not recorded; call attach_grad() on it first")
    with Mode(create_graph, train_mode):
        outputs, start = _outputs(heads, head_grads, "autograd.grad"), next_order()
        _check_visible(nodes, [node for node, _ in outputs])
        retain = create_graph if retain_graph is None else retain_graph
        gradients = gradients_of(nodes, outputs, retain=retain)
        if retain and create_graph:
            retain_below(gradients, start)
    return gradients[0] if isinstance(variables, Array) else gradients


def _check_visible(variables: Sequence[Node], outputs: Sequence[Node]) -> None:
    """A call is one node, so the tape does not show what happens to a variable within it."""
    if any(node.is_in_checkpoint for node in variables) and not all(node.is_in_checkpoint for node in outputs):
        raise RuntimeError("autograd.grad: a variable was computed inside a checkpoint; compute it outside")
    for variable in variables:
        if is_used_within_its_call(variable, outputs):
            raise RuntimeError(
                f"autograd.grad: a variable is a result of a {variable.label}, within which it is used further; "
                "split the function there"
            )


def gradients_of(targets: Sequence[Node], outputs: Sequence[tuple[Node, Array]], *, retain: bool) -> list[Array]:
    """One array per target, each with memory of its own that the caller may write to."""
    results = backpropagate(outputs, set(targets), retain=retain)
    taken = {memory_of(gradient) for _, gradient in outputs}
    gradients = []
    for target in targets:
        gradient = results.get(target)
        if gradient is None:
            gradient = full_of(target.spec, 0)
        elif memory_of(gradient) in taken or not gradient._layout.is_writable:
            gradient = ops.copy(gradient)
        taken.add(memory_of(gradient))
        if gradient._node is None and is_recording() and (target.parents or isinstance(target, Leaf)):
            gradient = with_node(gradient, constant_node(target.spec, [target]))  # its derivative is zero
        gradients.append(gradient)
    return gradients


def retain_below(gradients: Iterable[Any], start: int) -> None:
    """Keep a backward pass from these gradients, recorded since `start`, from freeing the graph that they are of."""
    for node in ancestry([x._node for x in gradients if isinstance(x, Array) and x._node is not None], start):
        if node.order >= start:
            node.retained_below = start
