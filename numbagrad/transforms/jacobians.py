"""Whole derivatives, made of VJPs: `jacobian`, `hessian` and `jvp`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd.functional import grad, vjp, with_chosen
from numbagrad.base import trees
from numbagrad.core.arrays import Array


def jacobian(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that returns the derivative of each real output by each input, of shape `(*output, *input)`.

    The result is nested as the outputs are, and within that as the arguments `argnums`. It takes one
    backward pass per output element.
    """

    @functools.wraps(function)
    def differentiated(*arguments: Any, **keywords: Any) -> Any:
        result, pullback = vjp(*with_chosen(function, argnums, arguments, keywords, "jacobian"))
        outputs, structure = trees.flatten(result)

        def by_inputs(number: int) -> Any:
            out = outputs[number]
            if not isinstance(out, Array) or out._layout.dtype.kind == "complex":
                raise TypeError(f"jacobian: the function must return real arrays, got {out!r:.60}")
            rows = []
            for k in range(max(out.size, 1)):
                one_hot = ops.reshape(ops.equal(ops.arange(out.size, device=out.device), k), out.shape)
                gradients = [one_hot if other == number else None for other in range(len(outputs))]
                leaves, inner = trees.flatten(pullback(trees.unflatten(structure, gradients)))
                rows.append(leaves)
            stacked = [
                None if column[0] is None else ops.reshape(ops.stack(column)[: out.size], out.shape + column[0].shape)
                for column in zip(*rows, strict=True)
            ]
            blocks = trees.unflatten(inner, stacked)
            return blocks[0] if isinstance(argnums, int) else blocks

        return trees.unflatten(structure, map(by_inputs, range(len(outputs))))

    return differentiated


def hessian(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """A function that returns the second derivatives of a real scalar function, of shape `(*input, *input)`."""
    return jacobian(grad(function, argnums), argnums)


def jvp(function: Callable[..., Any], primals: Sequence[Any], tangents: Sequence[Any]) -> tuple[Any, Any]:
    """`function(*primals)`, and how fast that changes as the primals move at the rates `tangents`.

    A pullback is linear, so this is the pullback of one. A VJP of your own must be written in operators.
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list) or len(primals) != len(tangents):
        raise TypeError("jvp: primals and tangents must be tuples of one length")
    result, pullback = vjp(function, *primals)
    outputs, structure = trees.flatten(result)
    zeros = trees.unflatten(structure, [ops.zeros_like(x) if isinstance(x, Array) else None for x in outputs])
    return result, vjp(pullback, zeros)[1](tuple(tangents))[0]
