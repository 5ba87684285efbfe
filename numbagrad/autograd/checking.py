"""`gradcheck`: gradients against finite differences."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad.autograd.functional import vjp
from numbagrad.autograd.tape import Mode
from numbagrad.base import dtypes, trees
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array

_DIRECTIONS = 2


def gradcheck(
    function: Callable[..., Any],
    *arguments: Any,
    order: int = 1,
    eps: float = 1e-6,
    rtol: float = 1e-5,
    atol: float = 1e-7,
) -> bool:
    """Compare `function`'s derivatives, up to `order`, with central differences along random directions.

    Floating-point arrays among the arguments are checked, in double precision. Returns True, or
    raises an AssertionError that names the array whose gradient is wrong.
    """
    if order < 1:
        raise ValueError(f"gradcheck: order must be at least 1, got {order}")
    leaves, structure = trees.flatten(arguments)
    leaves = [_as_ours(leaf, np.ndarray) for leaf in leaves]
    checked = [k for k, leaf in enumerate(leaves) if _is_inexact(leaf)]
    if not checked:
        raise ValueError("gradcheck: no argument is a floating-point array")

    def flat(*points: Array) -> list[Array]:
        changed = dict(zip(checked, points, strict=True))
        result = function(*trees.unflatten(structure, [changed.get(k, leaf) for k, leaf in enumerate(leaves)]))
        # NumPy's own function may give its own arrays, as long as no gradient is at stake.
        return list(filter(_is_inexact, [_as_ours(out, np.ndarray | np.generic) for out in trees.flatten(result)[0]]))

    random = np.random.default_rng(0)
    points = [ops.astype(leaves[k], dtypes.promote(leaves[k]._layout.dtype, dtypes.float64)) for k in checked]
    derivative: Callable[..., Sequence[Array]] = flat
    with Mode(False, None):
        for current in range(1, order + 1):
            weights = [_random_like(out, random) for out in derivative(*points)]
            following = _vjp_of(derivative, weights)
            for number, gradient in enumerate(following(*points)):
                for _ in range(_DIRECTIONS):
                    direction = _random_like(points[number], random)
                    claimed = _inner([gradient], [direction])
                    measured = _central_difference(derivative, weights, points, number, direction, eps)
                    if not abs(claimed - measured) <= atol + rtol * abs(measured):
                        raise AssertionError(
                            f"gradcheck: derivative {current} by array {checked[number]}, of shape {gradient.shape}, "
                            f"is {claimed} along a random direction, but finite differences give {measured}"
                        )
            derivative = following
    return True


def _as_ours(value: Any, kind: Any) -> Any:
    return ops.asarray(value) if isinstance(value, kind) and value.dtype.kind in "biufcV" else value


def _is_inexact(value: Any) -> bool:
    return isinstance(value, Array) and value._layout.dtype.is_inexact


def _random_like(x: Array, random: np.random.Generator) -> Any:
    real, imag = random.standard_normal((2, *x._layout.shape))
    return np.asarray(real + 1j * imag if x._layout.dtype.kind == "complex" else real)


def _vjp_of(function: Callable[..., Sequence[Array]], weights: list[Any]) -> Callable[..., Sequence[Array]]:
    return lambda *points: list(vjp(function, *points)[1](weights))


def _inner(arrays: Sequence[Array], weights: Sequence[Any]) -> float:
    return sum(float(np.vdot(w, x.asnumpy().astype(w.dtype)).real) for x, w in zip(arrays, weights, strict=True))


def _central_difference(
    function: Callable[..., Sequence[Array]],
    weights: list[Any],
    points: list[Array],
    number: int,
    direction: Any,
    eps: float,
) -> float:
    def at(step: float) -> float:
        moved = ops.asarray(np.asarray(points[number].asnumpy() + step * direction), device=points[number].device)
        return _inner(function(*points[:number], moved, *points[number + 1 :]), weights)

    return (at(eps) - at(-eps)) / (2 * eps)
