"""Functions of numbers, applied to numbers or to the elements of arrays. Each returns None for any other call."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba.core import types
from numba.core.typing import npydecl

from numbagrad.user.compiler import rules, support
from numbagrad.user.compiler.library.registry import EQUIVALENTS
from numbagrad.user.compiler.lowering import arrays
from numbagrad.user.compiler.lowering.basic import BasicLowering
from numbagrad.user.compiler.lowering.effects import callee_of
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.procedure import ArrayExpression
from numbagrad.user.compiler.ssa.aggregates import (
    Aggregate,
    ArrayView,
)
from numbagrad.user.compiler.ssa.ir import (
    SsaValue,
    constant,
    is_inexact,
    is_scalar,
)

_UFUNCS = npydecl.NumpyRulesArrayOperator._op_map | npydecl.NumpyRulesUnaryArrayOperator._op_map
_IN_PLACE_UFUNCS = npydecl.NumpyRulesInplaceArrayOperator._op_map
_MAX_UNROLLED_POWER = 0x10000  # as Numba's


def on_numbers(
    lowering: BasicLowering, op: Any, name: str, arguments: Sequence[Aggregate], kind: Any
) -> Aggregate | None:
    is_pure = name and callee_of(op, [each.type for each in arguments], (), kind).is_repeatable
    if not (arguments and is_pure and is_scalar(kind) and all(is_scalar(each.type) for each in arguments)):
        return None
    builder, first, last = lowering.builder, arguments[0], arguments[-1]
    if name == "cast" and len(arguments) == 1 and not isinstance(first.type, types.EnumMember):
        return builder.cast(first, kind)
    if op is operator.pow and _is_unrolled(first, last):
        return _power(lowering, builder.cast(first, kind), last.constant)
    op = np.conjugate if op in (".conjugate()", ".conj()") else op
    is_method = isinstance(op, str) and op.endswith("()")
    return None if is_method or _is_for_library(name, arguments) else builder.apply(op, *arguments)


def _is_unrolled(base: SsaValue, exponent: SsaValue) -> bool:
    if not (is_inexact(base.type) and exponent.is_constant and isinstance(exponent.type, types.Integer)):
        return False
    return (
        (-_MAX_UNROLLED_POWER if isinstance(base.type, types.Float) else 0) <= exponent.constant <= _MAX_UNROLLED_POWER
    )


def _is_for_library(name: str, arguments: Sequence[SsaValue]) -> bool:
    """As `np.mean` of a number is, or a logarithm with a base."""
    has_rule = len(rules.DERIVATIVES.get(name, ())) == len(arguments) or name in rules.LOCALLY_CONSTANT
    return name in EQUIVALENTS and not has_rule and any(is_inexact(each.type) for each in arguments)


def _power(lowering: BasicLowering, base: SsaValue, exponent: int) -> SsaValue:
    """By squaring, in Numba's order."""
    builder, factors, rest = lowering.builder, [], abs(exponent)
    while rest:
        factors += [base] * (rest & 1)
        base, rest = builder.mul(base, base), rest >> 1
    one = constant(1, base.type)
    product = builder.mul(*factors or [one])
    return builder.apply(operator.truediv, one, product) if exponent < 0 else product


def on_elements(
    lowering: BasicLowering, op: Any, arguments: Sequence[Aggregate], keywords: Sequence[str], kind: Any
) -> Any:
    """An array expression, a ufunc, or an operator on arrays."""
    if not all(is_scalar(x.type) or (isinstance(x.type, types.Array) and is_scalar(x.dtype)) for x in arguments):
        return None
    builder, inputs, outputs = lowering.builder, list(arguments), []
    if isinstance(op, ArrayExpression):
        return arrays.mapped(builder, kind, lambda *numbers: _evaluated(lowering, op.tree, numbers), inputs)
    if isinstance(op, np.ufunc) and op.nout == 1 and op.signature is None and set(keywords) <= {"out"}:
        ufunc, inputs, outputs = op, inputs[: op.nin], inputs[op.nin :]
    elif op in (".conj()", ".conjugate()", support.safe_multiply):
        ufunc = op if callable(op) else np.conjugate
    elif op is abs or (name_of(op) and op in _UFUNCS.keys() | _IN_PLACE_UFUNCS.keys()):
        ufunc = getattr(np, "absolute" if op is abs else _UFUNCS.get(op) or _IN_PLACE_UFUNCS[op])
        outputs = inputs[:1] * (op in _IN_PLACE_UFUNCS and isinstance(inputs[0], ArrayView))
    else:
        return None

    def function(*numbers: SsaValue) -> SsaValue:
        return builder.apply(ufunc, *numbers)

    if outputs:
        for each in inputs:
            arrays.check_broadcasts(builder, getattr(each, "shape", ()), outputs[0].shape)
        return arrays.map_into(builder, outputs[0], function, inputs)
    if isinstance(kind, types.Array):
        return arrays.mapped(builder, kind, function, inputs)
    return function(*[arrays.broadcast_element(builder, each, (), ()) for each in inputs])


def _evaluated(lowering: BasicLowering, tree: Any, numbers: Sequence[SsaValue]) -> SsaValue:
    if isinstance(tree, int):
        return numbers[tree]
    op, operands = tree[0], [_evaluated(lowering, each, numbers) for each in tree[1]]
    return lowering.operation(op, operands, (), lowering.result_type(op, operands))
