"""Views and copies of operands, for operators that lower to many tasks over parts of their arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape, restride
from numbagrad.core.operands import Ref
from numbagrad.ir.tasks import Loop, Task, number
from numbagrad.ops.slicing import WHOLE, sliced_shape, sliced_view


def strided(x: Ref, shape: Shape, strides: Sequence[int], offset: int = 0) -> Ref:
    return Ref(Layout(ArraySpec(shape, x.dtype, x.layout.spec.device), strides), x.buffer, x.offset + offset)


def part(x: Ref, *key: Any) -> Ref:
    """`x[key]`, for entries as in a slicing Key."""
    strides, offset, _ = sliced_view(x.layout, key)
    return strided(x, sliced_shape(x.shape, key), strides, offset)


def moved(x: Ref, source: int, destination: int) -> Ref:
    """With one axis in another place."""
    order = [axis for axis in range(len(x.shape)) if axis != source]
    order.insert(destination, source)
    return strided(x, tuple([x.shape[axis] for axis in order]), [x.layout.strides[axis] for axis in order])


def reshaped(x: Ref, shape: Shape) -> Ref:
    """The strides must allow a view, as they do if `x` is contiguous or if axes are only split."""
    strides = restride(x.shape, x.layout.strides, shape)
    assert strides is not None
    return strided(x, shape, strides)


def grouped(x: Ref, axis: int, groups: int) -> Ref:
    """With `axis` split in two: the groups, then the members of each."""
    return reshaped(x, (*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :]))


def contiguous(x: Ref, dtype: DType, tasks: list[Task]) -> Ref:
    """`x` if it is contiguous, or else a copy in `dtype`, which a task that is added to `tasks` makes."""
    return x if x.layout.is_contiguous else dense(x, dtype, tasks)


def dense(x: Ref, dtype: DType, tasks: list[Task]) -> Ref:
    """Like `contiguous`, but the result always has `dtype`."""
    if x.layout.is_contiguous and x.dtype is dtype:
        return x
    copy = x.scratch(x.shape, dtype)
    tasks.append(Loop(x.shape, (copy.store(x.load()),)))
    return copy


def padded(
    x: Ref,
    margins: Sequence[tuple[int, int]],
    tasks: list[Task],
    fill: float = 0,
    *,
    dtype: DType | None = None,
    channels_last: bool = False,
) -> Ref:
    """`x` with `fill` before and after each spatial axis. Any tasks that this takes are added to `tasks`."""
    if not (channels_last or any(map(any, margins))):
        return x
    sizes = [before + size + after for size, (before, after) in zip(x.shape[2:], margins, strict=True)]
    whole = x.scratch((*x.shape[:2], *sizes), dtype or x.dtype.compute)
    if channels_last:
        whole = moved(reshaped(whole, (x.shape[0], *sizes, x.shape[1])), len(x.shape) - 1, 1)
    if any(map(any, margins)):
        tasks.append(Loop(whole.shape, (whole.store(number(fill, whole.dtype)),)))
    tasks.append(Loop(x.shape, (interior(whole, margins).store(x.load()),)))
    return whole


def interior(x: Ref, margins: Sequence[tuple[int, int]]) -> Ref:
    """`x` without the margins of its spatial axes."""
    return part(x, WHOLE, WHOLE, *[(before, -after or None, None) for before, after in margins])
