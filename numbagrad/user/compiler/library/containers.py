"""Lists, tuples and dicts: making them, changing them, reducing them, and making arrays of them."""

from __future__ import annotations

import operator
from functools import cache
from typing import Any

import numpy as np
from numba.core import types
from numba.typed import List

from numbagrad.user.compiler.library.operands import (
    LISTS,
    Function,
    is_none,
    is_number,
    rank_of,
    scalar_type,
    unchanged,
)
from numbagrad.user.compiler.library.registry import equivalent

_SEQUENCES = (*LISTS, types.UniTuple)


def _nesting(kind: Any) -> tuple[Function, Function] | None:
    """Functions that give the shape of nested sequences, and write their numbers from a place in a vector on."""
    if not isinstance(kind, _SEQUENCES):  # a tuple of numbers of several types
        return (
            (_shape_of_numbers, _write_mixed_numbers) if all(map(is_number, getattr(kind, "types", [None]))) else None
        )
    if is_number(kind.dtype):
        return _shape_of_numbers, _write_numbers
    if (inner := _nesting(kind.dtype)) is None:
        return None
    inner_shape, write_inner = inner
    of_nothing = (0,) * rank_of(kind)

    def shape(items: Any) -> Any:
        if len(items) == 0:
            return of_nothing
        first = inner_shape(items[0])
        for i in range(1, len(items)):
            if inner_shape(items[i]) != first:
                raise ValueError("incompatible sequence shape")
        return (len(items),) + first  # noqa: RUF005 (Numba types a sum more cheaply)

    def write(items: Any, out: Any, place: int) -> int:
        for i in range(len(items)):
            place = write_inner(items[i], out, place)
        return place

    return shape, write


def _shape_of_numbers(items: Any) -> Any:
    return (len(items),)


def _write_numbers(items: Any, out: Any, place: int) -> int:
    for i in range(len(items)):
        out[place + i] = items[i]
    return place + len(items)


def _write_mixed_numbers(items: Any, out: Any, place: int) -> int:
    return _write_numbers(np.array(items), out, place)


def _has_list(kind: Any) -> bool:
    return isinstance(kind, LISTS) or (isinstance(kind, types.UniTuple) and _has_list(kind.dtype))


@equivalent("array", "asarray")
def _array(a: Any, dtype: Any = None) -> Function | None:
    if not _has_list(a) or (nesting := _nesting(a)) is None:
        return None
    (shape, write), scalar = nesting, scalar_type(a if is_none(dtype) else dtype)

    def array(a: Any, dtype: Any = None) -> Any:
        out = np.empty(shape(a), scalar)
        write(a, out.reshape(out.size), 0)
        return out

    return array


@equivalent("list()")
def _list(iterable: Any = None) -> Function | None:
    return None if is_none(iterable) else lambda iterable: [each for each in iterable]  # noqa: C416 (it defines `list`)


@equivalent("List()")
def _typed_list(iterable: Any = None) -> Function | None:
    def collected(iterable: Any) -> Any:
        items = List()
        for each in iterable:
            items.append(each)
        return items

    return None if is_none(iterable) else collected


@equivalent("dict()")
def _dict(iterable: Any = None) -> Function | None:
    def collected(iterable: Any) -> Any:
        entries = {}
        for key, value in iterable:
            entries[key] = value
        return entries

    return collected if isinstance(iterable, types.IterableType) and not isinstance(iterable, types.DictType) else None


def _append_items(items: Any, more: Any) -> None:
    for i in range(len(more)):  # counted first, as the two may be one list
        items.append(more[i])


def _append_each(items: Any, more: Any) -> None:
    for each in more:
        items.append(each)


@equivalent("extend")
def _extend(items: Any, more: Any) -> Function | None:
    return None if not isinstance(items, LISTS) else _append_items if isinstance(more, LISTS) else _append_each


@equivalent("iadd")
def _iadd(items: Any, more: Any) -> Function | None:
    def extended(items: Any, more: Any) -> Any:
        _append_items(items, more)
        return items

    return extended if isinstance(items, LISTS) and isinstance(more, LISTS) else None


