"""An operator on a batch of examples, with no rule of its own: its tasks get one more axis."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from numbagrad import ops
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import execute, infer, lower
from numbagrad.core.operands import Operand, Ref
from numbagrad.core.operators import BaseOperator, MultiOperator, Operator, Parameters, View
from numbagrad.ir.batching import batched
from numbagrad.ir.tasks import Access, Buffer, Task
from numbagrad.ops.products import MATMUL
from numbagrad.ops.slicing import WHOLE, sliced
from numbagrad.transforms.control.subgraphs import allocated, copy_into, row_of, stack_of

# The number of examples, which operands have them along their first axis, and the operator's own parameters.
_Parameters = tuple[int, tuple[bool, ...], Parameters]
_INHERITED = "runs_on_host spans_devices is_repeatable has_effects may_not_end writes accumulates may_view vjps".split()


class _Batched(BaseOperator[_Parameters]):
    """Its results are contiguous, but for views."""

    def _adopt(self, inner: Any) -> None:
        self.inner, self.checks_operands_itself = inner, True
        vars(self).update({name: getattr(inner, name) for name in _INHERITED if hasattr(inner, name)})

    def _specs(self, operands: Sequence[Layout], parameters: _Parameters) -> list[ArraySpec]:
        size, mapped, own = parameters
        return [stack_of(spec, size) for spec in infer(self.inner, _examples(operands, mapped), own)]

    def _tasks(self, results: Sequence[Ref], operands: Sequence[Ref], parameters: _Parameters) -> Sequence[Task]:
        (size, mapped, own), places = parameters, dict[Buffer, Access]()

        def example(ref: Ref, is_mapped: bool) -> Ref:
            places[buffer := Buffer(0)] = Access(ref.buffer, ref.offset, ref.layout.strides[:1] if is_mapped else ())
            return Ref(row_of(ref.layout) if is_mapped else ref.layout, buffer)

        tasks = lower(self.inner, [example(ref, True) for ref in results], list(map(example, operands, mapped)), own)
        return batched(tasks, size, places) if size else []

    def _one_by_one(self, operands: Sequence[Any], parameters: _Parameters) -> list[Array]:
        size, mapped, own = parameters
        results = list(map(allocated, self._specs([x._layout for x in operands], parameters)))
        for k in range(size):
            example = [sliced(x, (k,)) if is_mapped else x for x, is_mapped in zip(operands, mapped, strict=True)]
            out = execute(self.inner, tuple(example), own)
            for stack, x in zip(results, out if self.has_several_results else (out,), strict=True):
                copy_into(sliced(stack, (k,)), x)
        return results


def _examples(layouts: Sequence[Layout], mapped: Sequence[bool]) -> list[Layout]:
    return [row_of(layout) if is_mapped else layout for layout, is_mapped in zip(layouts, mapped, strict=True)]


class _BatchedOperator(_Batched, Operator[_Parameters]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: _Parameters) -> ArraySpec:
        return self._specs(operands, parameters)[0]

    def view(self, spec: ArraySpec, operands: Sequence[Layout], parameters: _Parameters) -> View | None:
        _, mapped, own = parameters
        example = ArraySpec(spec.shape[1:], spec.dtype, spec.device)
        view = self.inner.view(example, _examples(operands, mapped), own) if mapped and mapped[0] else None
        return view and view._replace(strides=(operands[0].strides[0], *view.strides))

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _Parameters) -> Sequence[Task]:
        return self._tasks([out], operands, parameters)

    def run_on_host(self, operands: Sequence[Operand], parameters: _Parameters) -> Array:
        return self._one_by_one(operands, parameters)[0]


class _BatchedMultiOperator(_Batched, MultiOperator[_Parameters]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: _Parameters) -> Sequence[ArraySpec]:
        return self._specs(operands, parameters)

    def lower(self, results: Sequence[Ref], operands: Sequence[Ref], parameters: _Parameters) -> Sequence[Task]:
        return self._tasks(results, operands, parameters)

    def run_on_host(self, operands: Sequence[Operand], parameters: _Parameters) -> Sequence[Array]:
        return self._one_by_one(operands, parameters)


def repeated(x: Array, size: int) -> Array:
    """A read-only view with `x` for each example."""
    return ops.broadcast_to(x, (size, *x.shape))


def on_batch(
    operator: BaseOperator[Any], operands: Sequence[Any], parameters: Parameters, mapped: Sequence[bool], size: int
) -> Any:
    """The operator's results for each example, along a first axis, which the `mapped` operands have too."""
    ranks = {len(x._layout.shape) - is_mapped for x, is_mapped in zip(operands, mapped, strict=True)}
    if operator.takes_stacks and len(ranks) == 1:
        stacks = [x if is_mapped else repeated(x, size) for x, is_mapped in zip(operands, mapped, strict=True)]
        pairs = zip(operator.parameters, parameters, strict=True)
        moved = [tuple([axis + (axis >= 0) for axis in each]) if name == "axes" else each for name, each in pairs]
        return modes.run(operator, tuple(stacks), tuple(moved))
    if operator is MATMUL and ranks == {2} and tuple(mapped) == (False, True) and operands[1].shape[-1] == 1:
        matrix, columns = operands  # which make one matrix
        return ops.expand_dims(MATMUL(sliced(columns, (WHOLE, WHOLE, 0)), ops.matrix_transpose(matrix)), -1)
    if operator.batched is None:
        kind: Any = _BatchedMultiOperator if operator.has_several_results else _BatchedOperator
        operator.batched = kind("batched", operator.inputs, ("size", "mapped", "own"), label=operator.label)
        cast("_Batched", operator.batched)._adopt(operator)
    return modes.run(operator.batched, tuple(operands), (size, tuple(mapped), parameters))
