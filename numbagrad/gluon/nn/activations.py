"""Activation functions as layers."""

from __future__ import annotations

from typing import Any

from numbagrad import nn, ops
from numbagrad.base.deferred import differ
from numbagrad.core.arrays import Array
from numbagrad.gluon import functional, init
from numbagrad.gluon.block import HybridBlock

__all__ = ["ELU", "GELU", "SELU", "Activation", "LeakyReLU", "PReLU", "SiLU", "Swish"]


class Activation(HybridBlock):
    """One of "relu", "sigmoid", "log_sigmoid", "tanh", "softrelu", "softsign" and "mish"."""

    def __init__(self, activation: str) -> None:
        super().__init__()
        functional.activation(activation)
        self._act_type = activation

    def forward(self, x: Array) -> Array:
        return functional.activation(self._act_type)(x)

    def _settings(self) -> str:
        return self._act_type


class LeakyReLU(HybridBlock):
    """`x` where it is positive, and `alpha * x` elsewhere."""

    def __init__(self, alpha: float) -> None:
        super().__init__()
        if alpha < 0:
            raise ValueError(f"alpha must not be negative, got {alpha}")
        self._alpha = float(alpha)

    def forward(self, x: Array) -> Array:
        return nn.leaky_relu(x, self._alpha)

    def _settings(self) -> str:
        return str(self._alpha)


class PReLU(HybridBlock):
    """A LeakyReLU that learns `alpha`, at first 0.25: one for all elements, or one per channel along axis 1."""

    def __init__(self, alpha_initializer: Any = None, in_channels: int = 1) -> None:
        super().__init__()
        initializer = init.Constant(0.25) if alpha_initializer is None else alpha_initializer
        self.alpha = self._parameter("alpha", shape=(in_channels,), init=initializer)

    def infer_shape(self, x: Array, *_: Any) -> None:
        self.alpha.shape = x.shape[1:2]

    def forward(self, x: Array) -> Array:
        alpha = self.alpha._on_device_of(x)
        if alpha.size > 1 and (x.ndim < 2 or differ(x.shape[1], alpha.size)):  # or `x` itself would be broadcast
            raise ValueError(f"the input needs {alpha.size} channels along axis 1, got shape {x.shape}")
        return nn.leaky_relu(x, ops.reshape(alpha, (-1, *[1] * (x.ndim - 2))))


class ELU(HybridBlock):
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self._alpha = float(alpha)

    def forward(self, x: Array) -> Array:
        return nn.elu(x, self._alpha)

    def _settings(self) -> str:
        return str(self._alpha)


class SELU(HybridBlock):
    """The scaled ELU that keeps a mean of 0 and a variance of 1."""

    def forward(self, x: Array) -> Array:
        return nn.selu(x)


class GELU(HybridBlock):
    """`x` times its normal distribution function, by "erf" or by the usual formula with "tanh"."""

    def __init__(self, approximation: str = "erf") -> None:
        super().__init__()
        if approximation not in ("erf", "tanh"):
            raise ValueError(f"approximation must be 'erf' or 'tanh', got {approximation!r}")
        self._approximation = approximation

    def forward(self, x: Array) -> Array:
        return nn.gelu(x, self._approximation == "tanh")

    def _settings(self) -> str:
        return self._approximation


class Swish(HybridBlock):
    """`x * sigmoid(beta * x)`."""

    def __init__(self, beta: float = 1.0) -> None:
        super().__init__()
        self._beta = float(beta)

    def forward(self, x: Array) -> Array:
        return nn.silu(x) if self._beta == 1 else x * nn.sigmoid(self._beta * x)

    def _settings(self) -> str:
        return str(self._beta)


class SiLU(HybridBlock):
    """`x * sigmoid(x)`."""

    def forward(self, x: Array) -> Array:
        return nn.silu(x)
