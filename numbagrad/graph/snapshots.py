"""A copy of an array with the very same strides, so that what follows from it makes the same views and copies."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base import dtypes
from numbagrad.base.deferred import NeedsValue
from numbagrad.base.layout import ArraySpec, Layout, Placement
from numbagrad.core.arrays import Array
from numbagrad.core.interceptors import Run
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator, View
from numbagrad.graph.equations import Equation
from numbagrad.ir.tasks import Buffer, Loop, Task


class _CopySpan(Operator[tuple[Layout]]):
    """Bytes in which the elements lie as `layout` says, however the operand's do in this run. Gaps are not set."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[Layout]) -> ArraySpec:
        low, high = parameters[0].span
        return ArraySpec((high - low,), dtypes.uint8, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[Layout]) -> Sequence[Task]:
        (x,), (layout,) = operands, parameters
        shape = tuple([size if stride else min(size, 1) for size, stride in zip(x.shape, layout.strides, strict=True)])
        return [Loop(shape, (Ref(layout, out.buffer, out.offset - layout.span[0]).store(x.load()),))]


class _ViewSpan(Operator[tuple[Layout]]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[Layout]) -> ArraySpec:
        return parameters[0].spec

    def view(self, spec: ArraySpec, operands: Sequence[Layout], parameters: tuple[Layout]) -> View:
        (layout,) = parameters
        return View(layout.strides, -layout.span[0], layout.is_writable)


_COPY_SPAN = _CopySpan("copy_span", ("x",), ("layout",), label="checkpoint")
_VIEW_SPAN = _ViewSpan("view_span", ("x",), ("layout",))


def snapshot(run: Run, x: Array) -> Array:
    if x._layout.placement is Placement.UNKNOWN:
        raise NeedsValue("a checkpoint in it writes to an array from outside whose size depends on data")
    return run(_VIEW_SPAN, (run(_COPY_SPAN, (x,), (x._layout,)),), (x._layout,))


def snapshot_equations(x: Ref) -> list[Equation]:
    """The same within a graph. The last has the copy as its result."""
    span = Ref(Layout(_COPY_SPAN.infer(x.layout.spec.device, [x.layout], (x.layout,))), Buffer(0))
    copy = Ref(x.layout, span.buffer, -x.layout.span[0])
    return [Equation(_COPY_SPAN, (x,), (x.layout,), (span,)), Equation(_VIEW_SPAN, (span,), (x.layout,), (copy,))]
