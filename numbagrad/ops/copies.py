"""The operators that copy within a device, on which casts, fills and transfers rest."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Loop, Task
from numbagrad.ops.declaring.axes import check_broadcasts_to
from numbagrad.ops.declaring.elementwise import follow_operands
from numbagrad.ops.declaring.rules import check_fits

_CastParameters = tuple[DType, str, Shape | None]


class _Cast(Operator[_CastParameters]):
    """A copy in any dtype, on any device that a kernel can write to. With a shape it is broadcast."""

    linear_inputs = 1

    def __init__(self, name: str, *, label: str | None = None, is_contiguous: bool) -> None:
        super().__init__(name, ("x",), ("dtype", "to_device", "to_shape"), (lambda g: g,), label=label)
        self.is_contiguous = is_contiguous

    def infer(self, device: str, operands: Sequence[Layout], parameters: _CastParameters) -> ArraySpec:
        (x,) = operands
        dtype, to_device, shape = parameters
        check_fits(dtype, x)
        if shape is not None:
            check_broadcasts_to(x.shape, shape)
        return ArraySpec(x.shape if shape is None else shape, dtype, to_device)

    def result_strides(self, spec: ArraySpec, operands: Sequence[Layout]) -> Sequence[int] | None:
        return None if self.is_contiguous else follow_operands(spec, operands)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _CastParameters) -> Sequence[Task]:
        (x,) = operands
        return [Loop(out.shape, (out.store(x.load()),))]


ASTYPE, FILL = _Cast("astype", is_contiguous=False), _Cast("fill", label="full", is_contiguous=True)


def copying(x: Array) -> tuple[_Cast, tuple[Array], _CastParameters]:
    """The call that `copy` makes."""
    return FILL, (x,), (x._layout.dtype, x._layout.spec.device, None)
