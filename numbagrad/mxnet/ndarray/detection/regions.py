"""Pooling over regions of interest. A region is an image's number and a box. With no such image, it gives 0."""

from __future__ import annotations

import math
from collections.abc import Sequence
from inspect import unwrap

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.ndarray import tensors
from numbagrad.mxnet.ndarray.detection.geometry import sides
from numbagrad.mxnet.ndarray.networks.common import (
    OptionalPerAxis,
    as_wide_floats,
    check_shape,
    contrib_operator,
    to_float_type,
)
from numbagrad.mxnet.ndarray.networks.images import IMAGES
from numbagrad.mxnet.records import some
from numbagrad.ops.declaring.axes import per_axis
from numbagrad.ops.detection.maxima import window_maxima
from numbagrad.ops.detection.sampling import Bins, sample_bins

__all__ = ["DeformablePSROIPooling", "PSROIPooling", "ROIAlign", "RROIAlign"]

_round = unwrap(tensors.round)


def _regions(data: Array, rois: Array, fields: int, caller: str) -> Sequence[Array]:
    """The fields of the regions, as columns. The image's number is whole, or -1 if it is NaN."""
    check_shape(data, IMAGES, caller, "data")
    check_shape(rois, (None, fields), caller, "rois")
    image, *box = sides(as_wide_floats(ops.stop_gradient(rois))[:, None])
    number = ops.where(image > -1, ops.trunc(image), -1)
    return [ops.where(rois[:, :1], number, number), *box]  # so `rois` stays in the recorded graph, and gets zeros


