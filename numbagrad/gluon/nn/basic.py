"""Linear maps, look-ups, dropout, and layers that only rearrange."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, ClassVar

from numbagrad import nn, ops
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array
from numbagrad.gluon import functional
from numbagrad.gluon.block import HybridBlock
from numbagrad.gluon.nn.settings import PerAxis, as_rate, describe, known, positive
from numbagrad.ops.declaring.axes import per_axis

__all__ = [
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "PixelShuffle1D",
    "PixelShuffle2D",
    "PixelShuffle3D",
    "ReflectionPad2D",
]


class Dense(HybridBlock):
    """A fully connected layer: `activation(x @ weight.T + bias)`.

    Args:
        units: The number of outputs. The weight has the shape `(units, in_units)`.
        activation: A name that `Activation` takes, such as "relu", or None.
        use_bias: Whether there is a bias.
        flatten: Whether all axes but the first are taken together, for a result of shape `(batch, units)`.
            Otherwise the layer acts on the last axis, and keeps the others.
        dtype: That of the parameters; by default, the default float.
        weight_initializer: An initializer or its name; by default, the one that is passed to `initialize`.
        bias_initializer: The same for the bias.
        in_units: The number of inputs. With 0, it is found at the first call.

    Examples:
        >>> layer = ng.gluon.nn.Dense(2)
        >>> layer.initialize()
        >>> layer(ng.ones((4, 3))).shape
        (4, 2)
    """

    def __init__(
        self,
        units: int,
        activation: str | None = None,
        use_bias: bool = True,
        flatten: bool = True,
        dtype: DTypeLike = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_units: int = 0,
    ) -> None:
        super().__init__()
        if activation is not None:
            functional.activation(activation)
        self._units, self._activation, self._flatten = positive(units, "units"), activation, flatten
        self.weight = self._parameter("weight", shape=(units, in_units), init=weight_initializer, dtype=dtype)
        self.bias = self._parameter("bias", shape=(units,), init=bias_initializer, dtype=dtype) if use_bias else None

    def infer_shape(self, x: Array, *_: Any) -> None:
        self.weight.shape = self._units, math.prod(x.shape[1:] if self._flatten else x.shape[-1:])

    def forward(self, x: Array) -> Array:
        bias = None if self.bias is None else self.bias._on_device_of(x)
        out = nn.linear(functional.flatten(x) if self._flatten else x, self.weight._on_device_of(x), bias)
        return out if self._activation is None else functional.activation(self._activation)(out)

    def _settings(self) -> str:
        return describe(f"{known(self.weight.shape[1])} -> {self._units}", self._activation or "linear")


class Embedding(HybridBlock):
    """The rows of `weight` at the indices, which may be floats. Gradients are dense, whatever `sparse_grad`."""

    def __init__(
        self,
        input_dim: int,
        output_dim: int,
        dtype: DTypeLike = None,
        weight_initializer: Any = None,
        sparse_grad: bool = False,
    ) -> None:
        super().__init__()
        self._input_dim, self._output_dim = positive(input_dim, "input_dim"), positive(output_dim, "output_dim")
        self.weight = self._parameter("weight", shape=(input_dim, output_dim), init=weight_initializer, dtype=dtype)

    def forward(self, x: Array) -> Array:
        return nn.embedding(self._indices(x, self._input_dim), self.weight._on_device_of(x))

    def _indices(self, x: Array, count: int) -> Array:
        """The input as indices of the `count` rows."""
        return functional.as_indices(x)

    def _settings(self) -> str:
        return describe(f"{self._input_dim} -> {self._output_dim}", self.weight._dtype)


class Dropout(HybridBlock):
    """In training, zeroes the fraction `rate` of the elements and scales up the rest. `axes` share one mask."""

    def __init__(self, rate: float, axes: Sequence[int] = ()) -> None:
        super().__init__()
        self._rate, self._axes = as_rate(rate, "rate"), tuple(axes)

    def forward(self, x: Array) -> Array:
        return functional.dropout(x, self._rate, self._axes)

    def _settings(self) -> str:
        return f"p = {self._rate}, axes={self._axes}"


class Flatten(HybridBlock):
    """Merges all axes but the first."""

    def forward(self, x: Array) -> Array:
        return functional.flatten(x)


class ReflectionPad2D(HybridBlock):
    """Mirrors the borders of (batch, channels, height, width). `padding` is one width, or two for each axis."""

    def __init__(self, padding: PerAxis = 0) -> None:
        super().__init__()
        widths = per_axis(padding, 8, "ReflectionPad2D", "padding")
        self._padding = widths if isinstance(padding, Sequence) else (0, 0, 0, 0, *widths[4:])

    def forward(self, x: Array) -> Array:
        return ops.pad(x, list(zip(self._padding[::2], self._padding[1::2], strict=True)), "reflect")

    def _settings(self) -> str:
        return describe(self._padding)


class _PixelShuffle(HybridBlock):
    _rank: ClassVar[int]

    def __init__(self, factor: PerAxis) -> None:
        super().__init__()
        self._factors = list(per_axis(factor, self._rank, type(self).__name__, "factor", least=1))

    def forward(self, x: Array) -> Array:
        rank, group = self._rank, math.prod(self._factors)
        if x.ndim != rank + 2 or x.shape[1] % group:
            raise ValueError(
                f"{type(self).__name__}: needs {rank + 2} axes and a multiple of {group} channels, got shape {x.shape}"
            )
        batch, channels, *space = x.shape
        grouped = ops.reshape(x, (batch, channels // group, *self._factors, *space))
        paired = ops.moveaxis(grouped, tuple(range(2, 2 + rank)), tuple(range(3, 2 + 2 * rank, 2)))
        return ops.reshape(paired, (batch, channels // group, *map(math.prod, zip(space, self._factors, strict=True))))

    def _settings(self) -> str:
        return describe(*self._factors)


class PixelShuffle1D(_PixelShuffle):
    """Upsamples (batch, channels * factor, width) to (batch, channels, width * factor)."""

    _rank = 1


class PixelShuffle2D(_PixelShuffle):
    """Upsamples (batch, channels * f1 * f2, height, width) to (batch, channels, height * f1, width * f2)."""

    _rank = 2


class PixelShuffle3D(_PixelShuffle):
    """Upsamples three spatial axes by moving channels into them, as PixelShuffle2D does two."""

    _rank = 3
