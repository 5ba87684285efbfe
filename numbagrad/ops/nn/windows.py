"""Where sliding windows lie on an array of shape (batch, channels, *spatial)."""

from __future__ import annotations

from typing import NamedTuple

from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array
from numbagrad.ops.declaring.regions import strided


class WindowAxis(NamedTuple):
    """Windows along one axis. Tap `k` of window `i` is element `i * stride + k * dilation - padding`."""

    size: int  # of the axis, without padding
    windows: int  # how many, which is the size of the result
    taps: int  # the size of the kernel
    stride: int
    padding: int
    dilation: int = 1

    @property
    def extent(self) -> int:
        """From a window's first element to just past its last."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def margins(self) -> tuple[int, int]:
        """The padding that windows need, before the axis and after it."""
        return self.padding, max(0, (self.windows - 1) * self.stride + self.extent - self.padding - self.size)


WindowAxes = tuple[WindowAxis, ...]  # one per spatial axis


def counts(window_axes: WindowAxes) -> Shape:
    return tuple([axis.windows for axis in window_axes])


def taps(window_axes: WindowAxes) -> Shape:
    return tuple([axis.taps for axis in window_axes])


def margins(window_axes: WindowAxes) -> list[tuple[int, int]]:
    return [axis.margins for axis in window_axes]


def window_strides(strides: tuple[int, ...], window_axes: WindowAxes) -> tuple[int, ...]:
    """From an array's strides, those of its windows."""
    pairs = list(zip(strides[2:], window_axes, strict=True))
    return (
        *strides[:2],
        *[step * axis.dilation for step, axis in pairs],
        *[step * axis.stride for step, axis in pairs],
    )


def windows_of(x: Ref, window_axes: WindowAxes) -> Ref:
    """A view of shape (batch, channels, *taps, *counts). `x` must have its margins already."""
    return strided(
        x, (*x.shape[:2], *taps(window_axes), *counts(window_axes)), window_strides(x.layout.strides, window_axes)
    )


def spatial(x: ArrayLike, caller: str) -> Array:
    """`x`, which must have a batch axis, a channel axis, and spatial axes that are not empty."""
    x = as_array(x)
    if not 3 <= x.ndim <= 5 or 0 in x.shape[2:]:
        raise ValueError(
            f"{caller}: x needs the shape (batch, channels, *spatial), with 1 to 3 spatial axes "
            f"that are not empty; got {x._layout}"
        )
    return x


def fit_windows(x: Array, caller: str, *settings: Shape, ceil_mode: bool = False) -> WindowAxes:
    """As many windows as fit on `x`. The settings are those of a WindowAxis, from `taps` on.

    With `ceil_mode` the last window may overhang the padding, as long as it starts before the end of `x`.
    """
    window_axes = []
    for size, *rest in zip(x.shape[2:], *settings, strict=True):
        axis = WindowAxis(size, 0, *rest)
        room = size + 2 * axis.padding - axis.extent
        last = -(-room // axis.stride) if ceil_mode else room // axis.stride
        if ceil_mode and last * axis.stride >= size + axis.padding:
            last -= 1
        if last < 0:
            raise ValueError(
                f"{caller}: a window of {axis.extent} elements does not fit an axis of {size} "
                f"with padding {axis.padding}; got {x._layout}"
            )
        window_axes.append(axis._replace(windows=last + 1))
    return tuple(window_axes)
