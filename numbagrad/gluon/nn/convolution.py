"""Convolutions. In a layout with the channels last, the weight has its second axis last too."""

from __future__ import annotations

from typing import Any, ClassVar

from numbagrad import nn
from numbagrad.base.dtypes import DTypeLike
from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Array
from numbagrad.gluon import functional
from numbagrad.gluon.block import HybridBlock
from numbagrad.gluon.nn.settings import PerAxis, describe, known, positive
from numbagrad.ops.declaring.axes import per_axis

__all__ = ["Conv1D", "Conv1DTranspose", "Conv2D", "Conv2DTranspose", "Conv3D", "Conv3DTranspose"]


class _ConvLayer(HybridBlock):
    _rank: ClassVar[int]
    _convolution = staticmethod(nn.conv)

    def __init__(
        self,
        channels: int,
        kernel_size: PerAxis,
        strides: PerAxis = 1,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        layout: str | None = None,
        activation: str | None = None,
        use_bias: bool = True,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        in_channels: int = 0,
        dtype: DTypeLike = None,
    ) -> None:
        super().__init__()
        if activation is not None:
            functional.activation(activation)
        self._channels, self._groups = positive(channels, "channels"), positive(groups, "groups")
        kind = type(self).__name__
        self._kernel = list(per_axis(kernel_size, self._rank, kind, "kernel_size", least=1))
        self._layout, self._axis = layout, functional.channel_axis(layout, self._rank + 2)
        self._activation = activation
        self._sliding = {
            "stride": per_axis(strides, self._rank, kind, "strides"),
            "padding": per_axis(padding, self._rank, kind, "padding"),
            "dilation": per_axis(dilation, self._rank, kind, "dilation"),
        }
        shape = self._weight_shape(max(in_channels, 0))
        self.weight = self._parameter("weight", shape=shape, init=weight_initializer, dtype=dtype)
        self.bias = self._parameter("bias", shape=(channels,), init=bias_initializer, dtype=dtype) if use_bias else None

    def _weight_shape(self, in_channels: int) -> Shape:
        """For that many channels of the input, or 0 if they are unknown."""
        if in_channels % self._groups or self._channels % self._groups:
            counts = f"{known(in_channels)} -> {self._channels}"
            raise ValueError(f"the channels, {counts}, do not divide into {self._groups} groups")
        whole, grouped = self._weight_channels(in_channels)
        sizes = [whole, *self._kernel]
        sizes.insert(self._axis, grouped // self._groups)
        return tuple(sizes)

    def _weight_channels(self, in_channels: int) -> tuple[int, int]:
        return self._channels, in_channels

    def _in_channels(self) -> int:
        """Not positive while they are unknown."""
        return self.weight.shape[self._axis] * self._groups

    def infer_shape(self, x: Array, *_: Any) -> None:
        if x.ndim != self._rank + 2:
            raise ValueError(f"{type(self).__name__}: the input needs {self._rank + 2} axes, got shape {x.shape}")
        self.weight.shape = self._weight_shape(x.shape[self._axis])

    def forward(self, x: Array) -> Array:
        weight, bias = self.weight._on_device_of(x), None if self.bias is None else self.bias._on_device_of(x)
        out = functional.convolve(
            self._convolution, x, weight, bias, self._layout, groups=self._groups, **self._sliding
        )
        return out if self._activation is None else functional.activation(self._activation)(out)

    def _settings(self) -> str:
        return describe(
            f"{known(self._in_channels())} -> {self._channels}",
            kernel_size=tuple(self._kernel),
            **{name: sizes for name, sizes in self._sliding.items() if max(sizes) > int(name == "dilation")},
            groups=self._groups if self._groups > 1 else None,
            bias=False if self.bias is None else None,
            layout=self._layout,
            activation=self._activation,
        )


class _ConvTransposeLayer(_ConvLayer):
    _convolution = staticmethod(nn.conv_transpose)  # type: ignore[assignment]

    def __init__(
        self,
        channels: int,
        kernel_size: PerAxis,
        strides: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        *arguments: Any,
        **options: Any,
    ) -> None:
        """The other arguments are those of a convolution, from `dilation` on."""
        super().__init__(channels, kernel_size, strides, padding, *arguments, **options)
        self._sliding["output_padding"] = per_axis(output_padding, self._rank, type(self).__name__, "output_padding")

    def _weight_channels(self, in_channels: int) -> tuple[int, int]:
        return in_channels, self._channels

    def _in_channels(self) -> int:
        return self.weight.shape[0]


class Conv1D(_ConvLayer):
    """A convolution over "NCW" or "NWC". Its weight is (channels, in_channels / groups, width)."""

    _rank = 1


class Conv2D(_ConvLayer):
    """A convolution over "NCHW" or "NHWC". Its weight is (channels, in_channels / groups, height, width)."""

    _rank = 2


class Conv3D(_ConvLayer):
    """A convolution over "NCDHW" or "NDHWC". Its weight is (channels, in_channels / groups, *kernel_size)."""

    _rank = 3


class Conv1DTranspose(_ConvTransposeLayer):
    """The transpose of Conv1D. Its weight is (in_channels, channels / groups, width)."""

    _rank = 1


class Conv2DTranspose(_ConvTransposeLayer):
    """The transpose of Conv2D. Its weight is (in_channels, channels / groups, height, width)."""

    _rank = 2


class Conv3DTranspose(_ConvTransposeLayer):
    """The transpose of Conv3D. Its weight is (in_channels, channels / groups, *kernel_size)."""

    _rank = 3
