"""Runs equations on a batch of examples. What is the same for all of them is computed once."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.base.deferred import NeedsValue
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, Ref
from numbagrad.core.operators import Parameters
from numbagrad.graph.equations import Equation, Graph
from numbagrad.graph.replaying import as_it_stands, replay
from numbagrad.ir.tasks import Buffer
from numbagrad.ops.counts import LONGEST
from numbagrad.ops.slicing import sliced
from numbagrad.transforms.control.batched import on_batch, repeated
from numbagrad.transforms.control.operators import BranchOperator, LoopOperator, run_branch, run_loop
from numbagrad.transforms.control.subgraphs import Subgraph, dense, row_of, traced

Flags = list[bool]  # for each operand or result, whether it differs between the examples


def varying_buffers(equations: Sequence[Equation], given: Iterable[Buffer]) -> set[Buffer]:
    """Those that differ between the examples if the `given` do. A write makes a buffer vary from its start."""
    varying, count = set(given), -1
    has_writes = any(equation.operator.written for equation in equations)
    while count < len(varying) and (has_writes or count < 0):
        count = len(varying)
        for equation in equations:
            operands, results = _variation(equation, varying)
            varying.update(ref.buffer for ref, varies in zip(equation.made, results, strict=True) if varies)
            varying.update(equation.operands[k].buffer for k in equation.operator.written if operands[k])  # type: ignore[union-attr]
    return varying


def _flags(values: Iterable[Any], varying: Collection[Buffer]) -> Flags:
    return [isinstance(each, Ref) and each.buffer in varying for each in values]


def _variation(equation: Equation, varying: Collection[Buffer]) -> tuple[Flags, Flags]:
    """Of its operands, as it needs them, and of its results."""
    operator, operands = equation.operator, _flags(equation.operands, varying)
    if operator is LONGEST:
        return operands, [False]
    varies = any(operands) or operator.has_effects
    if varies and isinstance(operator, LoopOperator):
        return _loop_variation(operator, operands, is_while=equation.parameters[0] is None)
    if varies and isinstance(operator, BranchOperator) and not operands[0]:
        outputs = []
        for body, own in zip(operator.bodies, operator.operands, strict=True):
            operands[own.start : own.stop], found = body_variation(body, operands[own.start : own.stop])
            outputs.append(found)
        return operands, list(map(bool.__or__, *outputs))
    return _with_written(equation.operator.written, operands) if varies else operands, [varies] * len(equation.made)


def _with_written(written: Collection[int], operands: Flags) -> Flags:
    return [varies or k in written for k, varies in enumerate(operands)]


def body_variation(body: Subgraph, inputs: Sequence[bool]) -> tuple[Flags, Flags]:
    varying = varying_buffers(
        body.equations, [ref.buffer for ref, varies in zip(body.inputs, inputs, strict=True) if varies]
    )
    return _flags(body.inputs, varying), _flags(body.outputs, varying)


def _loop_variation(loop: LoopOperator, operands: Flags, is_while: bool) -> tuple[Flags, Flags]:
    count = loop.carries
    while True:
        inputs, outputs = body_variation(loop.body, operands)
        inputs[:count] = map(bool.__or__, inputs[:count], outputs)
        if is_while and inputs[0]:  # each example then stops at a step of its own
            inputs = _with_written([*range(count), *loop.written], inputs)
        if inputs == operands:
            return inputs, [*inputs[:count], *outputs[count:]]
        operands = inputs


def run_batched(body: Subgraph, operands: Sequence[Any], mapped: Sequence[bool], size: int) -> tuple[list[Any], Flags]:
    """The outputs, and which of them have an axis of examples."""
    varying = varying_buffers(
        body.equations, [ref.buffer for ref, each in zip(body.inputs, mapped, strict=True) if each]
    )
    needed, flags = _flags(body.inputs, varying), _flags(body.outputs, varying)
    if any(needed[k] and not mapped[k] for k in body.written):
        raise NeedsValue("it writes what differs between the examples to an array that they share")
    if any(each.new_sizes and any(_flags(each.made, varying)) for each in body.equations):  # sizes differ too
        outputs = _one_by_one(body, operands, mapped, size)
        return [x if varies or x is None else sliced(x, (0,)) for x, varies in zip(outputs, flags, strict=True)], flags
    values = dict(zip(body.inputs, _as_flagged(operands, mapped, needed, size), strict=True))
    replay_batched(body.equations, values, body.outputs, varying, size)
    return [ref and values[ref] for ref in body.outputs], flags


def replay_batched(
    equations: Sequence[Equation], values: dict[Ref, Any], kept: Collection[Any], varying: Collection[Buffer], size: int
) -> None:
    written = Graph(list(equations)).written

    def apply(equation: Equation, operands: tuple[Any, ...], parameters: Parameters) -> Any:
        operator, mapped = equation.operator, _flags(equation.operands, varying)
        wanted = _flags(equation.made, varying)
        if operator is LONGEST and mapped[0]:
            return LONGEST(
                ops.max(ops.concat([operands[0], ops.zeros(1, operands[0].dtype, device=operands[0].device)]))
            )
        if not (any(wanted) or any(mapped[k] for k in operator.written)):
            return as_it_stands(equation, operands, parameters)
        if isinstance(operator, LoopOperator | BranchOperator):
            needed, flags = _variation(equation, varying)
            rule: Any = _batched_loop if isinstance(operator, LoopOperator) else _batched_branch
            given = _as_flagged(operands, mapped, needed, size)
            out = _as_flagged(rule(operator, given, parameters, needed, flags, size), flags, wanted, size)
        else:
            out = on_batch(operator, operands, parameters, mapped, size)
            out = out if operator.has_several_results else [out]
            if not any(mapped) and not operator.has_effects:  # only some of its results are written to later
                out = [x if varies else sliced(x, (0,)) for x, varies in zip(out, wanted, strict=True)]
        if not (operator.writes or equation.is_view):
            pairs = zip(equation.made, out, wanted, strict=True)
            out = [_laid_out(x, ref) if varies and ref.buffer in written else x for ref, x, varies in pairs]
        return out if operator.has_several_results else out[0]

    replay(equations, values, kept, apply)


def _laid_out(x: Array, example: Ref) -> Array:
    """With each example as it was traced, so that the views that it is written through are still views."""
    strides, layout = example.layout.strides, x._layout
    if not layout.spec.is_known or (layout.is_writable and layout.strides[1:] == strides):
        return x
    order = [0, *sorted(range(1, x.ndim), key=lambda axis: -strides[axis - 1])]
    return ops.transpose(ops.copy(ops.transpose(x, order)), sorted(range(x.ndim), key=order.__getitem__))


def _as_flagged(values: Sequence[Any], flags: Sequence[bool], wanted: Sequence[bool], size: int) -> list[Any]:
    triples = zip(values, flags, wanted, strict=True)
    return [repeated(x, size) if varies and not has_axis and x is not None else x for x, has_axis, varies in triples]


def _one_by_one(function: Any, operands: Sequence[Operand], mapped: Sequence[bool], size: int) -> list[Any]:
    """In a loop over the examples."""
    stacks: list[Any] = [x for x, is_mapped in zip(operands, mapped, strict=True) if is_mapped]
    present: list[bool] = []

    def step(*rows: Array) -> list[Array]:
        own = iter(rows)
        outputs = function(*[next(own) if is_mapped else x for x, is_mapped in zip(operands, mapped, strict=True)])
        present.extend(x is not None for x in outputs)
        return [x for x in outputs if x is not None]

    found = iter(run_loop(traced(step, [row_of(x._layout) for x in stacks]), [], stacks, size))
    return [next(found) if is_present else None for is_present in present]


def _selected(condition: Array, then: Array | None, otherwise: Array | None) -> Array | None:
    if then is None or otherwise is None:
        return otherwise if then is None else then
    condition = ops.asarray(condition, device=then.device)
    return ops.where(ops.expand_dims(condition, tuple(range(1, then.ndim))), then, otherwise)


def _batched_loop(
    loop: LoopOperator, operands: Sequence[Any], parameters: Parameters, mapped: Flags, flags: Flags, size: int
) -> Sequence[Array]:
    (length, reverse), count = parameters, loop.carries
    is_masked = length is None and mapped[0]
    if is_masked and not loop.is_harmless:
        return _one_by_one(lambda *example: loop(*example, parameters=(None, False)), operands, mapped, size)
    carries = [*[ops.any(operands[0]) for _ in range(is_masked)], *operands[:count]]
    stacks = [ops.swapaxes(operands[k], 0, 1) if mapped[k] else operands[k] for k in range(count, loop.shared)]

    def step(*given: Array) -> list[Any]:
        own = given[is_masked:]
        outputs = _as_flagged(*run_batched(loop.body, [*own, *operands[loop.shared :]], mapped, size), flags, size)
        if not is_masked:
            return outputs
        outputs = [_selected(own[0], new, old) for new, old in zip(outputs, own, strict=True)]
        return [ops.any(outputs[0]), *outputs]

    layouts = [*(dense(x._layout.spec) for x in carries), *(row_of(x._layout) for x in stacks)]
    results = run_loop(traced(step, layouts), carries, stacks, length, reverse)[is_masked:]
    return [ops.swapaxes(x, 0, 1) if k >= count and flags[k] else x for k, x in enumerate(results)]


def _batched_branch(
    branch: BranchOperator, operands: Sequence[Any], _: Parameters, mapped: Flags, flags: Flags, size: int
) -> Sequence[Array | None]:
    """Where the examples differ in their branch, both run on all, unless that could do harm."""

    def outputs(number: int) -> list[Any]:
        own = slice(branch.operands[number].start, branch.operands[number].stop)
        return _as_flagged(*run_batched(branch.bodies[number], operands[own], mapped[own], size), flags, size)

    if not mapped[0]:
        return run_branch(operands[0], traced(lambda: outputs(0), []), traced(lambda: outputs(1), []))
    if not branch.is_harmless:
        return _one_by_one(branch, operands, mapped, size)
    return [_selected(operands[0], *pair) for pair in zip(outputs(0), outputs(1), strict=True)]
