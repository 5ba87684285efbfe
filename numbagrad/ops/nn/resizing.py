"""Resizing of images and signals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from numbagrad.base import dtypes
from numbagrad.base.layout import Shape
from numbagrad.base.replaceable import replaceable
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.ops.casting import astype
from numbagrad.ops.creation import arange
from numbagrad.ops.declaring.axes import per_axis
from numbagrad.ops.declaring.rules import floating
from numbagrad.ops.maths.arithmetic import maximum, minimum
from numbagrad.ops.nn.windows import spatial
from numbagrad.ops.scattering import take
from numbagrad.ops.shaping import reshape

__all__ = ["resize"]


def _nearest(x: Array, sizes: Shape) -> Array:
    indices = []
    for axis, size in enumerate(sizes, 2):
        index, old = arange(size, device=x.device), x.shape[axis]
        if size != old:  # in float32, which decides the pixel that PyTorch picks on a boundary
            index = minimum(astype(astype(index, dtypes.float32) * (old / size), dtypes.int64), old - 1)
        indices.append(reshape(index, (size, *[1] * (x.ndim - 1 - axis))))
    return x[(..., *indices)]


def _linear_along(x: Array, axis: int, size: int, align_corners: bool) -> Array:
    index, old = arange(size, device=x.device), x.shape[axis]
    if align_corners:  # the source's coordinates as fractions, which are exact
        numerator, denominator = index * (old - 1), max(1, size - 1)
    else:
        numerator, denominator = maximum((2 * index + 1) * old - size, 0), 2 * size
    low = numerator // denominator
    rest = reshape(numerator - low * denominator, (size, *[1] * (x.ndim - 1 - axis)))
    weight = astype(rest, x._layout.dtype.real) / denominator
    return take(x, low, axis) * (1 - weight) + take(x, minimum(low + 1, old - 1), axis) * weight


def _linear(x: Array, sizes: Shape, align_corners: bool) -> Array:
    (wide,), result = floating(x._layout)
    resized = astype(x, wide, copy=False)
    for axis in range(x.ndim - 1, 1, -1):  # the last axis costs most per element, so before the others grow
        if sizes[axis - 2] != x.shape[axis]:
            resized = _linear_along(resized, axis, sizes[axis - 2], align_corners)
    return astype(resized, result, copy=resized is x)


@replaceable
def resize(
    x: ArrayLike,
    size: int | Sequence[int],
    mode: Literal["nearest", "bilinear"] = "nearest",
    align_corners: bool = False,
) -> Array:
    """`x`, (batch, channels, *spatial), resampled to the spatial `size` as by PyTorch's `interpolate`.

    "nearest" takes element `floor(i * (old / new))`, worked out in float32, and keeps the dtype. "bilinear"
    interpolates linearly along each of the 1 to 3 spatial axes, without antialiasing, and gives the default float
    for integers and bools. It lines up the outer edges of the two grids, or with `align_corners` the centres of
    their corner elements.
    """
    x = spatial(x, "resize")
    sizes = per_axis(size, x.ndim - 2, "resize", "size", least=1)
    if mode == "bilinear":
        return _linear(x, sizes, align_corners)
    if mode != "nearest":
        raise ValueError(f"resize: mode must be 'nearest' or 'bilinear', got {mode!r}")
    if align_corners:
        raise ValueError("resize: align_corners needs mode 'bilinear', got 'nearest'")
    return _nearest(x, sizes)
