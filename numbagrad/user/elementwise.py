"""`@elementwise`: a scalar function as an operator."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad import ops, settings
from numbagrad.autograd.tape import is_recording
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, Ref, Weak, operand
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Expr, Loop, Task
from numbagrad.kernels import memory
from numbagrad.kernels.primitive import Primitive, bind, primitive
from numbagrad.kernels.values import Value
from numbagrad.ops.declaring.axes import broadcast
from numbagrad.ops.declaring.elementwise import follow_operands
from numbagrad.ops.interchange import from_numpy
from numbagrad.user import callees, checking
from numbagrad.user.function import (
    Call,
    Compiled,
    Gradients,
    UserFunction,
    filled,
    is_differentiated,
    narrowed,
    value_of,
    wide,
)
from numbagrad.user.variant import Numbers, Variant

_WORTH_THREADS = 4096  # elements of a function that Numba's own code runs


def _evaluate(
    count: Value, *numbers: Value, variant: Variant, floats: DType, seeds: tuple[Any, ...]
) -> tuple[Value, ...]:
    """All outputs, and last the error's number. Lanes beyond `count` hold no data, and might never leave a loop."""
    mask = memory.first_lanes(count, max(each.lanes for each in numbers))
    with variant.analyst() as analyst:
        return tuple(analyst.emit(variant, floats, filled(variant.parameters, [*numbers, *seeds]), mask))


@primitive
def _pick(outputs: tuple[Value, ...], *, number: int) -> Value:
    return outputs[number]


def _is_zero(failure: Value) -> Value:
    return failure == 0


@primitive
def _after(value: Value, _: Value) -> Value:
    return value


def _error(variant: Variant, number: str) -> BaseException:
    with variant.analyst() as analyst:
        kind, arguments = analyst.trial(variant).errors[int(number) - 1]
    return kind(*arguments)


_EvaluationParameters = tuple[tuple[int, ...], DType, tuple[Any, ...]]


class _Evaluation(Operator[_EvaluationParameters]):
    """The `chosen` outputs, which have one dtype; if several, along a new first axis.

    The `seeds` are the constant tangents that a derivative takes after the operands.
    """

    def __init__(self, variant: Variant) -> None:
        super().__init__(variant.name, ("*numbers",), ("chosen", "precision", "seeds"))
        self._variant, self.runs_on_host = variant, not variant.summary.has_lanes
        self._raising = functools.partial(_error, variant)

    def infer(self, device: str, operands: Sequence[Layout], parameters: _EvaluationParameters) -> ArraySpec:
        chosen, precision, _ = parameters
        shape = broadcast(*(layout.shape for layout in operands))
        dtype = narrowed(self._variant.output_dtypes[chosen[0]], precision)
        return ArraySpec((len(chosen), *shape) if len(chosen) > 1 else shape, dtype, device)

    def result_strides(self, spec: ArraySpec, operands: Sequence[Layout]) -> Sequence[int] | None:
        return follow_operands(spec, operands)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _EvaluationParameters) -> Sequence[Task]:
        chosen, precision, seeds = parameters
        variant, summary = self._variant, self._variant.summary
        floats = dtypes.float64 if summary.needs_double else precision.compute
        first, *others = (ref.load().to(narrowed(dtypes.as_dtype(wide(ref.dtype)), floats)) for ref in operands)
        statics = (("variant", variant), ("floats", floats), ("seeds", seeds))
        outputs = first.map(Primitive(_evaluate, statics, cost=summary.cost, is_bundle=True), *others, dtype=floats)

        def output(k: int, dtype: DType) -> Expr:
            return outputs.map(bind(_pick, number=k), dtype=dtype)

        values = [output(k, narrowed(variant.output_dtypes[k], floats)) for k in chosen]
        if summary.can_fail:
            failure = output(-1, dtypes.int32)
            values[0] = values[0].map(
                _after, failure.require(failure.map(_is_zero, dtype=dtypes.bool_), self._raising, "{}")
            )
        if len(chosen) == 1:
            return [Loop(out.shape, (out.store(values[0]),))]
        shape, (step, *strides) = out.shape[1:], out.layout.strides
        rows = [out._replace(offset=out.offset + k * step) for k in range(len(chosen))]
        return [Loop(shape, tuple([row.store(value, tuple(strides)) for row, value in zip(rows, values, strict=True)]))]

    def run_on_host(self, operands: Sequence[Operand], parameters: _EvaluationParameters) -> Array:
        """For code that only Numba itself can compile."""
        chosen, _, seeds = parameters
        variant, spec = self._variant, self.infer("cpu", [x._layout for x in operands], parameters)
        inputs = [
            np.asarray(x.value if isinstance(x, Weak) else ops.on_host(x), wide(x._layout.dtype)) for x in operands
        ]
        inputs = [np.array(x, order="C").reshape(-1) for x in np.broadcast_arrays(*inputs, *map(np.asarray, seeds))]
        outputs = [np.empty(inputs[0].size, dtype.numpy) for dtype in variant.output_dtypes]
        given = [0, 0, *filled(variant.parameters, inputs), *outputs]
        signature = [Numbers(x.dtype.name, 1) if isinstance(x, np.ndarray) else x for x in given]
        entry = variant.entry("loop", signature)
        given = [None if callees.python_function(each) else each for each in given[2:]]
        _in_threads(lambda start, stop: entry(start, stop, *given), inputs[0].size)
        result = from_numpy(np.stack([outputs[k] for k in chosen]).reshape(spec.shape), "cpu")
        device = next((x.device for x in operands if isinstance(x, Array)), "cpu")
        return ops.astype(result, spec.dtype, copy=False, device=device)


