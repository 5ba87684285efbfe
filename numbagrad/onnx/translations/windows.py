"""Convolutions, pooling and resizing."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad.base.dtypes import float32, float64, int64
from numbagrad.onnx.building import Tensor, arange, op, reduced, size, tensor, where
from numbagrad.onnx.programs import NoForm, Varying, Wire, varying
from numbagrad.onnx.translations.reductions import greatest, mean, total
from numbagrad.onnx.translations.table import translates
from numbagrad.ops.nn.windows import WindowAxes, WindowAxis

Settings = tuple[Any, ...]  # one for each spatial axis


def _each(function: Callable[..., Any], *numbers: Any) -> Any:
    """`function` of the numbers, in each recording."""
    count = max(len(each.values) if type(each) is Varying else 1 for each in numbers)
    columns = [each.values if type(each) is Varying else [each] * count for each in numbers]
    return varying(list(map(function, *columns)))


def _left_over(axis: WindowAxis) -> Any:
    """How many elements of the padded axis lie behind the last window."""

    def count(*settings: int) -> int:
        own = WindowAxis(*settings)
        return own.size + 2 * own.padding - (own.windows - 1) * own.stride - own.extent

    return _each(count, *axis)


def _convolution(
    kind: str, operands: Sequence[Tensor], axes: WindowAxes, groups: int, out: Wire, **more: Any
) -> Tensor:
    x, w, *bias = (each.to(out.dtype) for each in operands)
    settings = {"strides": [a.stride for a in axes], "dilations": [a.dilation for a in axes], "group": groups}
    return op(kind, x, w, *(op("Reshape", each, [-1]) for each in bias), **settings, **more)


@translates("conv")
def _conv(*operands: Tensor, window_axes: WindowAxes, groups: int, out: Wire) -> Tensor:
    for axis in window_axes:
        if _each(operator.floordiv, _left_over(axis), axis.stride) != 0:
            raise NoForm("has no ONNX form for this number of windows")
    return _convolution("Conv", operands, window_axes, groups, out, pads=[axis.padding for axis in window_axes] * 2)


@translates("conv_transpose")
def _conv_transpose(*operands: Tensor, window_axes: WindowAxes, groups: int, out: Wire) -> Tensor:
    pads, extras = [axis.padding for axis in window_axes] * 2, list(map(_left_over, window_axes))
    return _convolution("ConvTranspose", operands, window_axes, groups, out, pads=pads, output_padding=extras)


@translates("convolve_vectors")
def _convolve_vectors(a: Tensor, v: Tensor, mode: str, is_correlation: bool, out: Wire) -> Tensor:
    n, m = size(a, 0), size(v, 0)
    shorter, longer = op("Min", n, m), op("Max", n, m)
    if mode == "same":
        start, count = where(n < m, n / 2, (m - 1) / 2) if is_correlation else (shorter - 1) / 2, longer
    else:
        start, count = (tensor(0, int64), n + m - 1) if mode == "full" else (shorter - 1, longer - shorter + 1)
    a, v = (x.to(out.dtype.compute) for x in (a, v))
    padded = op("Slice", op("Pad", a, [m - 1, m - 1]), [start], [start + count + m - 1])
    weights = op("Gather", v, m - 1 - arange(m))
    if a.dtype is float32:
        return op("Squeeze", op("Conv", *(op("Unsqueeze", x, [0, 1]) for x in (padded, weights))), [0, 1])
    windows = op("Gather", padded, op("Unsqueeze", arange(count), [1]) + arange(m))
    return op("Squeeze", total(windows * weights, (1,)), [1])


def _spatial(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2, x.ndim))


def _pads(kernel: Settings, stride: Settings, padding: Settings, ceil_mode: bool) -> list[int]:
    """More padding at the end gives the windows of `ceil_mode`, on which runtimes disagree."""
    if (varied := next((each for each in (*kernel, *stride, *padding) if type(each) is Varying), None)) is not None:
        raise NoForm("has a window that ONNX needs to be fixed", varied)
    triples = zip(kernel, stride, padding, strict=True)
    return [*padding, *(min(pad + step, taps) - 1 if ceil_mode else pad for taps, step, pad in triples)]


def _is_global(x: Tensor, kernel: Settings, padding: Settings) -> bool:
    return kernel == x.shape[2:] and set(padding) == {0}


@translates("max_pool")
def _max_pool(x: Tensor, kernel: Settings, stride: Settings, padding: Settings, ceil_mode: bool) -> Tensor:
    if _is_global(x, kernel, padding):
        return greatest(x, _spatial(x))
    if not x.dtype.is_inexact:
        if x.dtype.size > 2:
            raise NoForm(f"has no ONNX form for {x.dtype}")
        x = x.to(float32)
    return op("MaxPool", x, kernel_shape=kernel, strides=stride, pads=_pads(kernel, stride, padding, ceil_mode))


@translates("avg_pool")
def _avg_pool(
    x: Tensor,
    kernel: Settings,
    stride: Settings,
    padding: Settings,
    ceil_mode: bool,
    count_include_pad: bool,
    out: Wire,
) -> Tensor:
    x = x.to(out.dtype.compute)
    if _is_global(x, kernel, padding):
        return mean(x, _spatial(x))
    pads = _pads(kernel, stride, padding, ceil_mode)
    if ceil_mode and count_include_pad:  # the padding counts, but not what overhangs it
        x = op("Pad", x, [0, 0, *padding] * 2)
        pads, count_include_pad = [each - own for each, own in zip(pads, padding * 2, strict=True)], False
    return op(
        "AveragePool", x, kernel_shape=kernel, strides=stride, pads=pads, count_include_pad=int(count_include_pad)
    )


def _bins(x: Tensor, axis: int, count: Any, rank: int) -> tuple[Tensor, Tensor, Tensor]:
    """A new axis with each bin's members, the last of them repeated; which of those count; and how many."""
    length, bins = size(x, axis), op("Unsqueeze", arange(count), [1])
    starts, stops = bins * length / count, ((bins + 1) * length + count - 1) / count
    indices = starts + arange(op("ReduceMax", stops - starts, keepdims=0))

    def along(values: Tensor) -> Tensor:
        return op("Unsqueeze", values, list(range(2, rank + 1 - axis))) if axis < rank - 1 else values

    return op("Gather", x, op("Min", indices, stops - 1), axis=axis), along(indices < stops), along(stops - starts)


