"""The operators of two arrays, in their three spellings, and the sum of many."""

from __future__ import annotations

from functools import reduce
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import AnyFunction, nd_operator
from numbagrad.mxnet.ndarray.tensors import binary
from numbagrad.mxnet.ndarray.tensors.binary import BinaryRule
from numbagrad.mxnet.ndarray.tensors.common import check_count, check_same_shape
from numbagrad.mxnet.shape_rules import (
    same_shape,
)

__all__ = [
    "add", "add_n", "broadcast_add", "broadcast_div", "broadcast_equal", "broadcast_greater", "broadcast_greater_equal",
    "broadcast_hypot", "broadcast_lesser", "broadcast_lesser_equal", "broadcast_logical_and", "broadcast_logical_or",
    "broadcast_logical_xor", "broadcast_maximum", "broadcast_minimum", "broadcast_mod", "broadcast_mul",
    "broadcast_not_equal", "broadcast_power", "broadcast_sub", "divide", "elemwise_add", "elemwise_div", "elemwise_mul",
    "elemwise_sub", "equal", "greater", "greater_equal", "lesser", "lesser_equal", "logical_and", "logical_or",
    "logical_xor", "maximum", "minimum", "modulo", "multiply", "not_equal", "power", "subtract",
]  # fmt: skip


def _apply(rule: BinaryRule, lhs: Any, rhs: Any) -> Any:
    """Two numbers give a number."""
    if np.isscalar(lhs) and np.isscalar(rhs):
        result = rule(ops.asarray(lhs, "float64"), rhs).item()
        return int(result) if isinstance(lhs, int) and isinstance(rhs, int) and result.is_integer() else result
    return rule(lhs, rhs)


def _broadcasting(rule: BinaryRule, name: str) -> AnyFunction:
    """Only the spellings with "broadcast" are operators in graphs."""
    if "broadcast" in name:
        return nd_operator(lambda lhs, rhs, **ignored: _apply(rule, lhs, rhs), name)
    return nd_operator(lambda lhs, rhs: _apply(rule, lhs, rhs), name, op=None)


def of_equal_shapes(rule: BinaryRule, name: str) -> AnyFunction:
    def body(lhs: Array, rhs: Array, **ignored: Any) -> Array:
        check_same_shape(name, lhs, rhs)
        return rule(lhs, rhs)

    return nd_operator(body, name, shapes=same_shape)


add = _broadcasting(binary.add, "add")
subtract = _broadcasting(binary.subtract, "subtract")
multiply = _broadcasting(binary.multiply, "multiply")
divide = _broadcasting(binary.divide, "divide")
modulo = _broadcasting(binary.modulo, "modulo")
maximum = _broadcasting(binary.maximum, "maximum")
minimum = _broadcasting(binary.minimum, "minimum")
equal = _broadcasting(binary.equal, "equal")
not_equal = _broadcasting(binary.not_equal, "not_equal")
greater = _broadcasting(binary.greater, "greater")
greater_equal = _broadcasting(binary.greater_equal, "greater_equal")
lesser = _broadcasting(binary.lesser, "lesser")
lesser_equal = _broadcasting(binary.lesser_equal, "lesser_equal")
logical_and = _broadcasting(binary.logical_and, "logical_and")
logical_or = _broadcasting(binary.logical_or, "logical_or")
logical_xor = _broadcasting(binary.logical_xor, "logical_xor")

broadcast_add = _broadcasting(binary.add, "broadcast_add")
broadcast_sub = _broadcasting(binary.subtract, "broadcast_sub")
broadcast_mul = _broadcasting(binary.multiply, "broadcast_mul")
broadcast_div = _broadcasting(binary.divide, "broadcast_div")
broadcast_mod = _broadcasting(binary.modulo, "broadcast_mod")
broadcast_maximum = _broadcasting(binary.maximum, "broadcast_maximum")
broadcast_minimum = _broadcasting(binary.minimum, "broadcast_minimum")
broadcast_equal = _broadcasting(binary.equal, "broadcast_equal")
broadcast_not_equal = _broadcasting(binary.not_equal, "broadcast_not_equal")
broadcast_greater = _broadcasting(binary.greater, "broadcast_greater")
broadcast_greater_equal = _broadcasting(binary.greater_equal, "broadcast_greater_equal")
broadcast_lesser = _broadcasting(binary.lesser, "broadcast_lesser")
broadcast_lesser_equal = _broadcasting(binary.lesser_equal, "broadcast_lesser_equal")
broadcast_logical_and = _broadcasting(binary.logical_and, "broadcast_logical_and")
broadcast_logical_or = _broadcasting(binary.logical_or, "broadcast_logical_or")
broadcast_logical_xor = _broadcasting(binary.logical_xor, "broadcast_logical_xor")
broadcast_power = _broadcasting(binary.power, "broadcast_power")
broadcast_hypot = _broadcasting(binary.hypot, "broadcast_hypot")

elemwise_add = of_equal_shapes(binary.add, "elemwise_add")
elemwise_sub = of_equal_shapes(binary.subtract, "elemwise_sub")
elemwise_mul = of_equal_shapes(binary.multiply, "elemwise_mul")
elemwise_div = of_equal_shapes(binary.divide, "elemwise_div")


@nd_operator.declare(op=None)
def power(base: Any, exp: Any) -> Any:
    return _apply(binary.power, base, exp)


@nd_operator.declare(shapes=same_shape)
def add_n(*args: Array, num_args: int | None = None) -> Array:
    check_count("add_n", args, num_args)
    check_same_shape("add_n", *args)
    return reduce(ops.add, args) if len(args) > 1 else ops.copy(args[0])