def _in_threads(run: Any, size: int) -> None:
    threads = min(settings.get_num_threads(), size // _WORTH_THREADS)
    if threads < 2:
        run(0, size)
        return
    from concurrent.futures import ThreadPoolExecutor

    ends = np.linspace(0, size, 8 * threads + 1).astype(int).tolist()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run, ends, ends[1:]))


_evaluation = functools.cache(_Evaluation)


def _evaluated(variant: Variant, operands: Sequence[Operand], precision: DType, seeds: tuple[Any, ...]) -> list[Array]:
    if any(each.rank for each in variant.summary.outputs):
        raise TypeError(f"{variant.name} returns arrays; for such a function use numbagrad.differentiable")
    by_dtype: dict[DType, list[int]] = {}
    for k, dtype in enumerate(variant.output_dtypes):
        by_dtype.setdefault(narrowed(dtype, precision), []).append(k)
    outputs: dict[int, Array] = {}
    for chosen in by_dtype.values():
        result = modes.run(_evaluation(variant), tuple(operands), (tuple(chosen), precision, seeds))
        outputs |= zip(chosen, [result] if len(chosen) == 1 else ops.unstack(result), strict=True)
    return [outputs[k] for k in range(len(outputs))]


class _WithSlopes(Compiled):
    """Forward computes the slopes along with the values, as they share most of their work."""

    def __init__(self, variant: Variant, precision: DType, seeds: tuple[Any, ...], operands: Sequence[Operand]) -> None:
        places = [k for k, each in enumerate(variant.arguments) if isinstance(each, Numbers)]
        # A complex input moves in two directions.
        self._moves = [
            (k, unit)
            for k, x in enumerate(operands)
            if is_differentiated(x)
            for unit in ((1 + 0j, 1j) if x._layout.dtype.kind == "complex" else (1.0,))
        ]
        self._derived = variant.derived(tuple([(places[k],) for k, _ in self._moves]))
        self._precision, self._count = precision, len(variant.output_dtypes)
        self._seeds = (*seeds, *(unit for _, unit in self._moves))

    def _values_and_slopes(self) -> list[Array]:
        return _recorded(self._derived, [operand(each) for each in self._inputs], self._precision, self._seeds)

    def forward(self, *inputs: Any) -> list[Array]:
        self._inputs = inputs
        outputs = self._values_and_slopes()
        self._slopes = outputs[self._count :]
        return outputs[: self._count]

    def backward(self, *gradients: Array | None) -> Gradients:
        slopes = self._values_and_slopes()[self._count :] if is_recording() else self._slopes
        shares: dict[int, Array] = {}
        for move, (k, unit) in enumerate(self._moves):
            for gradient, slope in zip(gradients, slopes[move * self._count :], strict=False):
                if gradient is not None:
                    is_complex = slope._layout.dtype.kind == "complex"
                    share = ops.real(ops.conj(gradient) * slope) if is_complex else gradient * slope
                    share = share * unit if isinstance(unit, complex) else share
                    shares[k] = shares[k] + share if k in shares else share
        return [shares.get(k) for k, x in enumerate(self._inputs) if isinstance(x, Array)]


def _recorded(variant: Variant, operands: Sequence[Operand], precision: DType, seeds: tuple[Any, ...]) -> list[Array]:
    if any(map(is_differentiated, operands)):
        return _WithSlopes(variant, precision, seeds, operands)(*map(value_of, operands))
    return _evaluated(variant, operands, precision, seeds)


class Elementwise(UserFunction):
    """See `elementwise`."""

    def _describe(self, x: Operand) -> Numbers:
        return Numbers(wide(x._layout.dtype))

    def _run(self, variant: Variant, call: Call, operands: Sequence[Operand]) -> list[Array]:
        if not operands or sum(isinstance(each, Numbers) for each in variant.arguments) != len(operands):
            raise TypeError(f"{variant.name} takes its numbers as arguments of their own, not in tuples, and needs one")
        return _recorded(variant, operands, call.precision, ())

    def _by_equation(self, call: Call, inputs: Sequence[Any], root: Array, gradient: Array) -> Gradients:
        equation = _as_elementwise(self._residual)

        def residual(root: Array, *numbers: Any) -> Any:
            return equation(root, *call.arguments(numbers))

        wanted = [isinstance(x, Array) and x._layout.dtype.is_inexact for x in inputs]
        slope, *_ = checking.pulled_back(residual, (root, *inputs), [True] + [False] * len(inputs), ops.ones_like(root))
        return checking.pulled_back(residual, (root, *inputs), [False, *wanted], -gradient / slope)[1:]


_as_elementwise = functools.cache(Elementwise)


def elementwise(function: Any = None, /, *, check: bool = False) -> Any:
    """Make an operator of a scalar function: a plain one, or one from `numba.njit` or `numba.vectorize`.

    It broadcasts, takes every dtype, runs on all threads and devices, and fuses under `jit`. Its
    derivative is that of the path executed. With `check`, each gradient is compared with finite differences.
    """
    return functools.partial(Elementwise, check=check) if function is None else Elementwise(function, check)
