"""Dense layers, look-ups and convolutions."""

from __future__ import annotations

import functools
import math

from numbagrad import nn, ops
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array
from numbagrad.gluon import functional
from numbagrad.gluon.functional import as_indices, from_channels_first, to_channels_first
from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.ndarray.networks.common import (
    OptionalPerAxis,
    check_optional,
    check_shape,
    contrib_operator,
)
from numbagrad.mxnet.ndarray.tensors.common import several
from numbagrad.mxnet.records import UNKNOWN, Attributes, DTypes, PartialShape, Shapes, some
from numbagrad.mxnet.shape_rules import (
    merged,
    product,
    size_along,
)
from numbagrad.ops.declaring.axes import per_axis
from numbagrad.ops.nn.windows import spatial

__all__ = ["Convolution", "Convolution_v1", "Deconvolution", "Embedding", "FullyConnected", "col2im", "im2col"]

WITH_BIAS = some("data weight", bias=lambda attributes: not attributes["no_bias"])


def _dense_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    data, output, units = shapes["data"], shapes["output"], attributes["num_hidden"] or UNKNOWN
    if not data:
        return {}
    found: dict[str, PartialShape] = {} if shapes.get("bias") else {"bias": (units,)}  # which may be a column too
    split = 1 if attributes["flatten"] else -1
    rows = merged(data[:split], output and output[:-1]) or ()
    return found | {"data": (*rows, *data[split:]), "weight": (units, product(data[split:])), "output": (*rows, units)}


def _embedding_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    return {"weight": (attributes["input_dim"] or UNKNOWN, attributes["output_dim"] or UNKNOWN)}


def _embedding_dtypes(attributes: Attributes, known: DTypes) -> DTypes:
    return dict.fromkeys(("weight", "output"), known["weight"] or dtypes.as_dtype(attributes["dtype"] or "float32"))


