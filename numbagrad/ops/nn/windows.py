"""Where sliding windows lie on an array of shape (batch, channels, *spatial), and checks of their settings."""

from __future__ import annotations

from typing import NamedTuple

from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref, as_array
from numbagrad.ops.declaring.regions import strided


class Slide(NamedTuple):
    """Windows along one axis. Tap `k` of window `i` is element `i * stride + k * dilation - padding`."""

    size: int  # of the axis, without padding
    windows: int
    taps: int
    stride: int
    padding: int
    dilation: int = 1

    @property
    def reach(self) -> int:
        """From a window's first element to just past its last."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def margins(self) -> tuple[int, int]:
        """The padding that windows need, before the axis and after it."""
        return self.padding, max(0, (self.windows - 1) * self.stride + self.reach - self.padding - self.size)


Slides = tuple[Slide, ...]  # one per spatial axis


def counts(slides: Slides) -> Shape:
    return tuple([slide.windows for slide in slides])


def taps(slides: Slides) -> Shape:
    return tuple([slide.taps for slide in slides])


def margins(slides: Slides) -> list[tuple[int, int]]:
    return [slide.margins for slide in slides]


def window_strides(strides: tuple[int, ...], slides: Slides) -> tuple[int, ...]:
    """From an array's strides, those of its windows."""
    axes = list(zip(strides[2:], slides, strict=True))
    return (*strides[:2], *[step * s.dilation for step, s in axes], *[step * s.stride for step, s in axes])


def windows_of(x: Ref, slides: Slides) -> Ref:
    """A view of shape (batch, channels, *taps, *counts). `x` must have its margins already."""
    return strided(x, (*x.shape[:2], *taps(slides), *counts(slides)), window_strides(x.layout.strides, slides))


def spatial(x: ArrayLike, caller: str) -> Array:
    """`x`, which must have a batch axis, a channel axis, and spatial axes that are not empty."""
    x = as_array(x)
    if not 3 <= x.ndim <= 5 or 0 in x.shape[2:]:
        raise ValueError(
            f"{caller}: x needs the shape (batch, channels, *spatial), with 1 to 3 spatial axes "
            f"that are not empty; got {x._layout}"
        )
    return x


def fitted(x: Array, caller: str, *settings: Shape, ceil_mode: bool = False) -> Slides:
    """As many windows as fit on `x`. The settings are those of a Slide, from `taps` on.

    With `ceil_mode` the last window may overhang the padding, as long as it starts before the end of `x`.
    """
    slides = []
    for size, *rest in zip(x.shape[2:], *settings, strict=True):
        slide = Slide(size, 0, *rest)
        room = size + 2 * slide.padding - slide.reach
        last = -(-room // slide.stride) if ceil_mode else room // slide.stride
        if ceil_mode and last * slide.stride >= size + slide.padding:
            last -= 1
        if last < 0:
            raise ValueError(
                f"{caller}: a window of {slide.reach} elements does not fit an axis of {size} "
                f"with padding {slide.padding}; got {x._layout}"
            )
        slides.append(slide._replace(windows=last + 1))
    return tuple(slides)