@equivalent("imul")
def _imul(items: Any, count: Any) -> Function | None:
    def repeated(items: Any, count: Any) -> Any:
        if count <= 0:
            items.clear()
        for i in range(len(items) * (np.intp(count) - 1)):
            items.append(items[i])
        return items

    return repeated if isinstance(items, types.List) else None


@equivalent("remove")
def _remove(items: Any, value: Any) -> Function | None:
    if not isinstance(items, LISTS):
        return None
    # A typed list compares in its own type.
    is_converted = isinstance(items, types.ListType) and is_number(items.dtype)
    converted = scalar_type(items) if is_converted else unchanged

    def remove(items: Any, value: Any) -> None:
        for i in range(len(items)):
            if items[i] == converted(value):
                items.pop(i)
                return
        raise ValueError("list.remove(x): x not in list")

    return remove


def _assign_slice(items: Any, index: Any, values: Any) -> None:
    """As in Numba, the list is resized first, which shows if it is assigned to a part of itself."""
    start, stop, step = index.indices(len(items))
    count, given = len(range(start, stop, step)), values.copy()
    if step != 1 and count != len(given):
        raise ValueError("cannot resize extended list slice with step != 1")
    for i in range(count, len(given)):
        items.insert(start + i, given[i])
    for _ in range(len(given), count):
        items.pop(start + len(given))
    for i in range(len(given)):
        items[start + i * step] = values[i]


def _assign_typed_slice(items: Any, index: Any, values: Any) -> None:
    start, stop, step = index.indices(len(items))
    count, given = len(range(start, stop, step)), list(values)  # a copy, as the two may be one list
    if step != 1 and count != len(given):
        raise ValueError("length mismatch for extended slice and sequence")
    for i in range(min(count, len(given))):
        items[start + i * step] = given[i]
    for i in range(count, len(given)):
        items.insert(stop + i - count, given[i])
    for _ in range(len(given), count):
        items.pop(start + len(given))


@equivalent("setitem")
def _setitem(items: Any, index: Any, values: Any) -> Function | None:
    if not isinstance(items, LISTS) or not isinstance(index, types.SliceType):
        return None
    return _assign_slice if isinstance(items, types.List) else _assign_typed_slice


@cache
def _folding(combine: Function, count: int) -> Function:
    """A function that combines a first value with that many items of a tuple, whose types may differ."""
    if count == 0:
        return lambda first, items: first
    earlier, last = _folding(combine, count - 1), count - 1
    return lambda first, items: combine(earlier(first, items), items[last])


@equivalent("sum()")
def _builtin_sum(iterable: Any, start: Any = 0) -> Function | None:
    def total(iterable: Any, start: Any = 0) -> Any:
        result = start
        for each in iterable:
            result = result + each
        return result

    if not isinstance(iterable, types.BaseTuple):
        return total
    fold = _folding(operator.add, len(iterable))
    return lambda iterable, start=0: fold(start, iterable)


def _builtin_extremum(pick: Function, beats: Function) -> Function:
    def of_sequence(iterable: Any) -> Any:
        if len(iterable) == 0:
            raise StopIteration  # as Numba does
        best = 0
        for i in range(1, len(iterable)):
            if beats(iterable[i], iterable[best]):
                best = i
        return iterable[best]

    def selector(iterable: Any) -> Function | None:
        if isinstance(iterable, types.BaseTuple) and all(map(is_number, iterable.types)):
            fold = _folding(pick, len(iterable))
            return lambda iterable: fold(iterable[0], iterable)
        if isinstance(iterable, (*_SEQUENCES, types.Array)):
            return of_sequence
        return (lambda iterable: of_sequence(list(iterable))) if isinstance(iterable, types.IterableType) else None

    return selector


equivalent("min()")(_builtin_extremum(min, operator.lt))
equivalent("max()")(_builtin_extremum(max, operator.gt))
