"""Pooling. Strides are the window's size by default, and channels come first unless `layout` says otherwise."""

from __future__ import annotations

from typing import ClassVar

from numbagrad.core.arrays import Array
from numbagrad.gluon import functional
from numbagrad.gluon.block import HybridBlock
from numbagrad.gluon.nn.settings import PerAxis, describe
from numbagrad.ops.declaring.axes import per_axis

__all__ = [
    "AvgPool1D",
    "AvgPool2D",
    "AvgPool3D",
    "GlobalAvgPool1D",
    "GlobalAvgPool2D",
    "GlobalAvgPool3D",
    "GlobalMaxPool1D",
    "GlobalMaxPool2D",
    "GlobalMaxPool3D",
    "MaxPool1D",
    "MaxPool2D",
    "MaxPool3D",
]


class _GlobalPool(HybridBlock):
    _rank: ClassVar[int]
    _reduction: ClassVar[str]

    def __init__(self, layout: str | None = None) -> None:
        super().__init__()
        functional.channel_axis(layout, self._rank + 2)
        self._layout = layout

    def forward(self, x: Array) -> Array:
        if x.ndim != self._rank + 2:
            raise ValueError(f"{type(self).__name__}: the input needs {self._rank + 2} axes, got shape {x.shape}")
        return functional.from_channels_first(self._pool(functional.to_channels_first(x, self._layout)), self._layout)

    def _pool(self, x: Array) -> Array:
        return functional.global_pool(x, self._reduction)

    def _settings(self) -> str:
        return describe(layout=self._layout)


class _Pool(_GlobalPool):
    _count_include_pad = True

    def __init__(
        self,
        pool_size: PerAxis = 2,
        strides: PerAxis | None = None,
        padding: PerAxis = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(layout)
        kind = type(self).__name__
        self._size, self._ceil_mode = per_axis(pool_size, self._rank, kind, "pool_size"), ceil_mode
        self._strides = self._size if strides is None else per_axis(strides, self._rank, kind, "strides")
        self._padding = per_axis(padding, self._rank, kind, "padding")
        if min(*self._size, *self._strides) < 1:
            raise ValueError(f"pool_size and strides must be positive, got {self._size} and {self._strides}")

    def _pool(self, x: Array) -> Array:
        return functional.pool(
            x, self._reduction, self._size, self._strides, self._padding, self._ceil_mode, self._count_include_pad
        )

    def _settings(self) -> str:
        return describe(
            size=self._size, stride=self._strides, padding=self._padding, ceil_mode=self._ceil_mode, layout=self._layout
        )


# Gluon's classes differ in whether `layout` or `ceil_mode` comes first.


class _AvgPool(_Pool):
    _reduction = "avg"

    def __init__(
        self,
        pool_size: PerAxis = 2,
        strides: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        layout: str | None = None,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode)
        self._count_include_pad = count_include_pad


class MaxPool1D(_Pool):
    """The maximum of each window over "NCW" or "NWC"."""

    _reduction, _rank = "max", 1


class MaxPool2D(_Pool):
    """The maximum of each window over "NCHW" or "NHWC"."""

    _reduction, _rank = "max", 2


class MaxPool3D(_Pool):
    """The maximum of each window over "NCDHW" or "NDHWC"."""

    _reduction, _rank = "max", 3

    def __init__(
        self,
        pool_size: PerAxis = 2,
        strides: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        layout: str | None = None,
    ) -> None:
        super().__init__(pool_size, strides, padding, layout, ceil_mode)


class AvgPool1D(_AvgPool):
    """The mean of each window over "NCW" or "NWC"."""

    _rank = 1

    def __init__(
        self,
        pool_size: PerAxis = 2,
        strides: PerAxis | None = None,
        padding: PerAxis = 0,
        layout: str | None = None,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(pool_size, strides, padding, ceil_mode, layout, count_include_pad)


class AvgPool2D(_AvgPool):
    """The mean of each window over "NCHW" or "NHWC"."""

    _rank = 2


class AvgPool3D(_AvgPool):
    """The mean of each window over "NCDHW" or "NDHWC"."""

    _rank = 3


class GlobalMaxPool1D(_GlobalPool):
    """The maximum of each channel over one spatial axis, kept with size 1."""

    _reduction, _rank = "max", 1


class GlobalMaxPool2D(_GlobalPool):
    """The maximum of each channel over two spatial axes, kept with size 1."""

    _reduction, _rank = "max", 2


class GlobalMaxPool3D(_GlobalPool):
    """The maximum of each channel over three spatial axes, kept with size 1."""

    _reduction, _rank = "max", 3


class GlobalAvgPool1D(_GlobalPool):
    """The mean of each channel over one spatial axis, kept with size 1."""

    _reduction, _rank = "avg", 1


class GlobalAvgPool2D(_GlobalPool):
    """The mean of each channel over two spatial axes, kept with size 1."""

    _reduction, _rank = "avg", 2


class GlobalAvgPool3D(_GlobalPool):
    """The mean of each channel over three spatial axes, kept with size 1."""

    _reduction, _rank = "avg", 3
