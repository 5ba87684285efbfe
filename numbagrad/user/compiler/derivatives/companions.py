"""What both modes share. Each active memory gets a shadow of the same layout, and each container one of its shape.

Shadows alias as the memories do, since they go wherever those go. So no derivative rests on an analysis of aliasing.
"""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.user.compiler.derivatives.activity import Activity
from numbagrad.user.compiler.derivatives.calls import CallRule, is_mirrored, rule_for
from numbagrad.user.compiler.derivatives.expansion import carries_derivatives
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.ssa.aliasing import references
from numbagrad.user.compiler.ssa.ir import MEMORY, Operation, SsaValue, constant, is_inexact
from numbagrad.user.compiler.ssa.rewriter import Rewriter


class WithCompanions(Rewriter):
    def __init__(self, lowering: Lowering, activity: Activity) -> None:
        super().__init__(lowering.builder)
        self.lowering, self.activity = lowering, activity
        self.companions: dict[SsaValue, SsaValue] = {}

    def has_companion(self, value: SsaValue) -> bool:
        return value in self.activity

    def new_shadow(self, size: SsaValue) -> SsaValue:
        """Of zeros."""
        raise NotImplementedError

    def item_companion(self, value: SsaValue) -> SsaValue:
        """What stands for a float in a container's companion."""
        raise NotImplementedError

    def bind_item(self, value: SsaValue, companion: SsaValue) -> None:
        raise NotImplementedError

    def apply_rule(self, call: Operation, rule: CallRule) -> None:
        """The call is copied, and its results have their shadows."""
        raise NotImplementedError

    def companion(self, value: SsaValue) -> SsaValue:
        return self.companions.get(value) or constant(None, value.type)

    def widened(self, values: Sequence[SsaValue], receivers: Sequence[SsaValue]) -> list[SsaValue]:
        return [*values, *(x for x, receiver in zip(values, receivers, strict=True) if self.has_companion(receiver))]

    def passed(self, values: Sequence[SsaValue], receivers: Sequence[SsaValue]) -> list[SsaValue]:
        return self.all(values) + list(map(self.companion, self.widened(values, receivers)[len(values) :]))

    def bind(self, receivers: Sequence[SsaValue], passed: Sequence[SsaValue], like: Sequence[SsaValue] = ()) -> None:
        self.values.update(zip(receivers, passed, strict=False))
        self.companions.update(
            zip(self.widened(receivers, like or receivers)[len(receivers) :], passed[len(receivers) :], strict=True)
        )

    def add_shadows(self, values: Sequence[SsaValue]) -> None:
        """For memories that have none yet."""
        for each in references(values):
            if each in self.activity and each not in self.companions:
                if each.type != MEMORY:
                    raise TypeError(
                        f"cannot differentiate: a variable holds both what is differentiated and a part of a "
                        f"{each.type} that was passed in; copy that part first"
                    )
                self.companions[each] = self.new_shadow(self.builder.size(self[each]))

    def on_allocate(self, instruction: Operation) -> None:
        self.copy(instruction)
        self.add_shadows(instruction.results)

    on_table = on_allocate

    def on_call(self, call: Operation) -> None:
        self.copy(call)
        is_active = carries_derivatives(call, self.activity)
        if not (is_active and is_mirrored(call.detail)):
            self.add_shadows(call.results)
            if is_active:
                self.apply_rule(call, rule_for(self.lowering, call, self.activity))
            return
        given = [
            self.item_companion(x) if is_inexact(x.type) else self.companions.get(x) or self[x] for x in call.arguments
        ]
        for result, companion in zip(call.results, self.emitted(call, given), strict=True):
            if is_inexact(result.type) and result in self.activity:
                self.bind_item(result, companion)
            elif result in self.activity:
                self.companions[result] = companion
