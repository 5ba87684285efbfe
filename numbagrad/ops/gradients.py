"""What the backward pass does between two VJPs: undo broadcasting and promotion, and add gradients up."""

from __future__ import annotations

from collections.abc import Sequence

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Task
from numbagrad.ops.casting import astype
from numbagrad.ops.declaring.axes import check_broadcasts_to
from numbagrad.ops.declaring.rows import SUM, reduction_loop
from numbagrad.ops.maths.arithmetic import add
from numbagrad.ops.shaping import broadcast_to

_SumToParameters = tuple[Shape, DType]


class _SumTo(Operator[_SumToParameters]):
    """Sum over the axes along which `to_shape` was broadcast. Which they are may depend on data."""

    linear_inputs = 1

    def infer(self, device: str, operands: Sequence[Layout], parameters: _SumToParameters) -> ArraySpec:
        (x,) = operands
        to_shape, dtype = parameters
        check_broadcasts_to(to_shape, x.shape)
        return ArraySpec(to_shape, dtype, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: _SumToParameters) -> Sequence[Task]:
        (x,) = operands
        to_shape, dtype = parameters
        padded = (1,) * (len(x.shape) - len(to_shape)) + to_shape
        axes = tuple([axis for axis, size in enumerate(padded) if size == 1])
        return [reduction_loop(out, x.load().to(dtypes.promote(x.dtype, dtype).compute).fold(SUM), x.shape, axes)]


_SUM_TO = _SumTo("sum_to", ("x",), ("to_shape", "dtype"), (lambda g, shape: broadcast_to(g, shape),))


def conform(gradient: Array, spec: ArraySpec, *, wide: bool) -> Array:
    """Give a gradient its input's spec; if `wide`, in float32 for half precision, as more will be added."""
    dtype = spec.dtype.compute if wide else spec.dtype
    got = gradient._layout.spec
    if not (got.is_known and spec.is_known) or got.shape != spec.shape:
        gradient = modes.run(_SUM_TO, (gradient,), (spec.shape, dtype))
    return astype(gradient, dtype, copy=False, device=spec.device)


def accumulate(total: Array, gradient: Array) -> Array:
    """`total + gradient`, in float32 if they are in half precision."""
    return add(total, astype(gradient, dtypes.float32) if gradient._layout.dtype.is_half else gradient)
