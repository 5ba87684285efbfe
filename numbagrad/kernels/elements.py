"""Single elements, for the kernels of Routines, which have loops and branches of their own."""

from __future__ import annotations

from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.kernels import memory
from numbagrad.kernels.conversion import convert
from numbagrad.kernels.primitive import primitive
from numbagrad.kernels.values import Value


@primitive
def read(address: Any, *, dtype: DType) -> Value:
    """The element at `address`, in the dtype that it is computed in."""
    return convert(memory.load(address, dtype), dtype=dtype.compute)


@primitive
def write(address: Any, value: Value, *, dtype: DType) -> None:
    memory.store(address, convert(value, dtype=dtype))


@primitive
def holds(condition: Value) -> Any:
    """A plain bool, for `if` and `while`."""
    return Value(condition.cast(dtypes.bool_).ir, dtypes.bool_, weak=True)
