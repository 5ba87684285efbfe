"""Replaces each call that carries derivatives by code that can be differentiated, or refuses it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numba.core import errors, types

from numbagrad.user.compiler.derivatives.activity import Activity, inputs_of, outputs_of, passes_derivatives
from numbagrad.user.compiler.derivatives.calls import CallRule, is_mirrored, rule_for, selected
from numbagrad.user.compiler.derivatives.partials import label_of, no_derivative
from numbagrad.user.compiler.library import registry
from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.effects import VIEWS
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.ssa.aggregates import (
    LISTS,
    Aggregate,
    ArrayView,
    Compound,
    all_assembled,
    leaves,
    literal_type,
    may_hold_floats,
    split,
    tuple_of,
)
from numbagrad.user.compiler.ssa.aliasing import references
from numbagrad.user.compiler.ssa.ir import INDEX, MEMORY, ONE, Callee, Operation, SsaValue, Subroutine, is_inexact
from numbagrad.user.compiler.ssa.rewriter import Rewriter
from numbagrad.user.compiler.ssa.simplify import simplified

# Each element of their result is one of these arguments' elements, or zero.
_GATHERING: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(
        "concatenate stack hstack vstack row_stack dstack column_stack delete repeat tile roll take take_along_axis "
        "diag diagflat tril triu resize".split(),
        (0,),
    ),
    "append": (0, 1),
    "insert": (0, 2),
}
_DATA_KEYWORDS = frozenset("a A arr arrays m tup v values".split())
_MAX_ROUNDS = 30
_POSITIONS = types.Array(types.float64, 1, "C")


def expanded(
    lowering: Lowering, function: Subroutine, inputs: Sequence[int], outputs: Sequence[int], is_reverse: bool
) -> tuple[Subroutine, Activity]:
    """`inputs` and `outputs` number its parameters and its yields."""
    for _ in range(_MAX_ROUNDS):
        function = simplified(function)
        body = function.body
        activity = Activity(function, [body.parameters[k] for k in inputs], [body.yields[k] for k in outputs])
        expansion = _Expansion(lowering, activity, is_reverse)
        rewritten = expansion.function(function)
        if not expansion.is_changed:  # only now is the activity as narrow as it gets
            for refusal in expansion.refusals:
                raise refusal
            return function, activity
        function = rewritten
    raise lowering.refusal("the rules for this line lead back to themselves")


def carries_derivatives(call: Operation, activity: Activity) -> bool:
    """Otherwise its results are constants, though they may be given other values later."""
    results = references(call.results)
    is_held = any(each in activity and (call.detail.is_aliasing or each.type != MEMORY) for each in results)
    is_written = any(each in activity for each in outputs_of(call) if each not in call.results)
    is_computed = any(each in activity for each in inputs_of(call)) and any(x in activity for x in outputs_of(call))
    return is_held or is_written or (is_computed and passes_derivatives(call)) or _changes_container(call, activity)


def _changes_container(call: Operation, activity: Activity) -> bool:
    groups = split(call.detail.kinds, call.arguments)
    return any(x in activity and x.type != MEMORY for k in call.detail.written for x in references(groups[k]))


class _Expansion(Rewriter):
    def __init__(self, lowering: Lowering, activity: Activity, is_reverse: bool) -> None:
        super().__init__(lowering.builder)
        self._lowering, self._activity, self._is_reverse = lowering, activity, is_reverse
        self.is_changed = False
        self.refusals: list[TypeError] = []

    def _refuse(self, instruction: Operation, what: str) -> None:
        self.refusals.append(TypeError(no_derivative(what, instruction.location)))
        self.copy(instruction)

    def on_reinterpret(self, instruction: Operation) -> None:
        if self._activity.is_varied(instruction.arguments[0]):
            self._refuse(instruction, ".view()")
        else:
            self.copy(instruction)

    def on_call(self, call: Operation) -> None:
        callee, lowering = call.detail, self._lowering
        if not callee.name and any(map(self._activity.is_varied, call.arguments)):
            return self._refuse(call, label_of(callee.function))
        if not carries_derivatives(call, self._activity) or is_mirrored(callee):
            return self.copy(call)
        arguments = all_assembled(self.builder, callee.kinds, self.all(call.arguments))
        rule = rule_for(lowering, call, self._activity)
        if type(rule) is not CallRule and (rule.has_vjp or not self._is_reverse):
            return self.copy(call)
        if type(rule) is not CallRule:
            result = self._with_transposed_jvp(call, rule, arguments)
        elif (result := self._replacement(callee, arguments)) is None:
            is_simple = not (
                callee.written
                or callee.is_aliasing
                or any(x.type != MEMORY for x in references(call.arguments + call.results))
            )
            return self.copy(call) if is_simple else self._refuse(call, label_of(callee.function))
        self.is_changed = True
        self.values.update(zip(call.results, leaves(lowering.converted(result, callee.result)), strict=True))
        return None

    def _replacement(self, callee: Callee, arguments: list[Aggregate]) -> Aggregate | None:
        lowering = self._lowering
        known = replace(callee, kinds=tuple(map(literal_type, arguments)))  # which spares code for other options
        if (function := selected(registry.EQUIVALENTS, known)) is not None:
            return lowering.call_library(function, *arguments, keywords=callee.keywords)
        if callee.name in _GATHERING and not callee.written and isinstance(callee.result, types.Array | types.Number):
            return self._gathered(callee, arguments)
        is_lifted = [is_inexact(x.type) if callee.name in VIEWS else isinstance(x.type, LISTS) for x in arguments]
        if any(is_lifted) and not callee.written and isinstance(callee.result, types.Array | types.Number):
            given = [self._as_array(x) if is_it else x for x, is_it in zip(arguments, is_lifted, strict=True)]
            if callee.name not in ("array", "asarray") and not isinstance(callee.function, str):
                try:
                    return lowering.operation(callee.function, given, callee.keywords, callee.result)
                except errors.NumbaError:
                    return None
        return None

    def _as_array(self, x: Aggregate) -> Aggregate:
        if isinstance(x, ArrayView):
            return x
        kind = self._lowering.result_type(np.array, [x])
        return self._lowering.operation(np.array, [x], (), kind)

    def _gathered(self, callee: Callee, arguments: list[Aggregate]) -> Aggregate | None:
        """The same call on the elements' positions says where each element of the result comes from."""
        builder, lowering, dtype = self.builder, self._lowering, getattr(callee.result, "dtype", callee.result)
        names = [None] * (len(arguments) - len(callee.keywords)) + list(callee.keywords)
        data = [k for k, name in enumerate(names) if (name in _DATA_KEYWORDS if name else k in _GATHERING[callee.name])]
        if not is_inexact(dtype) or any(may_hold_floats(x.type) for k, x in enumerate(arguments) if k not in data):
            return None
        sources: list[tuple[ArrayView, SsaValue]] = []
        end = ONE  # position 0 is for the zeros that it fills in

        def positions(x: Aggregate) -> Aggregate:
            nonlocal end
            if isinstance(x, Compound) and all(isinstance(each, ArrayView) for each in x.parts):
                return tuple_of(list(map(positions, x.parts)))
            view = self._as_array(x)
            out, start = arrays.allocated(builder, _POSITIONS, view.shape), end
            with builder.counted(size := builder.mul(*view.shape)) as index:
                arrays.write(builder, arrays.flat_place(builder, out, index), builder.add(start, index))
            sources.append((view, start))
            end = builder.add(start, size)
            return out if view.shape or isinstance(x, ArrayView) else arrays.read(builder, out)

        given = [positions(x) if k in data else x for k, x in enumerate(arguments)]
        found = lowering.left_to_numba(callee.function, given, callee.keywords)
        elements = arrays.allocated(builder, types.Array(dtype, 1, "C"), [end])
        arrays.write(builder, arrays.flat_place(builder, elements, builder.add(0)), builder.add(0))
        for view, start in sources:
            offset = arrays.flat_place(builder, elements, start).offset
            kind = types.Array(dtype, len(view.shape), "C")
            arrays.copy_into(builder, all_assembled(builder, [kind], [elements.memory, offset, *view.shape])[0], view)

        def element(position: SsaValue) -> SsaValue:
            builder.bounds(index := builder.cast(position, INDEX), end)
            return arrays.element(builder, elements, [index])

        return (
            arrays.mapped(builder, callee.result, element, [found]) if isinstance(found, ArrayView) else element(found)
        )

    def _with_transposed_jvp(self, call: Operation, rule: CallRule, arguments: list[Aggregate]) -> Aggregate:
        """A JVP is linear, so with the arguments as its tangents, it has the derivative that the call has."""
        builder, callee = self.builder, call.detail
        groups = split(callee.kinds, call.arguments)
        tangents = [
            x if any(each in self._activity for each in own) else None for x, own in zip(arguments, groups, strict=True)
        ]
        constants = [self._each("detach", x) if t else x for x, t in zip(arguments, tangents, strict=True)]
        (y,) = all_assembled(builder, [callee.result], self.emitted(call, leaves(*constants)))
        return self._each("attach", y, self._lowering.converted(rule.jvp(constants, y, tangents), y.type))

    def _each(self, kind: str, x: Aggregate, *others: Aggregate) -> Any:
        if isinstance(x, Compound):
            parts = zip(x.parts, *(each.parts for each in others), strict=True)
            return Compound(x.type, tuple([self._each(kind, *each) for each in parts]))
        if isinstance(x, ArrayView) and is_inexact(x.dtype):
            found = arrays.mapped(self.builder, x.type, lambda *numbers: self._each(kind, *numbers), [x, *others])
            return self._lowering.converted(found, x.type)
        return self.builder.pure(kind, [x, *others], x.type) if is_inexact(x.type) else x
