"""Whole derivatives, made of VJPs: `jacobian`, `hessian` and `jvp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd.calls import CallNode
from numbagrad.autograd.functional import grad, vjp, with_chosen
from numbagrad.autograd.nodes import ancestry
from numbagrad.base import trees
from numbagrad.core.arrays import Array


def jacobian(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that returns the derivative of each real output by each input, of shape `(*output, *input)`.

    The result is nested as the outputs are, and within that as the arguments `argnums`. It takes one backward pass
    per output element; or through a `differentiable` function, if that is fewer, one JVP per input element.
    """

    @functools.wraps(function)
    def differentiated(*arguments: Any, **keywords: Any) -> Any:
        of_chosen, *chosen = with_chosen(function, argnums, arguments, keywords, "jacobian")
        seen: list[Any] = []

        def noting(*primals: Any) -> Any:
            seen.extend([primals, result := of_chosen(*primals)])
            return result

        result, pullback = vjp(noting, *chosen)
        (outputs, structure), (inputs, inner) = trees.flatten(result), trees.flatten(seen[0])
        for out in outputs:
            if not isinstance(out, Array) or out._layout.dtype.kind == "complex":
                raise TypeError(f"jacobian: the function must return real arrays, got {out!r:.60}")
        if _prefers_columns(inputs, trees.flatten(seen[1])[0]):
            by_input = _blocks(_pushforward(pullback, result), inputs, inner, axis=-1)
            blocks = [[each[number] for each in by_input] for number in range(len(outputs))]
        else:
            blocks = _blocks(pullback, outputs, structure, axis=0)
        nested = [trees.unflatten(inner, each) for each in blocks]
        return trees.unflatten(structure, [each[0] if isinstance(argnums, int) else each for each in nested])

    return differentiated


def _prefers_columns(inputs: Sequence[Any], outputs: Sequence[Array]) -> bool:
    """A user's own VJP need not have a VJP in turn, which columns rest on."""
    if not all(isinstance(x, Array) and x._layout.dtype.kind == "float" and type(x.size) is int for x in inputs):
        return False
    if not all(type(y.size) is int for y in outputs) or sum(x.size for x in inputs) >= sum(y.size for y in outputs):
        return False
    nodes = ancestry(filter(None, (y._node for y in outputs)), min((x._node.order for x in inputs), default=0))
    rules = [node.rule for node in nodes if isinstance(node, CallNode)]
    return any(each.has_jvp for each in rules) and not any(each.is_users for each in rules)


def _blocks(linear: Callable[[Any], Any], leaves: Sequence[Array], structure: trees.Structure, axis: int) -> list[Any]:
    """For each of the leaves that it takes, and each that it gives, the matrix; the former's axes go at `axis`."""

    def block(x: Array, parts: Sequence[Array]) -> Array:
        shape = x.shape + parts[0].shape if axis == 0 else parts[0].shape + x.shape
        stacked = ops.stack(parts, axis=axis)
        return ops.reshape(stacked[: x.size] if axis == 0 else stacked[..., : x.size], shape)

    found = []
    for number, x in enumerate(leaves):
        images = []
        for k in range(max(x.size, 1)):
            one_hot = ops.reshape(ops.equal(ops.arange(x.size, device=x.device), k), x.shape)
            given = [one_hot if other == number else None for other in range(len(leaves))]
            images.append(trees.flatten(linear(trees.unflatten(structure, given)))[0])
        found.append([None if parts[0] is None else block(x, parts) for parts in zip(*images, strict=True)])
    return found


def _pushforward(pullback: Callable[[Any], Any], result: Any) -> Callable[[Any], Any]:
    """A pullback is linear, so this is the pullback of one."""
    zeros = trees.map(lambda x: ops.zeros_like(x) if isinstance(x, Array) else None, result)
    transposed = vjp(pullback, zeros)[1]
    return lambda tangents: transposed(tangents)[0]


def hessian(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that returns the second derivatives of a real scalar function, of shape `(*input, *input)`."""
    return jacobian(grad(function, argnums), argnums)


def jvp(function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`function(*primals)`, and how fast that changes as the primals move at the rates `tangents`.

    A VJP of your own must be written in operators, as this differentiates it.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list) or len(primals) != len(tangents):
        raise TypeError("jvp: primals and tangents must be tuples of one length")
    if (own := getattr(type(function), "_jvp", None)) and (found := own(function, primals, tangents)):
        return found
    result, pullback = vjp(function, *primals)
    return result, _pushforward(pullback, result)(tuple(tangents))
