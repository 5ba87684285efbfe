"""What a `for` loop runs through, as a length and an item for each index."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from numba.core import types

from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.basic import BasicLowering
from numbagrad.user.compiler.ssa.aggregates import (
    LISTS,
    Aggregate,
    ArrayView,
    Compound,
    assembled,
    itemsize,
    leaves,
    tuple_of,
    zeros,
)
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import ENDLESS, FALSE, INDEX, ONE, TRUE, ZERO, SsaValue, is_scalar

MAKERS = frozenset("iter enumerate zip ndindex ndenumerate flat".split())
COLLECTORS = frozenset("list() List() dict() sum() min max sorted extend".split())  # which can take a list instead
_OVER_ARRAYS = types.ArrayIterator | types.NumpyFlatType | types.NumpyNdEnumerateType
_OVER_OTHERS = types.RangeIteratorType | types.UniTupleIter | types.ListIter | types.ListTypeIteratorType


class ParallelRange(Compound):
    """What `prange` returns."""


@dataclass(frozen=True)
class Resumable(Compound):
    """An iterator that several loops take items from."""

    taken: SsaValue  # a memory that holds how many


def is_countable(kind: Any) -> bool:
    if isinstance(kind, types.EnumerateType | types.ZipType):
        return all(map(is_countable, getattr(kind, "source_types", None) or [kind.source_type]))
    if isinstance(kind, _OVER_ARRAYS):
        return arrays.is_plain(kind.array_type)
    return isinstance(kind, _OVER_OTHERS | types.NumpyNdIndexType)


def iterator(lowering: BasicLowering, name: str, arguments: Sequence[Aggregate], kind: Any) -> Compound:
    first, *others = map(lowering.unwrapped, arguments or [tuple_of([])])
    if name in ("copy", "iter") and isinstance(first.type, types.IteratorType):
        return first
    if name == "ndindex":
        builder, shape = lowering.builder, first.parts if isinstance(first, Compound) else (first, *others)
        return Compound(kind, tuple([builder.apply(max, builder.cast(each, INDEX), 0) for each in shape]))
    return Compound(kind, (first, *others))


def resumable(lowering: BasicLowering, name: str, arguments: Sequence[Aggregate], kind: Any) -> Resumable:
    if isinstance(found := iterator(lowering, name, arguments, kind), Resumable):
        return found
    builder, count = lowering.builder, {"zip": len(found.parts), "enumerate": 1}.get(name, 0)
    sources = [resumable(lowering, "iter", [each], each.type.iterator_type) for each in found.parts[:count]]
    builder.store(taken := builder.allocate(builder.add(itemsize(INDEX))), 0, ZERO)
    return Resumable(kind, (*sources, *found.parts[count:]), taken)


def advanced(lowering: BasicLowering, source: Resumable, kind: Any) -> tuple[Aggregate, SsaValue]:
    """Its next item, and whether it had one."""
    builder, index = lowering.builder, lowering.builder.load(source.taken, 0, INDEX)
    if isinstance(source.type, types.ZipType):
        has_item, items = TRUE, []
        for part, own in zip(source.parts, kind.types, strict=True):

            def take(part: Resumable = part, own: Any = own) -> list[SsaValue]:
                return leaves(*advanced(lowering, part, own))

            *flat, has_item = builder.branch(has_item, take, [*leaves(zeros(builder, own)), FALSE].copy)
            items.append(assembled(builder, own, flat))
        return Compound(kind, tuple(items)), has_item
    if isinstance(source.type, types.EnumerateType):
        found, has_item = advanced(lowering, source.parts[0], kind.types[1])
        found = Compound(kind, (builder.add(index, builder.cast((*source.parts, ZERO)[1], INDEX)), found))
    else:
        has_item = builder.less(index, length(lowering, source))
        found = item_if(lowering, has_item, source, index, kind)
    builder.store(source.taken, 0, builder.add(index, builder.cast(has_item, INDEX)))
    return found, has_item


def collected(lowering: BasicLowering, source: Resumable) -> SsaValue:
    """A list of the items that it has left."""
    builder, kind = lowering.builder, source.type.yield_type
    items = lowering.left_to_numba("list", [], (), types.List(kind))

    def step(*_: Any) -> list[SsaValue]:
        found, has_item = advanced(lowering, source, kind)
        builder.branch(has_item, lambda: leaves(lowering.left_to_numba(".append()", [items, found])))
        return [has_item]

    builder.loop(ENDLESS, [], step)
    return items


def item_if(lowering: BasicLowering, has_item: SsaValue, source: Aggregate, index: SsaValue, kind: Any) -> Aggregate:
    def take() -> list[SsaValue]:
        return leaves(lowering.converted(item(lowering, source, index), kind))

    builder = lowering.builder
    return assembled(builder, kind, builder.branch(has_item, take, leaves(zeros(builder, kind)).copy))


def is_parallel(source: Compound | None) -> bool:
    return source is not None and isinstance(source.type, _OVER_OTHERS) and type(source.parts[0]) is ParallelRange


def can_grow(source: Aggregate) -> bool:
    """Or shrink, while the loop runs."""
    if isinstance(source.type, types.IteratorType):
        return any(map(can_grow, source.parts))
    return isinstance(source.type, LISTS)


def range_length(builder: Builder, start: SsaValue, stop: SsaValue, step: SsaValue) -> SsaValue:
    if step.is_constant and abs(step.constant) == 1:
        return builder.apply(max, builder.sub(stop, start) if step is ONE else builder.sub(start, stop), 0)
    fewer = builder.apply(operator.floordiv, builder.sub(start, stop), step)
    return builder.apply(max, builder.apply(operator.neg, fewer), 0)


def length(lowering: BasicLowering, source: Aggregate) -> SsaValue:
    builder, kind = lowering.builder, source.type
    if isinstance(source, ArrayView):
        return source.shape[0]
    if isinstance(kind, LISTS):
        return builder.apply(max, lowering.left_to_numba(len, [source]), 0)
    if isinstance(kind, types.BaseTuple):
        return builder.add(len(source.parts))
    if isinstance(kind, types.RangeType):
        return range_length(builder, *[builder.cast(each, INDEX) for each in source.parts])
    if isinstance(kind, types.ZipType):
        return reduce(lambda a, b: builder.apply(min, a, b), [length(lowering, each) for each in source.parts])
    if isinstance(kind, types.NumpyFlatType | types.NumpyNdEnumerateType | types.NumpyNdIndexType):
        return builder.mul(*(source.parts if isinstance(kind, types.NumpyNdIndexType) else source.parts[0].shape))
    return length(lowering, source.parts[0])


def item(lowering: BasicLowering, source: Aggregate, index: SsaValue) -> Aggregate:
    """`index` is within the length."""
    builder, kind = lowering.builder, source.type
    if isinstance(source, ArrayView):
        return arrays.element(builder, source, [index])
    if isinstance(kind, LISTS):
        return lowering.left_to_numba(operator.getitem, [source, index])
    if isinstance(kind, types.BaseTuple):
        return _chosen(lowering, source, index)
    if isinstance(kind, types.RangeType):
        start, _, step = (builder.cast(each, INDEX) for each in source.parts)
        return builder.cast(builder.add(builder.mul(index, step), start), kind.dtype)
    if isinstance(kind, types.ZipType):
        return tuple_of([item(lowering, each, index) for each in source.parts])
    if isinstance(kind, types.EnumerateType):
        first, start = (*source.parts, ZERO)[:2]
        return tuple_of([builder.add(index, builder.cast(start, INDEX)), item(lowering, first, index)])
    if isinstance(kind, types.NumpyNdIndexType):
        return tuple_of(arrays.unraveled(builder, index, source.parts))
    if not isinstance(kind, types.NumpyFlatType | types.NumpyNdEnumerateType):
        return item(lowering, source.parts[0], index)
    found = arrays.read(builder, arrays.flat_place(builder, source.parts[0], index))
    if isinstance(kind, types.NumpyFlatType):
        return found
    return tuple_of([tuple_of(arrays.unraveled(builder, index, source.parts[0].shape)), found])


def _chosen(lowering: BasicLowering, items: Compound, index: SsaValue) -> Aggregate:
    builder, kind = lowering.builder, items.type.dtype
    if index.is_constant:
        return items.parts[min(index.constant, len(items.parts) - 1)]
    if isinstance(kind, types.Number) and len(items.parts) > 4 and all(each.is_constant for each in items.parts):
        table = lowering.table(tuple([each.constant for each in items.parts]), kind)
        return arrays.element(builder, table, [index])
    chosen = leaves(items.parts[-1])
    for number, part in reversed(list(enumerate(items.parts[:-1]))):
        is_it = builder.equal(index, number)
        if all(is_scalar(each.type) for each in chosen):
            chosen = [builder.select(is_it, a, b) for a, b in zip(leaves(part), chosen, strict=True)]
        else:
            chosen = builder.branch(is_it, leaves(part).copy, chosen.copy)
    return assembled(builder, kind, chosen)
