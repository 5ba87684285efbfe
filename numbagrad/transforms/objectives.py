"""A function and its gradient, as SciPy's optimizers take them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.autograd.functional import value_and_grad
from numbagrad.autograd.tape import pause


def scipy_objective(function: Callable[..., Any]) -> Callable[..., tuple[float, np.ndarray[Any, Any]]]:
    """For `scipy.optimize.minimize(scipy_objective(f), x0, jac=True)`: returns `f`'s value and gradient in float64."""
    both = value_and_grad(function)

    @functools.wraps(function)
    def objective(x: Any, *arguments: Any) -> tuple[float, np.ndarray[Any, Any]]:
        with pause():
            value, gradient = both(ops.array(x, np.float64), *arguments)
        return float(value), gradient.asnumpy()

    return objective
