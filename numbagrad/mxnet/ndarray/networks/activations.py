"""Activations, softmax and dropout."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from operator import itemgetter

from numbagrad import nn, ops, random
from numbagrad.autograd import is_training
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array
from numbagrad.gluon import functional
from numbagrad.gluon.functional import as_indices
from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.ndarray.networks.common import (
    as_wide_floats,
    check_choice,
    check_optional,
    check_shape,
    float_type,
    look_up,
    positions,
    to_float_type,
    unshared,
)
from numbagrad.mxnet.ndarray.tensors.common import ArrayFunction, several
from numbagrad.mxnet.records import Attributes, Facts, Shapes, some
from numbagrad.mxnet.shape_rules import (
    apart_from,
    keeps_shape,
    per_channel,
    same_shape,
)
from numbagrad.ops.declaring.axes import one_axis

__all__ = ["Activation", "Dropout", "LeakyReLU", "SoftmaxActivation", "log_softmax", "softmax", "softmin"]

_SOFTMAX = Facts(inputs=some("data", length=itemgetter("use_length")), shapes=keeps_shape, dtypes=apart_from("length"))


@nd_operator.declare(shapes=same_shape)
def Activation(data: Array, act_type: str = "relu") -> Array:
    return functional.activation(act_type)(data)


def _slope_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    has_channels = shapes.get("gamma") is None and len(shapes["data"] or ()) > 1
    return (per_channel("gamma") if has_channels else keeps_shape)(attributes, shapes)


def _learned_slopes(data: Array, gamma: Array) -> Array:
    """A vector has a slope per channel. Any other shape lines up with the leading axes."""
    gamma = ops.reshape(gamma, (*gamma.shape, *[1] * (data.ndim - max(gamma.ndim, 2))))
    return ops.broadcast_to(gamma, data.shape)


def _random_slopes(data: Array, lower: float, upper: float) -> Array | float:
    if not is_training():
        return (lower + upper) / 2
    return random.uniform(lower, upper, data.shape, float_type(data), device=data.device)


@nd_operator.declare(
    inputs=some("data", gamma=lambda attributes: attributes["act_type"] == "prelu"),
    shapes=_slope_shapes,
    initializers={"gamma": '["Constant", {"value": 0.25}]'},
)
def LeakyReLU(
    data: Array,
    gamma: Array | None = None,
    act_type: str = "leaky",
    slope: float = 0.25,
    lower_bound: float = 0.125,
    upper_bound: float = 0.334,
) -> Array:
    check_optional(gamma, act_type == "prelu", "LeakyReLU", "gamma", f"act_type={act_type!r}")
    kinds: dict[str, ArrayFunction] = {
        "leaky": lambda x: nn.leaky_relu(x, slope),
        "prelu": lambda x: nn.leaky_relu(x, _learned_slopes(x, ops.asarray(gamma))),
        "rrelu": lambda x: nn.leaky_relu(x, _random_slopes(x, lower_bound, upper_bound)),
        "elu": lambda x: nn.elu(x, slope),
        "selu": nn.selu,
        "gelu": nn.gelu,
        "gelu_erf": nn.gelu,
        "gelu_tanh": functools.partial(nn.gelu, approximate=True),
    }
    return look_up(act_type, kinds, "LeakyReLU", "act_type")(data)


def normalized(
    data: Array, mask: Array | None, axis: int, temperature: float | None, dtype: DTypeLike, log: bool
) -> Array:
    """Softmax or its logarithm. What the mask hides has probability 0, even where that is a whole row."""
    result_type = float_type(data) if dtype is None else dtypes.as_dtype(dtype)
    if result_type is not float_type(data):
        data = ops.astype(data, dtypes.promote(result_type, float_type(data)), copy=False)
    if temperature is not None:
        data = as_wide_floats(data) / temperature
    if mask is None:
        result = (nn.log_softmax if log else nn.softmax)(data, axis)
    elif log:
        # An empty row gets finite scores, or else its NaNs would reach the gradient.
        floor = ops.where(ops.any(mask, axis, keepdims=True), -math.inf, 0.0)
        result = ops.where(mask, nn.log_softmax(ops.where(mask, data, floor), axis), -math.inf)
    else:
        result = nn.masked_softmax(data, mask, axis)
    return ops.astype(result, result_type, copy=False)


def _within_length(data: Array, length: Array | None, use_length: bool, axis: int, caller: str) -> Array | None:
    check_optional(length, use_length, caller, "length", f"use_length={use_length}")
    if length is None:
        return None
    axis = one_axis(axis, data.ndim, caller)
    rows = data.shape[:axis] + data.shape[axis + 1 :]
    if rows or length.shape != (1,):
        check_shape(length, rows, caller, "length")
    return positions(data, axis) < ops.expand_dims(ops.reshape(as_indices(length), rows), axis)


@nd_operator.declare(**_SOFTMAX)
def softmax(
    data: Array,
    length: Array | None = None,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DTypeLike = None,
    use_length: bool = False,
) -> Array:
    """With `use_length`, over the first `length` elements of each row; the others give 0."""
    mask = _within_length(data, length, use_length, axis, "softmax")
    return normalized(data, mask, axis, temperature, dtype, log=False)


@nd_operator.declare(**_SOFTMAX)
def log_softmax(
    data: Array,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DTypeLike = None,
    use_length: bool = False,
    length: Array | None = None,
) -> Array:
    mask = _within_length(data, length, use_length, axis, "log_softmax")
    return normalized(data, mask, axis, temperature, dtype, log=True)


@nd_operator.declare(**_SOFTMAX)
def softmin(
    data: Array,
    axis: int = -1,
    temperature: float | None = None,
    dtype: DTypeLike = None,
    use_length: bool = False,
    length: Array | None = None,
) -> Array:
    mask = _within_length(data, length, use_length, axis, "softmin")
    return normalized(-to_float_type(data, data), mask, axis, temperature, dtype, log=False)


@nd_operator.declare(shapes=same_shape)
def SoftmaxActivation(data: Array, mode: str = "instance") -> Array:
    return nn.softmax(data, look_up(mode, {"instance": -1, "channel": 1}, "SoftmaxActivation", "mode"))


@nd_operator.declare(shapes=same_shape)
def Dropout(data: Array, p: float = 0.5, mode: str = "training", axes: int | Sequence[int] | None = ()) -> Array:
    """All elements along `axes` are kept or dropped together."""
    check_choice(mode, ("training", "always"), "Dropout", "mode")
    return unshared(functional.dropout(data, p, several(axes), True if mode == "always" else None), data)
