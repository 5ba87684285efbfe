"""Convolutions.

Three operators each give one of the images `x`, the weights `w` and the responses `y` from the other two.
They are each other's VJPs, so backward saves the operands and never the windows.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array
from numbagrad.core.operators import Operator, Precision
from numbagrad.ir.tasks import Loop, Task, number
from numbagrad.ops.declaring.axes import integer, per_axis
from numbagrad.ops.declaring.rules import common_dtype
from numbagrad.ops.nn import depthwise, unfolding
from numbagrad.ops.nn.windows import Slide, Slides, counts, fitted, spatial, taps
from numbagrad.ops.shaping import reshape

__all__ = ["conv", "conv_transpose"]


def _is_empty(*refs: Ref) -> bool:
    return any(0 in ref.shape for ref in refs)


def _no_terms(out: Ref, bias: Ref | None = None) -> list[Task]:
    return [Loop(out.shape, (out.store(number(0) if bias is None else bias.load()),))]


_ConvParameters = tuple[Slides, int]


class _Forward(Operator[_ConvParameters]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: _ConvParameters) -> ArraySpec:
        x, w, *bias = operands
        slides, _ = parameters
        return ArraySpec((x.shape[0], w.shape[0], *counts(slides)), common_dtype(x, w, *bias), device)

    def lower(self, y: Ref, operands: Sequence[Ref], parameters: _ConvParameters) -> Sequence[Task]:
        x, w, *biases = operands
        slides, groups = parameters
        bias = biases[0] if biases else None
        if _is_empty(x, w):
            return _no_terms(y, bias)
        method = depthwise.forward if depthwise.suits(w.shape, groups) else unfolding.forward
        return method(y, x, w, bias, slides, groups)


class _Transposed(Operator[_ConvParameters]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: _ConvParameters) -> ArraySpec:
        y, w, *bias = operands
        slides, groups = parameters
        shape = (y.shape[0], w.shape[1] * groups, *[slide.size for slide in slides])
        return ArraySpec(shape, common_dtype(y, w, *bias), device)

    def lower(self, x: Ref, operands: Sequence[Ref], parameters: _ConvParameters) -> Sequence[Task]:
        y, w, *biases = operands
        slides, groups = parameters
        bias = biases[0] if biases else None
        if _is_empty(y, w):
            return _no_terms(x, bias)
        method = depthwise.transposed if depthwise.suits(w.shape, groups) else unfolding.transposed
        return method(x, y, w, bias, slides, groups)


class _ByWeights(Operator[_ConvParameters]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: _ConvParameters) -> ArraySpec:
        x, y = operands
        slides, groups = parameters
        return ArraySpec((y.shape[1], x.shape[1] // groups, *taps(slides)), common_dtype(x, y), device)

    def lower(self, w: Ref, operands: Sequence[Ref], parameters: _ConvParameters) -> Sequence[Task]:
        x, y = operands
        slides, groups = parameters
        if _is_empty(x, y):
            return _no_terms(w)
        method = depthwise.by_weights if depthwise.suits(w.shape, groups) else unfolding.by_weights
        return method(w, x, y, slides, groups)


correlate: _Forward = _Forward(
    "conv",
    ("x", "w", "*bias"),
    ("slides", "groups"),
    (
        lambda g, w, slides, groups: _TRANSPOSED(g, w, parameters=(slides, groups)),
        lambda g, x, slides, groups: _BY_WEIGHTS(x, g, parameters=(slides, groups)),
        lambda g: g,
    ),
    precision=Precision.HALF,
)
_TRANSPOSED: _Transposed = _Transposed(
    "conv_transpose",
    ("y", "w", "*bias"),
    ("slides", "groups"),
    (
        lambda g, w, slides, groups: correlate(g, w, parameters=(slides, groups)),
        lambda g, y, slides, groups: _BY_WEIGHTS(g, y, parameters=(slides, groups)),
        lambda g: g,
    ),
    precision=Precision.HALF,
)
_BY_WEIGHTS: _ByWeights = _ByWeights(
    "conv_by_weights",
    ("x", "y"),
    ("slides", "groups"),
    (
        lambda g, y, slides, groups: _TRANSPOSED(y, g, parameters=(slides, groups)),
        lambda g, x, slides, groups: correlate(x, g, parameters=(slides, groups)),
    ),
)


def _operands(x: ArrayLike, w: ArrayLike, groups: int, caller: str) -> tuple[Array, Array, int]:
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


def _biases(bias: ArrayLike | None, channels: int, slides: Slides, caller: str) -> list[Array]:
    """None, or one that broadcasts against the result."""
    if bias is None:
        return []
    bias = as_array(bias)
    if bias.shape != (channels,):
        raise ValueError(f"{caller}: bias needs one element for each of {channels} output channels, got {bias._layout}")
    return [reshape(bias, (channels, *[1] * len(slides)))]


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
    x, w, groups = _operands(x, w, groups, "conv")
    _check_channels(x, w, w.shape[1] * groups, "conv")
    slides = fitted(x, "conv", w.shape[2:], *_settings(x, stride, padding, dilation, "conv"))
    return correlate(x, w, *_biases(bias, w.shape[0], slides, "conv"), parameters=(slides, groups))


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
    x, w, groups = _operands(x, w, groups, caller)
    _check_channels(x, w, w.shape[0], caller)
    extras = per_axis(output_padding, x.ndim - 2, caller, "output_padding", least=0)
    axes = zip(x.shape[2:], w.shape[2:], *_settings(x, stride, padding, dilation, caller), strict=True)
    slides = tuple([_grown(Slide(0, *axis), extra, x) for axis, extra in zip(axes, extras, strict=True)])
    return _TRANSPOSED(x, w, *_biases(bias, w.shape[1] * groups, slides, caller), parameters=(slides, groups))


def _grown(slide: Slide, output_padding: int, x: Array) -> Slide:
    """With the size of the axis that its windows cover."""
    if output_padding >= max(slide.stride, slide.dilation):
        raise ValueError(
            f"conv_transpose: output_padding must be less than the stride {slide.stride} "
            f"or the dilation {slide.dilation}, got {output_padding}"
        )
    size = (slide.windows - 1) * slide.stride + slide.reach - 2 * slide.padding + output_padding
    if size < 1:
        raise ValueError(f"conv_transpose: padding {slide.padding} leaves nothing of the result for {x._layout}")
    return slide._replace(size=size)
