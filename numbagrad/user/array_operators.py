"""The operators of a function of arrays: the function or a JVP of it, and the VJP of either.

A call that is differentiated has one more result, its ticket, by which later operators find its Run and so its tape.
As an array, that passes through `jit`, `scan` and the others like any residual, and the tape goes when it does.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from numbagrad.autograd.tape import is_differentiated
from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.modes import modes
from numbagrad.base.storage import attachments, making_room
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, operand
from numbagrad.core.operators import MultiOperator
from numbagrad.user.arguments import Objects
from numbagrad.user.function import Gradients, VariantOperator
from numbagrad.user.precision import from_numba, in_precision, to_numba
from numbagrad.user.runs import Run, Runner
from numbagrad.user.shapes import known_shapes
from numbagrad.user.variant import Variant

_runs: WeakValueDictionary[int, Run] = WeakValueDictionary()  # by their tickets
_next_ticket = itertools.count().__next__

# The results' precision; the operands to tape for; the objects, or None if the last operand is the ticket of a run to
# repeat; and under `jit` the results' shapes.
_Parameters = tuple[DType, tuple[int, ...], Objects | None, tuple[tuple[int | None, ...], ...]]
_NO_OBJECTS = Objects(())


def _run_of(ticket: Any) -> Run:
    return _runs[int(to_numba(ticket))]


class ArrayOperator(VariantOperator[_Parameters]):
    runs_on_host = True
    checks_operands_itself = True  # any will do, so an eager call is spared `infer`
    is_repeatable = False

    def __init__(self, variant: Variant, budget: int) -> None:
        super().__init__(variant, ("precision", "taped", "objects", "shapes"))
        self.runner = Runner(variant, budget)
        self._jvps: dict[tuple[int, ...], ArrayOperator] = {}

    def jvp(self, positions: tuple[int, ...]) -> ArrayOperator:
        """It also takes the tangents of these operands, and its outputs are followed by theirs."""
        if positions not in self._jvps:
            self._jvps[positions] = ArrayOperator(self.variant.derived((positions,)), self.runner.budget)
        return self._jvps[positions]

    def apply(self, operands: Sequence[Operand], precision: DType, objects: Sequence[Any]) -> Sequence[Array]:
        return self.run(operands, precision, Objects(objects) if objects else _NO_OBJECTS)[
            : len(self.variant.output_dtypes)
        ]

    def run(
        self, operands: Sequence[Operand], precision: DType, objects: Objects | None, wanted: Sequence[int] = ()
    ) -> Sequence[Array]:
        taped = (
            tuple([k for k, x in enumerate(operands) if k in wanted or is_differentiated(x)])
            if self.runner.inexact
            else ()
        )
        shapes = known_shapes(self.variant.summary.shapes, operands) if modes.tracer is not None else ()
        return modes.run(self, tuple(operands), (precision, taped, objects, shapes))

    def _dtypes(self, operands: Sequence[Layout], precision: DType) -> list[DType]:
        """What it updates keeps its dtype."""
        found, summary = [in_precision(each, precision) for each in self.variant.output_dtypes], self.variant.summary
        count = len(found) >> len(self.variant.signature.derivations)
        for number, k in enumerate(summary.updated, count - len(summary.updated)):
            found[number] = operands[k].dtype
        return found

    def infer(self, device: str, operands: Sequence[Layout], parameters: _Parameters) -> Sequence[ArraySpec]:
        precision, _, _, known = parameters
        known = known or tuple([(None,) * each.rank for each in self.variant.summary.outputs])
        shapes: list[Any] = [tuple([Deferred(int) if size is None else size for size in each]) for each in known]
        specs = [ArraySpec(*pair, device) for pair in zip(shapes, self._dtypes(operands, precision), strict=True)]
        return [*specs, ArraySpec((), dtypes.int64, device)]

    def run_on_host(self, operands: Sequence[Operand], parameters: _Parameters) -> Sequence[Array]:
        precision, taped, objects, _ = parameters
        run = (
            _run_of(operands[-1]).again(self.runner)
            if objects is None
            else Run(self.runner, objects.values, bool(taped) or self.runner.summary.draws)
        )
        outputs = run.outputs(list(map(to_numba, operands[: len(self.runner.dtypes)])), taped)
        triples = zip(
            outputs, self.variant.summary.outputs, self._dtypes([x._layout for x in operands], precision), strict=True
        )
        results = [from_numba(np.asarray(values, own.dtype), dtype, operands) for values, own, dtype in triples]
        _runs[number := _next_ticket()] = run
        ticket = from_numba(np.array(number), dtypes.int64, operands)
        attachments[ticket._storage] = [run]
        return [*results, ticket]

    def save(self, operands: Sequence[Any], results: Sequence[Array], parameters: _Parameters) -> Any:
        return operands[: len(self.runner.dtypes)], results[-1], parameters[0]

    def backward(self, gradients: Sequence[Array | None], saved: Any, wanted: Sequence[bool]) -> Gradients:
        inputs, ticket, precision = saved
        positions = tuple([k for k, is_wanted in enumerate(wanted) if is_wanted])
        used = {k: g for k, g in enumerate(gradients) if g is not None}
        found = iter(
            _VJP(*map(operand, inputs), ticket, *used.values(), parameters=(self, precision, positions, tuple(used)))
        )
        return [next(found) if is_wanted else None for is_wanted in wanted]


_VjpParameters = tuple[ArrayOperator, DType, tuple[int, ...], tuple[int, ...]]


class _VjpOperator(MultiOperator[_VjpParameters]):
    """The gradients of the `primal`'s inputs at `positions`.

    Its operands are all the inputs, the ticket, and the gradients of the outputs that were `used`.
    """

    runs_on_host = checks_operands_itself = True
    is_repeatable = False

    def infer(self, device: str, operands: Sequence[Layout], parameters: _VjpParameters) -> Sequence[ArraySpec]:
        return [ArraySpec(operands[k].shape, operands[k].dtype.compute, device) for k in parameters[2]]

    def run_on_host(self, operands: Sequence[Operand], parameters: _VjpParameters) -> Sequence[Array]:
        primal, _, positions, used = parameters
        count = len(primal.runner.dtypes)
        given = dict(zip(used, map(to_numba, operands[count + 1 :]), strict=True))
        if any(each.any() for each in given.values()):
            inputs = list(map(to_numba, operands[:count]))
            found = making_room(_run_of(operands[count]).gradients, inputs, positions, given)
        else:  # as `jvp` asks for
            found = {k: np.zeros(operands[k]._layout.shape) for k in positions}
        return [from_numba(found[k], operands[k]._layout.dtype.compute, operands) for k in positions]

    def save(self, operands: Sequence[Any], results: Sequence[Array], parameters: _VjpParameters) -> Any:
        return operands, parameters

    def backward(self, gradients: Sequence[Array | None], saved: Any, wanted: Sequence[bool]) -> Gradients:
        """As `<v, J^T g> = <J v, g>`, the gradient of `g` is the JVP of `v`, and the inputs' is that JVP's VJP."""
        operands, (primal, precision, positions, used) = saved
        count, outputs = len(primal.runner.dtypes), len(primal.variant.output_dtypes)
        tangents = {k: v for k, v in zip(positions, gradients, strict=True) if v is not None}
        jvp, arguments = primal.jvp(tuple(tangents)), [*operands[:count], *tangents.values()]
        taped = [k for k in range(count) if wanted[k]]
        results = jvp.run([*map(operand, arguments), operands[count]], precision, None, taped)
        by_inputs: Gradients = [None] * count
        if taped:
            by_result = {outputs + k: g for k, g in zip(used, operands[count + 1 :], strict=True)}
            by_results = [by_result.get(k) for k in range(len(results))]
            by_inputs = jvp.backward(by_results, (arguments, results[-1], precision), wanted[:count])
        return [*by_inputs, None, *(results[outputs + k] for k in used)]


_VJP = _VjpOperator("differentiable_vjp", ("*arrays",), ("primal", "precision", "positions", "used"))
