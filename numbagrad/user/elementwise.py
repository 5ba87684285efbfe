"""`@elementwise`: a scalar function as an operator."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad import ops, settings
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, Ref, operand
from numbagrad.ir.tasks import Expr, Loop, Task
from numbagrad.kernels import memory
from numbagrad.kernels.primitive import Primitive, bind, primitive
from numbagrad.kernels.values import Value
from numbagrad.ops.declaring.axes import broadcast
from numbagrad.ops.declaring.elementwise import follow_operands
from numbagrad.user.function import Gradients, UserFunction, VariantOperator, is_differentiated
from numbagrad.user.precision import from_numba, in_precision, to_numba, wide_name
from numbagrad.user.signatures import NumericType
from numbagrad.user.variant import Variant

_MIN_ELEMENTS_PER_THREAD = 4096  # for a function that is not vectorized


def _evaluate(
    count: Value, *numbers: Value, variant: Variant, floats: DType, tangents: tuple[complex, ...]
) -> tuple[Value, ...]:
    """All outputs, and last the error's number. Lanes beyond `count` hold no data, and might never leave a loop."""
    mask = memory.first_lanes(count, max(each.lanes for each in numbers))
    with variant.compiling() as compiler:
        return tuple(compiler.emit(variant.signature, floats, variant.bind([*numbers, *tangents]), mask))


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


class _ElementwiseOperator(VariantOperator):
    """Its results are those of the Variant's outputs that `outputs` numbers. By default it is the function itself.

    Values and derivatives share most of their work, so a call that is differentiated runs a `_WithDerivatives`.
    """

    def __init__(self, variant: Variant, outputs: Sequence[int] = (), tangents: tuple[complex, ...] = ()) -> None:
        """A derived Variant takes the constant `tangents` after the operands."""
        super().__init__(variant)
        self._numeric = [k for k, each in enumerate(variant.signature.arguments) if isinstance(each, NumericType)]
        if not self._numeric or len(self._numeric) + len(tangents) != len(variant.operand_types):
            raise TypeError(f"{variant.name} takes its numbers as arguments of their own, not in tuples, and needs one")
        if any(each.rank for each in variant.summary.outputs):
            raise TypeError(f"{variant.name} returns arrays; for such a function use numbagrad.differentiable")
        self.outputs, self.tangents = outputs or range(len(variant.output_dtypes)), tangents
        self.dtypes = [variant.output_dtypes[k] for k in self.outputs]
        self.inexact = [k for k, dtype in enumerate(self.dtypes) if dtype.is_inexact]  # results that have derivatives
        self.is_repeatable = variant.summary.is_vectorizable
        self.runs_on_host = not variant.summary.is_vectorizable
        self._make_error = functools.partial(_error, variant)
        self._derived: dict[tuple[int, ...], _WithDerivatives] = {}

    def with_derivatives(self, positions: tuple[int, ...]) -> _WithDerivatives:
        """By the operands at these positions."""
        if positions not in self._derived:
            self._derived[positions] = _WithDerivatives(self, positions, self._numeric)
        return self._derived[positions]

    def apply(self, operands: Sequence[Operand], precision: DType) -> Sequence[Array]:
        positions = tuple([k for k, x in enumerate(operands) if is_differentiated(x)])
        operator = self.with_derivatives(positions) if positions and self.inexact else self
        return modes.run(operator, tuple(operands), (precision,))[: len(self.outputs)]

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[DType]) -> Sequence[ArraySpec]:
        shape = broadcast(*(layout.shape for layout in operands))
        return [ArraySpec(shape, in_precision(dtype, *parameters), device) for dtype in self.dtypes]

    def result_strides(self, spec: ArraySpec, operands: Sequence[Layout]) -> Sequence[int] | None:
        return follow_operands(spec, operands)

    def lower(self, results: Sequence[Ref], operands: Sequence[Ref], parameters: tuple[DType]) -> Sequence[Task]:
        (precision,), summary = parameters, self.variant.summary
        floats = dtypes.float64 if summary.needs_double else precision.compute
        first, *others = (
            ref.load().to(in_precision(dtypes.as_dtype(wide_name(ref.dtype)), floats)) for ref in operands
        )
        statics = (("variant", self.variant), ("floats", floats), ("tangents", self.tangents))
        bundle = first.map(Primitive(_evaluate, statics, cost=summary.cost, is_bundle=True), *others, dtype=floats)

        def output(k: int, dtype: DType) -> Expr:
            return bundle.map(bind(_pick, number=k), dtype=in_precision(dtype, floats))

        values = list(map(output, self.outputs, self.dtypes))
        if summary.can_fail:
            failure = output(-1, dtypes.int32)
            check = failure.require(failure.map(_is_zero, dtype=dtypes.bool_), self._make_error, "{}")
            values = [value.map(_after, check) for value in values]
        return [Loop(results[0].shape, tuple([out.store(value) for out, value in zip(results, values, strict=True)]))]

    def run_on_host(self, operands: Sequence[Operand], parameters: tuple[DType]) -> Sequence[Array]:
        """For code that only Numba itself can compile."""
        inputs = np.broadcast_arrays(*map(to_numba, operands), *map(np.asarray, self.tangents))
        arguments = self.variant.bind([np.array(x, order="C").reshape(-1) for x in inputs], for_numba=True)
        shape, size = inputs[0].shape, inputs[0].size
        outputs = [np.empty(size, dtype.numpy) for dtype in self.variant.output_dtypes]
        loop = self.variant.entry_point(is_loop=True)
        _in_threads(lambda start, stop: loop(start, stop, *arguments, *outputs), size)
        return [
            from_numba(outputs[k].reshape(shape), in_precision(dtype, *parameters), operands)
            for k, dtype in zip(self.outputs, self.dtypes, strict=True)
        ]

    def save(self, operands: Sequence[Any], results: Sequence[Array], parameters: tuple[DType]) -> Any:
        return operands, parameters[0], ()

    def backward(self, gradients: Sequence[Array | None], saved: Any, wanted: Sequence[bool]) -> Gradients:
        inputs, precision, _ = saved
        derived = self.with_derivatives(tuple([k for k, is_wanted in enumerate(wanted) if is_wanted]))
        results = derived.apply([operand(each) for each in inputs], precision)
        return derived.chain_rule(gradients, results[len(gradients) :], wanted)


