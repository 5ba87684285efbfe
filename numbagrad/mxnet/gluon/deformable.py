"""Deformable convolutions, which learn their offsets. 1.9 has them in `gluon.contrib.cnn`, and 2.0 in `gluon.nn`."""

from __future__ import annotations

import functools
from typing import Any

from numbagrad.gluon import functional
from numbagrad.mxnet import dialects
from numbagrad.mxnet.base import not_supported
from numbagrad.mxnet.gluon.block import HybridBlock
from numbagrad.mxnet.gluon.parameter import ParameterDict
from numbagrad.mxnet.ndarray.networks.common import OptionalPerAxis, check_choice
from numbagrad.ops.declaring.axes import per_axis

__all__ = ["DeformableConvolution", "ModulatedDeformableConvolution"]


class _Deformable(HybridBlock):
    _has_mask: bool
    deformable_conv_weight: Any

    def __init__(
        self,
        channels: int,
        kernel_size: OptionalPerAxis = (1, 1),
        strides: OptionalPerAxis = (1, 1),
        padding: OptionalPerAxis = (0, 0),
        dilation: OptionalPerAxis = (1, 1),
        groups: int = 1,
        num_deformable_group: int = 1,
        layout: str = "NCHW",
        use_bias: bool = True,
        in_channels: int = 0,
        activation: str | None = None,
        weight_initializer: Any = None,
        bias_initializer: Any = "zeros",
        offset_weight_initializer: Any = "zeros",
        offset_bias_initializer: Any = "zeros",
        offset_use_bias: bool = True,
        op_name: str | None = None,
        adj: OptionalPerAxis = None,
        prefix: str | None = None,
        params: ParameterDict | None = None,
    ) -> None:
        """As in MXNet, `op_name` changes nothing."""
        super().__init__(prefix, params)
        caller = type(self).__name__
        check_choice(layout, ("NCHW",), caller, "layout")
        if adj:
            raise not_supported(f"adj in {caller}, which is no transposed convolution,")
        if activation:
            functional.activation(activation)  # which checks the name
        given = {"kernel": kernel_size, "stride": strides, "dilate": dilation, "pad": padding}
        window = {name: per_axis(setting, 2, caller, name) for name, setting in given.items()}
        shared, kernel = {**window, "num_group": groups, "layout": layout}, window["kernel"]
        taps = num_deformable_group * kernel[0] * kernel[1]
        learned = taps * (3 if self._has_mask else 2)
        self._offsets, self._activation = 2 * taps, activation
        self._kwargs_offset = {**shared, "num_filter": learned, "no_bias": not offset_use_bias}
        self._kwargs_deformable_conv = {**shared, "num_filter": channels, "no_bias": not use_bias}
        self._kwargs_deformable_conv["num_deformable_group"] = num_deformable_group
        parts = [
            ("offset", learned, offset_weight_initializer, offset_bias_initializer, offset_use_bias),
            ("deformable_conv", channels, weight_initializer, bias_initializer, use_bias),
        ]
        for part, filters, for_weight, for_bias, has_bias in parts[:: -1 if self._has_mask else 1]:  # MXNet's order
            weight, bias, shape = f"{part}_weight", f"{part}_bias", (filters, in_channels // groups or -1, *kernel)
            setattr(self, weight, self._parameter(weight, shape=shape, init=for_weight))
            setattr(self, bias, self._parameter(bias, shape=(filters,), init=for_bias) if has_bias else None)

    def _alias(self) -> str:
        return "modulated_deformable_conv" if self._has_mask else "deformable_conv"

    def _settings(self) -> str:
        settings, inputs = self._kwargs_deformable_conv, self.deformable_conv_weight.shape[1]
        mapping = f"{inputs if inputs > 0 else None} -> {settings['num_filter']}"
        return f"{mapping}, kernel_size={settings['kernel']}, stride={settings['stride']}, padding={settings['pad']}"

    def hybrid_forward(
        self,
        F: Any,
        x: Any,
        offset_weight: Any,
        deformable_conv_weight: Any,
        offset_bias: Any = None,
        deformable_conv_bias: Any = None,
    ) -> Any:
        is_numpy = dialects.dialect_of([x]) is dialects.NP
        offsets = F.Convolution(x, offset_weight, bias=offset_bias, **self._kwargs_offset)
        convolve = functools.partial(
            F.contrib.ModulatedDeformableConvolution if self._has_mask else F.contrib.DeformableConvolution,
            weight=deformable_conv_weight,
            bias=deformable_conv_bias,
            name="fwd",
            **self._kwargs_deformable_conv,
        )
        if self._has_mask:
            mask = F.sigmoid(F.slice_axis(offsets, axis=1, begin=self._offsets, end=None)) * 2
            out = convolve(x, F.slice_axis(offsets, axis=1, begin=0, end=self._offsets), mask)
        else:
            out = convolve(x, offsets)
        if self._activation:
            out = F.Activation(out, act_type=self._activation, name=f"{self._activation}_fwd")
        return out.as_np_ndarray() if is_numpy else out


class DeformableConvolution(_Deformable):
    """A convolution whose taps move by the result of another. That starts at zero."""

    _has_mask = False


class ModulatedDeformableConvolution(_Deformable):
    """Like `DeformableConvolution`, and each tap also gets a factor from 0 to 2."""

    _has_mask = True
