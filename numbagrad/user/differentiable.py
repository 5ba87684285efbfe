"""`@differentiable`: a function on arrays as an operator, run by Numba on the host; and `implicit`."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import numpy as np

from numbagrad import ops
from numbagrad.autograd.tape import is_recording
from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, Weak, operand
from numbagrad.core.operators import Operator
from numbagrad.ops.interchange import NumPyArray, from_numpy
from numbagrad.ops.linalg.solving import solve
from numbagrad.transforms.jacobians import jacobian
from numbagrad.user import callees, checking
from numbagrad.user.elementwise import Elementwise
from numbagrad.user.function import (
    Call,
    Compiled,
    Gradients,
    UserFunction,
    filled,
    is_differentiated,
    narrowed,
    numbers_in,
    value_of,
    wide,
)
from numbagrad.user.variant import Numbers, Variant

MANY_INPUTS = 1000  # from where a gradient, which runs the function once for each, is worth a warning


def _device_of(operands: Sequence[Operand]) -> str:
    return next((x._layout.spec.device for x in operands if isinstance(x, Array)), "cpu")


def _for_numba(x: Operand) -> NumPyArray:
    return np.asarray(x.value if isinstance(x, Weak) else ops.on_host(x), wide(x._layout.dtype))


def _called(variant: Variant, values: Sequence[NumPyArray]) -> list[NumPyArray]:
    """On copies, which the function may write to."""
    template = variant.parameters
    given = filled(template, [np.array(x, order="C") if x.ndim else x.item() for x in values])
    result = variant.entry("once", template)(*_without_functions(given))
    leaves = _flat(result)
    return [np.array(leaf, dtype.numpy, order="C") for leaf, dtype in zip(leaves, variant.output_dtypes, strict=True)]


def _flat(result: Any) -> list[Any]:
    return [leaf for part in result for leaf in _flat(part)] if isinstance(result, tuple) else [result]


def _without_functions(value: Any) -> Any:
    if isinstance(value, tuple):
        parts = list(map(_without_functions, value))
        return type(value)(*parts) if hasattr(value, "_fields") else tuple(parts)
    return None if callees.python_function(value) else value


class _Packed(Operator[tuple[Variant]]):
    """In a trace, where an operator has one result: each output's sizes and then its bytes, one after the other."""

    runs_on_host = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[Variant]) -> ArraySpec:
        return ArraySpec((Deferred(int),), dtypes.uint8, "cpu")  # type: ignore[arg-type]

    def run_on_host(self, operands: Sequence[Operand], parameters: tuple[Variant]) -> Array:
        (variant,) = parameters
        outputs = _called(variant, list(map(_for_numba, operands)))
        parts = [part for x in outputs for part in (np.array(x.shape, np.int64), x)]
        return from_numpy(np.concatenate([part.reshape(-1).view(np.uint8) for part in parts]), "cpu")


_UnpackedParameters = tuple[Variant, int]


class _Unpacked(Operator[_UnpackedParameters]):
    runs_on_host = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: _UnpackedParameters) -> ArraySpec:
        variant, number = parameters
        shape: Any = tuple([Deferred(int) for _ in range(variant.summary.outputs[number].rank)])
        return ArraySpec(shape, variant.output_dtypes[number], "cpu")

    def run_on_host(self, operands: Sequence[Operand], parameters: _UnpackedParameters) -> Array:
        (packed,) = cast("Sequence[Array]", operands)
        variant, number = parameters
        rest = ops.on_host(packed)
        for dtype, (_, rank) in zip(variant.output_dtypes[: number + 1], variant.summary.outputs, strict=False):
            shape, rest = rest[: 8 * rank].copy().view(np.int64), rest[8 * rank :]
            values, rest = np.split(rest, [math.prod(shape) * dtype.size])
        return from_numpy(values.copy().view(dtype.numpy).reshape(shape), "cpu")


_PACKED = _Packed("differentiable", ("*inputs",), ("variant",))
_UNPACKED = _Unpacked("differentiable", ("packed",), ("variant", "number"))


def _evaluated(variant: Variant, operands: Sequence[Operand], precision: DType) -> list[Array]:
    if modes.tracer is None:
        outputs = [from_numpy(x, "cpu") for x in _called(variant, list(map(_for_numba, operands)))]
    else:
        packed = modes.run(_PACKED, tuple(operands), (variant,))
        outputs = [_UNPACKED(packed, parameters=(variant, k)) for k in range(len(variant.output_dtypes))]
    device = _device_of(operands)
    return [ops.astype(x, narrowed(x._layout.dtype, precision), copy=False, device=device) for x in outputs]


