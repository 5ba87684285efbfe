"""Forward mode: each active number gets a tangent, and shadows hold the tangents of their memories' elements."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.user.compiler.derivatives.calls import CallRule
from numbagrad.user.compiler.derivatives.companions import WithCompanions
from numbagrad.user.compiler.derivatives.expansion import expanded
from numbagrad.user.compiler.derivatives.partials import conjugate, label_of, require_zero, scaled, terms_of
from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.ssa.aggregates import Aggregate, ArrayView, all_assembled, parts_with_floats, split
from numbagrad.user.compiler.ssa.aliasing import references
from numbagrad.user.compiler.ssa.ir import MEMORY, Operation, SsaValue, Subroutine, constant, is_inexact
from numbagrad.user.compiler.ssa.simplify import simplified


def with_tangents(
    lowering: Lowering, function: Subroutine, inputs: Sequence[int], outputs: Sequence[int]
) -> Subroutine:
    """It takes a tangent for each of the parameters `inputs` too, and yields one for each of the yields `outputs`."""
    function, activity = expanded(lowering, function, inputs, outputs, is_reverse=False)
    source, derived, forward = function.body, Subroutine(function.name), _Forward(lowering, activity)
    with lowering.builder.at(derived.body) as body:
        forward.values = {each: body.add_parameter(each.type) for each in source.parameters}
        forward.companions = {source.parameters[k]: body.add_parameter(source.parameters[k].type) for k in inputs}
        forward.add_shadows(source.parameters)
        forward.region(source)
        body.yields = forward.all(source.yields) + [forward.output_tangent(source.yields[k]) for k in outputs]
    return simplified(derived)


class _Forward(WithCompanions):
    def new_shadow(self, size: SsaValue) -> SsaValue:
        self.builder.emit("clear", [shadow := self.builder.allocate(size)])
        return shadow

    def item_companion(self, value: SsaValue) -> SsaValue:
        return self.companion(value)

    def bind_item(self, value: SsaValue, companion: SsaValue) -> None:
        self.companions[value] = companion

    def output_tangent(self, value: SsaValue) -> SsaValue:
        is_missing = value.type == MEMORY and value not in self.companions
        return self.new_shadow(self.builder.size(self[value])) if is_missing else self.companion(value)

    def on_apply(self, instruction: Operation) -> None:
        self.copy(instruction)
        builder, arguments, (y,) = self.builder, instruction.arguments, instruction.results
        if y not in self.activity:
            return
        wanted, changes = [k for k, each in enumerate(arguments) if each in self.activity], []
        for k, factor, is_conjugate in terms_of(self.lowering, instruction, self.all(arguments), self[y], wanted):
            tangent = self.companion(arguments[k])
            if factor is None:
                require_zero(builder, tangent, label_of(instruction.detail))
            else:
                changes.append(
                    scaled(builder, conjugate(builder, tangent) if is_conjugate else tangent, factor, y.type)
                )
        self.companions[y] = builder.cast(builder.add(*changes or [constant(0, y.type)]), y.type)

    on_cast = on_apply

    def on_select(self, instruction: Operation) -> None:
        self.copy(instruction)
        (condition, *choices), (y,) = instruction.arguments, instruction.results
        if y in self.activity:
            self.companions[y] = self.builder.select(self[condition], *map(self.companion, choices))

    def on_load(self, instruction: Operation) -> None:
        self.copy(instruction)
        (memory, offset), (y,) = instruction.arguments, instruction.results
        if y in self.activity:
            self.companions[y] = self.builder.load(self.companions[memory], self[offset], y.type)

    def on_store(self, instruction: Operation) -> None:
        self.copy(instruction)
        memory, offset, value = instruction.arguments
        if memory in self.activity and is_inexact(value.type):
            self.builder.store(self.companions[memory], self[offset], self.companion(value))

    def apply_rule(self, call: Operation, rule: CallRule) -> None:
        builder, callee = self.builder, call.detail
        arguments = all_assembled(builder, callee.kinds, self.all(call.arguments))
        (y,) = all_assembled(builder, [callee.result], self.all(call.results))
        tangents = [
            self._tangent(kind, own)
            for kind, own in zip(callee.kinds, split(callee.kinds, call.arguments), strict=True)
        ]
        if (tangent := rule.jvp(arguments, y, tangents)) is None:
            return
        sources = dict(zip(self.all(call.results), call.results, strict=True))
        for part, change in zip(
            parts_with_floats(y), parts_with_floats(self.lowering.converted(tangent, y.type)), strict=True
        ):
            if not isinstance(part, ArrayView):
                self.companions[sources[part]] = change
            elif (memory := sources[part.memory]) in self.activity:
                arrays.copy_into(builder, part.over(self.companions[memory]), change)

    def _tangent(self, kind: object, flat: Sequence[SsaValue]) -> Aggregate | None:
        if not any(each in self.activity for each in flat):
            return None
        given = [self.output_tangent(x) if references([x]) or is_inexact(x.type) else self[x] for x in flat]
        return all_assembled(self.builder, [kind], given)[0]
