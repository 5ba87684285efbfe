"""Rough costs of a kernel's instructions, in simple operations. They guide fusion, hoisting and the use of threads."""

from __future__ import annotations

import dis
import operator
from functools import lru_cache
from types import FunctionType

from numbagrad.base.dtypes import DType
from numbagrad.ir.program import Instruction
from numbagrad.ir.tasks import APPLY, FOLD, Body, Expr, Opcode
from numbagrad.kernels import scalar
from numbagrad.kernels.primitive import Primitive

NANOSECONDS = 0.05  # that a simple operation takes for each element of four bytes
STRIDED = 8  # a load or a store that goes lane by lane
_DIVISION, _POLYNOMIAL = 5, 20
_DIVIDING = {operator.truediv, scalar.sqrt}
_SIMPLE = ("multiply_add", "add_product", "copysign")
_PLUMBING = ("numbagrad.kernels.values", "numbagrad.kernels.control")
_POLYNOMIALS = ("numbagrad.kernels.maths.", "numbagrad.kernels.randomness")


def cost_of(node: Expr | Instruction) -> float:
    """Of its arithmetic. That of a load or a store depends on strides."""
    if node.opcode is APPLY:
        assert callable(node.detail)
        return _of_body(node.detail) * _width(node.dtype)
    return _width(node.dtype) if node.opcode in (FOLD, Opcode.CONVERT) else 0


def _width(dtype: DType) -> float:
    return max(1, dtype.size / 4)


@lru_cache(maxsize=1024)
def _of_body(body: Body, depth: int = 4) -> int:
    """Whatever it names counts as called once. As some of that is seldom called, the sum has a limit."""
    if isinstance(body, Primitive) and body.cost > 1:
        return body.cost
    function = body.emit if isinstance(body, Primitive) else body
    if body in _DIVIDING:
        return _DIVISION
    if not isinstance(function, FunctionType) or not depth or function.__module__ in _PLUMBING:
        return 1
    if function.__module__.startswith(_POLYNOMIALS) and function.__name__ not in _SIMPLE:
        return _POLYNOMIAL
    named = (vars(scalar).get(name, function.__globals__.get(name)) for name in function.__code__.co_names)
    cost = sum(_of_body(each, depth - 1) for each in named if isinstance(each, Primitive | FunctionType))
    cost += _DIVISION * sum(each.argrepr == "/" for each in dis.get_instructions(function))
    return max(1, min(cost, 2 * _POLYNOMIAL))