@translates("adaptive_avg_pool")
def _adaptive_avg_pool(x: Tensor, output_size: Settings, out: Wire) -> Tensor:
    x, rank = x.to(out.dtype.compute), x.ndim
    if set(output_size) == {1}:
        return mean(x, _spatial(x))
    for axis, count in enumerate(output_size, 2):
        members, counts, lengths = _bins(x, axis, count, rank)
        x = op("Squeeze", reduced("ReduceSum", where(counts, members, 0), [axis + 1]) / lengths.to(x.dtype), [axis + 1])
    return x


@translates("adaptive_max_pool")
def _adaptive_max_pool(x: Tensor, output_size: Settings) -> Tensor:
    rank = x.ndim
    for axis, count in enumerate(output_size, 2):
        x = op("Squeeze", greatest(_bins(x, axis, count, rank)[0], (axis + 1,)), [axis + 1])
    return x


@translates("resize")
def _resize(x: Tensor, size: Settings, mode: str, align_corners: bool, out: Wire) -> Tensor:
    old, shape = x.shape[2:], [*x.shape[:2], *size]
    if mode == "bilinear":
        grid = "align_corners" if align_corners else "half_pixel"
        return op(
            "Resize", x.to(out.dtype.compute), None, None, shape, mode="linear", coordinate_transformation_mode=grid
        )
    factors = [_each(lambda a, b: b / a, *pair) for pair in zip(old, size, strict=True)]
    if x.dtype is float32 and all(factor in (1, 2, 4, 8) for factor in factors):  # so that no rounding decides
        return op("Resize", x, None, None, shape, coordinate_transformation_mode="asymmetric", nearest_mode="floor")
    for axis, (before, after) in enumerate(zip(old, size, strict=True), 2):
        step = (tensor(before, float64) / after).to(float32)
        x = op(
            "Gather", x, op("Min", (arange(after).to(float32) * step).to(int64), tensor(before, int64) - 1), axis=axis
        )
    return x
