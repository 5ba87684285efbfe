"""`mxnet.nd.contrib`. A name that is not defined here is a function that raises when called."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from inspect import unwrap
from typing import Any

import numpy as np

from numbagrad import nn, ops
from numbagrad.autograd import is_training
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array
from numbagrad.gluon.functional import as_indices
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.dialects import ND, Namespace
from numbagrad.mxnet.ndarray import detection, networks, tensors
from numbagrad.mxnet.ndarray.contrib_updates import (
    adamw_update,
    group_adagrad_update,
    mp_adamw_update,
    multi_adamw_update,
    multi_lamb_update,
    multi_mp_adamw_update,
    multi_mp_lamb_update,
)
from numbagrad.mxnet.ndarray.detection import *  # noqa: F403
from numbagrad.mxnet.ndarray.networks.absent import refusing
from numbagrad.mxnet.ndarray.networks.attention import (
    div_sqrt_dim,
    interleaved_matmul_encdec_qk,
    interleaved_matmul_encdec_valatt,
    interleaved_matmul_selfatt_qk,
    interleaved_matmul_selfatt_valatt,
)
from numbagrad.mxnet.ndarray.networks.common import (
    CustomGradient,
    OptionalPerAxis,
    as_wide_floats,
    check_optional,
    check_shape,
    contrib_operator,
    look_up,
    positions,
    unshared,
)
from numbagrad.mxnet.ndarray.networks.control import cond, foreach, while_loop
from numbagrad.mxnet.ndarray.networks.images import IMAGES
from numbagrad.mxnet.ndarray.networks.linear import SparseEmbedding
from numbagrad.mxnet.ndarray.networks.normalization import BATCH_NORM
from numbagrad.mxnet.ndarray.signals import count_sketch, fft, hawkesll, ifft
from numbagrad.mxnet.ndarray.tensors.common import operand_for
from numbagrad.mxnet.ndarray.zipfian import rand_zipfian
from numbagrad.mxnet.records import some
from numbagrad.mxnet.shape_rules import apart_from, gives, same_shape
from numbagrad.ops.declaring.axes import one_axis, per_axis

__all__ = [
    "AdaptiveAvgPooling2D",
    "BatchNormWithReLU",
    "BilinearResize2D",
    "CTCLoss",
    "SparseEmbedding",
    "SyncBatchNorm",
    "adamw_update",
    "allclose",
    "arange_like",
    "boolean_mask",
    "cond",
    "count_sketch",
    "ctc_loss",
    "div_sqrt_dim",
    "fft",
    "foreach",
    "gradientmultiplier",
    "group_adagrad_update",
    "hawkesll",
    "ifft",
    "index_array",
    "index_copy",
    "interleaved_matmul_encdec_qk",
    "interleaved_matmul_encdec_valatt",
    "interleaved_matmul_selfatt_qk",
    "interleaved_matmul_selfatt_valatt",
    "isfinite",
    "isinf",
    "isnan",
    "mp_adamw_update",
    "multi_adamw_update",
    "multi_lamb_update",
    "multi_mp_adamw_update",
    "multi_mp_lamb_update",
    "quadratic",
    "rand_zipfian",
    "round_ste",
    "sign_ste",
    "while_loop",
]
__all__ += detection.__all__

_scalar_operator = Namespace(ND, "nd.contrib", keeps_scalars=True)
_plain_batch_norm, _plain_round = unwrap(networks.BatchNorm), unwrap(tensors.round)


def __getattr__(name: str) -> Callable[..., Any]:
    if name.startswith("_"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return refusing(f"nd.contrib.{name}")


@contrib_operator
def arange_like(
    data: Array, start: float = 0, step: float = 1, repeat: int = 1, device: Any = None, axis: int | None = None
) -> Array:
    """Evenly spaced numbers of the dtype of `data`: in its shape, or as many as it has along `axis`."""
    if repeat < 1:
        raise ValueError(f"arange_like: repeat must be at least 1, got {repeat}")
    shape = data.shape if axis is None else (data.shape[one_axis(axis, data.ndim, "arange_like")],)
    counts = ops.arange(math.prod(shape), device=device or data.device)
    counts = counts if repeat == 1 else counts // repeat
    start, step = operand_for(start, data), operand_for(step, data)
    is_whole = isinstance(start, int) and isinstance(step, int)
    values = (counts if is_whole else ops.astype(counts, "float64")) * step + start
    return ops.reshape(ops.astype(values, data.dtype, copy=False), shape)


@contrib_operator.declare(dtypes=apart_from("index"))
def boolean_mask(data: Array, index: Array, axis: int = 0) -> Array:
    """The slices along `axis` where the vector `index` is not zero."""
    axis = one_axis(axis, data.ndim, "boolean_mask")
    check_shape(index, (data.shape[axis],), "boolean_mask", "index")
    return ops.take(data, ops.nonzero(index)[0], axis)


@contrib_operator.declare(dtypes=apart_from("index_vector"))
def index_copy(old_tensor: Array, index_vector: Array, new_tensor: Array) -> Array:
    """A copy of `old_tensor`, with the rows of `new_tensor` at `index_vector`."""
    check_shape(index_vector, (None,), "index_copy", "index_vector")
    check_shape(new_tensor, (*index_vector.shape, *old_tensor.shape[1:]), "index_copy", "new_tensor")
    return ops.index_update(old_tensor, as_indices(index_vector), new_tensor)


@contrib_operator.declare(dtypes=gives(dtypes.int64))
def index_array(data: Array, axes: Sequence[int] | None = None) -> Array:
    """Along a new last axis, the index of each element on each of `axes`."""
    listed = range(data.ndim) if axes is None else [one_axis(axis, data.ndim, "index_array") for axis in axes]
    if not listed:
        return ops.zeros((*data.shape, 0), "int64", device=data.device)
    return ops.stack([ops.broadcast_to(positions(data, axis), data.shape) for axis in listed], -1)


@contrib_operator
def AdaptiveAvgPooling2D(data: Array, output_size: OptionalPerAxis = ()) -> Array:
    check_shape(data, IMAGES, "AdaptiveAvgPooling2D", "data")
    if isinstance(output_size, Sequence) and len(output_size) == 1:
        output_size = output_size[0]
    return nn.adaptive_avg_pool(data, per_axis(output_size, 2, "AdaptiveAvgPooling2D", "output_size", default=1))


@contrib_operator.declare(inputs=some("data", like=lambda attributes: attributes["mode"] == "like"))
def BilinearResize2D(
    data: Array,
    like: Array | None = None,
    height: int = 1,
    width: int = 1,
    scale_height: float | None = None,
    scale_width: float | None = None,
    mode: str = "size",
    align_corners: bool = True,
) -> Array:
    """`mode` says how the new size follows from the old one, the scales, `height` and `width`, or `like`."""
    caller = "BilinearResize2D"
    check_shape(data, IMAGES, caller, "data")
    check_optional(like, mode == "like", caller, "like", f"mode={mode!r}")
    if mode == "odd_scale" and (scale_height is None or scale_width is None):
        raise ValueError(f"{caller}: mode 'odd_scale' needs scale_height and scale_width")
    rules: dict[str, Callable[[int, Any, int], int]] = {
        "size": lambda old, scale, given: given if scale is None else _scaled_size(old, scale),
        "like": lambda old, scale, given: given,
        "odd_scale": lambda old, scale, given: _scaled_size(old - old % 2, scale) + old % 2,
        "to_even_down": lambda old, scale, given: old - old % 2,
        "to_even_up": lambda old, scale, given: old + old % 2,
        "to_odd_down": lambda old, scale, given: old - 1 + old % 2,
        "to_odd_up": lambda old, scale, given: old + 1 - old % 2,
    }
    given = (height, width) if like is None else like.shape[2:]
    sizes = list(map(look_up(mode, rules, caller, "mode"), data.shape[2:], (scale_height, scale_width), given))
    return unshared(nn.resize(data, sizes, "bilinear", align_corners), data)


def _scaled_size(size: int, scale: float) -> int:
    """In single precision, as MXNet does it: rounding decides the size where the product is nearly whole."""
    return int(np.float32(size) * np.float32(scale))


@contrib_operator.declare(**BATCH_NORM)
def SyncBatchNorm(
    data: Array,
    gamma: Array,
    beta: Array,
    moving_mean: Array,
    moving_var: Array,
    eps: float = 1e-3,
    momentum: float = 0.9,
    fix_gamma: bool = True,
    use_global_stats: bool = False,
    output_mean_var: bool = False,
    ndev: int = 1,
    key: str = "",
) -> Any:
    """`BatchNorm_v1`, on one device."""
    if ndev != 1 and is_training() and not use_global_stats:
        raise not_supported(f"training SyncBatchNorm across devices (ndev={ndev})")
    settings = eps, momentum, fix_gamma, use_global_stats, output_mean_var
    return unwrap(networks.BatchNorm_v1)(data, gamma, beta, moving_mean, moving_var, *settings)


@contrib_operator.declare(**BATCH_NORM)
def BatchNormWithReLU(*inputs: Any, output_mean_var: bool = False, **options: Any) -> Any:
    result = _plain_batch_norm(*inputs, **options, **({"output_mean_var": True} if output_mean_var else {}))
    return [nn.relu(result[0]), *result[1:]] if isinstance(result, list) else nn.relu(result)


CTCLoss, ctc_loss = (contrib_operator.synonym(networks.CTCLoss, name) for name in ("CTCLoss", "ctc_loss"))


def _predicate(test: Callable[[Array], Array]) -> Callable[..., Array]:
    return contrib_operator(lambda data: ops.astype(test(data), data.dtype), test.__name__, op=None)


isfinite, isinf, isnan = map(_predicate, (ops.isfinite, ops.isinf, ops.isnan))


@_scalar_operator.declare(dtypes=gives(dtypes.uint8))
def allclose(a: Array, b: Array, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = True) -> Array:
    """1 if `abs(a - b) <= atol + rtol * abs(b)` everywhere, else 0."""
    check_shape(b, a.shape, "allclose", "b")
    x, y = as_wide_floats(a), as_wide_floats(b)
    is_close = (a == b) | (ops.isfinite(y) & (ops.abs(x - y) <= atol + rtol * ops.abs(y)))
    return ops.astype(ops.all(is_close | (ops.isnan(x) & ops.isnan(y)) if equal_nan else is_close), "uint8")


@contrib_operator.declare(shapes=same_shape)
def quadratic(data: Array, a: float = 0, b: float = 0, c: float = 0) -> Array:
    return (a * data + b) * data + c


@contrib_operator.declare(shapes=same_shape)
def gradientmultiplier(data: Array, scalar: float = 1, is_int: bool = True) -> Array:
    """`data`, whose gradient is multiplied by `scalar`. `is_int` only tells a graph how the scalar was written."""
    return CustomGradient(ops.copy, lambda gradient, _: gradient * scalar)(data)


@contrib_operator.declare(shapes=same_shape)
def round_ste(data: Array) -> Array:
    """`nd.round`, through which the gradient passes unchanged."""
    return CustomGradient(_plain_round, lambda gradient, _: gradient)(data)


@contrib_operator.declare(shapes=same_shape)
def sign_ste(data: Array) -> Array:
    """`nd.sign`, through which the gradient passes unchanged."""
    return CustomGradient(ops.sign, lambda gradient, _: gradient)(data)
