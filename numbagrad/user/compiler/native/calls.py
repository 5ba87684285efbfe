"""Emits what is left to Numba: its own implementation of a function, for the types of the arguments."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils, types, typing

from numbagrad.user.compiler import support
from numbagrad.user.compiler.resolution import resolved, resolved_for_numbers
from numbagrad.user.compiler.ssa.ir import Callee

_ARITHMETIC = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_wrappers: list[Any] = []  # code that calls one needs its environment
_ORDINARY = types.Function | types.BoundFunction | types.NumberClass | types.TypeRef


def applied(
    context: Any, builder: ir.IRBuilder, function: Any, kinds: tuple[Any, ...], given: Sequence[Any]
) -> ir.Value:
    """To numbers that have the signature's types."""
    if function in _ARITHMETIC and kinds[0] == kinds[1] and kinds[0] in (types.int64, types.float32, types.float64):
        return getattr(builder, "f" * (kinds[0] != types.int64) + _ARITHMETIC[function])(*given)
    if function is min or function is max:
        return builder.select(
            applied(context, builder, operator.lt if function is min else operator.gt, kinds, given[::-1]), *given[::-1]
        )
    if function is support.safe_multiply:
        zero = context.get_constant_null(kinds[0])
        is_zero = builder.or_(*[applied(context, builder, operator.eq, kinds, [each, zero]) for each in given])
        return builder.select(is_zero, zero, applied(context, builder, operator.mul, kinds, given))
    if isinstance(function, str):
        return context.get_getattr(kinds[0], function[1:])(context, builder, kinds[0], given[0], function[1:])
    function_type, signature = resolved_for_numbers(function, kinds)
    return context.get_function(function_type, signature)(
        builder, _folded(context, builder, signature, kinds, given, ())
    )


def _folded(
    context: Any, builder: Any, signature: Any, kinds: Sequence[Any], given: Sequence[Any], keywords: Sequence[str]
) -> Any:
    """One for each of the signature's parameters, and of its type."""

    def converted(k: int, _: Any, pair: tuple[Any, Any]) -> Any:
        return context.cast(builder, *pair, signature.args[k])

    def default(k: int, _: Any, value: Any) -> Any:
        return context.get_constant_generic(builder, signature.args[k], value)

    def gathered(k: int, _: Any, pairs: Sequence[tuple[Any, Any]]) -> Any:
        parts = [context.cast(builder, *pair, kind) for pair, kind in zip(pairs, signature.args[k], strict=False)]
        return cgutils.make_anonymous_struct(builder, parts)

    pairs, count = list(zip(given, kinds, strict=True)), len(given) - len(keywords)
    if signature.pysig is None:
        return [converted(k, None, pair) for k, pair in enumerate(pairs)]
    named = dict(zip(keywords, pairs[count:], strict=True))
    return typing.fold_arguments(signature.pysig, pairs[:count], named, converted, default, gathered)


def called(context: Any, builder: ir.IRBuilder, callee: Callee, given: list[ir.Value]) -> ir.Value:
    """The result is a new reference."""
    op, kinds, result = callee.function, callee.kinds, callee.result
    if op == "cast":
        context.nrt.incref(builder, result, value := context.cast(builder, given[0], kinds[0], result))
        return value
    if op == "list":
        return context.build_list(builder, result, given)
    if op in ("iter", "next"):
        return context.get_function("getiter" if op == "iter" else "iternext", result(*kinds))(builder, given)
    function, signature = resolved(op, kinds, callee.keywords)
    signature = signature if signature.return_type.is_precise() else signature.replace(return_type=result)
    if function is None:
        value = context.get_getattr(kinds[0], op[1:])(context, builder, kinds[0], given[0], op[1:])
    elif isinstance(function, _ORDINARY) and not isinstance(function, types.ExternalFunction):
        skipped = int(isinstance(op, str))
        arguments = _folded(context, builder, signature, kinds[skipped:], given[skipped:], callee.keywords)
        value = context.get_function(function, signature)(builder, [*given[: bool(signature.recvr)], *arguments])
    else:
        value = _through_python(context, builder, callee, signature.return_type(*kinds), given)
    if value is None or signature.return_type == types.none:
        value = context.get_dummy_value()
    return context.cast(builder, value, signature.return_type, result)


def _through_python(context: Any, builder: ir.IRBuilder, callee: Callee, signature: Any, given: Sequence[Any]) -> Any:
    """A foreign function or an `objmode` block, which Numba calls in ways of their own."""
    names, count = [f"x{k}" for k in range(len(given))], len(given) - len(callee.keywords)
    passed = names[:count] + [f"{keyword}={name}" for keyword, name in zip(callee.keywords, names[count:], strict=True)]
    call = f"{passed[0]}({', '.join(passed[1:])})" if callee.function == "call" else f"function({', '.join(passed)})"
    function = eval(f"lambda {', '.join(names)}: {call}", {"function": callee.function, "__name__": __name__})
    _wrappers.append(wrapper := numba.njit(signature)(function))
    compiled = wrapper.overloads[signature.args]
    context.add_linking_libs([compiled.library])
    return context.call_internal(builder, compiled.fndesc, signature, given)
