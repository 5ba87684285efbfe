"""Normalization layers. Each is one row kernel forward, and one for the gradient of its input."""

from __future__ import annotations

import math
from collections.abc import Callable

from numbagrad.autograd.tape import is_training, pause
from numbagrad.base.deferred import shapes_differ
from numbagrad.base.layout import Layout, Shape
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.operands import as_array, operand
from numbagrad.ir.tasks import Expr
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops import reductions
from numbagrad.ops.casting import widened
from numbagrad.ops.declaring.axes import integer, some_axes
from numbagrad.ops.declaring.elementwise import Pointwise
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.declaring.rows import SUM, Row, rowwise
from numbagrad.ops.declaring.rules import Signature, real_floating
from numbagrad.ops.maths.exponential import sqrt
from numbagrad.ops.shaping import reshape
from numbagrad.ops.statistics import var
from numbagrad.ops.writing import assign

__all__ = ["batch_norm", "group_norm", "instance_norm", "layer_norm", "rms_norm"]

_Normalize = Callable[[Array, ArrayLike, ArrayLike, float, tuple[int, ...]], Array]


def _rsqrt(x: Scalar) -> Scalar:
    return 1 / scalar.sqrt(x)


def _mean(x: Expr, row: Row) -> Expr:
    return x.fold(SUM) / row.length(x.dtype)


def _normalization(name: str, *, centers: bool) -> _Normalize:
    """`gamma * x / sqrt(mean(x**2) + eps) + beta` over some axes; if it `centers`, after taking the mean from `x`."""

    def deviation_and_factor(x: Expr, eps: Expr, row: Row) -> tuple[Expr, Expr]:
        deviation = x - _mean(x, row) if centers else x
        return deviation, (_mean(deviation * deviation, row) + eps).map(_rsqrt)

    @rowwise(
        real_floating,
        lambda g, x, gamma, eps, axes: backward(g, x, gamma, eps, axes),
        lambda g, x, eps, axes: forward(x, g, 0.0, eps, axes),
        lambda g: g,
        None,
        name=name,
    )
    def _normalize(x: Expr, gamma: Expr, beta: Expr, eps: Expr, row: Row) -> Expr:
        deviation, factor = deviation_and_factor(x, eps, row)
        return deviation * factor * gamma + beta

    def second_order_vjp(
        g: Array, gradient: Array, x: Array, gamma: ArrayLike, eps: float, out: Array, axes: tuple[int, ...]
    ) -> Array:
        def mean(values: Array) -> Array:
            return reductions.mean(values, axes, keepdims=True)

        deviation = x - mean(x) if centers else x
        factor = 1 / sqrt(mean(deviation * deviation) + eps)
        y, x_gradient = deviation * factor, backward(g, x, 1.0, eps, axes)
        return -factor * (y * mean(g * out) + out * mean(g * y) + x_gradient * mean(gradient * gamma * y))

    @rowwise(
        real_floating,
        lambda g, x, gamma, eps, axes: backward(g, x, 1.0, eps, axes) * gamma,  # the Jacobian is symmetric
        second_order_vjp,
        lambda g, gradient, x, eps, axes: backward(g, x, 1.0, eps, axes) * gradient,
        None,
        name=f"{name}_backward",
    )
    def _normalize_backward(gradient: Expr, x: Expr, gamma: Expr, eps: Expr, row: Row) -> Expr:
        (deviation, factor), scaled = deviation_and_factor(x, eps, row), gradient * gamma
        centered = scaled - _mean(scaled, row) if centers else scaled
        return factor * (centered - deviation * (_mean(scaled * deviation, row) * factor * factor))

    def forward(x: Array, gamma: ArrayLike, beta: ArrayLike, eps: float, axes: tuple[int, ...]) -> Array:
        return _normalize(*map(operand, (x, gamma, beta, eps)), parameters=(axes,))

    def backward(g: Array, x: Array, gamma: ArrayLike, eps: float, axes: tuple[int, ...]) -> Array:
        return _normalize_backward(*map(operand, (g, x, gamma, eps)), parameters=(axes,))

    return forward


_standardize = _normalization("standardize", centers=True)
_rms_normalize = _normalization("rms_normalize", centers=False)


class _Features:
    """Checks a layer's arguments, and shapes those that have a value per feature so that they broadcast."""

    def __init__(self, caller: str, x: Array, sizes: Shape, broadcast_shape: Shape, eps: float) -> None:
        if x._layout.dtype.kind == "complex":
            raise TypeError(f"{caller}: not defined for {x._layout}")
        if not isinstance(eps, float):
            eps = float(watched(eps))
        self.caller, self.sizes, self.broadcast_shape, self.eps = caller, sizes, broadcast_shape, eps

    @classmethod
    def along(cls, axes: tuple[int, ...], x: Array, eps: float, caller: str) -> _Features:
        broadcast_shape = tuple([size if axis in axes else 1 for axis, size in enumerate(x.shape)])
        return cls(caller, x, tuple([x.shape[axis] for axis in axes]), broadcast_shape, eps)

    def shaped(self, name: str, values: ArrayLike) -> Array:
        values = as_array(values)
        if shapes_differ(values.shape, self.sizes):
            raise ValueError(f"{self.caller}: {name} must have shape {self.sizes}, got {values.shape}")
        return reshape(values, self.broadcast_shape)

    def affine(self, gamma: ArrayLike | None, beta: ArrayLike | None) -> tuple[ArrayLike, ArrayLike]:
        return 1.0 if gamma is None else self.shaped("gamma", gamma), 0.0 if beta is None else self.shaped("beta", beta)


