"""Sorting and medians. The order is found without derivatives, and the elements are then moved with theirs."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba.core import types

from numbagrad.user.compiler.library.operands import LISTS, Function, is_array, is_none, is_number, vector_of
from numbagrad.user.compiler.library.registry import equivalent


def _quick_order(row: Any) -> Any:
    return np.argsort(row)


def _stable_order(row: Any) -> Any:
    return np.argsort(row, kind="mergesort")


def _sorting_rows(order_of: Function) -> Function:
    def sorted_rows(a: Any) -> Any:
        length = a.shape[-1]
        x, out = a.ravel(), np.empty(a.size, a.dtype)
        for start in range(0, a.size, max(length, 1)):
            order = order_of(x[start : start + length])
            for i in range(length):
                out[start + i] = x[start + order[i]]
        return out.reshape(a.shape)

    return sorted_rows


_QUICKLY_SORTED, _STABLY_SORTED = _sorting_rows(_quick_order), _sorting_rows(_stable_order)


@equivalent("sort")
def _sort(a: Any) -> Function | None:
    return _QUICKLY_SORTED if is_array(a) and a.ndim else None


@equivalent("sort()")
def _sort_in_place(a: Any, *arguments: Any, **keywords: Any) -> Function | None:
    if isinstance(a, LISTS):
        return _sort_list(a, *arguments, **keywords)
    if not is_array(a) or a.ndim == 0:
        return None
    # The kinds differ only in the order of equal elements.
    sorted_rows = _STABLY_SORTED if arguments or keywords else _QUICKLY_SORTED

    def sort(a: Any, kind: Any = None) -> None:
        a[...] = sorted_rows(a)

    return sort


def _order_of_items(items: Any, reverse: Any) -> Any:
    """A merge sort of the positions, as NumPy's sorts do not take tuples."""
    count = len(items)
    for i in range(count):
        if items[i] != items[i]:  # where Numba leaves it depends on its choice of pivots
            raise ValueError("a list with NaN has no order to differentiate through; sort an array instead")
    order, merged, width = np.arange(count), np.empty(count, np.intp), 1
    while width < count:
        for start in range(0, count, 2 * width):
            middle, stop = min(start + width, count), min(start + 2 * width, count)
            left, right = start, middle
            for k in range(start, stop):
                takes_right = left == middle
                if not takes_right and right < stop:
                    earlier, later = items[order[left]], items[order[right]]
                    takes_right = earlier < later if reverse else later < earlier
                merged[k] = order[right if takes_right else left]
                left, right = (left, right + 1) if takes_right else (left + 1, right)
        order, merged, width = merged, order, 2 * width
    return order


def _is_ordered(item: Any) -> bool:
    return all(map(_is_ordered, item.types)) if isinstance(item, types.BaseTuple) else is_number(item)


def _sort_list(a: Any, key: Any = None, reverse: Any = False) -> Function | None:
    """Not by a key, since Numba's order of items with equal keys depends on its choice of pivots."""

    def sort(a: Any, key: Any = None, reverse: Any = False) -> None:
        order, items = _order_of_items(a, reverse), a.copy()
        for i in range(len(items)):
            a[i] = items[order[i]]

    return sort if is_none(key) and _is_ordered(a.dtype) else None


@equivalent("sorted")
def _sorted(iterable: Any, key: Any = None, reverse: Any = False) -> Function | None:
    def ordered(iterable: Any, key: Any = None, reverse: Any = False) -> Any:
        items = list(iterable)
        return [items[i] for i in _order_of_items(items, reverse)]

    is_known = isinstance(iterable, types.IterableType) and _is_ordered(iterable.iterator_type.yield_type)
    return ordered if is_known and is_none(key) else None


def _median_of_numbers(x: Any) -> tuple[Any, int]:
    """That of the elements that are not NaN, which sort last, and their count."""
    order, count = np.argsort(x), x.size
    while count > 0 and np.isnan(x[order[count - 1]]):
        count -= 1
    if count == 0:
        return np.nan, count
    upper = x[order[count // 2]]
    return (np.float64(upper) if count % 2 else (x[order[count // 2 - 1]] + upper) / 2), count


@equivalent("median")
def _median(a: Any) -> Function | None:
    if not is_array(a):
        return None
    vector = vector_of(a)

    def median(a: Any) -> Any:
        result, count = _median_of_numbers(vector(a))
        if 0 < count < a.size:  # Numba gives some element or other, by its choice of pivots
            raise ValueError("the median of an array with NaN has no derivative; use np.nanmedian")
        return result

    return median


@equivalent("nanmedian")
def _nanmedian(a: Any) -> Function | None:
    if not is_array(a):
        return None
    vector = vector_of(a)
    return lambda a: _median_of_numbers(vector(a))[0]
