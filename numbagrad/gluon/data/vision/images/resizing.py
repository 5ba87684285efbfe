"""Resizing with OpenCV's filters. Each axis is a weighted sum of a few gathered pixels."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

import numpy as np

from numbagrad import ops
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.gluon.data.vision.images.pixels import (
    COLUMNS,
    ROWS,
    ImageSize,
    as_image,
    as_size,
    float_dtype_for,
    size_of,
    to_dtype_of,
    uniform_on_host,
)
from numbagrad.ops.interchange import NumPyArray

NEAREST, LINEAR, CUBIC, AREA, LANCZOS = range(5)
AUTOMATIC, RANDOM = 9, 10

Taps = tuple[NumPyArray, NumPyArray]  # the old pixels and their weights, each of shape (taps, new pixels)
Filter = Callable[[int, int], Taps]  # from the old and the new length


def _edges(old: int, new: int) -> NumPyArray:
    """Where the new pixels start among the old. The reciprocal rounds as in OpenCV, which decides on boundaries."""
    return np.arange(new) * (1 / (new / old))


def _nearest(old: int, new: int) -> Taps:
    return _edges(old, new).astype(np.int64)[None], np.ones((1, new))


def _by_distance(radius: int, weight: Callable[[NumPyArray], NumPyArray]) -> Filter:
    def taps(old: int, new: int) -> Taps:
        centres = (np.arange(new) + 0.5) * (old / new) - 0.5
        pixels = np.floor(centres).astype(np.int64) + np.arange(1 - radius, radius + 1)[:, None]
        return pixels, weight(np.abs(pixels - centres))

    return taps


def _cubic(distance: NumPyArray) -> NumPyArray:
    """Keys' kernel, with a derivative of -0.75 at distance 1."""
    near, far = (1.25 * distance - 2.25) * distance**2 + 1, -0.75 * (distance - 1) * (distance - 2) ** 2
    return np.where(distance <= 1, near, far)


def _covered(old: int, new: int) -> Taps:
    """Each old pixel counts by how much of it the new one covers."""
    starts, length = _edges(old, new), old / new
    pixels = starts.astype(np.int64) + np.arange(math.ceil(length) + (old % new != 0))[:, None]
    return pixels, np.maximum(np.minimum(pixels + 1, starts + length) - np.maximum(pixels, starts), 0)


def _covered_by_two(old: int, new: int) -> Taps:
    """What OpenCV makes of AREA if either axis grows."""
    first = _edges(old, new).astype(np.int64)
    beyond = np.maximum(np.arange(1, new + 1) - (first + 1) * (new / old), 0) % 1
    return np.stack([first, first + 1]), np.stack([1 - beyond, beyond])


_FILTERS: dict[int, Filter] = {
    NEAREST: _nearest,
    LINEAR: _by_distance(1, lambda distance: 1 - distance),
    CUBIC: _by_distance(2, _cubic),
    AREA: _covered,
    LANCZOS: _by_distance(4, lambda distance: np.sinc(distance) * np.sinc(distance / 4)),
}


def _filter_for(interpolation: int, old: tuple[int, int], new: tuple[int, int]) -> Filter:
    growth = {(after > before) - (after < before) for before, after in zip(old, new, strict=True)}
    if interpolation == AUTOMATIC:
        interpolation = CUBIC if growth == {1} else AREA if growth == {-1} else LINEAR
    elif interpolation == RANDOM:
        interpolation = int(uniform_on_host(1)[0] * len(_FILTERS))
    if interpolation not in _FILTERS:
        raise ValueError(
            "interpolation must be 0 (nearest), 1 (bilinear), 2 (bicubic), 3 (area), 4 (Lanczos), 9 (automatic) "
            f"or 10 (random), got {interpolation!r}"
        )
    return _covered_by_two if interpolation == AREA and 1 in growth else _FILTERS[interpolation]


@functools.lru_cache(maxsize=256)
def _taps(method: Filter, old: int, new: int, channels: int, dtype: np.dtype[np.floating]) -> Taps:
    """For an axis on which each pixel takes up `channels` elements."""
    pixels, weights = method(old, new)
    elements = np.clip(pixels, 0, old - 1)[..., None] * channels + np.arange(channels)
    return elements.reshape(len(pixels), -1), np.repeat((weights / weights.sum(axis=0)).astype(dtype), channels, axis=1)


def _resample(x: Array, taps: Taps, axis: int) -> Array:
    elements, weights = (ops.asarray(each, device=x.device) for each in taps)
    if len(elements) == 1:
        return ops.take(x, elements[0], axis)
    weights = weights if axis == -1 else weights[..., None]
    terms = (ops.take(x, elements[tap], axis) * weights[tap] for tap in range(len(elements)))
    return functools.reduce(ops.add, terms)


def resize(image: ArrayLike, size: ImageSize, interpolation: int = LINEAR) -> Array:
    """`image` at `size`, (width, height), in its own dtype.

    `interpolation` is OpenCV's: 0 nearest, 1 bilinear, 2 bicubic, 3 area or 4 Lanczos. 9 is bicubic to enlarge,
    area to shrink and otherwise bilinear; 10 is one of the five at random.
    """
    image = as_image(image, "resize")
    old, new = size_of(image), as_size(size)
    method, dtype = _filter_for(interpolation, old, new), float_dtype_for(image).numpy
    if 0 in old:
        raise ValueError(f"resize: the image has no pixels: its shape is {image.shape}")
    if old == new:
        return ops.copy(image)
    batch, channels = image.shape[:ROWS], image.shape[-1]
    # Columns and channels as one axis, or the innermost loops would run over three elements.
    x = ops.reshape(image, (*batch, image.shape[ROWS], image.shape[COLUMNS] * channels))
    x = _resample(x, _taps(method, old[1], new[1], 1, dtype), -2)
    x = _resample(x, _taps(method, old[0], new[0], channels, dtype), -1)
    x = x if x.dtype == image.dtype else to_dtype_of(x, image, ops.rint)
    return ops.reshape(x, (*batch, new[1], new[0], channels))


def resize_short(image: ArrayLike, size: int, interpolation: int = LINEAR) -> Array:
    """`image` in its own proportions, with `size` pixels on its shorter side."""
    image = as_image(image, "resize_short")
    (width, height), (side, other) = size_of(image), as_size(size)
    if side != other:
        raise ValueError(f"resize_short: the size of the shorter side is one number, got {size!r}")
    shorter = max(1, min(width, height))
    return resize(image, (side * width // shorter, side * height // shorter), interpolation)


def resize_to(image: ArrayLike, size: ImageSize, keep_ratio: bool = False, interpolation: int = LINEAR) -> Array:
    """`resize_short` if `keep_ratio` and `size` is one number, and else `resize`."""
    if keep_ratio and np.size(size) == 1:
        return resize_short(image, as_size(size)[0], interpolation)
    return resize(image, size, interpolation)