def layer_norm(
    x: ArrayLike, gamma: ArrayLike | None = None, beta: ArrayLike | None = None, axis: Axes = -1, eps: float = 1e-5
) -> Array:
    """`gamma * (x - mean) / sqrt(variance + eps) + beta` over `axis`, whose sizes `gamma` and `beta` have."""
    x = as_array(x)
    axes = tuple(sorted(some_axes(axis, x.ndim, "layer_norm")))
    features = _Features.along(axes, x, eps, "layer_norm")
    return _standardize(x, *features.affine(gamma, beta), features.eps, axes)


def rms_norm(x: ArrayLike, gamma: ArrayLike | None = None, axis: Axes = -1, eps: float = 1e-5) -> Array:
    """`gamma * x / sqrt(mean(x**2) + eps)` over `axis`; `gamma` has the sizes of those axes."""
    x = as_array(x)
    axes = tuple(sorted(some_axes(axis, x.ndim, "rms_norm")))
    features = _Features.along(axes, x, eps, "rms_norm")
    return _rms_normalize(x, *features.affine(gamma, None), features.eps, axes)


def _with_channels(x: ArrayLike, least_rank: int, caller: str) -> Array:
    x = as_array(x)
    if x.ndim < least_rank:
        raise ValueError(f"{caller}: needs {least_rank} or more axes, batch and channels first; got shape {x.shape}")
    return x


def group_norm(
    x: ArrayLike, num_groups: int, gamma: ArrayLike | None = None, beta: ArrayLike | None = None, eps: float = 1e-5
) -> Array:
    """Standardize each sample of (batch, channels, ...) by groups of channels; `gamma` and `beta` are per channel."""
    x, groups = _with_channels(x, 2, "group_norm"), integer(num_groups, "group_norm", "num_groups")
    batch, channels, *space = x.shape
    if groups < 1 or channels % groups:
        raise ValueError(f"group_norm: {channels} channels do not divide into {groups} groups")
    features = _Features("group_norm", x, (channels,), (groups, channels // groups, 1), eps)
    grouped = reshape(x, (batch, groups, channels // groups, math.prod(space)))
    return reshape(_standardize(grouped, *features.affine(gamma, beta), features.eps, (2, 3)), x.shape)


def instance_norm(
    x: ArrayLike, gamma: ArrayLike | None = None, beta: ArrayLike | None = None, eps: float = 1e-5
) -> Array:
    """Standardize each channel of each sample of (batch, channels, ...); `gamma` and `beta` are per channel."""
    x = _with_channels(x, 3, "instance_norm")
    features = _Features.along((1,), x, eps, "instance_norm")
    return _standardize(x, *features.affine(gamma, beta), features.eps, tuple(range(2, x.ndim)))


def _rescale(x: Scalar, gamma: Scalar, beta: Scalar, mean: Scalar, factor: Scalar) -> Scalar:
    return (x - mean) * factor * gamma + beta


def _ignoring_statistics(x: Layout, gamma: Layout, beta: Layout, mean: Layout, factor: Layout) -> Signature:
    """So that the result has one dtype in training and outside it."""
    real_floating(mean, factor)  # refuses complex statistics
    dtype = real_floating(x, gamma, beta).result
    return Signature((dtype.compute,) * 5, dtype)


_RESCALE = Pointwise(
    _rescale,
    _ignoring_statistics,
    (
        lambda g, gamma, factor: g * (factor * gamma),
        lambda g, x, mean, factor: (x - mean) * factor * g,
        lambda g: g,
        lambda g, gamma, factor: g * (-factor * gamma),
        lambda g, x, gamma, mean: (x - mean) * gamma * g,
    ),
    holomorphic=True,
    requires=None,
)


def update_running_statistics(
    x: Array, axes: tuple[int, ...], running_mean: Array, running_var: Array, momentum: float, correction: int = 1
) -> None:
    with pause():
        x = widened(x)
        latest = reductions.mean(x, axes, keepdims=True), var(x, axis=axes, correction=correction, keepdims=True)
        for running, value in zip((running_mean, running_var), latest, strict=True):
            assign(running, (1 - watched(momentum)) * widened(running) + momentum * value)


def batch_norm(
    x: ArrayLike,
    running_mean: Array | None,
    running_var: Array | None,
    gamma: ArrayLike | None = None,
    beta: ArrayLike | None = None,
    training: bool | None = None,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Standardize each channel of (batch, channels, ...): in training by the batch, else by running statistics.

    Training moves those, in place, by the fraction `momentum` towards the batch's mean and unbiased
    variance. If they are None, the batch's are always used. With `training` None,
    `autograd.is_training()` decides.
    """
    x = _with_channels(x, 2, "batch_norm")
    features, axes = _Features.along((1,), x, eps, "batch_norm"), (0, *range(2, x.ndim))
    gamma, beta = features.affine(gamma, beta)
    if (running_mean is None) != (running_var is None):
        raise ValueError("batch_norm: give both running_mean and running_var, or neither")
    named = {"running_mean": running_mean, "running_var": running_var}
    running = [features.shaped(name, values) for name, values in named.items() if values is not None]
    if running and not (is_training() if training is None else training):
        mean, variance = map(widened, running)
        return _RESCALE(x, operand(gamma), operand(beta), mean, 1 / sqrt(variance + features.eps))

    count = math.prod([x.shape[axis] for axis in axes])
    if count == 1:
        raise ValueError(f"batch_norm: a batch's statistics need more than one value per channel, got shape {x.shape}")
    for name, values in named.items():
        if running and not (isinstance(values, Array) and values._layout.dtype.kind == "float"):
            raise TypeError(f"batch_norm: {name} is updated in place, so it must be an Array of floats")
    out = _standardize(x, gamma, beta, features.eps, axes)
    if running and count:
        update_running_statistics(x, axes, running[0], running[1], momentum)
    return out
