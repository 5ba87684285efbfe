"""`check=True`: compares a gradient with finite differences, at the inputs that the user really has."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.autograd.tape import pause
from numbagrad.base import trees
from numbagrad.core.arrays import Array
from numbagrad.ops.interchange import NumPyArray

_STEPS, _TOLERANCE = (1e-6, 1e-4), 1e-3  # the longer step sees past a solver's own tolerance


def _in_float64(x: Any) -> Any:
    """The values of an array, which only the check depends on."""
    if not isinstance(x, Array):
        return x
    values = ops.on_host(ops.stop_gradient(x))
    return values.astype(np.float64) if x._layout.dtype.kind == "float" else values


def check_gradients(
    function: Callable[..., Any],
    inputs: Sequence[Any],
    output_gradients: Sequence[Array],
    gradients: Mapping[int, Array | None],
    *,
    name: str,
    is_elementwise: bool,
) -> None:
    """Raise unless the `gradients`, by the position of their input, are those of `function(*inputs)`."""
    values, weights = list(map(_in_float64, inputs)), list(map(_in_float64, output_gradients))

    def loss(position: int, x: NumPyArray) -> Any:
        with pause():
            outputs = trees.flatten(function(*values[:position], x, *values[position + 1 :]))[0]
        pairs = zip(weights, outputs, strict=True)
        terms = [(np.conj(g) * _in_float64(y)).real for g, y in pairs if y._layout.dtype.is_inexact]
        return _summed_to(sum(terms), x.shape) if is_elementwise else sum(term.sum() for term in terms)

    def differences(position: int, step: NumPyArray) -> NumPyArray:
        """From the left and from the right."""
        x = values[position]
        if is_elementwise:
            return np.diff([loss(position, x + side * step) for side in (-1, 0, 1)], axis=0) / step
        shifts = [np.where(np.arange(x.size) == k, step.ravel(), 0).reshape(x.shape) for k in range(x.size)]
        losses = np.array([[loss(position, x + side * shift) for shift in shifts] for side in (-1, 0, 1)])
        return np.diff(losses, axis=0).reshape(2, *x.shape) / step

    for position, gradient in gradients.items():
        x = values[position]
        if x.dtype.kind != "f":
            continue
        got = np.zeros(x.shape) if gradient is None else _summed_to(_in_float64(gradient), x.shape)
        agrees, rounding = np.zeros(x.shape, bool), 8 * ops.finfo(inputs[position]).eps
        for size in _STEPS:
            step = size * np.maximum(np.abs(x), 1e-2)
            sides = differences(position, step)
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
                f"the gradient of {name} by its input {position} is {got[at]:.6g} at {x[at]:.6g}, but "
                f"finite differences give {sides.mean(0)[at]:.6g}. The path executed misleads for bisection, "
                "look-ups and special cases: use numbagrad.implicit, or `.defvjp`"
            )


def _summed_to(x: Any, shape: tuple[int, ...]) -> NumPyArray:
    x = np.asarray(x).sum(tuple(range(np.ndim(x) - len(shape))))
    return np.asarray(x.sum(tuple([axis for axis, size in enumerate(shape) if size == 1]), keepdims=True))
