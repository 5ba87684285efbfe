"""`r_`, `c_`, `mgrid` and `ogrid`, which take their arguments in square brackets, where slices stand for ranges."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, on_device_of
from numbagrad.core.operands import operand
from numbagrad.ops.creation import arange
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.grids import linspace, meshgrid
from numbagrad.ops.shaping import moveaxis, with_rank
from numbagrad.ops.slicing import concat, stack
from numbagrad.ops.sorting import of_one_dtype

__all__ = ["c_", "mgrid", "ogrid", "r_"]


class _Bracketed:
    """A function that is called as `f[key]`."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self.__name__, self.__doc__ = function.__name__, function.__doc__

    def __getitem__(self, key: Any) -> Any:
        return self._function(key)

    def __repr__(self) -> str:
        return f"numbagrad.{self.__name__}"


def _is_count(step: Any) -> bool:
    return isinstance(step, complex | np.complexfloating)


def _numbers_in(entry: Any) -> list[Any]:
    """Those that decide its dtype. A range has at least that of `arange`."""
    if not isinstance(entry, slice):
        return [entry]
    bounds = entry.start, entry.stop, 0.0 if _is_count(entry.step) else entry.step
    return [np.int64(0), *(number for number in bounds if number is not None)]


def _range(entry: slice, dtype: dtypes.DType) -> Array:
    start, step = 0 if entry.start is None else entry.start, 1 if entry.step is None else entry.step
    if _is_count(step):
        return linspace(start, entry.stop, int(abs(step)), dtype=dtype)
    return arange(start, entry.stop, step, dtype)


def _expanded(entries: Sequence[Any]) -> Sequence[Array]:
    """As arrays of one dtype, in which ranges are computed too."""
    numbers = [number for entry in entries for number in _numbers_in(entry)]
    with on_device_of(numbers):
        dtype = common_dtype(*(operand(number)._layout for number in numbers))
        return of_one_dtype(*(_range(entry, dtype) if isinstance(entry, slice) else entry for entry in entries))


def _joined(key: Any, *settings: int) -> Array:
    """The settings are the axis to join along, the least rank, and where an entry's own axes go among new ones."""
    entries = list(key) if isinstance(key, tuple) else [key]
    if entries and isinstance(entries[0], str):
        if (directive := entries.pop(0)) in ("r", "c"):
            raise NotImplementedError(f"{directive!r} asks for a numpy.matrix, which numbagrad does not have")
        given = [int(number) for number in directive.split(",")]
        settings = (*given, *settings[len(given) :])
    axis, rank, place = settings

    def widened(x: Array) -> Array:
        if (new := rank - x.ndim) <= 0:
            return x
        first = place + new + 1 if place < 0 else place
        return moveaxis(with_rank(x, rank), range(new, rank), range(first, first + x.ndim))

    return concat([widened(x) for x in _expanded(entries)] if entries else [], axis)


@_Bracketed
def r_(key: Any) -> Array:
    """Joins numbers, arrays and ranges along the first axis: `r_[0, x, 1:4]`.

    A slice stands for `arange`; or, with an imaginary step such as `5j`, for that many points of `linspace`. A first
    entry such as "1,2,0" gives the axis, the least number of axes, and where an entry's own go among those.
    """
    return _joined(key, 0, 1, -1)


@_Bracketed
def c_(key: Any) -> Array:
    """Like `r_`, but along the last axis, and with vectors as columns: `c_[x, y]` has the two side by side."""
    return _joined(key, -1, 2, 0)


def _grid(key: Any, join: Callable[[Any], Any], *, sparse: bool) -> Any:
    ranges = key if isinstance(key, tuple) else (key,)
    if not ranges or not all(isinstance(entry, slice) for entry in ranges):
        raise TypeError(f"a grid needs a slice for each axis, got {key!r}")
    grids = meshgrid(*_expanded(ranges), indexing="ij", sparse=sparse, copy=False)
    return join(grids) if ranges is key else grids[0].copy()


@_Bracketed
def mgrid(key: Any) -> Array:
    """The coordinates of a grid, stacked: `y, x = mgrid[0:3, 0:1:5j]`. The slices are ranges, as in `r_`."""
    return _grid(key, stack, sparse=False)


@_Bracketed
def ogrid(key: Any) -> Any:
    """Like `mgrid`, but a tuple of arrays that broadcast to the grid, each with one axis longer than 1."""
    return _grid(key, tuple, sparse=True)
