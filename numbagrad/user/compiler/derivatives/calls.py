"""How derivatives pass through a call that is left to Numba. What is not named here has none."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numba.core import types

from numbagrad.user.compiler.derivatives.activity import Activity
from numbagrad.user.compiler.derivatives.partials import label_of, require_zero
from numbagrad.user.compiler.library import registry
from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.effects import VIEWS
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.ssa.aggregates import (
    LISTS,
    NONE,
    Aggregate,
    ArrayView,
    Compound,
    is_phantom,
    leaf_types,
    may_hold_floats,
    parts_with_floats,
    split,
    zeros,
)
from numbagrad.user.compiler.ssa.aliasing import references
from numbagrad.user.compiler.ssa.ir import MEMORY, Callee, Operation, SsaValue, is_inexact

_ON_ITEMS = frozenset(
    "getitem setitem delitem append insert pop popitem get setdefault reverse clear copy mul imul keys values items "
    "iter next".split()
)
_ON_LISTS = frozenset("add iadd extend setitem cast list()".split())
_EMPTY = frozenset("List() List.empty_list Dict() Dict.empty dict() list()".split())
_DICTS = (
    types.DictType
    | types.DictIteratorType
    | types.DictItemsIterableType
    | types.DictValuesIterableType
    | types.DictKeysIterableType
)


def is_mirrored(callee: Callee) -> bool:
    """Whether it only makes views, or moves a container's items unchanged, so that it can do so to companions too."""
    name, kinds = callee.name, callee.kinds
    if name in VIEWS:
        return all(
            not is_inexact(leaf) and (leaf == MEMORY or not may_hold_floats(leaf))
            for each in kinds
            for leaf in leaf_types(each)
        )
    if any(isinstance(each, types.DictType) and may_hold_floats(each.key_type) for each in (*kinds, callee.result)):
        return False
    if callee.function == "list" or (
        name in _EMPTY and all(is_phantom(each) or not may_hold_floats(each) for each in kinds)
    ):
        return not (name in _EMPTY and any(isinstance(each, types.IterableType) for each in kinds))
    lists = [each for each in (*kinds, callee.result) if isinstance(each, LISTS)]
    is_sliced = any(isinstance(each, types.SliceType) for each in kinds)
    if name in _ON_LISTS and (name != "setitem" or is_sliced):
        return all(isinstance(each, LISTS | types.SliceType) for each in kinds) and len({x.dtype for x in lists}) == 1
    holders = [each for each in kinds[: 1 + (name == "mul")] if isinstance(each, LISTS | _DICTS)]
    return name in _ON_ITEMS and bool(holders) and not (name in ("iter", "next") and lists[:1] == holders)


def selected(table: dict[str, list[registry.Selector]], callee: Callee) -> Any:
    count = len(callee.kinds) - len(callee.keywords)
    given, named = callee.kinds[:count], dict(zip(callee.keywords, callee.kinds[count:], strict=True))
    for selector in table.get(callee.name, ()):
        try:
            (signature := inspect.signature(selector)).bind(*given, **named)
        except TypeError:
            continue
        is_in_order = callee.keywords == tuple(signature.parameters)[count : len(callee.kinds)]
        if table is not registry.EQUIVALENTS and not is_in_order:  # their functions take all by position
            continue
        if (found := selector(*given, **named)) is not None:
            return found
    return None


