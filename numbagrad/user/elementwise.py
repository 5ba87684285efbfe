"""`@elementwise`: a scalar function as an operator."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.autograd.tape import is_differentiated
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, WeakLayout
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, Ref, operand
from numbagrad.ir.tasks import Expr, Loop, Task
from numbagrad.kernels import memory
from numbagrad.kernels.primitive import Primitive, bind, primitive
from numbagrad.kernels.values import Value
from numbagrad.ops.declaring.axes import broadcast
from numbagrad.ops.declaring.elementwise import follow_operands
from numbagrad.user.arguments import Objects
from numbagrad.user.function import Gradients, UserFunction, VariantOperator
from numbagrad.user.keeping import KeptObjects, kept_for_backward
from numbagrad.user.precision import from_numba, in_precision, to_numba
from numbagrad.user.runs import called, check_repeated
from numbagrad.user.signatures import NumericType, Style
from numbagrad.user.variant import Variant


def _evaluate(
    count: Value, *numbers: Value, variant: Variant, floats: DType, tangents: tuple[complex, ...]
) -> tuple[Value, ...]:
    """All outputs, and last the error's number. Lanes beyond `count` hold no data, and might never leave a loop."""
    mask = memory.first_lanes(count, max(each.lanes for each in numbers))
    with variant.compiling() as compiler:
        return tuple(compiler.emit(variant.signature, floats, [*numbers, *tangents], mask))


@primitive
def _pick(outputs: tuple[Value, ...], *, number: int) -> Value:
    return outputs[number]


def _is_zero(failure: Value) -> Value:
    return failure == 0


@primitive
def _after(value: Value, _: Value) -> Value:
    """`value`, which now depends on a check, so that the check stays for as long as it does."""
    return value


def _error(variant: Variant, number: str) -> BaseException:
    with variant.compiling() as compiler:
        kind, arguments = compiler.dry_run(variant.signature).errors[int(number) - 1]
    return kind(*arguments)


_Parameters = tuple[DType, Objects | None]


class _ElementwiseOperator(VariantOperator[_Parameters]):
    """Its results are those of the Variant's outputs that `outputs` numbers. By default it is the function itself.

    Values and derivatives share most of their work, so a call that is differentiated runs a `_WithDerivatives`.
    """

    def __init__(self, variant: Variant, outputs: Sequence[int] = (), tangents: tuple[complex, ...] = ()) -> None:
        """A derived Variant takes the constant `tangents` after the operands."""
        super().__init__(variant, ("precision", "objects"))
        count = sum(isinstance(each, NumericType) for each in variant.signature.arguments)
        if not count or count != len(variant.signature.operands):
            raise TypeError(f"{variant.name} takes its numbers as arguments of their own, not in tuples, and needs one")
        if any(each.rank for each in variant.summary.outputs):
            raise TypeError(f"{variant.name} returns arrays; for such a function use numbagrad.differentiable")
        self.outputs, self.tangents = outputs or range(len(variant.output_dtypes)), tangents
        self.dtypes = [variant.output_dtypes[k] for k in self.outputs]
        self.inexact = [k for k, dtype in enumerate(self.dtypes) if dtype.is_inexact]  # results that have derivatives
        self.is_repeatable = variant.summary.is_vectorizable
        self.runs_on_host = not variant.summary.is_vectorizable
        self.may_not_end = variant.summary.has_loops
        self._make_error = functools.partial(_error, variant)
        self._derived: dict[tuple[int, ...], _WithDerivatives] = {}

    def with_derivatives(self, positions: tuple[int, ...]) -> _WithDerivatives:
        """By the operands at these positions."""
        if positions not in self._derived:
            self._derived[positions] = _WithDerivatives(self, positions)
        return self._derived[positions]

    def apply(self, operands: Sequence[Operand], precision: DType, objects: Sequence[Any]) -> Sequence[Array]:
        positions = tuple([k for k, x in enumerate(operands) if is_differentiated(x)])
        operator = self.with_derivatives(positions) if positions and self.inexact else self
        return modes.run(operator, tuple(operands), (precision, Objects(objects) if objects else None))[
            : len(self.outputs)
        ]

    def infer(self, device: str, operands: Sequence[Layout], parameters: _Parameters) -> Sequence[ArraySpec]:
        shape = broadcast(*(layout.shape for layout in operands))
        return [ArraySpec(shape, in_precision(dtype, parameters[0]), device) for dtype in self.dtypes]

    def result_strides(self, spec: ArraySpec, operands: Sequence[Layout]) -> Sequence[int] | None:
        return follow_operands(spec, operands)

    def lower(self, results: Sequence[Ref], operands: Sequence[Ref], parameters: _Parameters) -> Sequence[Task]:
        (precision, _), summary = parameters, self.variant.summary
        has_arrays = any(ref.dtype.is_inexact and not isinstance(ref.layout, WeakLayout) for ref in operands)
        floats = precision.compute if has_arrays and not summary.needs_double else dtypes.float64
        first, *others = (
            ref.load().to(ref.dtype if ref.dtype.real is dtypes.float64 else in_precision(ref.dtype, floats))
            for ref in operands
        )
        statics = (("variant", self.variant), ("floats", floats), ("tangents", self.tangents))
        bundle = first.map(Primitive(_evaluate, statics, cost=summary.cost, is_bundle=True), *others, dtype=floats)

        def output(k: int, dtype: DType) -> Expr:
            return bundle.map(bind(_pick, number=k), dtype=in_precision(dtype, floats))

        values = [output(k, dtypes.as_dtype(summary.outputs[k].dtype)) for k in self.outputs]
        if summary.can_fail:
            failure = output(-1, dtypes.int32)
            check = failure.require(failure.map(_is_zero, dtype=dtypes.bool_), self._make_error, "{}")
            values = [value.map(_after, check) for value in values]
        return [Loop(results[0].shape, tuple([out.store(value) for out, value in zip(results, values, strict=True)]))]

    def run_on_host(self, operands: Sequence[Operand], parameters: _Parameters) -> Sequence[Array]:
        """For code that only the native back end can compile."""
        inputs = np.broadcast_arrays(*map(to_numba, operands), *self.tangents)
        vectors = [
            np.array(x, dtype, order="C").reshape(-1)
            for x, dtype in zip(inputs, self.variant.summary.inputs, strict=True)
        ]
        shape, objects = inputs[0].shape, parameters[1].values if parameters[1] else ()
        outputs = called(self.variant.entry_point(), *objects, *vectors)
        return [
            from_numba(outputs[k].reshape(shape), in_precision(dtype, parameters[0]), operands)
            for k, dtype in zip(self.outputs, self.dtypes, strict=True)
        ]

    def _kept(self, parameters: _Parameters) -> tuple[DType, Objects | KeptObjects | None]:
        precision, objects = parameters
        return precision, kept_for_backward(self.label, objects.values if objects else ()) or objects

    def save(self, operands: Sequence[Any], results: Sequence[Array], parameters: _Parameters) -> Any:
        return operands, self._kept(parameters), (), results if self.variant.may_differ else ()

    def backward(self, gradients: Sequence[Array | None], saved: Any, wanted: Sequence[bool]) -> Gradients:
        inputs, (precision, objects), _, first = saved
        if isinstance(objects, KeptObjects):
            objects.check_can_run_again()
        derived = self.with_derivatives(tuple([k for k, is_wanted in enumerate(wanted) if is_wanted]))
        results = derived.apply([operand(each) for each in inputs], precision, objects.values if objects else ())
        check_repeated(self.variant, results, first)
        return derived.chain_rule(gradients, results[len(gradients) :], wanted)


