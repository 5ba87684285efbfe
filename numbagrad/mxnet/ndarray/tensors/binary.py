"""What `nd` computes from two operands, of which one may be a scalar. Every spelling of these operators uses this."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.core.arrays import Array
from numbagrad.mxnet.ndarray.tensors.common import dtype_of, operand_for

BinaryRule = Callable[[Any, Any], Array]


def _taking_scalars(function: BinaryRule) -> BinaryRule:
    def rule(lhs: Any, rhs: Any) -> Array:
        if type(lhs) is not Array:
            dtype_of(rhs)
            return function(operand_for(lhs, rhs), rhs)
        return function(lhs, rhs if type(rhs) is Array else operand_for(rhs, lhs))

    return rule


def _common_dtype(lhs: Any, rhs: Any) -> DType:
    return dtypes.promote(*[each._layout.dtype for each in (lhs, rhs) if type(each) is Array])


def _is_integer(operand: Any) -> bool:
    return operand._layout.dtype.is_integer if type(operand) is Array else isinstance(operand, int)


def _divide(lhs: Any, rhs: Any) -> Array:
    if not (_is_integer(lhs) and _is_integer(rhs)):
        return ops.divide(lhs, rhs)
    floor = ops.floor_divide(lhs, rhs)
    return floor + ((floor < 0) & (ops.remainder(lhs, rhs) != 0))  # towards zero, and exact in 64 bits


def _modulo(lhs: Any, rhs: Any) -> Array:
    """`x % 0` is 0, in floats too."""
    if type(rhs) is not Array:
        return ops.remainder(lhs, rhs) if rhs else ops.where(False, lhs, 0)
    is_zero = rhs == 0
    return ops.where(is_zero, 0, ops.remainder(lhs, ops.where(is_zero, 1, rhs)))


def _bounding(bound: str) -> BinaryRule:
    """By `clip`, which at a tie gives the whole gradient to its first operand, as MXNet does."""

    def rule(lhs: Any, rhs: Any) -> Array:
        data, limit = (lhs, rhs) if type(lhs) is Array else (rhs, lhs)
        return ops.clip(ops.astype(data, ops.result_type(data, limit), copy=False), **{bound: limit})

    return _taking_scalars(rule)


def _in_operands_dtype(function: BinaryRule) -> BinaryRule:
    return _taking_scalars(lambda lhs, rhs: ops.astype(function(lhs, rhs), _common_dtype(lhs, rhs), copy=False))


add = _taking_scalars(ops.add)
subtract = _taking_scalars(ops.subtract)
multiply = _taking_scalars(ops.multiply)
divide = _taking_scalars(_divide)
modulo = _taking_scalars(_modulo)
power = _taking_scalars(ops.pow)
maximum = _bounding("min")
minimum = _bounding("max")
hypot = _in_operands_dtype(ops.hypot)
equal = _in_operands_dtype(ops.equal)
not_equal = _in_operands_dtype(ops.not_equal)
greater = _in_operands_dtype(ops.greater)
greater_equal = _in_operands_dtype(ops.greater_equal)
lesser = _in_operands_dtype(ops.less)
lesser_equal = _in_operands_dtype(ops.less_equal)
logical_and = _in_operands_dtype(ops.logical_and)
logical_or = _in_operands_dtype(ops.logical_or)
logical_xor = _in_operands_dtype(ops.logical_xor)
