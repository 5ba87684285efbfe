"""The operators of loops and branches. They have no VJPs: the tape sees a whole `scan` or `cond` as one call.

Each lowers to one task. If its body has host steps, or a GPU has to tell a condition, Python runs the compiled body.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from numbagrad.base.layout import ArraySpec, Layout, is_gpu
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, Ref
from numbagrad.core.operators import MultiOperator, P
from numbagrad.core.targets import target_of
from numbagrad.graph.passes.named_tasks import NamedTask
from numbagrad.graph.passes.packing import pack_ahead
from numbagrad.ir.recurrences import as_recurrence
from numbagrad.ir.tasks import Access, Bind, Branch, Buffer, ControlFlow, Loop, Repeat, Step, Task
from numbagrad.ops.slicing import sliced
from numbagrad.transforms.control.subgraphs import (
    LoweredBody,
    Subgraph,
    allocated,
    check_sizes,
    copy_into,
    dense,
    row_of,
    stack_of,
)

_MANY_STEPS = 3
_KEPT = 256  # operators, with their compiled code


class ControlOperator(MultiOperator[P]):
    spans_devices = True

    def __init__(
        self, name: str, parameters: Sequence[str], bodies: Sequence[Subgraph], written: list[int], has_condition: bool
    ) -> None:
        super().__init__(name, ("*operands",), parameters)
        for body in bodies:
            check_sizes(body.graph)
        self.bodies, self._written = bodies, written
        self.runs_on_host = self.times_itself = any(
            body.needs_host or (has_condition and body.is_on_gpu) for body in bodies
        )
        self.has_effects = any(body.has_effects for body in bodies)
        self.is_repeatable = all(body.is_repeatable for body in bodies)

    @property
    def written(self) -> Sequence[int]:
        return self._written

    @property
    def is_harmless(self) -> bool:
        return all(body.is_harmless for body in self.bodies)

    def _task(self, steps: list[Step], results: Sequence[Ref], operands: Sequence[Ref]) -> list[Task]:
        writes = [ref.access() for ref in (*results, *(operands[position] for position in self._written))]
        return [ControlFlow(steps, tuple([ref.access() for ref in operands]), tuple(writes))]


def _copying(place: Ref, x: Ref) -> Step:
    return "copy", Loop(place.shape, (place.store(x.load()),))


def _in_turn(body: LoweredBody, last: Sequence[Ref], length: int | None, strides: Mapping[Buffer, int]) -> list[Step]:
    """The carries start in the places of the `last` ones. `strides` has how far each row moves at a step."""
    before, between, after = list[Step](), list[Step](), list[Step]()
    for result, (now,), following in zip(last, body.inputs, body.outputs, strict=False):
        if following in strides:  # the next step reads it from the stack
            between.append(Bind(now, Access(following)))
        elif following is not None:  # the two change places
            before.append(Bind(following, Ref.temporary(result.layout).access(())))
            spare = Buffer(0)
            between += [Bind(spare, Access(now)), Bind(now, Access(following)), Bind(following, Access(spare))]
        after += [] if following is None else [_copying(result, Ref(result.layout, now))]
    between += [Bind(buffer, Access(buffer, stride)) for buffer, stride in strides.items()]
    return [*before, Repeat(Access(body.inputs[0][0]) if length is None else length, [*body.steps, *between]), *after]


def _in_one_task(body: LoweredBody, carries: int, length: int | None, strides: Mapping[Buffer, int]) -> list[Step]:
    """The same, if the body is simple enough. A GPU's threads would not take its steps in order."""
    if not length or len(body.steps) != 1:
        return []
    ((name, task),) = body.steps
    moved = {new: body.inputs[k][0] for k, new in enumerate(body.outputs[:carries]) if new is not None}
    recurrence = as_recurrence(task, length, strides, moved)
    return [] if recurrence is None else [(name, recurrence)]


_LoopParameters = tuple[int | None, bool]


