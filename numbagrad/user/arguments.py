"""How an argument reaches compiled code: as an operand, which may have a gradient; as an object; or compiled in."""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad.base.layout import Layout, Placement
from numbagrad.core.arrays import Array
from numbagrad.user.signatures import NumericType, ObjectType

_NUMBA_CONTAINERS = ("numba.typed.", "numba.experimental.")


def is_numeric(leaf: Any) -> bool:
    if isinstance(leaf, np.ndarray):
        return leaf.dtype.names is None and leaf.dtype.kind not in "mMSU"
    return (
        isinstance(leaf, Array | np.number | np.bool_ | list | float | complex)
        or type(leaf) in (int, bool)
        or (isinstance(leaf, int) and not hasattr(leaf, "name"))
    )


def is_object(leaf: Any) -> bool:
    """Of what is not numeric."""
    is_numbas = any(each.__module__.startswith(_NUMBA_CONTAINERS) for each in type(leaf).__mro__)
    return not isinstance(leaf, type) and (
        is_numbas or isinstance(leaf, np.ndarray | np.void | np.random.Generator | set)
    )


def is_container(x: Any) -> bool:
    """Of an object."""
    return isinstance(x, np.ndarray | np.void | set) or type(x).__module__.startswith("numba.typed.")


def array_type(dtype: str, layout: Layout) -> NumericType:
    if len(layout.shape) == 0 or layout.is_contiguous or layout.placement is Placement.UNKNOWN:
        return NumericType(dtype, len(layout.shape))
    return strided_type(dtype, layout.shape, layout.strides, layout.dtype.size)


def strided_type(dtype: str, shape: Sequence[int], strides: Sequence[int], itemsize: int) -> NumericType:
    """Of an array that is not in C order."""
    axes = [k for k, size in enumerate(shape) if size > 1]
    steps, dense = [(k, 1) for k in range(len(shape)) if k not in axes], itemsize
    for k in sorted(axes, key=lambda k: abs(strides[k]) or math.inf):
        steps.append((k, (1 if abs(strides[k]) == dense else 2) * (-1 if strides[k] < 0 else 1)))
        dense = abs(strides[k]) * shape[k]
    is_fortran = steps[len(shape) - len(axes) :] == [(k, 1) for k in axes]
    return NumericType(dtype, len(shape), "F" if is_fortran else "A", tuple(steps))


def object_type(leaf: Any) -> ObjectType:
    import numba

    try:
        return ObjectType(numba.typeof(leaf))
    except (ValueError, TypeError) as error:
        raise TypeError(f"Numba has no type for this {type(leaf).__name__}: {error}") from None


class Objects:
    """As an operator's parameter, which needs a hash."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values


def copied(x: Any) -> Any:
    """With all that it holds. An instance of a jitclass cannot be copied, and stays itself."""
    if isinstance(x, np.ndarray):
        return x.copy("K")
    if isinstance(x, np.void | np.random.Generator | set):
        return x.copy() if isinstance(x, np.void) else copy.deepcopy(x)
    if isinstance(x, tuple):
        return tuple.__new__(type(x), map(copied, x))
    if not type(x).__module__.startswith("numba.typed."):
        return x
    found = x.copy()
    if not _is_flat(x._numba_type_):
        for key in list(x.keys() if hasattr(x, "keys") else range(len(x))):
            found[key] = copied(x[key])
    return found


def _is_flat(kind: Any) -> bool:
    return hasattr(getattr(kind, "value_type", None) or kind.item_type, "bitwidth")


def arrays_in(x: Any) -> list[np.ndarray[Any, Any]]:
    if isinstance(x, np.ndarray):
        return [x]
    is_nested = isinstance(x, tuple) or (type(x).__module__.startswith("numba.typed.") and not _is_flat(x._numba_type_))
    return [each for part in (x.values() if hasattr(x, "keys") else x) for each in arrays_in(part)] if is_nested else []


def is_same(x: Any, earlier: Any) -> bool:
    """Whether it still holds what its copy does."""
    if isinstance(x, np.ndarray | np.generic | float | complex):
        return np.shape(x) == np.shape(earlier) and np.asarray(x).tobytes() == np.asarray(earlier).tobytes()
    if isinstance(x, tuple) or type(x).__module__.startswith("numba.typed."):
        items = [list(each.items() if hasattr(each, "items") else each) for each in (x, earlier)]
        return len(x) == len(earlier) and all(map(is_same, *items))
    return (is_object(x) and not is_container(x)) or x is earlier or bool(x == earlier)  # a jitclass has no copy


def assign(x: Any, source: Any) -> None:
    """Gives it the contents of what was its copy."""
    if x is source:
        return
    if isinstance(x, np.ndarray):
        x[...] = source
    elif isinstance(x, np.void):
        for name in x.dtype.names or ():
            x[name] = source[name]
    elif isinstance(x, set) or hasattr(x, "keys"):
        x.clear()
        x.update(source)
    elif len(x) == len(source) and all(
        isinstance(a, np.ndarray) and a.shape == b.shape for a, b in zip(x, source, strict=True)
    ):
        for a, b in zip(x, source, strict=True):
            a[...] = b
    else:
        x.clear()
        x.extend(source)