class _WithDerivatives(_ElementwiseOperator):
    """The results of another operator, and then in each direction the derivatives of those that are inexact."""

    def __init__(self, primal: _ElementwiseOperator, positions: tuple[int, ...]) -> None:
        types, count = primal.variant.signature.operands, len(primal.variant.output_dtypes)
        # Each is an operand and its tangent. A complex operand has two.
        self._directions = [
            (k, unit) for k in positions for unit in ((1 + 0j, 1j) if types[k].dtype == "complex128" else (1.0,))
        ]
        self._positions, self._primal_count, self._primal_inexact = positions, len(primal.outputs), primal.inexact
        starts = range(count, count * (len(self._directions) + 1), count)
        super().__init__(
            primal.variant.derived(tuple([(k,) for k, _ in self._directions])),
            [*primal.outputs, *(start + primal.outputs[j] for start in starts for j in primal.inexact)],
            (*primal.tangents, *(unit for _, unit in self._directions)),
        )

    def chain_rule(
        self, gradients: Sequence[Array | None], derivatives: Sequence[Array], wanted: Sequence[bool]
    ) -> Gradients:
        """The operands' gradients, from those of the primal's results."""
        totals: Gradients = [None] * len(wanted)
        pairs = itertools.product(self._directions, self._primal_inexact)
        for ((k, unit), j), derivative in zip(pairs, derivatives, strict=True):
            if wanted[k] and (g := gradients[j]) is not None:
                is_complex = derivative._layout.dtype.kind == "complex"
                term = ops.real(ops.conj(g) * derivative) if is_complex else g * derivative
                term = term * unit if isinstance(unit, complex) else term
                totals[k] = term if (total := totals[k]) is None else total + term
        return totals

    def save(self, operands: Sequence[Any], results: Sequence[Array], parameters: _Parameters) -> Any:
        return (
            operands,
            self._kept(parameters),
            results[self._primal_count :],
            results if self.variant.may_differ else (),
        )

    def backward(self, gradients: Sequence[Array | None], saved: Any, wanted: Sequence[bool]) -> Gradients:
        is_higher_order = any(g is not None for g in gradients[self._primal_count :])
        if is_higher_order or any(is_wanted and k not in self._positions for k, is_wanted in enumerate(wanted)):
            return super().backward(gradients, saved, wanted)
        return self.chain_rule(gradients, saved[2], wanted)


class ElementwiseFunction(UserFunction):
    """See `elementwise`."""

    _is_elementwise = True
    _style = Style.ELEMENTWISE

    def _new_operator(self, variant: Variant) -> _ElementwiseOperator:
        return _ElementwiseOperator(variant)


def elementwise(function: Any = None, /, *, check: bool = False) -> Any:
    """Turn a function of numbers into one of arrays, with gradients.

    It broadcasts, takes every dtype, runs on all threads and devices, and fuses under `jit`. Its derivative is that
    of the path executed. Use as `@elementwise` or as `@elementwise(check=True)`.

    Args:
        function: A plain function of numbers, or one from `numba.njit` or `numba.vectorize`. It may loop and branch.
        check: Whether to compare each gradient with finite differences, and raise ValueError if they disagree.

    Returns:
        A function of Arrays. Its method `defvjp(vjp)` replaces the derivative by your own `vjp(g, out, *inputs)`.

    Examples:
        >>> @ng.elementwise
        ... def huber(x):
        ...     return x * x / 2 if abs(x) < 1 else abs(x) - 0.5
        >>> ng.grad(lambda x: huber(x).sum())(ng.array([0.5, -3.0])).tolist()
        [0.5, -1.0]
    """
    wrap = functools.partial(ElementwiseFunction, check=check)
    return wrap if function is None else wrap(function)