def _in_one_direction(variant: Variant) -> tuple[Variant, list[int]]:
    """The derivative that takes a tangent for each parameter with floats, and the operands that those stand for."""
    groups = [numbers_in(each) for each in variant.parameters]
    positions = [k for k, group in enumerate(groups) if any(each.dtype[0] in "fc" for each in group)]
    starts = [sum(map(len, groups[:k])) for k in positions]
    operands = [
        start + k for start, position in zip(starts, positions, strict=True) for k in range(len(groups[position]))
    ]
    return variant.derived((tuple(positions),)), operands


def _units(is_complex: bool) -> tuple[complex, ...]:
    return (1, 1j) if is_complex else (1,)


_PullbackParameters = tuple[Variant, tuple[int, ...], tuple[int, ...]]


class _Pullback(Operator[_PullbackParameters]):
    """Of the inputs, the outputs that were used and their gradients: the wanted inputs' gradients, end to end."""

    runs_on_host = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: _PullbackParameters) -> ArraySpec:
        _, wanted, _ = parameters
        is_complex = any(operands[k].dtype.kind == "complex" for k in wanted)
        return ArraySpec(
            (sum(operands[k].spec.size for k in wanted),), dtypes.complex128 if is_complex else dtypes.float64, device
        )

    def run_on_host(self, operands: Sequence[Operand], parameters: _PullbackParameters) -> Array:
        variant, wanted, used = parameters
        spec = self.infer(_device_of(operands), [x._layout for x in operands], parameters)
        values, count = list(map(_for_numba, operands)), len(operands) - 2 * len(used)
        inputs, outputs, gradients = values[:count], values[count : count + len(used)], values[count + len(used) :]
        derived, moving = _in_one_direction(variant)
        tangents = {k: np.zeros_like(inputs[k]) for k in moving}
        shares, first = [], len(variant.output_dtypes)
        results: list[NumPyArray] = []
        for k, index in ((each, at) for each in wanted for at in np.ndindex(inputs[each].shape)):
            shares.append(0j if inputs[k].dtype.kind == "c" else 0.0)
            for unit in _units(inputs[k].dtype.kind == "c"):
                tangents[k][index] = unit
                results = _called(derived, [*inputs, *tangents.values()])
                _check_repeated(variant, [results[j] for j in used], outputs, cast("Array", operands[count]))
                shares[-1] += unit * sum(_weighted(g, results[first + j]) for j, g in zip(used, gradients, strict=True))
            tangents[k][index] = 0
        return from_numpy(np.array(shares, spec.dtype.numpy), spec.device)


def _weighted(gradient: NumPyArray, tangent: NumPyArray) -> float:
    """An output that has no weight does not count, even where its slope is infinite."""
    matters = gradient != 0
    return np.vdot(gradient[matters], tangent[matters]).real


def _check_repeated(variant: Variant, again: Sequence[NumPyArray], first: Sequence[NumPyArray], like: Array) -> None:
    for a, b in zip(again, first, strict=True):
        limits = ops.finfo(like)
        if a.shape != b.shape or (np.abs(a - b) > 1e-9 + (1e-6 + limits.eps) * np.abs(b).max(initial=0)).any():
            raise RuntimeError(
                f"{variant.name} gave other results when it ran again for its gradient; "
                "if it draws random numbers, seed them within it, or pass them in"
            )


_PULLBACK = _Pullback("gradient of differentiable", ("*arrays",), ("variant", "wanted", "used"))


