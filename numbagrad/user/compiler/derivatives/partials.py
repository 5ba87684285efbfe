"""The derivative of one instruction on numbers, as terms that both modes use."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba.core import errors, types

from numbagrad.user.compiler import rules, support
from numbagrad.user.compiler.lowering.statements import Lowering
from numbagrad.user.compiler.names import name_of
from numbagrad.user.compiler.ssa.builder import Builder
from numbagrad.user.compiler.ssa.ir import Operation, SsaValue, constant

_ONE, _I = constant(1, types.float64), constant(1j, types.complex128)


class Term(NamedTuple):
    """The result changes by `factor` times the change of an argument, or by the real part of that if it is real."""

    position: int
    factor: SsaValue | None  # None if no rule is known
    is_conjugate: bool = False  # it takes the conjugate of the argument's change


def _is_complex(x: SsaValue) -> bool:
    return isinstance(x.type, types.Complex)


def terms_of(
    lowering: Lowering, source: Operation, given: Sequence[SsaValue], y: SsaValue, wanted: list[int]
) -> list[Term]:
    """`given` and `y` stand for its arguments and its result."""
    name = name_of(source.detail) if source.kind == "apply" else "cast"
    try:
        return [term for k in wanted for term in _terms(lowering, name, given, y, k)]
    except errors.NumbaError:  # the rule is not for these types
        return [Term(k, None) for k in wanted]


def _terms(lowering: Lowering, name: str, given: Sequence[SsaValue], y: SsaValue, k: int) -> list[Term]:
    builder = lowering.builder
    if name in ("cast", "real", "conj") or (name == "complex" and k == 0):
        return [Term(k, _ONE, name == "conj")]
    if name in ("imag", "complex"):
        return [Term(k, _I if name == "complex" else constant(-1j, types.complex128))]
    if _is_complex(given[0]) and name in rules.COMPLEX_JVPS:
        by_real, by_imaginary = (
            lowering.call_library(rules.COMPLEX_JVPS[name], *given, y, constant(unit, given[0].type))
            for unit in (1, 1j)
        )
        turned = builder.mul(by_imaginary, _I)
        if not _is_complex(y):
            return [Term(k, builder.sub(by_real, turned))]
        half = constant(0.5, types.float64)
        return [
            Term(k, builder.mul(builder.sub(by_real, turned), half)),
            Term(k, builder.mul(builder.add(by_real, turned), half), True),
        ]
    if len(derivatives := rules.DERIVATIVES.get(name, ())) != len(given):
        return [Term(k, None)]
    if (rule := derivatives[k]) is None:
        return []
    if _is_complex(y) and name != "rect":  # as of `(-2.0) ** z`
        given = [builder.cast(each, y.type) if isinstance(each.type, types.Float) else each for each in given]
    return [Term(k, lowering.call_library(rule, *given, y) if callable(rule) else constant(rule, types.float64))]


def conjugate(builder: Builder, x: SsaValue) -> SsaValue:
    return builder.apply(np.conjugate, x) if _is_complex(x) else x


def scaled(builder: Builder, change: SsaValue, factor: SsaValue, kind: Any) -> SsaValue:
    """Their product, as this type. It is zero if either is, whatever the other."""
    if factor.type == types.boolean:
        product = builder.select(factor, change, constant(0, change.type))
    elif factor.is_constant and factor.constant in (1, -1):
        product = change if factor.constant == 1 else builder.apply(operator.neg, change)
    elif factor.is_constant and factor.constant != 0 and np.isfinite(factor.constant):
        product = builder.mul(change, factor)
    else:
        product = builder.apply(support.safe_multiply, change, factor)
    is_narrowed = _is_complex(product) and not isinstance(kind, types.Complex)
    return builder.cast(builder.apply(".real", product) if is_narrowed else product, kind)


def require_zero(builder: Builder, change: SsaValue, what: str) -> None:
    """For what has no rule, and is harmless as long as no derivative passes through it."""
    builder.check(builder.equal(change, 0), TypeError, no_derivative(what, builder.location))


def no_derivative(what: str, location: str) -> str:
    return (
        f"cannot differentiate: no derivative is known for {what} in this form\n  at {location}\nWrite that line with "
        "other functions, or give the function that holds it a derivative with `.defvjp`."
    )


def label_of(function: Any) -> str:
    return function if isinstance(function, str) else getattr(function, "__name__", "this function")
