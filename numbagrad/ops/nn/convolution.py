"""Convolutions.

Three operators each give one of the input `x`, the weights `w` and the output `y` from the other two.
They are each other's VJPs, so backward saves the operands and never the windows.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array
from numbagrad.core.operators import Operator, Precision
from numbagrad.ir.tasks import Loop, Task, number
from numbagrad.ops.declaring.axes import integer, per_axis
from numbagrad.ops.declaring.regions import contiguous, grouped, moved, part, reshaped
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.nn import depthwise, unfolding, winograd
from numbagrad.ops.nn.windows import WindowAxes, WindowAxis, counts, fit_windows, spatial, taps
from numbagrad.ops.products import factor_dtype
from numbagrad.ops.shaping import reshape
from numbagrad.ops.slicing import WHOLE

__all__ = ["conv", "conv_transpose"]

_MOST_GROWTH = 4  # of a transpose that runs as a convolution, whose work follows its result's size and not its input's


def _is_empty(*refs: Ref) -> bool:
    return any(0 in ref.shape for ref in refs)


def _empty_sum(out: Ref, bias: Ref | None = None) -> list[Task]:
    return [Loop(out.shape, (out.store(number(0) if bias is None else bias.load()),))]


def _forward(y: Ref, x: Ref, w: Ref, bias: Ref | None, window_axes: WindowAxes, groups: int) -> list[Task]:
    if winograd.is_suitable(y, w, window_axes, groups):
        return winograd.forward(y, x, w, bias, window_axes)
    method = depthwise.forward if depthwise.is_suitable(w.shape, groups) else unfolding.forward
    return method(y, x, w, bias, window_axes, groups)


_ConvParameters = tuple[WindowAxes, int]


class _Conv(Operator[_ConvParameters]):
    linear_inputs = 2

    def infer(self, device: str, operands: Sequence[Layout], parameters: _ConvParameters) -> ArraySpec:
        x, w, *bias = operands
        window_axes, _ = parameters
        return ArraySpec((x.shape[0], w.shape[0], *counts(window_axes)), common_dtype(x, w, *bias), device)

    def lower(self, y: Ref, operands: Sequence[Ref], parameters: _ConvParameters) -> Sequence[Task]:
        x, w, *biases = operands
        window_axes, groups = parameters
        bias = biases[0] if biases else None
        if _is_empty(x, w):
            return _empty_sum(y, bias)
        return _forward(y, x, w, bias, window_axes, groups)


class _ConvTranspose(Operator[_ConvParameters]):
    linear_inputs = 2

    def infer(self, device: str, operands: Sequence[Layout], parameters: _ConvParameters) -> ArraySpec:
        y, w, *bias = operands
        window_axes, groups = parameters
        shape = (y.shape[0], w.shape[1] * groups, *[axis.size for axis in window_axes])
        return ArraySpec(shape, common_dtype(y, w, *bias), device)

    def lower(self, x: Ref, operands: Sequence[Ref], parameters: _ConvParameters) -> Sequence[Task]:
        y, w, *biases = operands
        window_axes, groups = parameters
        bias = biases[0] if biases else None
        if _is_empty(y, w):
            return _empty_sum(x, bias)
        if depthwise.is_suitable(w.shape, groups):
            return depthwise.transposed(x, y, w, bias, window_axes, groups)
        is_mostly_padding = math.prod(x.shape[2:]) > _MOST_GROWTH * math.prod(y.shape[2:])
        if is_mostly_padding or any(axis.stride > 1 or axis.padding >= axis.extent for axis in window_axes):
            return unfolding.transposed(x, y, w, bias, window_axes, groups)
        return _as_mirrored(x, y, w, bias, window_axes, groups)


def _as_mirrored(x: Ref, y: Ref, w: Ref, bias: Ref | None, window_axes: WindowAxes, groups: int) -> list[Task]:
    """Without strides, the transpose is a convolution with mirrored weights."""
    tasks: list[Task] = []
    mirrored = part(moved(grouped(w, 0, groups), 1, 2), WHOLE, WHOLE, WHOLE, *[(None, None, -1)] * len(window_axes))
    if groups > 1:
        mirrored = contiguous(mirrored, factor_dtype(x, y, w), tasks)
    weights = reshaped(mirrored, (x.shape[1], *mirrored.shape[2:]))
    back = tuple(
        [
            axis._replace(size=axis.windows, windows=axis.size, padding=axis.extent - 1 - axis.padding)
            for axis in window_axes
        ]
    )
    return tasks + _forward(x, y, weights, bias, back, groups)


class _ConvWeightGradient(Operator[_ConvParameters]):
    linear_inputs = 2

    def infer(self, device: str, operands: Sequence[Layout], parameters: _ConvParameters) -> ArraySpec:
        x, y = operands
        window_axes, groups = parameters
        return ArraySpec((y.shape[1], x.shape[1] // groups, *taps(window_axes)), common_dtype(x, y), device)

    def lower(self, w: Ref, operands: Sequence[Ref], parameters: _ConvParameters) -> Sequence[Task]:
        x, y = operands
        window_axes, groups = parameters
        if _is_empty(x, y):
            return _empty_sum(w)
        method = depthwise.weight_gradient if depthwise.is_suitable(w.shape, groups) else unfolding.weight_gradient
        return method(w, x, y, window_axes, groups)


CONV: _Conv = _Conv(
    "conv",
    ("x", "w", "*bias"),
    ("window_axes", "groups"),
    (
        lambda g, w, window_axes, groups: _CONV_TRANSPOSE(g, w, parameters=(window_axes, groups)),
        lambda g, x, window_axes, groups: _WEIGHT_GRADIENT(x, g, parameters=(window_axes, groups)),
        lambda g: g,
    ),
    precision=Precision.HALF,
)
_CONV_TRANSPOSE: _ConvTranspose = _ConvTranspose(
    "conv_transpose",
    ("y", "w", "*bias"),
    ("window_axes", "groups"),
    (
        lambda g, w, window_axes, groups: CONV(g, w, parameters=(window_axes, groups)),
        lambda g, y, window_axes, groups: _WEIGHT_GRADIENT(g, y, parameters=(window_axes, groups)),
        lambda g: g,
    ),
    precision=Precision.HALF,
)
_WEIGHT_GRADIENT: _ConvWeightGradient = _ConvWeightGradient(
    "conv_weight_gradient",
    ("x", "y"),
    ("window_axes", "groups"),
    (
        lambda g, y, window_axes, groups: _CONV_TRANSPOSE(y, g, parameters=(window_axes, groups)),
        lambda g, x, window_axes, groups: CONV(x, g, parameters=(window_axes, groups)),
    ),
)


def _checked_operands(x: ArrayLike, w: ArrayLike, groups: int, caller: str) -> tuple[Array, Array, int]:
    x, w, groups = spatial(x, caller), as_array(w), operator.index(integer(groups, caller, "groups"))
    if w.ndim != x.ndim or 0 in w.shape[2:]:
        raise ValueError(f"{caller}({x._layout}, {w._layout}): w needs as many axes as x, and a kernel with elements")
    if groups < 1 or w.shape[0] % groups:
        raise ValueError(f"{caller}: groups must be positive and divide the first axis of {w._layout}, got {groups}")
    return x, w, groups


def _check_channels(x: Array, w: Array, channels: int, caller: str) -> None:
    if x.shape[1] != channels:
        raise ValueError(f"{caller}({x._layout}, {w._layout}): x has {x.shape[1]} channels, but w takes {channels}")


def _settings(x: Array, stride: Any, padding: Any, dilation: Any, caller: str) -> tuple[Shape, Shape, Shape]:
    return (
        per_axis(stride, x.ndim - 2, caller, "stride", least=1),
        per_axis(padding, x.ndim - 2, caller, "padding", least=0),
        per_axis(dilation, x.ndim - 2, caller, "dilation", least=1),
    )


def _biases(bias: ArrayLike | None, channels: int, window_axes: WindowAxes, caller: str) -> list[Array]:
    """None, or one that broadcasts against the result."""
    if bias is None:
        return []
    bias = as_array(bias)
    if bias.shape != (channels,):
        raise ValueError(f"{caller}: bias needs one element for each of {channels} output channels, got {bias._layout}")
    return [reshape(bias, (channels, *[1] * len(window_axes)))]


def conv(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Array:
    """The cross-correlation of `x`, (batch, channels, *spatial), with `w`, (outputs, channels / groups, *kernel).

    There are 1 to 3 spatial axes, and `padding` adds zeros at both ends of each. Dtypes promote as in `matmul`.
    """
    x, w, groups = _checked_operands(x, w, groups, "conv")
    _check_channels(x, w, w.shape[1] * groups, "conv")
    window_axes = fit_windows(x, "conv", w.shape[2:], *_settings(x, stride, padding, dilation, "conv"))
    return CONV(x, w, *_biases(bias, w.shape[0], window_axes, "conv"), parameters=(window_axes, groups))


def conv_transpose(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] = 0,
    output_padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
) -> Array:
    """The transpose of `conv`, for `x`, (batch, channels, *spatial), and `w`, (channels, outputs / groups, *kernel).

    An axis of `n` elements becomes `(n - 1) * stride + (kernel - 1) * dilation + 1 - 2 * padding + output_padding`.
    """
    caller = "conv_transpose"
    x, w, groups = _checked_operands(x, w, groups, caller)
    _check_channels(x, w, w.shape[0], caller)
    extras = per_axis(output_padding, x.ndim - 2, caller, "output_padding", least=0)
    axes = zip(x.shape[2:], w.shape[2:], *_settings(x, stride, padding, dilation, caller), strict=True)
    window_axes = tuple(
        [_with_output_size(WindowAxis(0, *axis), extra, x) for axis, extra in zip(axes, extras, strict=True)]
    )
    biases = _biases(bias, w.shape[1] * groups, window_axes, caller)
    return _CONV_TRANSPOSE(x, w, *biases, parameters=(window_axes, groups))


def _with_output_size(axis: WindowAxis, output_padding: int, x: Array) -> WindowAxis:
    """With the size of the axis that its windows cover."""
    if output_padding >= max(axis.stride, axis.dilation):
        raise ValueError(
            f"conv_transpose: output_padding must be less than the stride {axis.stride} "
            f"or the dilation {axis.dilation}, got {output_padding}"
        )
    size = (axis.windows - 1) * axis.stride + axis.extent - 2 * axis.padding + output_padding
    if size < 1:
        raise ValueError(f"conv_transpose: padding {axis.padding} leaves nothing of the result for {x._layout}")
    return axis._replace(size=size)
