"""Elementwise operators with a parameter, or in a precision of their own."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator, Vjp
from numbagrad.ir.tasks import Body, Expr, Loop, Task
from numbagrad.kernels.primitive import bind
from numbagrad.ops.declaring.elementwise import Pointwise, follow_operands
from numbagrad.ops.declaring.rules import Rule


class Parametric(Operator[tuple[int]]):
    """Applies a primitive to `x`, with the integer `parameter` as a keyword that is fixed at compile time."""

    is_elementwise = True

    def __init__(self, name: str, primitive: Body, rule: Rule, parameter: str, vjp: Vjp | None) -> None:
        super().__init__(name, ("x",), (parameter,), (vjp,))
        self.primitive, self.rule = primitive, rule

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int]) -> ArraySpec:
        (x,) = operands
        return ArraySpec(x.shape, self.rule(x).result, device)

    def result_strides(self, spec: ArraySpec, operands: Sequence[Layout]) -> Sequence[int] | None:
        return follow_operands(spec, operands)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[int]) -> Sequence[Task]:
        (x,) = operands
        (setting,) = parameters
        body = bind(self.primitive, **{self.parameters[0]: setting})
        return [Loop(out.shape, (out.store(x.load().to(out.dtype.compute).map(body)),))]


class InOperandDtype(Pointwise):
    """Its body computes in just the dtype that the rule gives: perhaps half precision, or wider than the result."""

    def expression(self, *refs: Ref) -> Expr:
        operands, result = self.rule(*(ref.layout for ref in refs))
        first, *others = (ref.load().to(dtype) for ref, dtype in zip(refs, operands, strict=True))
        return first.map(self.body, *others).to(result)