class _WithDerivatives(_ElementwiseOperator):
    """The results of another operator, and then in each direction the derivatives of those that are inexact."""

    def __init__(self, primal: _ElementwiseOperator, positions: tuple[int, ...], parameters: Sequence[int]) -> None:
        """`parameters` has the position of each operand among the function's arguments."""
        types, count = primal.variant.operand_types, len(primal.variant.output_dtypes)
        # Each is an operand and its tangent. A complex operand has two.
        self._directions = [
            (k, unit) for k in positions for unit in ((1 + 0j, 1j) if types[k].dtype == "complex128" else (1.0,))
        ]
        self._positions, self._primal_count, self._primal_inexact = positions, len(primal.outputs), primal.inexact
        starts = range(count, count * (len(self._directions) + 1), count)
        super().__init__(
            primal.variant.derived(tuple([(parameters[k],) for k, _ in self._directions])),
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

    def save(self, operands: Sequence[Any], results: Sequence[Array], parameters: tuple[DType]) -> Any:
        return operands, parameters[0], results[self._primal_count :]

    def backward(self, gradients: Sequence[Array | None], saved: Any, wanted: Sequence[bool]) -> Gradients:
        is_higher_order = any(g is not None for g in gradients[self._primal_count :])
        if is_higher_order or any(is_wanted and k not in self._positions for k, is_wanted in enumerate(wanted)):
            return super().backward(gradients, saved, wanted)
        return self.chain_rule(gradients, saved[2], wanted)


def _in_threads(run: Callable[[int, int], None], size: int) -> None:
    """Not on the kernels' pool, whose threads have no Python state in which Numba's code could raise."""
    threads = min(settings.get_num_threads(), size // _MIN_ELEMENTS_PER_THREAD)
    if threads < 2:
        run(0, size)
        return
    from concurrent.futures import ThreadPoolExecutor

    ends = np.linspace(0, size, 8 * threads + 1).astype(int).tolist()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run, ends, ends[1:]))


class ElementwiseFunction(UserFunction):
    """See `elementwise`."""

    _is_elementwise = True
    _operator_class = _ElementwiseOperator


def elementwise(function: Any = None, /, *, check: bool = False) -> Any:
    """Make an operator of a scalar function: a plain one, or one from `numba.njit` or `numba.vectorize`.

    It broadcasts, takes every dtype, runs on all threads and devices, and fuses under `jit`. Its
    derivative is that of the path executed. With `check`, each gradient is compared with finite differences.
    """
    wrap = functools.partial(ElementwiseFunction, check=check)
    return wrap if function is None else wrap(function)
