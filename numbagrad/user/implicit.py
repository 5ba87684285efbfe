"""`@implicit`: a solver's gradient from the equation that it solves, by the implicit function theorem."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd.functional import partial_vjp
from numbagrad.core.arrays import Array
from numbagrad.ops.linalg.solving import solve
from numbagrad.transforms.jacobians import jacobian
from numbagrad.user import callees
from numbagrad.user.differentiable import DifferentiableFunction
from numbagrad.user.elementwise import ElementwiseFunction
from numbagrad.user.function import Gradients, UserFunction


@functools.cache
def _wrapped(residual: Any, is_elementwise: bool) -> UserFunction:
    return (ElementwiseFunction if is_elementwise else DifferentiableFunction)(residual)


def _implicit_vjp(
    solver: UserFunction, bind: Callable[..., Any], inputs: Sequence[Any], solution: Array, g: Array
) -> Gradients:
    equation = _wrapped(solver._residual, solver._is_elementwise)

    def residual(solution: Array, *inputs: Any) -> Any:
        return equation(solution, *bind(inputs))

    point = solution, *inputs
    if solver._is_elementwise:
        derivative, *_ = partial_vjp(residual, point, [True] + [False] * len(inputs), ops.ones_like(solution))
        multipliers = -g / derivative
    else:
        matrix = ops.reshape(jacobian(residual)(*point), (solution.size, solution.size))
        multipliers = ops.reshape(solve(ops.transpose(matrix), -ops.reshape(g, -1)), solution.shape)
    wanted = [isinstance(x, Array) and x._layout.dtype.is_inexact for x in inputs]
    return partial_vjp(residual, point, [False, *wanted], multipliers)[1:]


def implicit(residual: Any) -> Callable[[Any], Any]:
    """A decorator for a solver, whose derivative then comes from `residual(solution, *its arguments) == 0`.

    The solver is `elementwise` unless it is marked `differentiable`. Of several results, the first is the solution.
    """

    def decorate(solver: Any) -> Any:
        if callees.python_function(residual) is None:
            raise TypeError(f"implicit: the residual must be a function that Numba can compile, got {residual!r}")
        function = solver._like() if isinstance(solver, UserFunction) else ElementwiseFunction(solver)
        function._residual, function._implicit_vjp = residual, _implicit_vjp
        return function

    return decorate