class LoopOperator(ControlOperator[_LoopParameters]):
    """Takes the first carries, then arrays of which the body gets a row at each step, then what it gets whole.

    Gives the last carries, and the body's other outputs stacked. With no length, it runs while the first carry is true.
    """

    def __init__(self, body: Subgraph, carries: int, stacks: int, has_condition: bool) -> None:
        written = [k for k in body.written if k >= carries]
        super().__init__("loop", ("length", "reverse"), [body], written, has_condition)
        self.body, self.carries, self.shared = body, carries, carries + stacks

    def infer(self, device: str, operands: Sequence[Layout], parameters: _LoopParameters) -> Sequence[ArraySpec]:
        specs, length = [ref.layout.spec for ref in self.body.outputs], parameters[0]
        return [*specs[: self.carries], *(stack_of(spec, length) for spec in specs[self.carries :])]  # type: ignore[arg-type]

    def lower(self, results: Sequence[Ref], operands: Sequence[Ref], parameters: _LoopParameters) -> Sequence[Task]:
        (length, reverse), carries, layouts = parameters, self.carries, [ref.layout for ref in operands]
        own = [*(dense(each.spec) for each in layouts[:carries]), *map(row_of, layouts[carries : self.shared])]
        body = self.body.lowered([*own, *layouts[self.shared :]], carries)
        before: list[Step] = [_copying(*pair) for pair in zip(results[:carries], operands, strict=False)]
        before += [Bind(body.inputs[k][0], results[k].access(())) for k in range(carries)]
        before += [bind for k in range(self.shared, len(operands)) for bind in body.binds(k, operands[k])]
        rows, strides = [(body.inputs[k][0], operands[k]) for k in range(carries, self.shared)], dict[Buffer, int]()
        for buffer, stack in (*rows, *zip(body.outputs[carries:], results[carries:], strict=True)):
            assert buffer is not None
            assert length is not None
            stride = stack.layout.strides[0]
            before.append(Bind(buffer, Access(stack.buffer, stack.offset + reverse * (length - 1) * stride)))
            strides[buffer] = -stride if reverse else stride
        body = self._with_packing_ahead(body, length, before)
        steps = [] if self.body.is_on_gpu else _in_one_task(body, carries, length, strides)
        steps = steps or _in_turn(body, results[:carries], length, strides)
        return self._task([*before, *steps], results, operands)

    def _with_packing_ahead(self, body: LoweredBody, length: int | None, before: list[Step]) -> LoweredBody:
        """The products' operands that are the same at each step are packed just once, by tasks added to `before`."""
        if self.body.is_on_gpu or self.written or (length is not None and length < _MANY_STEPS):
            return body
        tasks = [NamedTask((name,), task) for name, task in body.steps]
        steady = [buffer for buffers in body.inputs[self.shared :] for buffer in buffers]
        packings, tasks = pack_ahead(tasks, steady, target_of("cpu"))
        for packing in packings:  # a Bind keeps the panels for as long as the loop runs
            before.append(Bind(packing.panels, Access(Buffer(packing.panels.nbytes))))
            before += [(each.names[0], each.task) for each in packing.tasks]
        return body._replace(steps=[(each.names[0], each.task) for each in tasks])

    def run_on_host(self, operands: Sequence[Any], parameters: _LoopParameters) -> Sequence[Array]:
        (length, reverse), count = parameters, self.carries
        results = list(map(allocated, self.infer("", (), parameters)))
        carries = list(map(copy_into, results[:count], operands))
        for step in itertools.count() if length is None else range(length)[:: -1 if reverse else 1]:
            if length is None and not carries[0]:
                break
            rows = [sliced(x, (step,)) for x in operands[count : self.shared]]
            outputs = self.body.compiled([*carries, *rows, *operands[self.shared :]])
            carries = outputs[:count]
            for stack, x in zip(results[count:], outputs[count:], strict=True):
                copy_into(sliced(stack, (step,)), x)
        return [*(copy_into(allocated(x._layout.spec), x) for x in carries), *results[count:]]


class BranchOperator(ControlOperator[tuple[()]]):
    """Takes a bool, the operands of the body for true, and those of the body for false."""

    def __init__(self, then: Subgraph, otherwise: Subgraph) -> None:
        self.operands = range(1, end := 1 + len(then.inputs)), range(end, end + len(otherwise.inputs))
        written = [own[k] for body, own in zip((then, otherwise), self.operands, strict=True) for k in body.written]
        super().__init__("cond", (), [then, otherwise], written, has_condition=True)
        self.specs = [(a or b).layout.spec for a, b in zip(then.outputs, otherwise.outputs, strict=True)]

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> Sequence[ArraySpec]:
        return self.specs

    def lower(self, results: Sequence[Ref], operands: Sequence[Ref], parameters: tuple[()]) -> Sequence[Task]:
        def steps(subgraph: Subgraph, positions: range) -> list[Step]:
            body = subgraph.lowered([operands[k].layout for k in positions])
            binds = [bind for number, k in enumerate(positions) for bind in body.binds(number, operands[k])]
            binds += [Bind(buffer, ref.access(())) for buffer, ref in zip(body.outputs, results, strict=True) if buffer]
            return [*binds, *body.steps]

        return self._task([Branch(operands[0].access(), *map(steps, self.bodies, self.operands))], results, operands)

    def run_on_host(self, operands: Sequence[Any], parameters: tuple[()]) -> Sequence[Array]:
        taken = 0 if operands[0] else 1
        outputs = self.bodies[taken].compiled([operands[k] for k in self.operands[taken]])
        return [y if x is None else copy_into(y, x) for x, y in zip(outputs, map(allocated, self.specs), strict=True)]


_loop_operator: Any = functools.lru_cache(_KEPT)(LoopOperator)
_branch_operator: Any = functools.lru_cache(_KEPT)(BranchOperator)
Closure = tuple[Subgraph, Sequence[Operand]]  # with the operands that follow its leading ones


def run_loop(
    closure: Closure, carries: Sequence[Array], stacks: Sequence[Array], length: Any, reverse: bool = False
) -> Sequence[Array]:
    body, shared = closure
    if not (body.outputs or body.written or body.has_effects):
        return []
    operator = _loop_operator(body, len(carries), len(stacks), length is None)
    return operator(*carries, *stacks, *shared, parameters=(length, reverse))


def run_branch(condition: Array, then: Closure, otherwise: Closure) -> Sequence[Array]:
    operator = _branch_operator(then[0], otherwise[0])
    if not (operator.specs or operator.written or operator.has_effects):
        return []
    if is_gpu(condition.device) and not operator.runs_on_host:  # the branches are on the CPU
        condition = condition.to_device("cpu")
    return operator(condition, *then[1], *otherwise[1])
