"""The reverse sweep: the transpose of a linearized function, instruction by instruction from the last."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from numbagrad.user.compiler.derivatives import checkpoints, sharing
from numbagrad.user.compiler.derivatives.frames import Frame, pop
from numbagrad.user.compiler.derivatives.linearization import Linearized
from numbagrad.user.compiler.derivatives.partials import conjugate, label_of, require_zero, scaled
from numbagrad.user.compiler.derivatives.saving import Plan
from numbagrad.user.compiler.derivatives.taping import Taping
from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.ssa.aggregates import View, all_assembled, parts_with_floats, split
from numbagrad.user.compiler.ssa.aliasing import references
from numbagrad.user.compiler.ssa.ir import (
    INDEX,
    MEMORY,
    TRUE,
    Function,
    Instruction,
    Region,
    Value,
    constant,
    is_inexact,
)
from numbagrad.user.compiler.ssa.rewriter import Rewriter
from numbagrad.user.compiler.ssa.simplify import is_counted, remove_dead_code

CELL_BYTES = 16


def sweeps(lowering: Lowering, linearized: Linearized, level: int) -> tuple[Function, Function]:
    """The reverse sweep takes a gradient for each output, and yields those of the inputs that are numbers."""
    plan = Plan(linearized, (), checkpointed := checkpoints.chosen(linearized, level))
    Reverse(lowering, linearized, plan).root()
    if restored := plan.worth_restoring():
        plan = Plan(linearized, restored, checkpointed)
    while True:
        extent, backward = plan.extent, Reverse(lowering, linearized, plan).root()
        if extent == plan.extent:
            forward = Taping(lowering.builder, linearized, plan).function(linearized.function)
            return remove_dead_code(forward), remove_dead_code(backward)


@dataclass
class _Scope:
    """A region of the forward sweep, while its reverse is written."""

    target: Region
    known: dict[Value, Value]
    now: Instruction | None = None
    sums: dict[Value, Value] = field(default_factory=dict)  # the adjoints of its values, from its own instructions
    variables: dict[Value, Value] = field(default_factory=dict)  # and from those of inner regions


class Reverse:
    def __init__(self, lowering: Lowering, linearized: Linearized, plan: Plan) -> None:
        self._lowering, self.builder, self.linearized, self.plan = lowering, lowering.builder, linearized, plan
        self._scopes: dict[Region, _Scope] = {}
        self._functions: dict[Function, Function] = {}
        self.chunk: sharing.Chunk | None = None  # within one, what it has in place of shared adjoints

    def root(self) -> Function:
        linearized, builder, function = self.linearized, self.builder, Function(self.linearized.function.name)
        with builder.at(function.body) as body:
            gradients = [body.add_parameter(each.type) for each in linearized.seeds]
            builder.emit("begin_reverse", [])
            with self.scope(linearized.function.body):
                for output, gradient in zip(linearized.outputs, gradients, strict=True):
                    if output is not None and output.type == MEMORY:
                        builder.emit("copy", [self.need(output), gradient])
                    elif output is not None:
                        self.add(output, gradient)
                self.reverse(linearized.function.body)
                body.yields = [self.total(each) for each in linearized.inputs if each.type != MEMORY]
        return function

    # Values of the forward sweep

    @contextmanager
    def scope(self, source: Region, index: Value | None = None, columns: Frame | None = None) -> Iterator[None]:
        saved = list(self.plan.saved[source])
        known = dict(zip(saved, columns.read(index) if columns and index else pop(self.builder, saved), strict=True))
        self._scopes[source] = _Scope(self.builder.region, known | ({source.parameters[0]: index} if index else {}))
        yield
        del self._scopes[source]

    def need(self, value: Value) -> Value:
        if value.is_constant:
            return value
        if self.chunk is not None and value in self.chunk.shadows:
            return self.chunk.shadows[value]
        scope = self._scopes[value.region]
        if value not in scope.known:
            is_recomputed = self.plan.recomputes(
                value, lambda x: x in self._scopes[x.region].known, lambda region: self._scopes[region].now
            )
            with self.builder.at(scope.target):
                scope.known[value] = self._recomputed(value) if is_recomputed else Value(value.type, scope.target)
        return scope.known[value]

    def _recomputed(self, value: Value) -> Value:
        made, given = value.instruction, list(map(self.need, value.instruction.arguments))
        if made.kind == "load":
            return self.builder.emit("load", given, [value.type], self._class_of(made.arguments[0]))[0]
        return Rewriter(self.builder).emitted(made, given)[0]

    def _class_of(self, memory: Value) -> Value:
        return self.linearized.aliasing.class_of(memory)

    # Adjoints

    def add(self, value: Value, change: Value) -> None:
        if value not in self.linearized.active:
            return
        builder, scope = self.builder, self._scopes[value.region]
        if scope.target is builder.region:
            scope.sums[value] = builder.add(scope.sums[value], change) if value in scope.sums else change
            return
        is_shared = self.chunk is not None and scope.target.depth < self.chunk.region.depth
        region, variables = (
            (self.chunk.region, self.chunk.variables) if self.chunk and is_shared else (scope.target, scope.variables)
        )
        if value not in variables:
            with builder.at(region):
                (variables[value],) = builder.emit("variable", [], [value.type])
        builder.emit("add", [variables[value], change])

    def adjoint(self, value: Value) -> Value | None:
        """Once all that uses it has been reversed. None is zero."""
        scope = self._scopes[value.region]
        parts = [scope.sums[value]] if value in scope.sums else []
        parts += self.builder.emit("get", [scope.variables[value]], [value.type]) if value in scope.variables else []
        return self.builder.add(*parts) if parts else None

    def total(self, value: Value) -> Value:
        return self.adjoint(value) or constant(0, value.type)

    def _active(self, values: Sequence[Value]) -> list[int]:
        return [k for k, each in enumerate(values) if each in self.linearized.active]

    # Instructions

    def reverse(self, region: Region) -> None:
        for instruction in reversed(region.instructions):
            if self.has_reverse(instruction):
                self._scopes[region].now, self.builder.location = instruction, instruction.location
                getattr(self, f"_on_{instruction.kind}", self._on_apply)(instruction)

    def has_reverse(self, instruction: Instruction) -> bool:
        linearized = self.linearized
        return bool(
            instruction.kind == "shadow"
            or any(instruction in table for table in (linearized.shadows, linearized.rules, self.plan.overwritten))
            or self._active(instruction.results)
            or any(
                self._active(each.parameters) or any(map(self.has_reverse, each.instructions))
                for each in instruction.regions
            )
            or self.plan.uses_tape(instruction)
        )

    def _on_apply(self, instruction: Instruction) -> None:
        builder, (y,) = self.builder, instruction.results
        if (g := self.adjoint(y)) is None:
            return
        for k, factor, is_conjugate in self.linearized.terms[y]:
            if factor is None:
                require_zero(builder, g, label_of(instruction.detail))
            elif (x := instruction.arguments[k]) in self.linearized.active:
                pair = (
                    (conjugate(builder, g), self.need(factor))
                    if is_conjugate
                    else (g, conjugate(builder, self.need(factor)))
                )
                self.add(x, scaled(builder, *pair, x.type))

    def _on_select(self, instruction: Instruction) -> None:
        (condition, a, b), (y,) = instruction.arguments, instruction.results
        if (g := self.adjoint(y)) is not None:
            self.add(a, self.builder.select(self.need(condition), g, constant(0, y.type)))
            self.add(b, self.builder.select(self.need(condition), constant(0, y.type), g))

    def _on_load(self, instruction: Instruction) -> None:
        shadow = self.linearized.shadows[instruction]
        if (g := self.adjoint(instruction.results[0])) is not None:
            place = [self.need(shadow), self.need(instruction.arguments[1])]
            self.builder.emit("accumulate", [*place, g], detail=self._class_of(shadow))

    def _on_store(self, instruction: Instruction) -> None:
        builder, (memory, offset, value) = self.builder, instruction.arguments
        if (shadow := self.linearized.shadows.get(instruction)) is not None:
            place = [self.need(shadow), self.need(offset)]
            self.add(value, builder.emit("load", place, [value.type], self._class_of(shadow))[0])
            builder.emit("store", [*place, constant(0, value.type)], detail=self._class_of(shadow))
        if (old := self.plan.overwritten.get(instruction)) is not None:
            builder.emit("store", list(map(self.need, (memory, offset, old))), detail=self._class_of(memory))

    def _on_shadow(self, instruction: Instruction) -> None:
        self.builder.emit("clear", [self.need(instruction.results[0])])

    def _on_allocate(self, instruction: Instruction) -> None:
        self.builder.emit("release", [self.need(instruction.arguments[0])], [MEMORY])

    def _on_box(self, instruction: Instruction) -> None:
        builder, (x,) = self.builder, instruction.arguments
        (cell,), (cells,) = builder.emit("last_cell", [], [INDEX]), builder.emit("cells", [], [MEMORY])
        self.add(x, builder.load(cells, builder.mul(cell, CELL_BYTES), x.type))

    def _on_unbox(self, instruction: Instruction) -> None:
        if (g := self.adjoint(instruction.results[0])) is not None:
            offset = self.builder.mul(self.need(instruction.arguments[1]), CELL_BYTES)
            self.builder.emit("accumulate", [*self.builder.emit("cells", [], [MEMORY]), offset, g])

    def _on_call(self, call: Instruction) -> None:
        for _ in filter(self.plan.is_kept, call.results):
            self.builder.emit("drop", [])

    def _on_hold(self, instruction: Instruction) -> None:
        builder, (rule, call, values, adjoints) = self.builder, self.linearized.rules[instruction]
        flat = call.arguments + call.results
        kinds, count = [*call.detail.kinds, call.detail.result], len(call.arguments)
        for each in references(values) if rule.reads_values else ():
            self.plan.keep(each)
        *arguments, y = all_assembled(builder, kinds, [self.need(x) if rule.reads_values else x for x in values])

        def adjoint(k: int) -> Value:
            x, own = flat[k], adjoints[k]
            if is_inexact(x.type):
                return self.total(x) if k >= count else x
            if x.type == MEMORY and own is None and k >= count:
                builder.emit("clear", [zeros := builder.allocate(builder.size(self.need(x)))])
                return zeros
            return self.need(own or x)

        *targets, g = all_assembled(builder, kinds, list(map(adjoint, range(len(flat)))))
        wanted = [x if any(own) else None for x, own in zip(targets, split(kinds, adjoints), strict=False)]
        shadows = [self.need(each) for each in adjoints if each and each.type == MEMORY]
        for target, gradient in zip(wanted, rule.vjp(arguments, y, g, wanted), strict=True):
            for part, change in zip(parts_with_floats(target), gradient, strict=True) if target and gradient else ():
                if not isinstance(part, View):
                    self.add(part, change)
                elif part.memory in shadows:
                    arrays.map_into(builder, part, builder.add, [part, change])

    def _on_if(self, instruction: Instruction) -> None:
        gradients = {k: self.adjoint(instruction.results[k]) for k in self._active(instruction.results)}

        def branch(source: Region) -> Callable[[], None]:
            def write() -> None:
                with self.scope(source):
                    for k, g in gradients.items():
                        self.add(source.yields[k], g) if g else None
                    self.reverse(source)

            return write

        self.builder.branch(self.need(instruction.arguments[0]), *map(branch, instruction.regions))

    def _on_loop(self, loop: Instruction) -> None:
        builder, (body,) = self.builder, loop.regions
        positions = self._active(body.parameters)
        gradients = [self.total(loop.results[k]) for k in positions]
        if loop in self.plan.checkpointed:
            gradients = checkpoints.backward(self, loop, gradients)
        else:
            trips = self.need(loop.arguments[0] if is_counted(loop) else loop.results[0])
            is_needed = TRUE
            if body.loops > 1 and not self.plan.uses_tape(loop) and all(map(self._only_reads, body.walk())):
                is_needed = builder.any(*[builder.select(builder.equal(g, 0), builder.any(), TRUE) for g in gradients])
            given = gradients
            gradients = builder.branch(is_needed, lambda: self.iterations(loop, constant(0), trips, given), given.copy)
        for k, g in zip(positions, gradients, strict=True):
            self.add(loop.arguments[k], g)

    def _only_reads(self, instruction: Instruction) -> bool:
        """A loop of such instructions has nothing to do in reverse while its results' adjoints are zero."""
        return instruction.kind not in ("store", "call", "shadow", "unbox")

    def iterations(self, loop: Instruction, first: Value, trips: Value, gradients: Sequence[Value]) -> list[Value]:
        """Reverses so many. The gradients are those of the active carried values, after them and before."""
        builder, (body,) = self.builder, loop.regions
        positions = self._active(body.parameters)
        columns = Frame(builder, "release", list(self.plan.saved[body]), trips) if self.plan.has_columns(loop) else None
        last = builder.sub(builder.add(first, trips), 1)

        def iteration(done: Value, carried: list[Value]) -> list[Value]:
            with self.scope(body, builder.sub(last, done), columns):
                for k, g in zip(positions, carried, strict=True):
                    self.add(body.yields[k], g)
                self.reverse(body)
                return [TRUE, *(self.total(body.parameters[k]) for k in positions)]

        return builder.loop(trips, gradients, iteration)[1:]

    def _on_chunks(self, instruction: Instruction) -> None:
        sharing.backward(self, instruction)

    def _on_invoke(self, instruction: Instruction) -> None:
        source = instruction.detail.body
        outputs = [k for k, each in enumerate(source.yields) if is_inexact(each.type)]
        inputs = self._active(source.parameters)
        if (function := self._functions.get(instruction.detail)) is None:
            function = self._functions[instruction.detail] = Function(instruction.detail.name)
            outer, self.chunk = (self._scopes, self.chunk), None
            self._scopes = {}
            with self.builder.at(function.body) as body, self.scope(source):
                for k in outputs:
                    self.add(source.yields[k], body.add_parameter(source.yields[k].type))
                self.reverse(source)
                body.yields = [self.total(source.parameters[k]) for k in inputs]
            self._scopes, self.chunk = outer
        given, kinds = (
            [self.total(instruction.results[k]) for k in outputs],
            [source.parameters[k].type for k in inputs],
        )
        for k, g in zip(inputs, self.builder.emit("invoke", given, kinds, function), strict=True):
            self.add(instruction.arguments[k], g)

    def replaying(self, values: dict[Value, Value]) -> Any:
        """What writes the forward sweep again, where these stand for its values."""
        taping = Taping(self.builder, self.linearized, self.plan)
        taping.values = values
        return taping
