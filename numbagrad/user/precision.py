"""Users' functions are typed in 64 bits. Their results take the precision of their inputs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand, Weak
from numbagrad.ops.casting import astype
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.interchange import NumPyArray, from_numpy, on_host

_WIDE = {"float": "float64", "complex": "complex128", "bool": "bool", "signed": "int64", "unsigned": "uint64"}


def wide_name(dtype: DType) -> str:
    """The name of the dtype that the user's code is typed for."""
    return "int64" if dtype.kind == "unsigned" and dtype.size < 8 else _WIDE[dtype.kind]


def precision_of(operands: Sequence[Operand]) -> DType:
    """The real type of the floats that come out."""
    inexact = [each._layout for each in operands if each._layout.dtype.is_inexact]
    return common_dtype(*inexact).real if inexact else dtypes.default_float()


def in_precision(dtype: DType, precision: DType) -> DType:
    if dtype.kind == "complex":
        return dtypes.promote(precision, dtypes.complex64)
    return precision if dtype.kind == "float" else dtype


def to_numba(x: Operand) -> NumPyArray:
    """In 64 bits, on the host. It may be a view."""
    return np.asarray(x.value if isinstance(x, Weak) else on_host(x), wide_name(x._layout.dtype))


def from_numba(values: NumPyArray, dtype: DType, operands: Sequence[Operand]) -> Array:
    """A result of this dtype, on the device of the operands."""
    device = next((x._layout.spec.device for x in operands if isinstance(x, Array)), "cpu")
    return astype(from_numpy(values, "cpu"), dtype, copy=False, device=device)
