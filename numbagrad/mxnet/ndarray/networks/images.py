"""Padding, cropping, resampling and comparing batches of images."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from inspect import unwrap

from numbagrad import nn, ops
from numbagrad.core.arrays import Array
from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.ndarray.networks.common import (
    OptionalPerAxis,
    as_wide_floats,
    check_choice,
    check_shape,
    look_up,
    to_float_type,
    unshared,
)
from numbagrad.mxnet.ndarray.tensors.common import check_count
from numbagrad.mxnet.records import Attributes, Shapes
from numbagrad.mxnet.shape_rules import (
    size_along,
)
from numbagrad.ops.declaring.axes import per_axis

__all__ = ["BilinearSampler", "Correlation", "Crop", "GridGenerator", "Pad", "SpatialTransformer", "UpSampling", "pad"]

IMAGES = (None, None, None, None)  # (batch, channels, height, width)


@nd_operator
def Pad(data: Array, mode: str, pad_width: Sequence[int], constant_value: float = 0.0) -> Array:
    """`pad_width` is flat: before and after the first axis, then the second, and so on."""
    check_choice(mode, ("constant", "edge", "reflect"), "Pad", "mode")
    if len(pad_width) != 2 * data.ndim:
        raise ValueError(f"Pad: pad_width needs two entries for each axis of {data.shape}, got {pad_width}")
    margins = list(zip(pad_width[::2], pad_width[1::2], strict=True))
    return unshared(ops.pad(data, margins, mode, constant_values=constant_value if mode == "constant" else 0), data)


pad = nd_operator.synonym(Pad, "pad")


def _check_inputs(inputs: Sequence[Array], num_args: int | None, caller: str) -> None:
    check_count(caller, inputs, num_args)
    for x in inputs:
        check_shape(x, IMAGES, caller, "each input")


@nd_operator
def Crop(
    *data: Array,
    num_args: int | None = None,
    offset: OptionalPerAxis = (0, 0),
    h_w: OptionalPerAxis = (0, 0),
    center_crop: bool = False,
) -> Array:
    """The part of the first array that is as high and wide as the second, or as `h_w` says."""
    _check_inputs(data, num_args, "Crop")
    if len(data) > 2:
        raise ValueError(f"Crop: takes one or two arrays, got {len(data)}")
    whole = data[0].shape[2:]
    sizes = data[1].shape[2:] if len(data) == 2 else per_axis(h_w, 2, "Crop", "h_w")
    room = [full - size for full, size in zip(whole, sizes, strict=True)]
    top, left = [spare // 2 for spare in room] if center_crop else per_axis(offset, 2, "Crop", "offset", default=0)
    if min(sizes) < 1 or not (0 <= top <= room[0] and 0 <= left <= room[1]):
        raise ValueError(f"Crop: a part of size {sizes} at offset {(top, left)} does not fit an image of {whole}")
    return ops.copy(data[0][:, :, top : top + sizes[0], left : left + sizes[1]])


def _upsampling_inputs(attributes: Attributes) -> list[str]:
    is_bilinear = attributes["sample_type"] == "bilinear"
    return (
        ["data", "weight"]
        if is_bilinear
        else [f"arg{number}" for number in range(min(attributes["num_args"] or 1, 1024))]
    )


def _bilinear_taps(scale: int) -> int:
    return 2 * scale - scale % 2


def _upsampling_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    taps = _bilinear_taps(attributes["scale"])
    return {"weight": (size_along(shapes["data"], 1), 1, taps, taps)} if "weight" in shapes else {}


@nd_operator.declare(inputs=_upsampling_inputs, shapes=_upsampling_shapes, initializers={"weight": '["bilinear", {}]'})
def UpSampling(
    *inputs: Array,
    scale: int,
    sample_type: str,
    num_filter: int = 0,
    multi_input_mode: str = "concat",
    num_args: int | None = None,
    data: Array | None = None,
    weight: Array | None = None,
) -> Array:
    """Type "nearest" brings all inputs to `scale` times the size of the first. "bilinear" takes images and a weight."""
    check_choice(sample_type, ("nearest", "bilinear"), "UpSampling", "sample_type")
    check_choice(multi_input_mode, ("concat", "sum"), "UpSampling", "multi_input_mode")
    arrays = [x for x in (data, *inputs, weight) if x is not None]
    _check_inputs(arrays, num_args if sample_type == "nearest" else None, "UpSampling")
    if scale < 1:
        raise ValueError(f"UpSampling: scale must be at least 1, got {scale}")
    if sample_type == "bilinear":
        if len(arrays) != 2:
            raise ValueError(f"UpSampling: 'bilinear' takes the images and a weight, got {len(arrays)} arrays")
        channels, taps = arrays[0].shape[1], _bilinear_taps(scale)
        check_shape(arrays[1], (num_filter or channels, 1, taps, taps), "UpSampling", "weight")
        return nn.conv_transpose(arrays[0], arrays[1], stride=scale, padding=scale // 2, groups=channels)
    enlarged = [_repeated(x, *[scale * size for size in arrays[0].shape[2:]]) for x in arrays]
    return ops.concat(enlarged, 1) if multi_input_mode == "concat" else functools.reduce(ops.add, enlarged)


def _repeated(x: Array, height: int, width: int) -> Array:
    batch, channels, rows, columns = x.shape
    if height % rows or width % columns:
        raise ValueError(f"UpSampling: the size {(height, width)} is no multiple of an input's, {(rows, columns)}")
    blocks = (batch, channels, rows, height // rows, columns, width // columns)
    return ops.reshape(ops.copy(ops.broadcast_to(x[:, :, :, None, :, None], blocks)), (batch, channels, height, width))


def _sampling_taps(coordinate: Array, size: int) -> list[tuple[Array, Array]]:
    """The indices and weights of the pixels on both sides, where -1 and 1 are the centres of the outer ones."""
    place = (coordinate + 1) * ((size - 1) / 2)
    below = ops.stop_gradient(ops.floor(place))
    return [
        (ops.clip(ops.astype(index, "int64"), 0, size - 1), ops.where((index < 0) | (index >= size), 0, weight))
        for index, weight in ((below, 1 - (place - below)), (below + 1, place - below))
    ]


@nd_operator
def BilinearSampler(data: Array, grid: Array) -> Array:
    """`data` at the points (x, y) along axis 1 of `grid`. Outside the image it is 0."""
    check_shape(data, IMAGES, "BilinearSampler", "data")
    batch, channels, height, width = data.shape
    check_shape(grid, (batch, 2, None, None), "BilinearSampler", "grid")
    pixels = ops.reshape(data, (batch, channels, height * width))
    points = ops.reshape(as_wide_floats(grid), (batch, 2, grid.shape[2] * grid.shape[3]))
    corners = itertools.product(_sampling_taps(points[:, :1], width), _sampling_taps(points[:, 1:], height))
    terms = [ops.take_along_axis(pixels, y * width + x, 2) * (across * down) for (x, across), (y, down) in corners]
    return to_float_type(ops.reshape(functools.reduce(ops.add, terms), (batch, channels, *grid.shape[2:])), data, grid)


_plain_sampler = unwrap(BilinearSampler)


def _identity_grid(height: int, width: int, like: Array) -> Array:
    axes = [ops.linspace(-1, 1, size, dtype=like.dtype, device=like.device) for size in (width, height)]
    return ops.stack(ops.meshgrid(*axes))


def _affine_grid(matrices: Array, target_shape: OptionalPerAxis) -> Array:
    check_shape(matrices, (None, 6), "GridGenerator", "an affine transform")
    height, width = per_axis(target_shape, 2, "GridGenerator", "target_shape")
    if min(height, width) < 1:
        raise ValueError(f"GridGenerator: an affine transform needs a target_shape, got {target_shape}")
    matrices = ops.reshape(matrices, (matrices.shape[0], 2, 3))
    points = matrices[:, :, :2] @ ops.reshape(_identity_grid(height, width, matrices), (2, -1)) + matrices[:, :, 2:]
    return ops.reshape(points, (matrices.shape[0], 2, height, width))


def _warped_grid(flow: Array, _: OptionalPerAxis) -> Array:
    check_shape(flow, (None, 2, None, None), "GridGenerator", "a flow")
    height, width = flow.shape[2:]
    shifts = [flow[:, 0] / ((width - 1) / 2), flow[:, 1] / ((height - 1) / 2)]
    return ops.stack(shifts, 1) + _identity_grid(height, width, flow)


@nd_operator
def GridGenerator(data: Array, transform_type: str, target_shape: OptionalPerAxis = (0, 0)) -> Array:
    """A grid for `BilinearSampler`: from flat 2 x 3 "affine" matrices, or to "warp" by a flow in pixels."""
    generate = look_up(
        transform_type, {"affine": _affine_grid, "warp": _warped_grid}, "GridGenerator", "transform_type"
    )
    return to_float_type(generate(as_wide_floats(data), target_shape), data)


@nd_operator.declare(shapes=lambda _, shapes: {"loc": (size_along(shapes["data"], 0), 6)})
def SpatialTransformer(
    data: Array,
    loc: Array,
    target_shape: OptionalPerAxis = (0, 0),
    transform_type: str = "affine",
    sampler_type: str = "bilinear",
) -> Array:
    check_choice(transform_type, ("affine",), "SpatialTransformer", "transform_type")
    check_choice(sampler_type, ("bilinear",), "SpatialTransformer", "sampler_type")
    return to_float_type(_plain_sampler(data, _affine_grid(as_wide_floats(loc), target_shape)), data, loc)


@nd_operator
def Correlation(
    data1: Array,
    data2: Array,
    kernel_size: int = 1,
    max_displacement: int = 1,
    stride1: int = 1,
    stride2: int = 1,
    pad_size: int = 0,
    is_multiply: bool = True,
) -> Array:
    """For each shift of `data2`, a channel with the patches' mean products, or mean absolute differences."""
    check_shape(data1, IMAGES, "Correlation", "data1")
    check_shape(data2, data1.shape, "Correlation", "data2")
    first, second = (ops.pad(as_wide_floats(x), [(0, 0), (0, 0), *[(pad_size, pad_size)] * 2]) for x in (data1, data2))
    height, width = (size - 2 * max_displacement for size in first.shape[2:])
    if kernel_size % 2 == 0 or kernel_size > min(height, width):
        raise ValueError(f"Correlation: kernel_size must be odd and at most {min(height, width)}, got {kernel_size}")

    def shifted(x: Array, down: int, right: int) -> Array:
        top, left = max_displacement + down, max_displacement + right
        return x[:, :, top : top + height, left : left + width]

    radius, still = max_displacement // stride2 * stride2, shifted(first, 0, 0)
    moved = [shifted(second, *shift) for shift in itertools.product(range(-radius, radius + 1, stride2), repeat=2)]

    def distance(other: Array) -> Array:
        return ops.where(still >= other, still - other, other - still)  # at a tie, with MXNet's gradient

    matches = [ops.mean(still * each if is_multiply else distance(each), 1) for each in moved]
    return to_float_type(nn.avg_pool(ops.stack(matches, 1), kernel_size, stride1), data1, data2)
