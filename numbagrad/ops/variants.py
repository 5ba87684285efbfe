"""Elementwise operators that `@elementwise` cannot declare: with a parameter, or in a precision of their own."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from numbagrad.arrays import Array, ArrayLike
from numbagrad.dispatch import Operator, Vjp, scope
from numbagrad.kernels.primitive import bind
from numbagrad.kernels.tasks import Body, Expr, Loop, Task
from numbagrad.layout import Form, Layout
from numbagrad.operands import Ref, operand
from numbagrad.ops.elementwise import Elementwise, _Decorator, follow_operands
from numbagrad.ops.rules import Rule


class Parametric(Operator):
    """Applies a primitive to `x`, with the integer `parameter` as a keyword that is fixed at compile time."""

    def __init__(self, name: str, primitive: Body, rule: Rule, parameter: str, vjp: Vjp | None) -> None:
        super().__init__(name, ("x",), (parameter,), (vjp,))
        self.primitive, self.rule = primitive, rule

    def infer(self, device: str, x: Layout, _: int) -> Form:
        return Form(x.shape, self.rule(x).result, device)

    def arrange(self, form: Form, layouts: Sequence[Layout]) -> Sequence[int] | None:
        return follow_operands(form, layouts)

    def lower(self, out: Ref, x: Ref, setting: int) -> Sequence[Task]:
        body = bind(self.primitive, **{self.parameters[0]: setting})
        return [Loop(out.shape, (out.store(x.load().to(out.dtype.compute).map(body)),))]


class _InOperandDtype(Elementwise):
    def expression(self, *refs: Ref) -> Expr:
        operands, result = self.rule(*(ref.layout for ref in refs))
        first, *others = (ref.load().to(dtype) for ref, dtype in zip(refs, operands, strict=True))
        return first.map(self.body, *others).to(result)


def elementwise_in_operand_dtype(rule: Rule, *vjps: Vjp | None) -> _Decorator:
    """Like `elementwise`, but the body takes and returns just the dtype that the rule gives its operands.

    That may be a half, or be wider than the result.
    """

    def declare(body: Body) -> Any:
        operator = _InOperandDtype(body, rule, vjps, holomorphic=True, requires=None)

        def unary(x: ArrayLike, /) -> Array:
            return scope.run(operator, (x if type(x) is Array else operand(x),), ())

        def binary(x1: ArrayLike, x2: ArrayLike, /) -> Array:
            return scope.run(operator, (operand(x1), operand(x2)), ())

        function: Any = (unary, binary)[len(operator.inputs) - 1]
        functools.update_wrapper(function, body, assigned=("__module__", "__name__", "__qualname__", "__doc__"))
        del function.__wrapped__  # its signature is that of arrays, not of scalars
        function.__code__ = function.__code__.replace(co_name=body.__name__)
        function.operator = operator
        return function

    return declare
