"""Layers that standardize their input, then scale it by `gamma` and shift it by `beta`.

Those are learned if `scale` and `center` respectively.
"""

from __future__ import annotations

from typing import Any

from numbagrad import nn, ops
from numbagrad.autograd.tape import is_training
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array
from numbagrad.gluon import functional
from numbagrad.gluon.block import HybridBlock
from numbagrad.gluon.nn.settings import describe, known, positive
from numbagrad.gluon.parameter import Parameter
from numbagrad.ops.declaring.axes import one_axis

__all__ = ["BatchNorm", "BatchNormReLU", "GroupNorm", "InstanceNorm", "LayerNorm", "RMSNorm", "SyncBatchNorm"]


class _Norm(HybridBlock):
    _can_be_unfrozen = True  # whether setting `grad_req` can undo `scale=False` and `center=False`

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
    ) -> None:
        super().__init__()
        self._axis, self._epsilon, self._center, self._scale = axis, float(epsilon), center, scale
        self.gamma = self._per_channel("gamma", in_channels, gamma_initializer, scale)
        self.beta = self._per_channel("beta", in_channels, beta_initializer, center)

    def _per_channel(self, name: str, channels: int, initializer: Any, is_learned: bool) -> Parameter:
        """A new parameter with an element for each channel."""
        return self._parameter(
            name,
            shape=(channels,),
            init=initializer,
            grad_req="write" if is_learned else "null",
            differentiable=is_learned or self._can_be_unfrozen,
        )

    def infer_shape(self, x: Array, *_: Any) -> None:
        channels = x.shape[one_axis(self._axis, x.ndim, type(self).__name__)]
        for name in ("gamma", "beta", "running_mean", "running_var"):
            if name in self._reg_params and not self._reg_params[name]._has_shape:
                self._reg_params[name].shape = channels

    def _affine(self, x: Array) -> tuple[Array, Array]:
        """The arrays of `gamma` and `beta` for the input `x`."""
        return self.gamma._on_device_of(x), self.beta._on_device_of(x)

    def _settings(self) -> str:
        channels = known(self.gamma.shape[0])
        return describe(
            axis=self._axis, eps=self._epsilon, center=self._center, scale=self._scale, in_channels=channels
        )


class LayerNorm(_Norm):
    """Standardizes along `axis`."""

    def forward(self, x: Array) -> Array:
        return nn.layer_norm(x, *self._affine(x), self._axis, self._epsilon)


class RMSNorm(HybridBlock):
    """`gamma * x / sqrt(mean(x**2) + epsilon)` along `axis`: LayerNorm without the centering, and without `beta`."""

    def __init__(
        self,
        axis: int = -1,
        epsilon: float = 1e-5,
        scale: bool = True,
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
    ) -> None:
        super().__init__()
        self._axis, self._epsilon, self._scale = axis, float(epsilon), scale
        grad_req = "write" if scale else "null"
        self.gamma = self._parameter("gamma", shape=(in_channels,), init=gamma_initializer, grad_req=grad_req)

    def infer_shape(self, x: Array, *_: Any) -> None:
        self.gamma.shape = (x.shape[one_axis(self._axis, x.ndim, "RMSNorm")],)

    def forward(self, x: Array) -> Array:
        return nn.rms_norm(x, self.gamma._on_device_of(x), self._axis, self._epsilon)

    def _settings(self) -> str:
        return describe(axis=self._axis, eps=self._epsilon, scale=self._scale, in_channels=known(self.gamma.shape[0]))


class InstanceNorm(_Norm):
    """Standardizes each channel, along `axis`, of each sample. By default `gamma` is not learned."""

    def __init__(
        self,
        axis: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
    ) -> None:
        super().__init__(axis, epsilon, center, scale, beta_initializer, gamma_initializer, in_channels)

    def forward(self, x: Array) -> Array:
        out = nn.instance_norm(ops.swapaxes(x, 1, self._axis), *self._affine(x), self._epsilon)
        return ops.swapaxes(out, 1, self._axis)


class GroupNorm(_Norm):
    """Standardizes each sample of (batch, channels, ...) by groups of channels."""

    def __init__(
        self,
        num_groups: int = 1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        in_channels: int = 0,
    ) -> None:
        self._num_groups = positive(num_groups, "num_groups")
        super().__init__(1, epsilon, center, scale, beta_initializer, gamma_initializer, in_channels)

    def forward(self, x: Array) -> Array:
        return nn.group_norm(x, self._num_groups, *self._affine(x), self._epsilon)

    def _settings(self) -> str:
        return describe(f"num_groups={self._num_groups}", super()._settings())


class BatchNorm(_Norm):
    """Standardizes each channel along `axis`: in training by the batch, else by running statistics.

    Each training step keeps the fraction `momentum` of those. With `use_global_stats` they are always
    used, and never change. Without `scale`, `gamma` counts as 1.
    """

    _can_be_unfrozen = False

    def __init__(
        self,
        axis: int = 1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        use_global_stats: bool = False,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        running_mean_initializer: Any = "zeros",
        running_variance_initializer: Any = "ones",
        in_channels: int = 0,
    ) -> None:
        super().__init__(axis, epsilon, center, scale, beta_initializer, gamma_initializer, in_channels)
        self._momentum, self._use_global_stats = float(momentum), use_global_stats
        self.running_mean = self._per_channel("running_mean", in_channels, running_mean_initializer, False)
        self.running_var = self._per_channel("running_var", in_channels, running_variance_initializer, False)

    def cast(self, dtype: DTypeLike) -> None:
        """Half precision is too coarse for running statistics, so float32 stands in for it."""
        super().cast(dtypes.as_dtype(dtype).compute)

    def forward(self, x: Array) -> Array:
        (gamma, beta), running = (
            self._affine(x),
            (self.running_mean._on_device_of(x), self.running_var._on_device_of(x)),
        )
        training = is_training() and not self._use_global_stats
        return functional.batch_norm(
            x, gamma if self._scale else None, beta, *running, self._axis, self._momentum, self._epsilon, training
        )

    def _settings(self) -> str:
        return describe(super()._settings(), momentum=self._momentum, use_global_stats=self._use_global_stats)


class BatchNormReLU(BatchNorm):
    """BatchNorm, and then a ReLU."""

    def forward(self, x: Array) -> Array:
        return nn.relu(super().forward(x))


class SyncBatchNorm(BatchNorm):
    """BatchNorm along axis 1. Nothing is synchronized: each device goes by its own part of the batch."""

    def __init__(self, in_channels: int = 0, num_devices: int | None = None, *arguments: Any, **options: Any) -> None:
        """The other arguments are BatchNorm's, from `momentum` on."""
        options["in_channels"] = in_channels
        super().__init__(1, *arguments, **options)
