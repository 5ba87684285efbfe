"""What the selectors ask of their arguments' types, and the small functions that bring operands into one form."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba.core import types
from numba.np.numpy_support import as_dtype

from numbagrad.user.compiler.support import constant, safe_multiply

Function = Callable[..., Any]
LISTS = (types.List, types.ListType)


def is_none(kind: Any) -> bool:
    return kind is None or isinstance(kind, types.NoneType)


def is_number(kind: Any) -> bool:
    return isinstance(kind, types.Number | types.Boolean)


def is_array(kind: Any) -> bool:
    """Of numbers, and not of records or dates."""
    return isinstance(kind, types.Array) and is_number(kind.dtype)


def is_numeric(kind: Any) -> bool:
    """Whether `np.asarray` makes an array of numbers of it."""
    if isinstance(kind, types.BaseTuple):
        return len(kind) > 0 and all(map(is_numeric, kind.types))
    return is_numeric(kind.dtype) if isinstance(kind, LISTS) else is_number(kind) or is_array(kind)


def rank_of(kind: Any) -> int:
    if isinstance(kind, (types.BaseTuple, *LISTS)):
        return 1 + rank_of(kind.types[0] if isinstance(kind, types.BaseTuple) else kind.dtype)
    return getattr(kind, "ndim", 0)


def scalar_type(*kinds: Any) -> Any:
    """NumPy's scalar type that holds the elements of them all. A `dtype` argument stands for its own."""

    def of(kind: Any) -> Any:
        if isinstance(kind, types.BaseTuple):
            return scalar_type(*kind.types)
        return as_dtype(types.unliteral(kind)) if is_number(kind) else of(kind.dtype)

    return np.result_type(*map(of, kinds)).type


def is_complex(kind: Any) -> bool:
    return issubclass(scalar_type(kind), np.complexfloating)


def unchanged(x: Any) -> Any:
    return x


def _as_array(x: Any) -> Any:
    return np.asarray(x)


def _raveled(x: Any) -> Any:
    return np.asarray(x).ravel()


def _raveled_by_columns(x: Any) -> Any:
    return x.T.ravel()


def _conjugated(x: Any) -> Any:
    return np.conj(x)


def array_of(kind: Any) -> Function:
    return unchanged if is_array(kind) else _as_array


def vector_of(kind: Any) -> Function:
    """A function that gives the elements in C order, to be read only."""
    return array_of(kind) if rank_of(kind) == 1 else _raveled


def stored_vector_of(kind: Any) -> Function:
    """The same in the order of Numba's reductions, which decides their rounding and their ties."""
    return _raveled_by_columns if is_array(kind) and kind.layout == "F" and kind.ndim > 1 else vector_of(kind)


def conjugate_of(kind: Any) -> Function:
    return _conjugated if is_complex(kind) else unchanged


@cache
def shape_of_rank(rank: int) -> Function:
    """A function that makes a tuple of the first `rank` of some sizes."""
    if rank == 0:
        return lambda sizes: ()
    earlier, last = shape_of_rank(rank - 1), rank - 1
    return lambda sizes: earlier(sizes) + (sizes[last],)  # noqa: RUF005 (Numba types a sum more cheaply)


def around_axis(shape: Any, axis: Any) -> tuple[int, int, int]:
    """How many elements lie before a non-negative axis, along it, and after it."""
    before, after = 1, 1
    for k in range(len(shape)):
        if k < axis:
            before *= shape[k]
        elif k > axis:
            after *= shape[k]
    return before, shape[axis], after


def with_value(value: Any, expression: Any) -> Any:
    """The number `value`, with the derivatives of an expression that equals it but for rounding."""
    return constant(value) + (expression - constant(expression))


def undetermined(tangent: Any) -> Any:
    """NaN, unless the tangent is zero."""
    return np.sum(np.asarray(safe_multiply(tangent, np.nan))).real
