"""Whole derivatives: the function is recorded once, and one pass along its tape is mapped over a basis."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd.calls import CallNode
from numbagrad.autograd.forward import push_forward
from numbagrad.autograd.functional import Recording, grad, split_aux, warn_of_integers, with_chosen
from numbagrad.autograd.imperative import full_of, gradients_of, retain_below
from numbagrad.autograd.nodes import Node, ancestry, next_order
from numbagrad.autograd.tape import is_recording
from numbagrad.base import trees
from numbagrad.core.arrays import Array
from numbagrad.transforms.forward import jvp as jvp  # where old pickles look for it
from numbagrad.transforms.loops import run_scan
from numbagrad.transforms.vmap import call_mapped

_AT_ONCE = 1 << 27  # elements of the largest array in a pass, for all directions that are taken together

Pass = Callable[[int, Array], Sequence[Array]]  # from a direction in the leaf of this number


def _images(linear: Pass, number: int, like: Node, largest: int) -> list[Array]:
    """What a pass gives for each element of one leaf, along a first axis."""
    spec = like.spec

    def image(k: Array) -> list[Array]:
        one_hot = ops.reshape(ops.arange(spec.size, device=spec.device) == k, spec.shape)
        return list(linear(number, ops.astype(one_hot, spec.dtype)))

    def images(indices: Array) -> list[Array]:
        return call_mapped(image, indices, 0, 0, None, None)

    if type(spec.size) is not int or spec.size <= (most := max(1, _AT_ONCE // largest)):
        return images(ops.arange(spec.size, device=spec.device))
    parts = -(-spec.size // most)
    indices = ops.reshape(ops.arange(parts * -(-spec.size // parts), device=spec.device), (parts, -1))
    stacks = run_scan(lambda _, part: (None, images(part)), None, indices, None, False, None)[1]
    return [ops.reshape(x, (indices.size, *x.shape[2:]))[: spec.size] for x in stacks]


def _by_columns(inputs: Sequence[Node], outputs: Sequence[Node], largest: int) -> list[list[Array]]:
    def forward(number: int, tangent: Array) -> list[Array]:
        found = push_forward({inputs[number]: tangent} if inputs[number].is_differentiable else {}, outputs)
        return [full_of(node.spec, 0) if x is None else x for node, x in zip(outputs, found, strict=True)]

    columns = [_images(forward, number, node, largest) for number, node in enumerate(inputs)]
    return [
        [
            ops.reshape(ops.moveaxis(each[k], 0, -1), (*y.spec.shape, *x.spec.shape))
            for x, each in zip(inputs, columns, strict=True)
        ]
        for k, y in enumerate(outputs)
    ]


def _by_rows(inputs: Sequence[Node], outputs: Sequence[Node], largest: int) -> list[list[Array]]:
    def backward(number: int, gradient: Array) -> list[Array]:
        return gradients_of(inputs, [(outputs[number], gradient)], retain=True)

    return [
        [
            ops.reshape(rows, (*y.spec.shape, *x.spec.shape))
            for x, rows in zip(inputs, _images(backward, k, y, largest), strict=True)
        ]
        for k, y in enumerate(outputs)
    ]


def _is_forward_cheaper(inputs: Sequence[Node], outputs: Sequence[Node], tape: Sequence[Node]) -> bool:
    """A user's own VJP need not be one that can be transposed."""
    if not all(node.spec.is_known for node in (*inputs, *outputs)) or any(x.spec.dtype.kind != "float" for x in inputs):
        return False
    is_cheaper = sum(node.spec.size for node in inputs) < sum(node.spec.size for node in outputs)
    return is_cheaper and all(node.rule.has_jvp for node in tape if isinstance(node, CallNode))


def _jacobian(
    function: Callable[..., Any], argnums: Any, has_aux: bool, holomorphic: bool, is_forward: bool | None, caller: str
) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def differentiated(*arguments: Any, **keywords: Any) -> Any:
        of_chosen, *chosen = with_chosen(function, argnums, arguments, keywords, caller)
        recording = Recording(of_chosen, tuple(chosen))
        result, aux = split_aux(recording.result, has_aux, caller)
        (arrays, structure), inputs = trees.flatten(result), list(filter(None, recording.nodes))
        warn_of_integers(inputs, caller)
        for out in arrays:
            if not isinstance(out, Array) or (out._layout.dtype.kind == "complex" and not (is_forward or holomorphic)):
                raise TypeError(f"{caller}: the function must return real arrays, got {out!r:.60}")
        if is_forward and not holomorphic and any(node.spec.dtype.kind == "complex" for node in inputs):
            raise TypeError(f"{caller}: the arguments must be real, unless the function is holomorphic=True")
        outputs = [x._node or Node(x._layout.spec) for x in arrays]
        tape, start = ancestry(outputs, min((node.order for node in inputs), default=0)), next_order()
        largest = max([1, *(node.spec.size for node in tape if not isinstance(node, CallNode) and node.spec.is_known)])
        by_columns = _is_forward_cheaper(inputs, outputs, tape) if is_forward is None else is_forward
        blocks = (_by_columns if by_columns else _by_rows)(inputs, outputs, largest)
        nested = []
        for row in blocks:
            if is_forward is None and by_columns:  # as reverse mode would give them
                row = [ops.astype(block, x.spec.dtype, copy=False) for block, x in zip(row, inputs, strict=True)]
            found = iter(map(ops.conj, row) if holomorphic and not by_columns else row)
            each = trees.unflatten(recording.structure, [node and next(found) for node in recording.nodes])
            nested.append(each[0] if isinstance(argnums, int) else each)
        if is_recording():
            retain_below(trees.flatten(nested)[0], start)
        jacobians = trees.unflatten(structure, nested)
        return (jacobians, recording.visible(aux)) if has_aux else jacobians

    return differentiated


def jacobian(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the derivative of each real output by each input, of shape `(*output, *input)`.

    The result is nested as the outputs are, and within that as the arguments `argnums`. It takes forward mode if the
    inputs have fewer elements than the outputs, and else reverse mode. With `has_aux`, see `grad`.

    Examples:
        >>> ng.jacobian(lambda x: x * x)(ng.array([1.0, 2.0])).tolist()
        [[2.0, 0.0], [0.0, 4.0]]
    """
    return _jacobian(function, argnums, has_aux, False, None, "jacobian")


def jacfwd(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """`jacobian` by forward mode. The inputs must be real, unless you vouch that the function is `holomorphic`."""
    return _jacobian(function, argnums, has_aux, holomorphic, True, "jacfwd")


def jacrev(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False, holomorphic: bool = False
) -> Callable[..., Any]:
    """`jacobian` by reverse mode. The outputs must be real, unless you vouch that the function is `holomorphic`."""
    return _jacobian(function, argnums, has_aux, holomorphic, False, "jacrev")


def hessian(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """A function that returns the second derivatives of a real scalar function, of shape `(*input, *input)`."""
    return jacobian(grad(function, argnums, has_aux=has_aux), argnums, has_aux)
