"""Questions about anything that may be an array: its shape, its kind and its memory. None reads an Array's values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numbagrad.base.deferred import NeedsValue
from numbagrad.base.layout import Placement, Shape
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.dispatch import is_tracing
from numbagrad.core.operands import as_array
from numbagrad.ops.casting import is_column_major
from numbagrad.ops.creation import holds_arrays
from numbagrad.ops.declaring.axes import some_axes
from numbagrad.ops.interchange import over_address

__all__ = [
    "isfortran",
    "isscalar",
    "may_share_memory",
    "ndim",
    "shape",
    "shares_memory",
    "size",
]


def shape(a: ArrayLike) -> Shape:
    """The sizes of the axes: of an array, or of the one that a number or nested lists would make."""
    return as_array(a).shape if holds_arrays(a) else np.shape(a)


def ndim(a: ArrayLike) -> int:
    """The number of axes in `shape(a)`."""
    return len(shape(a))


def size(a: ArrayLike, axis: Axes = None) -> int:
    """The number of elements: in all, or along `axis`."""
    sizes = shape(a)
    return math.prod(sizes[each] for each in some_axes(axis, len(sizes), "size"))


def isscalar(element: Any) -> bool:
    """Whether it is a number or a string. So is a 0-d Array, which here stands for NumPy's scalars too."""
    return not element._layout.shape if isinstance(element, Array) else np.isscalar(element)


def isfortran(a: ArrayLike) -> bool:
    """Whether the elements lie column by column without gaps, and that is not also row by row."""
    return is_column_major("A", a) if isinstance(a, Array) else np.isfortran(a)


def _addressed(x: ArrayLike) -> Any:
    """For NumPy to compare addresses. It reads no element, so they may be a GPU's."""
    if not isinstance(x, Array):
        return x
    if is_tracing() or x._layout.placement is not Placement.REAL:
        raise NeedsValue("it asks whether arrays share memory")
    return over_address(x)


def shares_memory(a: ArrayLike, b: ArrayLike, /, max_work: int = -1) -> bool:
    """Whether some element of one array lies in the memory of the other. `max_work` limits the search, as in NumPy."""
    return np.shares_memory(_addressed(a), _addressed(b), max_work)  # type: ignore[arg-type]


def may_share_memory(a: ArrayLike, b: ArrayLike, /, max_work: int = 0) -> bool:
    """Whether the ranges of memory that two arrays span overlap. It is quick, and true too if they only interleave."""
    return np.may_share_memory(_addressed(a), _addressed(b), max_work)  # type: ignore[arg-type]
