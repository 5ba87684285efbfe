"""What the detection operators share. A box is four arrays: two corners, or a centre and a size, each with x first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import ops
from numbagrad.autograd import Function
from numbagrad.core.arrays import Array
from numbagrad.mxnet.ndarray.networks.common import as_wide_floats, float_type

Box = Sequence[Array]
FORMATS = ("corner", "center")


def sides(boxes: Array) -> Box:
    return ops.unstack(boxes, axis=-1)


def to_centre(box: Box) -> Box:
    left, top, right, bottom = box
    return (left + right) / 2, (top + bottom) / 2, right - left, bottom - top


def to_corners(box: Box) -> Box:
    x, y, width, height = box
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def _area(left: Array, top: Array, right: Array, bottom: Array) -> Array:
    return ops.maximum(right - left, 0) * ops.maximum(bottom - top, 0)


def overlap(a: Box, b: Box) -> Array:
    """The intersection over the union, of corners."""
    shared = _area(*map(ops.maximum, a[:2], b[:2]), *map(ops.minimum, a[2:], b[2:]))
    return ops.where(shared <= 0, 0, shared / (_area(*a) + _area(*b) - shared))


def encoded(box: Box, anchor: Box) -> Array:
    """Along a new last axis, the shift and the logarithm of the scale that lead from the anchor. Both are corners."""
    (x, y, width, height), (x0, y0, width0, height0) = to_centre(box), to_centre(anchor)
    return ops.stack([(x - x0) / width0, (y - y0) / height0, ops.log(width / width0), ops.log(height / height0)], -1)


def decoded(deltas: Box, anchor: Box) -> Box:
    """The reverse of `encoded`, from an anchor's centre and size to corners."""
    (dx, dy, dw, dh), (x, y, width, height) = deltas, anchor
    return to_corners((dx * width + x, dy * height + y, ops.exp(dw) * width, ops.exp(dh) * height))


def rows_at(rows: Array, positions: Array) -> Array:
    """From (batch, rows, columns), the rows at `positions`, which is (batch, count)."""
    return rows[ops.arange(rows.shape[0], device=rows.device)[:, None], positions]


def true_first(flags: Array) -> tuple[Array, Array]:
    """The positions along the last axis, those of true flags first and otherwise in order; and how many are true."""
    return ops.argsort(~flags), ops.sum(flags, -1, keepdims=True)


class ZeroGradient(Function):
    """`compute` on the inputs as wide floats. It stays in the recorded graph, and gives them gradients of zero."""

    def __init__(self, compute: Callable[..., Array | list[Array]]) -> None:
        self.compute = compute

    def forward(self, *inputs: Array) -> Any:
        self.specs = [x._layout.spec for x in inputs]
        results, dtype = self.compute(*map(as_wide_floats, inputs)), float_type(*inputs)
        if isinstance(results, list):
            return [ops.astype(each, dtype, copy=False) for each in results]
        return ops.astype(results, dtype, copy=False)

    def backward(self, *output_gradients: Array) -> list[Array]:
        return [ops.zeros(spec.shape, spec.dtype, device=spec.device) for spec in self.specs]
