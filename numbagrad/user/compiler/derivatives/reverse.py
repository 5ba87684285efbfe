"""The reverse sweep: the transpose of a linearized function, instruction by instruction from the last."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from numbagrad.user.compiler.derivatives import checkpoints, sharing
from numbagrad.user.compiler.derivatives.frames import TapeFrame
from numbagrad.user.compiler.derivatives.linearization import Linearized
from numbagrad.user.compiler.derivatives.partials import conjugate, label_of, require_zero, scaled
from numbagrad.user.compiler.derivatives.saving import Plan
from numbagrad.user.compiler.derivatives.scopes import ReverseScopes
from numbagrad.user.compiler.derivatives.taping import Taping
from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.ssa.aggregates import ArrayView, all_assembled, parts_with_floats, split
from numbagrad.user.compiler.ssa.aliasing import references
from numbagrad.user.compiler.ssa.ir import (
    INDEX,
    MEMORY,
    TRUE,
    Operation,
    Region,
    SsaValue,
    Subroutine,
    constant,
    is_inexact,
)
from numbagrad.user.compiler.ssa.simplify import is_counted, remove_dead_code

CELL_BYTES = 16


def sweeps(lowering: Lowering, linearized: Linearized, level: int) -> tuple[Subroutine, Subroutine]:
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


class Reverse(ReverseScopes):
    def __init__(self, lowering: Lowering, linearized: Linearized, plan: Plan) -> None:
        super().__init__(lowering.builder, linearized, plan)
        self._functions: dict[Subroutine, Subroutine] = {}

    def root(self) -> Subroutine:
        linearized, builder, function = self.linearized, self.builder, Subroutine(self.linearized.function.name)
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

    def reverse(self, region: Region) -> None:
        for instruction in reversed(region.instructions):
            if self.has_reverse(instruction):
                self._scopes[region].now, self.builder.location = instruction, instruction.location
                getattr(self, f"_on_{instruction.kind}", self._on_apply)(instruction)

    def has_reverse(self, instruction: Operation) -> bool:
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

    def _on_apply(self, instruction: Operation) -> None:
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

    def _on_select(self, instruction: Operation) -> None:
        (condition, a, b), (y,) = instruction.arguments, instruction.results
        if (g := self.adjoint(y)) is not None:
            self.add(a, self.builder.select(self.need(condition), g, constant(0, y.type)))
            self.add(b, self.builder.select(self.need(condition), constant(0, y.type), g))

    def _on_load(self, instruction: Operation) -> None:
        shadow = self.linearized.shadows[instruction]
        if (g := self.adjoint(instruction.results[0])) is not None:
            place = [self.need(shadow), self.need(instruction.arguments[1])]
            self.builder.emit("accumulate", [*place, g], detail=self._class_of(shadow))

    def _on_store(self, instruction: Operation) -> None:
        builder, (memory, offset, value) = self.builder, instruction.arguments
        if (shadow := self.linearized.shadows.get(instruction)) is not None:
            place = [self.need(shadow), self.need(offset)]
            self.add(value, builder.emit("load", place, [value.type], self._class_of(shadow))[0])
            builder.emit("store", [*place, constant(0, value.type)], detail=self._class_of(shadow))
        if (old := self.plan.overwritten.get(instruction)) is not None:
            builder.emit("store", list(map(self.need, (memory, offset, old))), detail=self._class_of(memory))

    def _on_shadow(self, instruction: Operation) -> None:
        self.builder.emit("clear", [self.need(instruction.results[0])])

    def _on_allocate(self, instruction: Operation) -> None:
        self.builder.emit("release", [self.need(instruction.arguments[0])], [MEMORY])

    def _on_box(self, instruction: Operation) -> None:
        builder, (x,) = self.builder, instruction.arguments
        (cell,), (cells,) = builder.emit("last_cell", [], [INDEX]), builder.emit("cells", [], [MEMORY])
        self.add(x, builder.load(cells, builder.mul(cell, CELL_BYTES), x.type))

    def _on_unbox(self, instruction: Operation) -> None:
        if (g := self.adjoint(instruction.results[0])) is not None:
            offset = self.builder.mul(self.need(instruction.arguments[1]), CELL_BYTES)
            self.builder.emit("accumulate", [*self.builder.emit("cells", [], [MEMORY]), offset, g])

    def _on_call(self, call: Operation) -> None:
        for _ in filter(self.plan.is_kept, call.results):
            self.builder.emit("drop", [])

    def _on_hold(self, instruction: Operation) -> None:
        builder, (rule, call, values, adjoints) = self.builder, self.linearized.rules[instruction]
        flat = call.arguments + call.results
        kinds, count = [*call.detail.kinds, call.detail.result], len(call.arguments)
        for each in references(values) if rule.reads_values else ():
            self.plan.keep(each)
        *arguments, y = all_assembled(builder, kinds, [self.need(x) if rule.reads_values else x for x in values])

        def adjoint(k: int) -> SsaValue:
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
                if not isinstance(part, ArrayView):
                    self.add(part, change)
                elif part.memory in shadows:
                    arrays.map_into(builder, part, builder.add, [part, change])

    def _on_if(self, instruction: Operation) -> None:
        gradients = {k: self.adjoint(instruction.results[k]) for k in self._active(instruction.results)}

        def branch(source: Region) -> Callable[[], None]:
            def write() -> None:
                with self.scope(source):
                    for k, g in gradients.items():
                        self.add(source.yields[k], g) if g else None
                    self.reverse(source)

            return write

        self.builder.branch(self.need(instruction.arguments[0]), *map(branch, instruction.regions))

    def _on_loop(self, loop: Operation) -> None:
        builder, (body,) = self.builder, loop.regions
        positions = self._active(body.parameters)
        gradients = [self.total(loop.results[k]) for k in positions]
        if loop in self.plan.checkpointed:
            gradients = checkpoints.backward(self, Taping(builder, self.linearized, self.plan), loop, gradients)
        else:
            trips = self.need(loop.arguments[0] if is_counted(loop) else loop.results[0])
            is_needed = TRUE
            if body.loops > 1 and not self.plan.uses_tape(loop) and all(map(self._only_reads, body.walk())):
                is_needed = builder.any(*[builder.select(builder.equal(g, 0), builder.any(), TRUE) for g in gradients])
            given = gradients
            gradients = builder.branch(is_needed, lambda: self.iterations(loop, constant(0), trips, given), given.copy)
        for k, g in zip(positions, gradients, strict=True):
            self.add(loop.arguments[k], g)

    def _only_reads(self, instruction: Operation) -> bool:
        """A loop of such instructions has nothing to do in reverse while its results' adjoints are zero."""
        return instruction.kind not in ("store", "call", "shadow", "unbox")

    def iterations(
        self, loop: Operation, first: SsaValue, trips: SsaValue, gradients: Sequence[SsaValue]
    ) -> list[SsaValue]:
        builder, (body,) = self.builder, loop.regions
        positions = self._active(body.parameters)
        columns = (
            TapeFrame(builder, "release", list(self.plan.saved[body]), trips) if self.plan.has_columns(loop) else None
        )
        last = builder.sub(builder.add(first, trips), 1)

        def iteration(done: SsaValue, carried: list[SsaValue]) -> list[SsaValue]:
            with self.scope(body, builder.sub(last, done), columns):
                for k, g in zip(positions, carried, strict=True):
                    self.add(body.yields[k], g)
                self.reverse(body)
                return [TRUE, *(self.total(body.parameters[k]) for k in positions)]

        return builder.loop(trips, gradients, iteration)[1:]

    def _on_chunks(self, instruction: Operation) -> None:
        sharing.backward(self, instruction)

    def _on_invoke(self, instruction: Operation) -> None:
        source = instruction.detail.body
        outputs = [k for k, each in enumerate(source.yields) if is_inexact(each.type)]
        inputs = self._active(source.parameters)
        if (function := self._functions.get(instruction.detail)) is None:
            function = self._functions[instruction.detail] = Subroutine(instruction.detail.name)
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
