"""The statements that are no calls, and the comparisons that types or constants decide."""

from __future__ import annotations

import enum
import operator
from collections.abc import Sequence
from typing import Any

from numba.core import types

from numbagrad.user.compiler.lowering import arrays, iteration
from numbagrad.user.compiler.lowering.basic import BasicLowering
from numbagrad.user.compiler.ssa.aggregates import (
    LISTS,
    NONE,
    Aggregate,
    ArrayView,
    Compound,
    is_phantom,
    tuple_of,
)
from numbagrad.user.compiler.ssa.ir import (
    BOOL,
    FALSE,
    TRUE,
    constant,
)


def lowered(
    lowering: BasicLowering, op: Any, arguments: Sequence[Aggregate], keywords: Sequence[str], kind: Any
) -> Aggregate | None:
    first: Aggregate = arguments[0] if arguments else NONE
    if op == "copy":
        return first
    if op in ("item", "has_item"):
        return first.parts[op == "has_item"]
    if op == "tuple" or (isinstance(op, type) and hasattr(op, "_fields")):
        by_name = dict(zip(keywords, arguments[len(arguments) - len(keywords) :], strict=True))
        ordered = [
            *arguments[: len(arguments) - len(keywords)],
            *(by_name[k] for k in getattr(op, "_fields", ()) if k in by_name),
        ]
        return Compound(kind, tuple(map(lowering.converted, ordered, kind.types)))
    if op == "list":
        return lowering.left_to_numba(op, [lowering.converted(each, kind.dtype) for each in arguments], (), kind)
    if op == "unpack":
        return _unpacked(lowering, lowering.unwrapped(first), kind)
    if op in (operator.is_, operator.is_not) and types.none in (kinds := [each.type for each in arguments]):
        other = arguments[kinds[0] == types.none]
        is_given = (
            other.parts[1] if isinstance(other.type, types.Optional) else constant(other.type != types.none, BOOL)
        )
        return is_given if op is operator.is_not else lowering.builder.select(is_given, FALSE, TRUE)
    if op in (operator.eq, operator.ne) and all(
        isinstance(getattr(x, "constant", 0), str | enum.Enum) for x in arguments
    ):
        return constant(op(*[each.constant for each in arguments]), BOOL)
    is_attribute = isinstance(op, str) and op.startswith(".") and not op.endswith("()")
    record = getattr(first.type, "dtype", first.type)
    if is_attribute and isinstance(first, ArrayView) and op[1:] in getattr(record, "fields", ()):
        return lowering.as_typed(arrays.field(lowering.builder, first, op[1:]), kind)
    return constant(None, kind) if is_attribute and is_phantom(kind) else None


def _unpacked(lowering: BasicLowering, items: Aggregate, kind: Any) -> Aggregate:
    if not isinstance(items.type, types.Array | types.BaseTuple | types.RangeType | LISTS):
        return lowering.left_to_numba("unpack", [items], (), kind)
    fits = lowering.builder.equal(iteration.length(lowering, items), len(kind))
    lowering.builder.check(fits, ValueError, f"expected {len(kind)} values to unpack")
    return tuple_of([iteration.item(lowering, items, constant(k)) for k in range(len(kind))])
