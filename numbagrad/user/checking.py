"""`check=True`: compares a gradient with finite differences, at the inputs that the user really has."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.autograd.functional import vjp
from numbagrad.autograd.tape import pause
from numbagrad.base import trees
from numbagrad.core.arrays import Array

_STEPS, _TOLERANCE = (1e-6, 1e-4), 1e-3  # the longer step sees past a solver's own tolerance


def pulled_back(
    function: Callable[..., Any], inputs: Sequence[Any], wanted: Sequence[bool], gradients: Any
) -> list[Array | None]:
    """The VJP of `function` by the wanted inputs alone."""

    def of_wanted(*chosen: Array) -> Any:
        remaining = iter(chosen)
        return function(*[next(remaining) if is_wanted else x for x, is_wanted in zip(inputs, wanted, strict=True)])

    shares = iter(vjp(of_wanted, *[x for x, is_wanted in zip(inputs, wanted, strict=True) if is_wanted])[1](gradients))
    return [next(shares) if is_wanted else None for is_wanted in wanted]


def _wide(x: Any) -> Any:
    values = ops.on_host(x) if isinstance(x, Array) else x
    return values.astype(np.float64) if isinstance(x, Array) and x._layout.dtype.kind == "float" else values


def check(
    function: Any, call: Any, inputs: Sequence[Any], wanted: Sequence[bool], gradients: Sequence[Array], shares: Any
) -> None:
    values, weights = [_wide(x) for x in inputs], [_wide(g) for g in gradients]
    is_elementwise = type(function).__name__ == "Elementwise"

    def loss(position: int, moved: Any) -> Any:
        arguments = call.arguments([*values[:position], moved, *values[position + 1 :]])
        with pause():
            outputs = trees.flatten(function(*arguments))[0]
        terms = [
            (np.conj(g) * _wide(y)).real for g, y in zip(weights, outputs, strict=True) if y._layout.dtype.is_inexact
        ]
        return _summed_to(sum(terms), moved.shape) if is_elementwise else sum(term.sum() for term in terms)

    def slopes(position: int, step: Any) -> Any:
        """From the left and from the right."""
        x = values[position]
        if is_elementwise:
            return np.diff([loss(position, x + side * step) for side in (-1, 0, 1)], axis=0) / step
        moves = [np.where(np.arange(x.size) == k, step.ravel(), 0).reshape(x.shape) for k in range(x.size)]
        losses = np.array([[loss(position, x + side * move) for move in moves] for side in (-1, 0, 1)])
        return np.diff(losses, axis=0).reshape(2, *x.shape) / step

    for position, x in enumerate(values):
        if not wanted[position] or x.dtype.kind != "f":
            continue
        got = np.zeros(x.shape) if shares[position] is None else _summed_to(_wide(shares[position]), x.shape)
        agrees, rounding = np.zeros(x.shape, bool), 8 * ops.finfo(inputs[position]).eps
        for size in _STEPS:
            step = size * np.maximum(np.abs(x), 1e-2)
            sides = slopes(position, step)
            noise = 1e-14 * np.abs(loss(position, x)) / step
            slack = (_TOLERANCE + rounding) * np.abs(sides).max(0) + noise
            agrees |= ~(
                (got < sides.min(0) - slack)
                | (got > sides.max(0) + slack)
                | (np.isnan(got) & np.isfinite(sides).all(0))
            )
        if not agrees.all():
            at = np.unravel_index(agrees.argmin(), x.shape)
            raise ValueError(
                f"the gradient of {function.__name__} by its input {position} is {got[at]:.6g} at {x[at]:.6g}, but "
                f"finite differences give {sides.mean(0)[at]:.6g}. The path executed misleads for bisection, "
                "look-ups and special cases: use numbagrad.implicit, or `.defvjp`"
            )


def _summed_to(x: Any, shape: tuple[int, ...]) -> Any:
    x = np.asarray(x).sum(tuple(range(np.ndim(x) - len(shape))))
    return np.asarray(x.sum(tuple([axis for axis, size in enumerate(shape) if size == 1]), keepdims=True))
