"""Gradients of recorded computations: `attach_grad`, `backward` and `autograd.grad`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad.autograd.engine import backpropagate
from numbagrad.autograd.tape import Leaf, Mode, Node
from numbagrad.base.deferred import NeedsValue, differ
from numbagrad.base.layout import ArraySpec
from numbagrad.base.lookup import ops
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array, ArrayLike


def attach_grad(x: Array, grad_req: str = "write") -> None:
    if grad_req not in ("write", "add", "null"):
        raise ValueError(f"attach_grad: grad_req must be 'write', 'add' or 'null', got {grad_req!r}")
    if modes.tracer is not None:
        raise NeedsValue("it calls attach_grad")
    if isinstance(x._node, Leaf):
        x._node.request = "null"  # what was recorded under the earlier request has nowhere to go
    if grad_req == "null":
        x._node = None
        return
    leaf = x._node if isinstance(x._node, Leaf) else Leaf(x._layout.spec)
    leaf.request, leaf.gradient = grad_req, filled(leaf.spec, 0)
    x._node = leaf


def keep_grad(x: Array, grad_req: str = "write") -> None:
    """Like `attach_grad`, but gradients flow on into what `x` was computed from."""
    history = x._node
    attach_grad(x, grad_req)
    if x._node is not None and history is not None and not (isinstance(history, Leaf) or history.is_released):
        x._node.parents = (history,)


def gradient_of(x: Array) -> Array | None:
    if modes.tracer is not None:
        modes.tracer.watch(x)
    return None if x._node is None else x._node.gradient


def filled(spec: ArraySpec, value: int) -> Array:
    return ops.full(spec.shape, value, spec.dtype, device=spec.device)


def seed_for(head: Array, gradient: ArrayLike | None, caller: str) -> Array:
    """`gradient`, or ones, checked against `head`."""
    spec = head._layout.spec
    if gradient is None:
        return filled(spec, 1)
    seed = ops.asarray(gradient, spec.dtype if spec.dtype.is_inexact else None, device=spec.device)
    shape = seed._layout.shape
    if len(shape) != len(spec.shape) or any(map(differ, shape, spec.shape)):
        raise ValueError(f"{caller}: the head gradient has shape {shape}, but its output has shape {spec.shape}")
    return seed


def _listed(arrays: Any) -> list[Any]:
    return list(arrays) if isinstance(arrays, list | tuple) else [arrays]


def _seeds(heads: Array | Sequence[Array], head_grads: Any, caller: str) -> list[tuple[Node, Array]]:
    gradients = [head_grads] if isinstance(heads, Array) and not _is_list_of_one_array(head_grads) else head_grads
    heads = _listed(heads)
    gradients = [None] * len(heads) if gradients is None else _listed(gradients)
    if len(gradients) != len(heads):
        raise ValueError(f"{caller}: got {len(heads)} heads but {len(gradients)} head gradients")
    for head in heads:
        if not isinstance(head, Array):
            raise TypeError(f"{caller}: a head must be an Array, got {type(head).__name__}")
        if head._node is None:
            raise RuntimeError(
                f"{caller}: this array was not recorded; call attach_grad() on the inputs, "
                "and compute it within `with autograd.record():`"
            )
    if modes.tracer is not None:
        modes.tracer.check_history([head._node for head in heads])
    return [(head._node, seed_for(head, gradient, caller)) for head, gradient in zip(heads, gradients, strict=True)]


def _is_list_of_one_array(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 1 and isinstance(value[0], Array)


def backward(
    heads: Array | Sequence[Array], head_grads: Any = None, retain_graph: bool = False, train_mode: bool = True
) -> None:
    """Write or add the gradient of `heads` to the `grad` of each array that they came from.

    An array that they did not come from keeps its earlier gradient. After an error, all do.
    """
    with Mode(False, train_mode):
        seeds = _seeds(heads, head_grads, "backward")
        results: dict[Any, Any] = backpropagate(seeds, retain=retain_graph)
        leaves = [leaf for leaf in results if leaf.request != "null"]
        buffers = {leaf.gradient._storage for leaf in leaves}
        leaves = [leaf for leaf in leaves if leaf.request != "write" or results[leaf] is not leaf.gradient]
        for leaf in leaves:  # a head gradient may be one of the very buffers that we now write
            if results[leaf] is not None and results[leaf]._storage in buffers:
                results[leaf] = ops.copy(results[leaf])
        for leaf in leaves:
            gradient = results.pop(leaf)
            if leaf.request == "write":
                ops.assign(leaf.gradient, False if gradient is None else gradient)
            elif gradient is not None:
                ops.update(leaf.gradient, ops.add, gradient)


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
    nodes = [getattr(variable, "_node", None) for variable in _listed(variables)]
    if None in nodes:
        raise RuntimeError("autograd.grad: a variable was not recorded; call attach_grad() on it first")
    with Mode(create_graph, train_mode):
        seeds = _seeds(heads, head_grads, "autograd.grad")
        gradients = gradients_of(nodes, seeds, retain=create_graph if retain_graph is None else retain_graph)
    return gradients[0] if isinstance(variables, Array) else gradients


def gradients_of(targets: Sequence[Any], seeds: Sequence[tuple[Node, Array]], *, retain: bool) -> list[Array]:
    """One array per target, each with memory of its own that the caller may write to."""
    results = backpropagate(seeds, set(targets), retain=retain)
    taken = {seed._storage for _, seed in seeds}
    gradients = []
    for target in targets:
        gradient = results.get(target)
        if gradient is None:
            gradient = filled(target.spec, 0)
        elif gradient._storage in taken or not gradient._layout.is_writable:
            gradient = ops.copy(gradient)
        taken.add(gradient._storage)
        gradients.append(gradient)
    return gradients
