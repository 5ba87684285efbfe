"""Normalizations, and statistics of whole arrays."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from inspect import unwrap
from operator import itemgetter

from numbagrad import nn, ops
from numbagrad.autograd import is_training
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, Axes
from numbagrad.gluon import functional
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.dialects import nd_operator, write_result
from numbagrad.mxnet.ndarray.networks.common import as_wide_floats, check_shape, look_up, to_float_type
from numbagrad.mxnet.ndarray.tensors.common import check_count, several, with_zero_gradient
from numbagrad.mxnet.records import Attributes, DTypes, Facts, Names, Shapes, numbered, some
from numbagrad.mxnet.shape_rules import (
    gives,
    per_channel,
    same_shape,
)
from numbagrad.mxnet.versions import current_version

__all__ = [
    "LRN",
    "BatchNorm",
    "BatchNorm_v1",
    "GroupNorm",
    "InstanceNorm",
    "L2Normalization",
    "LayerNorm",
    "all_finite",
    "moments",
    "multi_all_finite",
]


def _with_statistics(names: str) -> Names:
    return some("output", **dict.fromkeys(names.split(), itemgetter("output_mean_var")))


def _batch_norm_dtypes(attributes: Attributes, known: DTypes) -> DTypes:
    """Half precision is too coarse for the statistics."""
    dtype = known["data"] or known["output"]
    return {name: dtype if name in ("data", "output") else dtype.compute for name in known} if dtype else {}


def _group_shapes(attributes: Attributes, shapes: Shapes) -> Shapes:
    by_group = dict.fromkeys(("gamma", "beta"), (attributes["num_groups"],))
    return {
        **per_channel("gamma beta")(attributes, shapes),
        **(by_group if current_version().group_norm_scales_groups else {}),
    }


BATCH_NORM = Facts(
    inputs="data gamma beta moving_mean moving_var",
    states="moving_mean moving_var",
    outputs=_with_statistics("mean var"),
    shapes=per_channel("gamma beta moving_mean moving_var"),
    dtypes=_batch_norm_dtypes,
    initializers={"moving_mean": '["zero", {}]', "moving_var": '["one", {}]'},
)


def _moments(x: Array, axes: Axes, keepdims: bool = False) -> tuple[Array, Array]:
    x = as_wide_floats(x)
    return ops.mean(x, axes, keepdims=keepdims), ops.var(x, axes, keepdims=keepdims)


def _statistics(data: Array, mean: Array, var: Array, use_global_stats: bool, axis: int) -> tuple[Array, Array]:
    """Those that `BatchNorm` uses: of the batch, or the moving `mean` and `var`."""
    others = tuple([each for each in range(data.ndim) if each != axis % data.ndim])
    return _moments(data, others) if is_training() and not use_global_stats else (mean, var)


@nd_operator.declare(**BATCH_NORM)
def BatchNorm(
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
    axis: int = 1,
    cudnn_off: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> Array | list[Array]:
    """Training updates the moving statistics in place. `output_mean_var` adds the mean and `1 / sqrt(var + eps)`."""
    if min_calib_range is not None or max_calib_range is not None:
        raise not_supported("quantization, which min_calib_range and max_calib_range of BatchNorm are for")
    if fix_gamma:  # it stays in the graph, as a Trainer refuses a parameter that got no gradient
        gamma = ops.where(ops.zeros_like(gamma, "bool"), gamma, 1)
    training = is_training() and not use_global_stats
    result = functional.batch_norm(data, gamma, beta, moving_mean, moving_var, axis, momentum, eps, training)
    if not output_mean_var:
        return result
    mean, variance = _statistics(data, moving_mean, moving_var, use_global_stats, axis)
    return [result, *map(with_zero_gradient, (mean, 1 / ops.sqrt(variance + eps)))]


@nd_operator.declare(**BATCH_NORM)
def BatchNorm_v1(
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
    axis: int = 1,
    cudnn_off: bool = False,
    min_calib_range: float | None = None,
    max_calib_range: float | None = None,
) -> Array | list[Array]:
    """`BatchNorm`, but `output_mean_var` adds the mean and the variance itself."""
    settings = eps, momentum, fix_gamma, use_global_stats, False, axis, cudnn_off, min_calib_range, max_calib_range
    result = unwrap(BatchNorm)(data, gamma, beta, moving_mean, moving_var, *settings)
    if not output_mean_var:
        return result
    return [result, *map(with_zero_gradient, _statistics(data, moving_mean, moving_var, use_global_stats, axis))]


def _mean_and_deviation(x: Array, axis: int, eps: float, keepdims: bool) -> list[Array]:
    """As in MXNet, the statistics that a normalization reports pass no gradient on."""
    mean, variance = _moments(x, axis, keepdims)
    return [with_zero_gradient(to_float_type(each, x)) for each in (mean, ops.sqrt(variance + eps))]


@nd_operator.declare(outputs=_with_statistics("mean std"), shapes=per_channel("gamma beta"))
def LayerNorm(
    data: Array, gamma: Array, beta: Array, axis: int = -1, eps: float = 1e-5, output_mean_var: bool = False
) -> Array | list[Array]:
    """`output_mean_var` adds the mean and `sqrt(var + eps)`."""
    result = nn.layer_norm(data, gamma, beta, axis, eps)
    return [result, *_mean_and_deviation(data, axis, eps, True)] if output_mean_var else result


@nd_operator.declare(outputs=_with_statistics("mean std"), shapes=_group_shapes)
def GroupNorm(
    data: Array, gamma: Array, beta: Array, num_groups: int = 1, eps: float = 1e-5, output_mean_var: bool = False
) -> Array | list[Array]:
    """`gamma` and `beta` have an element per group in 1.9, and per channel in 2.0."""
    if data.ndim < 2 or num_groups < 1 or data.shape[1] % num_groups:
        raise ValueError(f"GroupNorm: the channels of shape {data.shape} do not divide into {num_groups} groups")
    if current_version().group_norm_scales_groups:
        check_shape(gamma, (num_groups,), "GroupNorm", "gamma")
        check_shape(beta, (num_groups,), "GroupNorm", "beta")
        gamma, beta = (ops.repeat(x, data.shape[1] // num_groups) for x in (gamma, beta))
    result = nn.group_norm(data, num_groups, gamma, beta, eps)
    if not output_mean_var:
        return result
    return [result, *_mean_and_deviation(ops.reshape(data, (data.shape[0], num_groups, -1)), 2, eps, False)]


@nd_operator.declare(shapes=per_channel("gamma beta"))
def InstanceNorm(data: Array, gamma: Array, beta: Array, eps: float = 1e-3) -> Array:
    return nn.instance_norm(data, gamma, beta, eps)


@nd_operator.declare(shapes=same_shape)
def L2Normalization(data: Array, eps: float = 1e-10, mode: str = "instance") -> Array:
    """`data / sqrt(sum(data**2) + eps)`, summing over all but the batch, over the channels, or over the space."""
    modes = {"instance": range(1, data.ndim), "channel": range(1, min(2, data.ndim)), "spatial": range(2, data.ndim)}
    axes, x = tuple(look_up(mode, modes, "L2Normalization", "mode")), as_wide_floats(data)
    if not axes and data.ndim > 1:
        raise ValueError(f"L2Normalization: mode {mode!r} needs more axes than shape {data.shape} has")
    return to_float_type(x / ops.sqrt(ops.sum(x * x, axes, keepdims=True) + eps), data)


@nd_operator.declare(shapes=same_shape)
def LRN(data: Array, alpha: float = 1e-4, beta: float = 0.75, knorm: float = 2.0, nsize: int | None = None) -> Array:
    """`data / (knorm + alpha * m) ** beta`, where `m` is the mean square of the `nsize` channels around."""
    check_shape(data, (None,) * 4, "LRN", "data")
    if nsize is None or nsize < 1 or nsize % 2 == 0:
        raise ValueError(f"LRN: nsize must be a positive odd number, got {nsize}")
    x = as_wide_floats(data)
    squares = ops.pad(x * x, [(0, 0), (nsize // 2, nsize // 2), (0, 0), (0, 0)])
    sums = functools.reduce(ops.add, [squares[:, start : start + x.shape[1]] for start in range(nsize)])
    return to_float_type(x * (knorm + alpha / nsize * sums) ** -beta, data)


@nd_operator.declare(outputs=numbered(2))
def moments(data: Array, axes: int | Sequence[int] | None = None, keepdims: bool = False) -> list[Array]:
    """The mean and the biased variance."""
    return [to_float_type(x, data) for x in _moments(data, several(axes) or None, keepdims)]


def _all_finite(arrays: Sequence[Array], init_output: bool, out: Array | None) -> Array:
    checks = [ops.all(ops.isfinite(x)) for x in arrays]
    if not init_output:
        if out is None:
            raise ValueError("all_finite: init_output=False adds to an earlier result, which must be given as `out`")
        checks.append(ops.all(out))
    result = ops.reshape(ops.astype(functools.reduce(ops.logical_and, checks), "float32"), (1,))
    if out is None:
        return result
    write_result(out, result)
    return out


@nd_operator.declare(dtypes=gives(dtypes.float32))
def all_finite(data: Array, init_output: bool = True, out: Array | None = None) -> Array:
    """[1] if no element is infinite or NaN, else [0]. Without `init_output`, a 0 in `out` stays."""
    return _all_finite([data], init_output, out)


@nd_operator.declare(dtypes=gives(dtypes.float32))
def multi_all_finite(
    *data: Array, num_arrays: int | None = None, init_output: bool = True, out: Array | None = None
) -> Array:
    check_count("multi_all_finite", data, num_arrays)
    return _all_finite(data, init_output, out)
