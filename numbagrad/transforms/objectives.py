"""A function and its gradient, as SciPy's optimizers take them."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.autograd.functional import value_and_grad
from numbagrad.autograd.tape import pause
from numbagrad.base import trees
from numbagrad.core.arrays import Array

Vector = np.ndarray[Any, Any]


class _Packing:
    """Between nested parameters and the one vector that SciPy wants."""

    def __init__(self, like: Any) -> None:
        leaves, self._structure = trees.flatten(like)
        self._shapes = [np.shape(each) for each in leaves]
        self._ends = [0, *itertools.accumulate(map(math.prod, self._shapes))]

    def flatten(self, parameters: Any) -> Vector:
        leaves = trees.flatten_like(self._structure, parameters)
        return np.concatenate([_as_float64(x).ravel() for x in leaves])

    def unflatten(self, vector: Any) -> Any:
        if np.shape(vector) != (self._ends[-1],):
            raise ValueError(f"scipy_objective: expected {self._ends[-1]} parameters, got shape {np.shape(vector)}")
        parts = zip(self._ends, self._ends[1:], self._shapes, strict=False)
        return trees.unflatten(self._structure, [vector[start:stop].reshape(shape) for start, stop, shape in parts])


def scipy_objective(function: Callable[..., Any], like: Any = None) -> Callable[..., tuple[float, Vector]]:
    """For `scipy.optimize.minimize(scipy_objective(f), x0, jac=True)`: returns `f`'s value and gradient in float64.

    If `f` takes nested parameters, pass them as `like`. The objective then takes a flat vector, and has `x0`, which is
    `like` as one, and `unflatten`, for the solution.
    """
    both, direct = value_and_grad(function), getattr(type(function), "_value_and_gradient", None)
    packing = None if like is None else _Packing(like)

    @functools.wraps(function, updated=())
    def objective(x: Any, *arguments: Any) -> tuple[float, Vector]:
        if packing is None and direct and (found := direct(function, _as_float64(x), *arguments)):
            return found
        given = _as_array(x) if packing is None else trees.map(_as_array, packing.unflatten(_as_float64(x)))
        with pause():
            value, gradient = both(given, *arguments)
        return float(value), gradient.asnumpy() if packing is None else packing.flatten(gradient)

    if packing is not None:
        vars(objective).update(x0=packing.flatten(like), unflatten=packing.unflatten)
    return objective


def _as_float64(x: Any) -> Vector:
    return np.asarray(x.asnumpy() if isinstance(x, Array) else x, np.float64)


def _as_array(x: Any) -> Array:
    return ops.array(x, np.float64)
