"""Convolutions whose taps move by offsets that are data."""

from __future__ import annotations

import math

from numbagrad import nn, ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.ndarray.networks.common import (
    OptionalPerAxis,
    as_wide_floats,
    check_choice,
    check_optional,
    check_shape,
    contrib_operator,
    positions,
)
from numbagrad.mxnet.ndarray.networks.images import IMAGES
from numbagrad.mxnet.ndarray.networks.linear import convolution_shapes
from numbagrad.mxnet.records import Attributes, some
from numbagrad.ops.declaring.axes import per_axis
from numbagrad.ops.detection.sampling import Bins, sample_bins

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


def _has_bias(attributes: Attributes) -> bool:
    return not attributes["no_bias"]


def _columns(
    caller: str, data: Array, offset: Array, mask: Array | None, groups: int, *window: tuple[int, ...]
) -> Array:
    """What each tap reads at each position: (batch, channels * taps, height, width).

    With a mask, zeros surround the image. Without, a tap counts from the first pixel up to one beyond the last.
    """
    (batch, channels, *extents), (kernel, stride, dilate, pad) = data.shape, window
    size = [(n + 2 * p - (k - 1) * d - 1) // s + 1 for n, k, s, d, p in zip(extents, *window, strict=True)]
    if min(size) < 1 or groups < 1 or channels % groups:
        raise ValueError(f"{caller}: the kernel {kernel} or num_deformable_group={groups} does not fit {data.shape}")
    taps = math.prod(kernel)
    check_shape(offset, (batch, groups * taps * 2, *size), caller, "offset")
    moves = ops.unstack(ops.reshape(as_wide_floats(offset), (batch, groups, *kernel, 2, *size)), axis=4)
    y, x = (
        ops.reshape(
            move + (positions(move, 2 + k) * dilate[k] + positions(move, 4 + k) * stride[k] - pad[k]),
            (batch, groups, 1, taps * math.prod(size)),
        )
        for k, move in enumerate(moves)
    )
    is_inside = ((y >= 0) & (x >= 0) if mask is None else (y > -1) & (x > -1)) & (y < extents[0]) & (x < extents[1])
    if mask is not None:
        check_shape(mask, (batch, groups * taps, *size), caller, "mask")
        data, y, x = ops.pad(data, [(0, 0), (0, 0), (1, 1), (1, 1)]), y + 1, x + 1
    images = ops.reshape(data, (batch, groups, 1, channels // groups, *data.shape[2:]))
    columns = sample_bins(images, Bins(ops.where(is_inside, 0, -1), y, x, margin=1))
    if mask is not None:
        columns = columns * ops.reshape(mask, (batch, groups, 1, 1, y.shape[-1]))
    return ops.reshape(columns, (batch, channels * taps, *size))


def _convolved(
    caller: str,
    arrays: tuple[Array, Array, Array | None, Array, Array | None],
    window: tuple[OptionalPerAxis, OptionalPerAxis, OptionalPerAxis, OptionalPerAxis],
    filters: int | None,
    groups: int,
    deformable_groups: int,
    no_bias: bool,
    layout: str | None,
) -> Array:
    data, offset, mask, weight, bias = arrays
    check_choice(layout, (None, "NCHW"), caller, "layout")
    check_optional(bias, not no_bias, caller, "bias", f"no_bias={no_bias}")
    check_shape(data, IMAGES, caller, "data")
    limits = ("kernel", 1, None), ("stride", 1, 1), ("dilate", 1, 1), ("pad", 0, 0)
    settings = [
        per_axis(given, 2, caller, name, least=least, default=default)
        for given, (name, least, default) in zip(window, limits, strict=True)
    ]
    if groups < 1 or data.shape[1] % groups:
        raise ValueError(f"{caller}: num_group={groups} does not divide the {data.shape[1]} channels")
    check_shape(weight, (filters, data.shape[1] // groups, *settings[0]), caller, "weight")
    columns = _columns(caller, data, offset, mask, deformable_groups, *settings)
    return nn.conv(columns, ops.reshape(weight, (weight.shape[0], -1, 1, 1)), bias, groups=groups)


@contrib_operator.declare(inputs=some("data offset weight", bias=_has_bias), shapes=convolution_shapes)
def DeformableConvolution(
    data: Array,
    offset: Array,
    weight: Array,
    bias: Array | None = None,
    kernel: OptionalPerAxis = None,
    stride: OptionalPerAxis = (),
    dilate: OptionalPerAxis = (),
    pad: OptionalPerAxis = (),
    num_filter: int | None = None,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    layout: str | None = None,
) -> Array:
    """`offset` has a y and an x for each deformable group of channels and each tap, at each position of the result."""
    settings = (kernel, stride, dilate, pad), num_filter, num_group, num_deformable_group, no_bias, layout
    return _convolved("DeformableConvolution", (data, offset, None, weight, bias), *settings)


@contrib_operator.declare(inputs=some("data offset mask weight", bias=_has_bias), shapes=convolution_shapes)
def ModulatedDeformableConvolution(
    data: Array,
    offset: Array,
    mask: Array,
    weight: Array,
    bias: Array | None = None,
    kernel: OptionalPerAxis = None,
    stride: OptionalPerAxis = (),
    dilate: OptionalPerAxis = (),
    pad: OptionalPerAxis = (),
    num_filter: int | None = None,
    num_group: int = 1,
    num_deformable_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    im2col_step: int = 64,
    layout: str | None = None,
) -> Array:
    """Like `DeformableConvolution`, with a factor in `mask` for each offset. `im2col_step` only tunes MXNet."""
    settings = (kernel, stride, dilate, pad), num_filter, num_group, num_deformable_group, no_bias, layout
    return _convolved("ModulatedDeformableConvolution", (data, offset, mask, weight, bias), *settings)