class _ByForwardMode(Compiled):
    def __init__(self, variant: Variant, precision: DType, operands: Sequence[Operand]) -> None:
        self._variant, self._precision = variant, precision
        self._wanted = [k for k, x in enumerate(operands) if is_differentiated(x)]

    def forward(self, *inputs: Any) -> list[Array]:
        self._inputs = inputs
        self._outputs = _evaluated(self._variant, [operand(each) for each in inputs], self._precision)
        return self._outputs

    def backward(self, *gradients: Array | None) -> Gradients:
        inputs, used = self._inputs, tuple([j for j, g in enumerate(gradients) if g is not None])
        sizes = [inputs[k].size for k in self._wanted]
        if type(total := sum(sizes)) is int and total >= MANY_INPUTS:
            message = f"the gradient of {self._variant.name} runs it {total:,} times, once for each input element"
            warnings.warn(f"{message}; give it a VJP with `.defvjp`", RuntimeWarning, stacklevel=1)
        if is_recording():
            shares = [self._recorded_share(k, gradients) for k in self._wanted]
        else:
            operands = [*map(operand, inputs), *(self._outputs[j] for j in used), *(gradients[j] for j in used)]
            flat = modes.run(_PULLBACK, tuple(operands), (self._variant, tuple(self._wanted), used))  # type: ignore[arg-type]
            shares = [flat[sum(sizes[:n]) : sum(sizes[: n + 1])] for n in range(len(sizes))]
        by_input = {k: ops.reshape(share, inputs[k].shape) for k, share in zip(self._wanted, shares, strict=True)}
        return [by_input.get(k) for k, x in enumerate(inputs) if isinstance(x, Array)]

    def _recorded_share(self, k: int, gradients: Sequence[Array | None]) -> Array:
        """The same as the Pullback's, in operators, so that it can be differentiated again."""
        inputs, (derived, moving) = [operand(each) for each in self._inputs], _in_one_direction(self._variant)
        x, shares = self._inputs[k], []
        for one_hot in ops.reshape(ops.eye(x.size, dtype=x.dtype, device=x.device), (x.size, *x.shape)):
            share: Any = 0
            for unit in _units(x._layout.dtype.kind == "complex"):
                tangents = [operand(one_hot * unit if j == k else _zero(inputs[j])) for j in moving]
                results = _recorded(derived, [*inputs, *tangents], self._precision)[len(gradients) :]
                pairs = [(g, t) for g, t in zip(gradients, results, strict=True) if g is not None]
                share += unit * sum(ops.real(ops.sum(ops.conj(g) * t)) for g, t in pairs)
            shares.append(share)
        return ops.stack(shares) if shares else ops.zeros_like(x)


def _zero(x: Operand) -> Any:
    return ops.zeros_like(x) if isinstance(x, Array) else x._layout.dtype.numpy.type(0).item()


def _recorded(variant: Variant, operands: Sequence[Operand], precision: DType) -> list[Array]:
    if any(map(is_differentiated, operands)):
        return _ByForwardMode(variant, precision, operands)(*map(value_of, operands))
    return _evaluated(variant, operands, precision)


class Differentiable(UserFunction):
    """See `differentiable`."""

    def _describe(self, x: Operand) -> Numbers:
        return Numbers(wide(x._layout.dtype), len(x._layout.shape))

    def _run(self, variant: Variant, call: Call, operands: Sequence[Operand]) -> list[Array]:
        return _recorded(variant, operands, call.precision)

    def _by_equation(self, call: Call, inputs: Sequence[Any], root: Array, gradient: Array) -> Gradients:
        equation = _as_differentiable(self._residual)

        def residual(root: Array, *numbers: Any) -> Any:
            return equation(root, *call.arguments(numbers))

        slopes = ops.reshape(jacobian(residual)(root, *inputs), (root.size, root.size))
        weights = ops.reshape(solve(ops.transpose(slopes), -ops.reshape(gradient, -1)), root.shape)
        wanted = [isinstance(x, Array) and x._layout.dtype.is_inexact for x in inputs]
        return checking.pulled_back(residual, (root, *inputs), [False, *wanted], weights)[1:]


_as_differentiable = functools.cache(Differentiable)


def differentiable(function: Any = None, /, *, check: bool = False) -> Any:
    """Make an operator of a Numba function that takes, allocates, writes and returns arrays.

    It runs on the CPU, in double precision, on copies of its arguments. Its derivative is that of the
    path executed, and costs one run for each element that is differentiated. See `elementwise` for `check`.
    """
    return functools.partial(Differentiable, check=check) if function is None else Differentiable(function, check)


def implicit(residual: Any) -> Callable[[Any], Any]:
    """A decorator for a solver, whose derivative then comes from `residual(solution, *its arguments) == 0`.

    The solver is `elementwise` unless it is marked `differentiable`. Of several results, the first is the solution.
    """

    def decorate(solver: Any) -> Any:
        if callees.python_function(residual) is None:
            raise TypeError(f"implicit: the residual must be a function that Numba can compile, got {residual!r}")
        marked = type(solver)(solver, solver._checks) if isinstance(solver, UserFunction) else Elementwise(solver)
        marked._residual = residual
        return marked

    return decorate