def _filter_shapes(attributes: Attributes, shapes: Shapes, is_transposed: bool) -> Shapes:
    data, groups, filters = shapes["data"], attributes["num_group"], attributes["num_filter"] or UNKNOWN
    kernel, axis = list(several(attributes["kernel"])), (attributes.get("layout") or "NC").index("C")
    kernel *= len(data) - 2 if data and len(kernel) == 1 else 1
    channels = size_along(data, axis)
    whole, grouped = (channels, filters) if is_transposed else (filters, channels)
    weight = [whole, *kernel]
    weight.insert(axis, UNKNOWN if grouped == UNKNOWN else grouped // groups)
    return {"weight": tuple(weight), "bias": (filters,)}


convolution_shapes = functools.partial(_filter_shapes, is_transposed=False)
_deconvolution_shapes = functools.partial(_filter_shapes, is_transposed=True)


@nd_operator.declare(inputs=WITH_BIAS, shapes=_dense_shapes)
def FullyConnected(
    data: Array,
    weight: Array,
    bias: Array | None = None,
    num_hidden: int | None = None,
    no_bias: bool | None = None,
    flatten: bool = True,
) -> Array:
    """`data @ weight.T + bias`. Left out, `no_bias` follows `bias`, since 1.9 and 2.0 have opposite defaults."""
    if no_bias is not None:
        check_optional(bias, not no_bias, "FullyConnected", "bias", f"no_bias={no_bias}")
    if flatten:
        data = functional.flatten(data)
    check_shape(weight, (num_hidden, data.shape[-1]), "FullyConnected", "weight")
    if bias is not None and bias.shape == (weight.shape[0], 1):
        bias = ops.squeeze(bias, 1)
    return nn.linear(data, weight, bias)


@nd_operator.declare(shapes=_embedding_shapes, dtypes=_embedding_dtypes)
def Embedding(
    data: Array, weight: Array, input_dim: int | None = None, output_dim: int | None = None, dtype: DTypeLike = None
) -> Array:
    """The rows of `weight`, with indices clipped to its range.

    As in MXNet, the result has the type of `weight`: `dtype` only tells a graph which weight to create.
    """
    check_shape(weight, (input_dim, output_dim), "Embedding", "weight")
    return ops.take(weight, ops.clip(ops.astype(as_indices(data), "int64", copy=False), 0, weight.shape[0] - 1), 0)


SparseEmbedding = contrib_operator.synonym(Embedding, "SparseEmbedding")  # its gradient is dense here too


def _window_settings(
    x: Array,
    caller: str,
    kernel: OptionalPerAxis,
    stride: OptionalPerAxis,
    dilate: OptionalPerAxis,
    pad: OptionalPerAxis,
) -> list[tuple[int, ...]]:
    rank = spatial(x, caller).ndim - 2
    named = ("kernel", kernel, None), ("stride", stride, 1), ("dilate", dilate, 1), ("pad", pad, 0)
    return [per_axis(setting, rank, caller, name, default=default) for name, setting, default in named]


@nd_operator.declare(inputs=WITH_BIAS, shapes=convolution_shapes)
def Convolution(
    data: Array,
    weight: Array,
    bias: Array | None = None,
    kernel: OptionalPerAxis = None,
    stride: OptionalPerAxis = (),
    dilate: OptionalPerAxis = (),
    pad: OptionalPerAxis = (),
    num_filter: int | None = None,
    num_group: int = 1,
    workspace: int = 1024,
    no_bias: bool = False,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
    layout: str | None = None,
) -> Array:
    """The axes of `weight` are in the order of `layout`, with the filters in place of the batch."""
    caller = "Convolution"
    check_optional(bias, not no_bias, caller, "bias", f"no_bias={no_bias}")
    data, weight = to_channels_first(data, layout), to_channels_first(weight, layout)
    kernel, stride, dilate, pad = _window_settings(data, caller, kernel, stride, dilate, pad)
    check_shape(weight, (num_filter, None, *kernel), caller, "weight, with its channels first,")
    return from_channels_first(nn.conv(data, weight, bias, stride, pad, dilate, num_group), layout)


Convolution_v1 = nd_operator.synonym(Convolution, "Convolution_v1")


@nd_operator.declare(inputs=WITH_BIAS, shapes=_deconvolution_shapes)
def Deconvolution(
    data: Array,
    weight: Array,
    bias: Array | None = None,
    kernel: OptionalPerAxis = None,
    stride: OptionalPerAxis = (),
    dilate: OptionalPerAxis = (),
    pad: OptionalPerAxis = (),
    adj: OptionalPerAxis = (),
    target_shape: OptionalPerAxis = (),
    num_filter: int | None = None,
    num_group: int = 1,
    workspace: int = 512,
    no_bias: bool = True,
    cudnn_tune: str | None = None,
    cudnn_off: bool = False,
    layout: str | None = None,
) -> Array:
    """The transpose of `Convolution`. A `target_shape` replaces `pad` and `adj`."""
    caller = "Deconvolution"
    check_optional(bias, not no_bias, caller, "bias", f"no_bias={no_bias}")
    data, weight = to_channels_first(data, layout), to_channels_first(weight, layout)
    kernel, stride, dilate, pad = _window_settings(data, caller, kernel, stride, dilate, pad)
    adj = per_axis(adj, len(kernel), caller, "adj", default=0)
    if any(target := per_axis(target_shape, len(kernel), caller, "target_shape", default=0)):
        axes = zip(data.shape[2:], kernel, stride, dilate, target, strict=True)
        excess = [(size - 1) * step + (taps - 1) * gap + 1 - wanted for size, taps, step, gap, wanted in axes]
        if min(excess) < 0:
            raise ValueError(f"{caller}: target_shape {target} is larger than the result without any padding")
        pad, adj = [(extra + 1) // 2 for extra in excess], [extra % 2 for extra in excess]
    check_shape(weight, (data.shape[1], None, *kernel), caller, "weight, with its channels first,")
    if num_filter not in (None, weight.shape[1] * num_group):
        raise ValueError(f"{caller}: num_filter is {num_filter}, but the weight makes {weight.shape[1] * num_group}")
    return from_channels_first(nn.conv_transpose(data, weight, bias, stride, pad, adj, dilate, num_group), layout)


def _patches(
    image: Array,
    caller: str,
    kernel: OptionalPerAxis,
    stride: OptionalPerAxis,
    dilate: OptionalPerAxis,
    pad: OptionalPerAxis,
) -> tuple[Array, Array, tuple[slice, ...]]:
    """The padded image; where in its flattened space each (tap, window) lies; and the key that strips the padding."""
    kernel, stride, dilate, pad = _window_settings(image, caller, kernel, stride, dilate, pad)
    padded = ops.pad(image, [(0, 0), (0, 0), *zip(pad, pad, strict=True)])
    places = ops.zeros((1, 1), "int64", device=image.device)
    for size, taps, step, gap in zip(padded.shape[2:], kernel, stride, dilate, strict=True):
        room = size - (taps - 1) * gap
        if room < 1 or min(taps, step, gap) < 1:
            raise ValueError(f"{caller}: no window of kernel {kernel}, stride {stride} fits the shape {image.shape}")
        along = ops.arange(taps, device=image.device)[:, None] * gap + ops.arange(0, room, step, device=image.device)
        places = ops.reshape(places[:, None, :, None] * size + along[:, None, :], (places.shape[0] * taps, -1))
    return padded, places, tuple(slice(margin, -margin or None) for margin in (0, 0, *pad))


def _flat_space(x: Array) -> Array:
    return ops.reshape(x, (*x.shape[:2], math.prod(x.shape[2:])))


@nd_operator
def im2col(
    data: Array,
    kernel: OptionalPerAxis,
    stride: OptionalPerAxis = (),
    dilate: OptionalPerAxis = (),
    pad: OptionalPerAxis = (),
) -> Array:
    """Each window as a column: the result has the shape (batch, channels * taps, windows)."""
    padded, places, _ = _patches(data, "im2col", kernel, stride, dilate, pad)
    taps, windows = places.shape
    return ops.reshape(ops.take(_flat_space(padded), places, 2), (data.shape[0], data.shape[1] * taps, windows))


@nd_operator
def col2im(
    data: Array,
    output_size: tuple[int, ...],
    kernel: tuple[int, ...],
    stride: OptionalPerAxis = (),
    dilate: OptionalPerAxis = (),
    pad: OptionalPerAxis = (),
) -> Array:
    """The transpose of `im2col`: overlapping windows add up."""
    check_shape(data, (None, None, None), "col2im", "data")
    batch, channels = data.shape[0], data.shape[1] // math.prod(kernel)
    image = ops.zeros((batch, channels, *output_size), data.dtype, device=data.device)
    padded, places, interior = _patches(image, "col2im", kernel, stride, dilate, pad)
    check_shape(data, (batch, channels * places.shape[0], places.shape[1]), "col2im", "data")
    sums = ops.scatter_add(_flat_space(padded), places, ops.reshape(data, (batch, channels, *places.shape)), 2)
    return ops.copy(ops.reshape(sums, padded.shape)[interior])
