"""Checks of values that run inside a kernel, and so work in compiled functions too."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base import dtypes
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Loop, Task
from numbagrad.ops.declaring.axes import broadcast
from numbagrad.ops.maths.comparisons import where


class _CheckValues(Operator[tuple[str, type]]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[str, type]) -> ArraySpec:
        x, condition = operands
        return ArraySpec(broadcast(x.shape, condition.shape), x.dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[str, type]) -> Sequence[Task]:
        x, condition = operands
        message, kind = parameters
        return [Loop(out.shape, (out.store(x.load().to(dtypes.int64).require(condition.load(), kind, message)),))]


_CHECK = _CheckValues("check_values", ("x", "condition"), ("message", "kind"), label="check")


def checked(x: Array, condition: Array, message: str, kind: type = ValueError) -> Array:
    """The integers or bools `x`, or an error where `condition` is false. `{}` in the message is that element."""
    return _CHECK(x, condition, parameters=(message, kind))


def only_if(condition: Array, x: Array, message: str, kind: type = ValueError) -> Array:
    """`checked` for an `x` of any dtype, which keeps its gradient."""
    return where(checked(condition, condition, message, kind), x, False)
