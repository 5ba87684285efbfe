"""Several operands at once, for functions that are composed of operators. Lists and numbers follow the arrays."""

from __future__ import annotations

from collections.abc import Iterable

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array, operand
from numbagrad.ops.casting import astype
from numbagrad.ops.declaring.rules import floating


def _peers_among(values: Iterable[ArrayLike]) -> list[Array]:
    """One Array of each kind, as there may be thousands."""
    return list({(type(x), x._layout.dtype, x.device): x for x in values if isinstance(x, Array)}.values())


def as_arrays(*values: ArrayLike, floats: DType | None = None) -> list[Array]:
    """Python's floats take the precision of the arrays among the `values`, or if those have none, of `floats`."""
    if {*map(type, values)} == {Array}:
        return list(values)
    peers = _peers_among(values)
    peers = _peers_among(typed := [as_array(x, *peers) if hasattr(x, "dtype") else x for x in values])
    has_floats = any(x._layout.dtype.is_inexact for x in peers)
    return [as_array(x, *peers, None if has_floats else floats) for x in typed]


def as_floats(*values: ArrayLike, in_double: bool = False) -> tuple[list[Array], DType]:
    """The `values` in one dtype of single or double precision, and the floating dtype that results are rounded to."""
    dtype = floating(*(operand(x, *values)._layout for x in values)).result
    working = dtypes.promote(dtype, dtypes.float64) if in_double else dtype.compute
    return [astype(as_array(x, *values, working), working, copy=False) for x in values], dtype


def require_real(dtype: DType, caller: str) -> None:
    if dtype.kind == "complex":
        raise TypeError(f"{caller}: not defined for {dtype}")
