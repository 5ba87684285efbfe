"""The rules that `nd`'s tensor operators share. All of these work on plain Arrays."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.deferred import shapes_differ
from numbagrad.base.dtypes import DType
from numbagrad.core.arrays import Array
from numbagrad.core.operands import as_array
from numbagrad.mxnet.base import not_supported

ArrayFunction = Callable[[Array], Array]


def dtype_of(data: Array) -> DType:
    if not isinstance(data, Array):
        raise TypeError(f"expected an NDArray, got {type(data).__name__}; convert it with nd.array")
    return data._layout.dtype


def operand_for(value: Any, data: Array) -> Any:
    """`value` as the other operand of `data`. No scalar widens an array: with integers it loses its fraction."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float):
        return int(value) if data._layout.dtype.is_integer and math.isfinite(value) else value
    return value if isinstance(value, int) else as_array(value, data)


def truncating(function: ArrayFunction, data: Array) -> Array:
    """`function(data)`, which for integers is worked out in floats and then cut back to their dtype."""
    dtype = dtype_of(data)
    return ops.astype(function(ops.astype(data, dtypes.float64)), dtype) if dtype.is_integer else function(data)


def with_zero_gradient(data: Array) -> Array:
    """A copy that stays in the recorded graph, so that what lies behind it gets zeros and not a stale gradient."""
    constant = ops.stop_gradient(data)
    return ops.where(data, constant, constant)


def with_an_axis(result: Array) -> Array:
    """`nd` reduces to shape (1,), even where arrays may have no axes."""
    return result if result.shape else ops.reshape(result, 1)


def are_equal(first: Sequence[int], second: Sequence[int]) -> bool:
    """Whether two shapes agree, as far as their sizes are known."""
    return not shapes_differ(first, second)


def check_same_shape(caller: str, *arrays: Array) -> None:
    shapes = [np.shape(each) if not isinstance(each, Array) else each.shape for each in arrays]
    if not all(are_equal(shape, shapes[0]) for shape in shapes):
        raise ValueError(f"{caller}: the shapes must be equal, got {' and '.join(map(str, shapes))}")


def check_count(caller: str, arrays: Sequence[Array], declared: int | None) -> None:
    """For operators of any number of arrays, which graphs also state as an attribute."""
    if not arrays:
        raise ValueError(f"{caller}: needs at least one array")
    if declared not in (None, len(arrays)):
        raise ValueError(f"{caller}: {declared} arrays were announced, but {len(arrays)} given")
    for each in arrays:
        if not isinstance(each, Array):
            raise TypeError(f"{caller}: takes each NDArray as an argument of its own, got {type(each).__name__}")


def check_dense(stype: str | None) -> None:
    if stype not in (None, "default"):
        raise not_supported(f"sparse storage (stype={stype!r})")


def several(value: Any) -> tuple[Any, ...]:
    """An attribute that is a tuple, but may be given as one number or left out."""
    return () if value is None else tuple(value) if isinstance(value, list | tuple | range | np.ndarray) else (value,)