def _grid(size: Sequence[int], like: Array) -> list[Array]:
    """The row and the column of each bin."""
    numbers = ops.arange(size[0] * size[1], device=like.device)
    return [ops.astype(each, like.dtype) for each in (numbers // size[1], numbers % size[1])]


def _unflattened(pooled: Array, size: Sequence[int], *inputs: Array) -> Array:
    return to_float_type(ops.reshape(pooled, (*pooled.shape[:2], *size)), *inputs)


def _by_position(data: Array, positions: int, caller: str, channels: int | None = None) -> Array:
    """Each image as so many, for bins that have channels of their own. Channels beyond those are not used."""
    count, given, height, width = data.shape
    if given % positions if channels is None else not 0 < channels * positions <= given:
        raise ValueError(f"{caller}: {given} channels are not {channels or 'as many'} for each of {positions} bins")
    channels = channels or given // positions
    split = ops.reshape(data[:, : channels * positions], (count, channels, positions, height, width))
    return ops.reshape(ops.moveaxis(split, 2, 1), (count * positions, channels, height, width))


def _samples(ratio: int, *sides: Array) -> list[Array | int]:
    """Along each side of a bin: by default, one for each pixel."""
    return [ratio if ratio > 0 else ops.ceil(side) for side in sides]


@nd_operator
def ROIPooling(data: Array, rois: Array, pooled_size: OptionalPerAxis, spatial_scale: float) -> Array:
    """The maximum of each bin. The scaled corners are rounded to pixels, which belong to the region."""
    size = per_axis(pooled_size, 2, "ROIPooling", "pooled_size", least=1)
    image, *box = _regions(data, rois, 5, "ROIPooling")
    left, top, right, bottom = (_round(each * spatial_scale) for each in box)
    starts, stops = [], []
    for first, last, index, count in zip((top, left), (bottom, right), _grid(size, image), size, strict=True):
        step = ops.maximum(last - first + 1, 1) / count
        starts.append(ops.floor(index * step) + first)
        stops.append(ops.ceil((index + 1) * step) + first)
    return _unflattened(window_maxima(data, image, *starts, *stops), size, data, rois)


@contrib_operator
def ROIAlign(
    data: Array,
    rois: Array,
    pooled_size: OptionalPerAxis,
    spatial_scale: float,
    sample_ratio: int = -1,
    position_sensitive: bool = False,
    aligned: bool = False,
) -> Array:
    """The mean of bilinear samples in each bin. If `aligned`, pixels have their centres at halves."""
    size = per_axis(pooled_size, 2, "ROIAlign", "pooled_size", least=1)
    image, *box = _regions(data, rois, 5, "ROIAlign")
    left, top, right, bottom = (each * spatial_scale - (0.5 if aligned else 0) for each in box)
    spans = (bottom - top, right - left)
    height, width = ((span if aligned else ops.maximum(span, 1)) / n for span, n in zip(spans, size, strict=True))
    row, column = _grid(size, image)
    if position_sensitive:
        data, image = _by_position(data, size[0] * size[1], "ROIAlign"), (image * size[0] + row) * size[1] + column
    rows, columns = _samples(sample_ratio, height, width)
    bins = Bins(image, top + row * height, left + column * width, height, 0, 0, width, rows, columns, 0.5, 1)
    return _unflattened(sample_bins(data, bins), size, data, rois)


@contrib_operator
def RROIAlign(
    data: Array, rois: Array, pooled_size: OptionalPerAxis, spatial_scale: float, sampling_ratio: int = -1
) -> Array:
    """`ROIAlign` of rotated boxes: a centre, a width, a height, and an anticlockwise angle in degrees."""
    size = per_axis(pooled_size, 2, "RROIAlign", "pooled_size", least=1)
    image, *box, degrees = _regions(data, rois, 6, "RROIAlign")
    x, y, *spans = (each * spatial_scale for each in box)
    width, height = (ops.maximum(span, 1) / count for span, count in zip(spans, size[::-1], strict=True))
    cos, sin = (turn(degrees * (math.pi / 180)) for turn in (ops.cos, ops.sin))
    row, column = _grid(size, image)
    down, across = (row - size[0] / 2) * height, (column - size[1] / 2) * width
    corner = y + down * cos - across * sin, x + across * cos + down * sin
    edges = height * cos, height * sin, -width * sin, width * cos
    rows, columns = _samples(sampling_ratio, height, width)
    bins = Bins(image, *corner, *edges, rows, columns, phase=0.5, margin=1)
    return _unflattened(sample_bins(data, bins), size, data, rois)


def _sensitive_bins(
    data: Array, rois: Array, scale: float, shift: float, size: int, groups: int, caller: str
) -> tuple[Array, list[tuple[Array, Array, Array]]]:
    """Each bin's image, by position; and along both axes its index, and its region's start and span."""
    per_axis((size, groups), 2, caller, "pooled_size and group_size", least=1)
    image, left, top, right, bottom = _regions(data, rois, 5, caller)
    axes = []
    for first, last, index in zip((top, left), (bottom, right), _grid((size, size), image), strict=True):
        start, stop = _round(first) * scale - shift, (_round(last) + 1) * scale - shift
        axes.append((index, start, ops.maximum(stop - start, 0.1)))
        image = image * groups + ops.floor(index * groups / size)
    return image, axes


@contrib_operator
def PSROIPooling(
    data: Array, rois: Array, spatial_scale: float, output_dim: int, pooled_size: int, group_size: int = 0
) -> Array:
    """The mean of the pixels that each bin touches, in the channels for its position among `group_size` squared."""
    caller, groups = "PSROIPooling", group_size or pooled_size
    image, axes = _sensitive_bins(data, rois, spatial_scale, 0, pooled_size, groups, caller)
    windows = []
    for (index, start, span), pixels in zip(axes, data.shape[2:], strict=True):
        first = ops.clip(ops.floor(index * (span / pooled_size) + start), 0, pixels)
        windows.append((first, ops.clip(ops.ceil((index + 1) * (span / pooled_size) + start), 0, pixels) - first))
    (y, rows), (x, columns) = windows
    bins = Bins(image, y, x, down_y=rows, across_x=columns, rows=rows, columns=columns)
    pooled = sample_bins(_by_position(data, groups**2, caller, output_dim), bins)
    return _unflattened(pooled, (pooled_size, pooled_size), data, rois)


@contrib_operator.declare(inputs=some("data rois", trans=lambda attributes: not attributes["no_trans"]))
def DeformablePSROIPooling(
    data: Array,
    rois: Array,
    trans: Array | None = None,
    spatial_scale: float | None = None,
    output_dim: int | None = None,
    group_size: int | None = None,
    pooled_size: int | None = None,
    part_size: int = 0,
    sample_per_part: int = 1,
    trans_std: float = 0,
    no_trans: bool = False,
) -> Array:
    """Like `PSROIPooling`, of those bilinear samples that are in the image.

    `trans` has an x and a y for each class and part. Times `trans_std` and the region's size, they shift its bins.
    """
    caller = "DeformablePSROIPooling"
    if spatial_scale is None or output_dim is None or group_size is None or pooled_size is None:
        raise ValueError(f"{caller}: spatial_scale, output_dim, group_size and pooled_size are required")
    image, axes = _sensitive_bins(data, rois, spatial_scale, 0.5, pooled_size, group_size, caller)
    images, classes = _by_position(as_wide_floats(data), group_size**2, caller, output_dim), 1
    y, x = (index * (span / pooled_size) + start for index, start, span in axes)
    (row, _, height), (column, _, width) = axes
    if not no_trans:
        if trans is None:
            raise ValueError(f"{caller}: trans is missing, which does not agree with no_trans={no_trans}")
        parts = part_size or pooled_size
        check_shape(trans, (rois.shape[0], None, parts, parts), caller, "trans")
        classes = trans.shape[1] // 2
        if trans.shape[1] % 2 or not classes or output_dim % classes:
            raise ValueError(f"{caller}: trans must have two channels for each class, and those must divide output_dim")
        down, across = (ops.astype(index / pooled_size * parts, "int64") for index in (row, column))
        shifts = ops.moveaxis(as_wide_floats(trans)[:, :, down, across] * trans_std, 1, 0)
        y, x = y + shifts[1::2] * height, x + shifts[::2] * width
    images = ops.moveaxis(ops.reshape(images, (images.shape[0], classes, output_dim // classes, *data.shape[2:])), 1, 0)
    bins = Bins(image, y, x, height / pooled_size, 0, 0, width / pooled_size, sample_per_part, sample_per_part, 0, 0.5)
    ones = ops.broadcast_to(ops.ones((), y.dtype, device=y.device), (classes, images.shape[1], 1, *data.shape[2:]))
    share_inside = ops.stop_gradient(sample_bins(ones, bins))
    pooled = ops.moveaxis(sample_bins(images, bins) / ops.where(share_inside > 0, share_inside, 1), 0, 1)
    return to_float_type(ops.reshape(pooled, (rois.shape[0], output_dim, pooled_size, pooled_size)), data, rois)
