"""Pooling."""

from __future__ import annotations

import math
from inspect import unwrap

from numbagrad import nn, ops
from numbagrad.core.arrays import Array
from numbagrad.gluon import functional
from numbagrad.mxnet.dialects import nd_operator
from numbagrad.mxnet.ndarray.networks.common import (
    OptionalPerAxis,
    as_wide_floats,
    check_choice,
    to_float_type,
)
from numbagrad.mxnet.ndarray.tensors.common import several
from numbagrad.ops.declaring.axes import per_axis
from numbagrad.ops.nn.windows import spatial

__all__ = ["Pooling", "Pooling_v1"]


def _overhang(size: int, kernel: int, stride: int, pad: int, convention: str) -> int:
    room = size + 2 * pad - kernel
    if min(kernel, stride) < 1 or pad < 0 or (room < 0 and convention != "same"):
        raise ValueError(f"Pooling: kernel {kernel}, stride {stride} and pad {pad} do not fit an axis of {size}")
    if convention == "same":
        return max(0, (size + 2 * pad - 1) // stride * stride - room)
    return -room % stride if convention == "full" else 0


def _norms(x: Array, kernel: tuple[int, ...], stride: tuple[int, ...], p: int | None) -> Array:
    """As in MXNet, the powers keep their signs. A window of zeros has a gradient of zero."""
    if p is None or p < 1:
        raise ValueError(f"Pooling: pool_type='lp' needs a p_value of 1 or more, got {p}")
    ones = ops.ones((x.shape[1], 1, *kernel), x.dtype, device=x.device)
    sums = nn.conv(x if p == 1 else x**p, ones, stride=stride, groups=x.shape[1])
    return sums if p == 1 else ops.sign(sums) * ops.abs(ops.where(sums == 0, 1, sums)) ** (1 / p)


@nd_operator
def Pooling(
    data: Array,
    kernel: OptionalPerAxis = (),
    pool_type: str = "max",
    global_pool: bool = False,
    cudnn_off: bool = False,
    pooling_convention: str = "valid",
    stride: OptionalPerAxis = (),
    pad: OptionalPerAxis = (),
    p_value: int | None = None,
    count_include_pad: bool | None = None,
    layout: str | None = None,
) -> Array:
    """The stride is 1 by default. "full" keeps a last window that overhangs; "same" has `ceil(size / stride)`."""
    check_choice(pool_type, ("max", "avg", "sum", "lp"), "Pooling", "pool_type")
    check_choice(pooling_convention, ("valid", "full", "same"), "Pooling", "pooling_convention")
    x = spatial(functional.to_channels_first(data, layout), "Pooling")
    if global_pool:
        kernel, stride, pad, pooling_convention = x.shape[2:], (), (), "valid"
    kernel = per_axis(kernel, x.ndim - 2, "Pooling", "kernel")
    stride = per_axis(stride, x.ndim - 2, "Pooling", "stride", default=1)
    pad = per_axis(pad if any(several(pad)) else (), x.ndim - 2, "Pooling", "pad", default=0)  # of any number of zeros
    axes = zip(x.shape[2:], kernel, stride, pad, strict=True)
    overhangs = [_overhang(*axis, pooling_convention) for axis in axes]
    margins = [(0, 0), (0, 0), *[(before, before + extra) for before, extra in zip(pad, overhangs, strict=True)]]
    if pool_type in ("sum", "lp"):
        result = _norms(ops.pad(as_wide_floats(x), margins), kernel, stride, 1 if pool_type == "sum" else p_value)
        result = to_float_type(result, x)
    elif pooling_convention != "same":
        counts_padding = count_include_pad is None or bool(count_include_pad)
        result = functional.pool(x, pool_type, kernel, stride, pad, pooling_convention == "full", counts_padding)
    elif pool_type == "max" and not any(pad):
        result = nn.max_pool(ops.pad(x, margins, constant_values=x._layout.dtype.bounds[0]), kernel, stride)
    else:
        raise ValueError("Pooling: pooling_convention='same' is for pool_type='max' without pad")
    return functional.from_channels_first(result, layout)


_plain_pooling = unwrap(Pooling)


@nd_operator
def Pooling_v1(
    data: Array,
    kernel: OptionalPerAxis = (),
    pool_type: str = "max",
    global_pool: bool = False,
    pooling_convention: str = "valid",
    stride: OptionalPerAxis = (),
    pad: OptionalPerAxis = (),
) -> Array:
    """`Pooling`, but an average always divides by the whole kernel."""
    if pool_type != "avg" or global_pool:
        return _plain_pooling(data, kernel, pool_type, global_pool, False, pooling_convention, stride, pad)
    sums = _plain_pooling(as_wide_floats(data), kernel, "sum", False, False, pooling_convention, stride, pad)
    return to_float_type(sums / math.prod(per_axis(kernel, data.ndim - 2, "Pooling_v1", "kernel")), data)
