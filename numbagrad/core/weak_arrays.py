"""A Python number that changes as a loop runs: its index, a carry that began as a number, or what comes of those."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred
from numbagrad.base.dtypes import DType
from numbagrad.base.lookup import ops
from numbagrad.core.arrays import Array, alias

_WIDEST = {bool: dtypes.bool_, int: dtypes.int64, float: dtypes.float64, complex: dtypes.complex128}


class WeakArray(Array):
    """A 0-d array of 64 bits, which as an operand takes the dtype of the arrays that it meets. `+=` replaces it."""

    __slots__ = ()

    def beside(self, peers: Sequence[DType]) -> Array:
        """As a plain array."""
        x, own = alias(self, Array), self._layout.dtype
        if own.is_inexact:
            floats = [dtype.real for dtype in peers if dtype.is_inexact]
            return ops.astype(x, dtypes.promote_weak(dtypes.promote(*floats) if floats else None, own.kind), copy=False)
        integers = [dtype for dtype in peers if dtype.is_integer]
        if not (own.is_integer and integers) or (dtype := dtypes.promote(*integers)) is own:
            return x
        limits = np.iinfo(dtype.numpy)
        fits = ops.logical_and(x >= limits.min, x <= limits.max)
        return ops.astype(ops.checked(x, fits, f"{{}} is out of bounds for {dtype}", OverflowError), dtype)


def is_weak(x: Any) -> bool:
    return type(x) in (WeakArray, Deferred, *_WIDEST)


def weak_dtype(*numbers: Any) -> DType:
    """In which Python would compute with them."""
    kinds = [x.kind if type(x) is Deferred else type(x) for x in numbers]
    pairs = zip(numbers, kinds, strict=True)
    return dtypes.promote(*(x._layout.dtype if kind is WeakArray else _WIDEST[kind] for x, kind in pairs))


def among_numbers(function: Callable[..., Array], name: str, *numbers: Any) -> WeakArray:
    """An elementwise function of weak operands, in full precision. Bools count as integers, but in logic."""

    def computed_in(dtype: DType) -> Array:
        return function(
            *(ops.astype(alias(x, Array), dtype, copy=False) if type(x) is WeakArray else x for x in numbers)
        )

    is_logic = name.startswith(("bitwise", "logical"))
    out = computed_in(dtype := weak_dtype(*numbers, False if is_logic else 0))
    is_rounded = out._layout.dtype.is_inexact and not dtype.is_inexact  # to the default float
    return alias(computed_in(dtypes.float64) if is_rounded else out, WeakArray)
