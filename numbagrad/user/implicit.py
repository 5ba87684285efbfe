"""`@implicit`: a solver's gradient from the equation that it solves, by the implicit function theorem."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd.functional import partial_vjp, vjp
from numbagrad.core.arrays import Array
from numbagrad.ops.linalg.solving import solve
from numbagrad.transforms.jacobians import jacobian
from numbagrad.user import callees
from numbagrad.user.differentiable import DifferentiableFunction
from numbagrad.user.elementwise import ElementwiseFunction
from numbagrad.user.function import Gradients, UserFunction

Residual = Callable[[Array], Array]


@functools.cache
def _wrapped(residual: Any, is_elementwise: bool) -> UserFunction:
    return (ElementwiseFunction if is_elementwise else DifferentiableFunction)(residual)


def _require_zero(g: Any) -> float:
    if g != 0:
        raise ValueError("implicit: only the first result, the solution, has a derivative; compute others from it")
    return 0.0


@functools.cache
def _zero_only() -> UserFunction:
    """As an operator it checks under `jit` too. Its VJP is what `jvp` gives for those results."""
    return ElementwiseFunction(_require_zero).defvjp(lambda g, out, x: g * math.nan)


def _for_each_element(residual: Residual, solution: Array, target: Array) -> Array:
    """The residual's gradient that gives the solution this one. A complex one is two real unknowns."""
    pullback, one = vjp(residual, solution)[1], ops.ones_like(solution)
    (a,) = pullback(one)
    if solution._layout.dtype.kind != "complex":
        return target / a
    (b,) = pullback(1j * one)
    size = ops.abs(a) + ops.abs(b)  # whose square may be out of range
    a, b = a / size, b / size
    return (_cross(target, b) + 1j * _cross(a, target)) / (_cross(a, b) * size)


def _cross(a: Array, b: Array) -> Array:
    return ops.imag(ops.conj(a) * b)


def _for_a_system(residual: Residual, solution: Array, target: Array) -> Array:
    if solution._layout.dtype.kind == "complex":
        return _joined(_for_a_system(lambda z: _parts(residual(_joined(z))), _parts(solution), _parts(target)))
    matrix = ops.reshape(jacobian(residual)(solution), (solution.size, solution.size))
    return ops.reshape(solve(ops.transpose(matrix), ops.reshape(target, -1)), solution.shape)


def _parts(z: Array) -> Array:
    return ops.stack([ops.real(z), ops.imag(z)])


def _joined(parts: Array) -> Array:
    return parts[0] + 1j * parts[1]


def _implicit_vjp(
    solver: UserFunction, bind: Callable[..., Any], inputs: Sequence[Any], solution: Array, gradients: Sequence[Array]
) -> Gradients:
    equation = _wrapped(solver._residual, solver._is_elementwise)

    def residual(solution: Array, *inputs: Any) -> Any:
        return equation(solution, *bind(inputs))

    g, *others = gradients
    for each in others:
        g = g + ops.astype(ops.sum(_zero_only()(each)), g.dtype) if each._layout.dtype.is_inexact else g
    find = _for_each_element if solver._is_elementwise else _for_a_system
    multipliers = find(lambda solution: residual(solution, *inputs), solution, -g)
    wanted = [isinstance(x, Array) and x._layout.dtype.is_inexact for x in inputs]
    return partial_vjp(residual, (solution, *inputs), [False, *wanted], multipliers)[1:]


def implicit(residual: Any) -> Callable[[Any], Any]:
    """A decorator for a solver, whose derivative then comes from `residual(solution, *its arguments) == 0`.

    The solver is `elementwise` unless it is marked `differentiable`. Of several results, the first is the solution,
    and the others have no derivative.
    """

    def decorate(solver: Any) -> Any:
        if callees.python_function(residual) is None:
            raise TypeError(f"implicit: the residual must be a function that Numba can compile, got {residual!r}")
        function = solver._like() if isinstance(solver, UserFunction) else ElementwiseFunction(solver)
        function._residual, function._implicit_vjp = residual, _implicit_vjp
        return function

    return decorate