class CallRule:
    """The derivative of a call that writes nothing, and returns new memory. This one is for a call that has none."""

    has_vjp = True  # or else reverse mode transposes the JVP
    reads_values = False  # of the arguments and the result, in its VJP

    def __init__(self, lowering: Lowering, callee: Callee) -> None:
        self.lowering, self.callee = lowering, callee

    def jvp(self, arguments: Sequence[Aggregate], y: Aggregate, tangents: Sequence[Aggregate | None]) -> Aggregate:
        """The result's tangent. None stands for zero, both ways."""
        for each in filter(None, tangents):
            self._require_zero(each)
        return None

    def vjp(self, arguments: Sequence[Aggregate], y: Aggregate, g: Aggregate, wanted: Sequence[Any]) -> Sequence[Any]:
        """Each argument's gradient. `wanted` has None or an argument's adjoint, to which it may add instead."""
        self._require_zero(g)
        return [None] * len(arguments)

    def _require_zero(self, change: Aggregate) -> None:
        builder, label = self.lowering.builder, label_of(self.callee.function)
        for part in parts_with_floats(change):
            with arrays.each_index(builder, getattr(part, "shape", ())) as indices:
                require_zero(
                    builder, arrays.element(builder, part, indices) if isinstance(part, ArrayView) else part, label
                )

    def or_zero(self, tangent: Aggregate | None, x: Aggregate) -> Aggregate:
        return zero_like(self.lowering, x) if tangent is None else tangent


class _LibraryRule(CallRule):
    reads_values = True

    def __init__(self, lowering: Lowering, callee: Callee) -> None:
        super().__init__(lowering, callee)
        self._jvp, self._vjps = selected(registry.JVPS, callee), selected(registry.VJPS, callee)
        self.has_vjp = self._vjps is not None

    def jvp(self, arguments: Sequence[Aggregate], y: Aggregate, tangents: Sequence[Aggregate | None]) -> Aggregate:
        return self.lowering.call_library(self._jvp, *arguments, y, *map(self.or_zero, tangents, arguments))

    def vjp(self, arguments: Sequence[Aggregate], y: Aggregate, g: Aggregate, wanted: Sequence[Any]) -> Sequence[Any]:
        if callable(self._vjps):
            self.lowering.invoke_library(self._vjps, *[each or NONE for each in wanted], g, y, *arguments)
        for function, adjoint in () if callable(self._vjps) else zip(self._vjps, wanted, strict=True):
            if adjoint is not None:
                self.lowering.invoke_library(function, adjoint, g, y, *arguments)
        return [None] * len(arguments)


class _ProductRule(_LibraryRule):
    """It skips the term of a constant factor."""

    def jvp(self, arguments: Sequence[Aggregate], y: Aggregate, tangents: Sequence[Aggregate | None]) -> Aggregate:
        lowering, (a, b), (da, db) = self.lowering, arguments, tangents
        first, *others = (
            lowering.left_to_numba(self.callee.function, pair) for pair in ((da, b), (a, db)) if all(pair)
        )
        return lowering.call_library(_sum, first, *others) if others else first


def _sum(a: Any, b: Any) -> Any:
    return a + b


def rule_for(lowering: Lowering, call: Operation, activity: Activity) -> CallRule:
    callee = call.detail
    if callee.rule is not None:
        return lowering.custom_rule(lowering, callee)
    if isinstance(callee.result, types.BaseTuple):
        parts = enumerate(split(callee.result.types, call.results))
        name = f"{callee.name}{[k for k, part in parts if activity.used.intersection(references(part))]}"
        callee = replace(callee, name=name) if name in registry.JVPS else callee
    if callee.name in ("dot", "matmul") and selected(registry.VJPS, callee):
        return _ProductRule(lowering, callee)
    has_jvp = not selected(registry.EQUIVALENTS, callee) and selected(registry.JVPS, callee)
    return (_LibraryRule if has_jvp else CallRule)(lowering, callee)


def zero_like(lowering: Lowering, x: Aggregate) -> Aggregate:
    builder = lowering.builder
    if isinstance(x, Compound):
        return Compound(x.type, tuple([lowering.converted(zero_like(lowering, each), each.type) for each in x.parts]))
    if not isinstance(x, ArrayView):
        return zeros(builder, x.type) if isinstance(x, SsaValue) and isinstance(x.type, types.Number) else x
    out = arrays.allocated(builder, x.type, x.shape)
    builder.emit("clear", [out.memory])
    return out
