"""Checks of axes and shapes, which raise what NumPy would and name the function that was called."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from numpy.exceptions import AxisError

from numbagrad.base.deferred import Deferred, differ, size_from
from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Axes
from numbagrad.ops.declaring.numpy_values import watched


def integer(value: Any, caller: str, what: str) -> Any:
    """An int, which in a traced function may be a size that is not known yet."""
    if type(value) is int or (type(value) is Deferred and value.kind is int):
        return value
    try:
        return operator.index(None if isinstance(value, bool) else watched(value))  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{caller}: {what} must be an integer, got {value!r}") from None


def _are_several(numbers: Any) -> bool:
    return isinstance(numbers, tuple | list | range) or getattr(watched(numbers), "ndim", 0) == 1


def one_axis(axis: int, rank: int, caller: str) -> int:
    if type(axis) is not int:
        axis = operator.index(integer(axis, caller, "an axis"))
    if not -rank <= axis < rank:
        raise AxisError(axis, rank, caller)
    return axis % rank


def some_axes(axes: Axes, rank: int, caller: str) -> tuple[int, ...]:
    """In the order given. None means all."""
    if axes is None:
        return tuple(range(rank))
    if not _are_several(axes):
        return (one_axis(axes, rank, caller),)  # type: ignore[arg-type]
    found = tuple([one_axis(axis, rank, caller) for axis in axes])  # type: ignore[union-attr]
    if len(set(found)) < len(found):
        raise ValueError(f"{caller}: an axis is repeated in {axes}")
    return found


def sizes(shape: Any, caller: str) -> Shape:
    """One integer or several, as a tuple."""
    return tuple(
        [
            size if type(size) is int else integer(size, caller, "a size")
            for size in (shape if _are_several(shape) else (shape,))
        ]
    )


def as_shape(shape: Any, caller: str) -> Shape:
    found = sizes(shape, caller)
    if any(type(size) is int and size < 0 for size in found):
        raise ValueError(f"{caller}: sizes must not be negative, got {found}")
    return found


def per_axis(
    setting: Any, rank: int, caller: str, name: str, *, least: int | None = None, default: int | None = None
) -> Shape:
    """A setting for each of `rank` spatial axes, from one integer or several. None or () means the `default`."""
    given = tuple(setting) if _are_several(setting) else (setting,) * rank
    if default is not None and (setting is None or not given):
        return (default,) * rank
    values = tuple([operator.index(integer(value, caller, name)) for value in given])
    if len(values) != rank:
        raise ValueError(f"{caller}: {name} must be one integer, or one per spatial axis, {rank} in all; got {setting}")
    if least is not None and any(value < least for value in values):
        raise ValueError(f"{caller}: {name} must be at least {least}, got {setting}")
    return values


def _broadcast_size(a: Any, b: Any) -> Any:
    if a is b or (type(b) is int and b == 1):
        return a
    if type(a) is int and a == 1:
        return b
    if differ(a, b):
        raise ValueError
    return size_from(_larger_unless_one, a, b) if type(a) is type(b) else a if type(a) is int else b


def _larger_unless_one(a: int, b: int) -> int:
    return b if a == 1 else a


def broadcast(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    try:
        for shape in shapes:
            for axis in range(-len(shape), 0):
                result[axis] = _broadcast_size(result[axis], shape[axis])
    except ValueError:
        raise ValueError(f"shapes {' and '.join(map(str, shapes))} cannot be broadcast together") from None
    return tuple(result)


def check_broadcasts_to(shape: Shape, target: Sequence[int]) -> None:
    """Raise unless `shape` broadcasts to exactly `target`."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    if len(shape) > len(target) or any(differ(size, 1) and differ(size, wanted) for size, wanted in pairs):
        raise ValueError(f"shape {shape} cannot be broadcast to {tuple(target)}")
