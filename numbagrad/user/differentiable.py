"""`@differentiable`: a function on arrays as an operator, run by Numba on the host."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base import trees
from numbagrad.base.deferred import Deferred
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, operand
from numbagrad.core.operators import MultiOperator
from numbagrad.ops.interchange import NumPyArray
from numbagrad.user.function import Gradients, UserFunction, VariantOperator
from numbagrad.user.precision import from_numba, in_precision, to_numba
from numbagrad.user.signatures import is_argument_leaf
from numbagrad.user.variant import Variant

MANY_INPUTS = 1000  # from where a gradient, which runs the function once for each, is worth a warning


def _run(variant: Variant, values: Sequence[NumPyArray]) -> list[NumPyArray]:
    """On copies, which the function may write to."""
    arguments = variant.bind([np.array(x, order="C") if x.ndim else x.item() for x in values], for_numba=True)
    leaves, _ = trees.flatten(variant.entry_point(is_loop=False)(*arguments), is_argument_leaf)
    return [np.array(leaf, dtype.numpy, order="C") for leaf, dtype in zip(leaves, variant.output_dtypes, strict=True)]


class _ArrayOperator(VariantOperator):
    runs_on_host = True
    checks_operands_itself = True  # any will do, so an eager call is spared `infer`
    is_repeatable = False

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[DType]) -> Sequence[ArraySpec]:
        shapes: list[Any] = [tuple([Deferred(int) for _ in range(rank)]) for _, rank in self.variant.summary.outputs]
        pairs = zip(shapes, self.variant.output_dtypes, strict=True)
        return [ArraySpec(shape, in_precision(dtype, *parameters), device) for shape, dtype in pairs]

    def run_on_host(self, operands: Sequence[Operand], parameters: tuple[DType]) -> Sequence[Array]:
        pairs = zip(_run(self.variant, list(map(to_numba, operands))), self.variant.output_dtypes, strict=True)
        return [from_numba(values, in_precision(dtype, *parameters), operands) for values, dtype in pairs]

    @functools.cached_property
    def jvp(self) -> tuple[_ArrayOperator, list[int]]:
        """The operator that also takes and returns tangents, and the positions of the operands that have one."""
        ranges, types = self.variant.operand_ranges, self.variant.operand_types
        inexact = [n for n, group in enumerate(ranges) if any(np.dtype(types[k].dtype).kind in "fc" for k in group)]
        return _ArrayOperator(self.variant.derived((tuple(inexact),))), [k for n in inexact for k in ranges[n]]

    def save(self, operands: Sequence[Any], results: Sequence[Array], parameters: tuple[DType]) -> Any:
        return operands, results, parameters[0]

    def backward(self, gradients: Sequence[Array | None], saved: Any, wanted: Sequence[bool]) -> Gradients:
        inputs, outputs, precision = saved
        positions = tuple([k for k, is_wanted in enumerate(wanted) if is_wanted])
        if type(total := sum(inputs[k].size for k in positions)) is int and total >= MANY_INPUTS:
            message = f"the gradient of {self.label} runs it {total:,} times, once for each input element"
            warnings.warn(f"{message}; give it a VJP with `.defvjp`", RuntimeWarning, stacklevel=1)
        used = {j: g for j, g in enumerate(gradients) if g is not None}
        operands = *map(operand, inputs), *(outputs[j] for j in used), *used.values()
        found = iter(_VJP(*operands, parameters=(self, precision, positions, tuple(used))))
        return [next(found) if is_wanted else None for is_wanted in wanted]


_VjpParameters = tuple[_ArrayOperator, DType, tuple[int, ...], tuple[int, ...]]


class _VjpByForwardMode(MultiOperator[_VjpParameters]):
    """The gradients of the `primal`'s inputs at `positions`, from one JVP for each of their elements.

    Its operands are all the inputs, then the outputs that were `used`, and then those outputs' gradients.
    """

    runs_on_host = True
    is_repeatable = False

    def infer(self, device: str, operands: Sequence[Layout], parameters: _VjpParameters) -> Sequence[ArraySpec]:
        return [ArraySpec(operands[k].shape, operands[k].dtype.compute, device) for k in parameters[2]]

    def run_on_host(self, operands: Sequence[Operand], parameters: _VjpParameters) -> Sequence[Array]:
        primal, precision, positions, used = parameters
        (jvp, with_tangents), count = primal.jvp, len(primal.variant.output_dtypes)
        inputs, outputs, output_gradients = _split(list(map(to_numba, operands)), len(used))
        tangents, epsilon = {k: np.zeros_like(inputs[k]) for k in with_tangents}, ops.finfo(precision).eps
        gradients = {k: np.zeros(inputs[k].shape, inputs[k].dtype) for k in positions}
        for k, gradient in gradients.items():
            for index in np.ndindex(gradient.shape):
                for unit in (1, 1j) if gradient.dtype.kind == "c" else (1,):
                    tangents[k][index] = unit
                    results = _run(jvp.variant, [*inputs, *tangents.values()])
                    _check_same([results[j] for j in used], outputs, epsilon, primal.label)
                    gradient[index] += unit * sum(map(_inner, output_gradients, [results[count + j] for j in used]))
                tangents[k][index] = 0
        return [from_numba(values, operands[k]._layout.dtype.compute, operands) for k, values in gradients.items()]

    def save(self, operands: Sequence[Any], results: Sequence[Array], parameters: _VjpParameters) -> Any:
        return operands, parameters

    def backward(self, gradients: Sequence[Array | None], saved: Any, wanted: Sequence[bool]) -> Gradients:
        """As `<v, J^T g> = <J v, g>`, the gradient of `g` is the JVP of `v`, and the inputs' is that JVP's VJP."""
        operands, (primal, precision, positions, used) = saved
        (jvp, with_tangents), count = primal.jvp, len(primal.variant.output_dtypes)
        inputs, _, output_gradients = _split(operands, len(used))
        given = {k: v for k, v in zip(positions, gradients, strict=True) if v is not None}
        arguments = [*inputs, *(given[k] if k in given else _zero_like(inputs[k]) for k in with_tangents)]
        results = jvp.apply(list(map(operand, arguments)), precision)
        by_inputs: Gradients = [None] * len(inputs)
        if any(wanted_inputs := wanted[: len(inputs)]):
            by_result = {count + j: g for j, g in zip(used, output_gradients, strict=True)}
            by_results = [by_result.get(j) for j in range(len(results))]
            by_inputs = jvp.backward(by_results, (arguments, results, precision), wanted_inputs)
        return [*by_inputs, *[None] * len(used), *(results[count + j] for j in used)]


_VJP = _VjpByForwardMode("differentiable_vjp", ("*arrays",), ("primal", "precision", "positions", "used"))


def _split(operands: Sequence[Any], used: int) -> tuple[Sequence[Any], Sequence[Any], Sequence[Any]]:
    return operands[: -2 * used], operands[-2 * used : -used], operands[-used:]


def _zero_like(x: Any) -> Any:
    return ops.zeros_like(x) if isinstance(x, Array) else operand(x)._layout.dtype.numpy.type(0).item()


def _inner(gradient: NumPyArray, tangent: NumPyArray) -> float:
    """An element whose gradient is zero does not count, even where its tangent is infinite."""
    counts = gradient != 0
    return np.vdot(gradient[counts], tangent[counts]).real


def _check_same(again: Sequence[NumPyArray], first: Sequence[NumPyArray], epsilon: float, name: str) -> None:
    for a, b in zip(again, first, strict=True):
        if a.shape != b.shape or (np.abs(a - b) > 1e-9 + (1e-6 + epsilon) * np.abs(b).max(initial=0)).any():
            raise RuntimeError(
                f"{name} gave other results when it ran again for its gradient; "
                "if it draws random numbers, seed them within it, or pass them in"
            )


class DifferentiableFunction(UserFunction):
    """See `differentiable`."""

    _is_elementwise = False
    _operator_class = _ArrayOperator


def differentiable(function: Any = None, /, *, check: bool = False) -> Any:
    """Make an operator of a Numba function that takes, allocates, writes and returns arrays.

    It runs on the CPU, in double precision, on copies of its arguments. Its derivative is that of the
    path executed, and costs one run for each element that is differentiated. See `elementwise` for `check`.
    """
    wrap = functools.partial(DifferentiableFunction, check=check)
    return wrap if function is None else wrap(function)
