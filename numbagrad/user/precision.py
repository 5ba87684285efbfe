"""Users' functions compute with floats of 64 bits. Their results take the precision of their inputs."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import Any

from numbagrad import ops
from numbagrad.autograd.nodes import python_value
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.core.arrays import Array, with_node
from numbagrad.core.operands import Operand, Weak
from numbagrad.ops.casting import astype
from numbagrad.ops.creation import array
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.interchange import NumPyArray, adopted, on_host


@cache
def given_name(dtype: DType, is_elementwise: bool) -> str:
    """Of the dtype that the compiler is told of. It widens floats itself where the code allows that."""
    if not dtype.is_inexact:
        return dtype.name
    return dtypes.promote(dtype, dtypes.float64 if is_elementwise else dtypes.float32).name


def exact(x: Operand, given: Any) -> Operand:
    """With the digits that were lost when `given`, which holds Python's floats, became the array `x`."""
    if not (isinstance(x, Array) and x._layout.dtype.is_inexact and x._layout.dtype.real is not dtypes.float64):
        return x
    if not isinstance(given, list) and python_value(x) is None:
        return x
    wide = dtypes.promote(x._layout.dtype, dtypes.float64)
    if x._node is None:
        return array(given, wide, device=x.device)
    return _widened(given if isinstance(given, list) else x, wide, x.device)


def _widened(x: Any, wide: DType, device: str) -> Array:
    if isinstance(x, list | tuple):
        return ops.stack([_widened(each, wide, device) for each in x])
    found = array(x, wide, device=device)
    if isinstance(x, Array) and (number := python_value(x)) is not None:
        return with_node(array(number, wide, device=device), found._node)  # the cast's VJP reads no values
    return found


def precision_of(operands: Sequence[Operand]) -> DType:
    """The real type of the floats that come out."""
    inexact = [each._layout for each in operands if each._layout.dtype.is_inexact]
    return common_dtype(*inexact).real if inexact else dtypes.default_float()


def in_precision(dtype: DType, precision: DType) -> DType:
    if dtype.kind == "complex":
        return dtypes.promote(precision, dtypes.complex64)
    return precision if dtype.kind == "float" else dtype


def to_numba(x: Operand) -> Any:
    """On the host: a number, or what may be a view."""
    return x.value if isinstance(x, Weak) else on_host(x)


def from_numba(values: NumPyArray, dtype: DType, operands: Sequence[Operand]) -> Array:
    """A result of this dtype, on the device of the operands. Nothing else refers to `values`."""
    device = next((x._layout.spec.device for x in operands if isinstance(x, Array)), "cpu")
    x = adopted(values)
    return x if x._layout.dtype is dtype and device == "cpu" else astype(x, dtype, copy=False, device=device)
