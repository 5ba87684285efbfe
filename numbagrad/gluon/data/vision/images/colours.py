"""Changes to the values of pixels. Colours are in RGB, and integers saturate."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from numbagrad import ops, random
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.gluon.data.vision.images.pixels import (
    COLUMNS,
    ROWS,
    apply_if,
    as_image,
    as_operand,
    float_dtype_for,
    to_dtype_of,
    to_float_pixels,
    uniform_like,
    with_probability,
)

Adjustment = Callable[[ArrayLike, ArrayLike], Array]

LUMA = (0.299, 0.587, 0.114)
# The principal components of ImageNet's colours (Krizhevsky et al., 2012), one in each column.
EIGENVALUES = (55.46, 4.794, 1.148)
EIGENVECTORS = ((-0.5675, 0.7192, 0.4009), (-0.5808, -0.0045, -0.8140), (-0.5836, -0.6948, 0.4203))


def to_tensor(image: ArrayLike) -> Array:
    """Float32 of shape (channels, height, width), in which 255 has become 1."""
    channels_first = ops.copy(ops.moveaxis(as_image(image, "to_tensor"), -1, -3))
    return ops.astype(channels_first, dtypes.float32, copy=False) / 255


def normalize(tensor: ArrayLike, mean: Any = 0.0, std: Any = 1.0) -> Array:
    """`(tensor - mean) / std` for shape (channels, height, width). Each is a number, or has one for each channel."""
    tensor = as_image(tensor, "normalize", "channels, height, width")
    shift, scale = (ops.reshape(as_operand(tensor, each), (-1, 1, 1)) for each in (mean, std))
    for name, each in (("mean", shift), ("std", scale)):
        if len(each) not in (1, tensor.shape[-3]):
            raise ValueError(
                f"normalize: {name} has {len(each)} entries, but shape {tensor.shape} has {tensor.shape[-3]} channels; "
                "they come first, as `to_tensor` puts them"
            )
    result = (tensor - shift) / scale
    return to_dtype_of(result, tensor) if tensor._layout.dtype.kind == "float" else result


def _as_colour_or_grey(image: ArrayLike, name: str) -> Array:
    image = as_image(image, name)
    if image.shape[-1] not in (1, 3):
        raise ValueError(f"{name}: expected 1 or 3 channels on the last axis, got shape {image.shape}")
    return image


def _grey(values: Array, weights: tuple[float, float, float] = LUMA) -> Array:
    if values.shape[-1] == 1:
        return values
    red, green, blue = ops.split(values, 3, -1)
    return red * weights[0] + green * weights[1] + blue * weights[2]


def to_grey(image: ArrayLike, weights: tuple[float, float, float] = LUMA) -> Array:
    """The weighted sum of red, green and blue, in every channel."""
    image = _as_colour_or_grey(image, "to_grey")
    return ops.copy(ops.broadcast_to(to_dtype_of(_grey(to_float_pixels(image), weights), image, ops.rint), image.shape))


def random_grey(image: ArrayLike, p: float = 0.5, weights: tuple[float, float, float] = LUMA) -> Array:
    """`to_grey`, with probability `p`."""
    return with_probability(p, lambda x: to_grey(x, weights), _as_colour_or_grey(image, "random_grey"))


def adjust_brightness(image: ArrayLike, factor: ArrayLike) -> Array:
    """`factor` times as far from black."""
    image = as_image(image, "adjust_brightness")
    return to_dtype_of(to_float_pixels(image) * factor, image)


def adjust_contrast(image: ArrayLike, factor: ArrayLike) -> Array:
    """`factor` times as far from the image's mean grey."""
    image = _as_colour_or_grey(image, "adjust_contrast")
    values = to_float_pixels(image)
    mean = ops.mean(_grey(values), (ROWS, COLUMNS), keepdims=True)
    return to_dtype_of(values * factor + mean * ops.subtract(1, factor), image)


def adjust_saturation(image: ArrayLike, factor: ArrayLike) -> Array:
    """`factor` times as far from each pixel's grey."""
    image = _as_colour_or_grey(image, "adjust_saturation")
    if image.shape[-1] == 1:
        return ops.copy(image)
    values = to_float_pixels(image)
    return to_dtype_of(values * factor + _grey(values) * ops.subtract(1, factor), image)


def adjust_hue(image: ArrayLike, turns: ArrayLike) -> Array:
    """Moved round the colour wheel: a third of a turn makes red green."""
    image = _as_colour_or_grey(image, "adjust_hue")
    if image.shape[-1] == 1:
        return ops.copy(image)
    red, green, blue = ops.unstack(ops.copy(ops.moveaxis(to_float_pixels(image), -1, 0)))
    top = ops.maximum(ops.maximum(red, green), blue)
    chroma = top - ops.minimum(ops.minimum(red, green), blue)
    from_others = ops.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sixths = ops.where(top == red, green - blue, from_others) / ops.where(chroma == 0, 1.0, chroma)
    sixths = sixths + ops.multiply(turns, 6)
    channels = []
    for own in (0, 2, 4):  # a channel is at the top within a sixth of its own hue, and at the bottom beyond two
        away = sixths - own
        channels.append(top - chroma * ops.clip(abs(away - 6 * ops.rint(away / 6)) - 1, 0, 1))
    return to_dtype_of(ops.stack(channels, -1), image, ops.rint)


def adjust_lighting(
    image: ArrayLike, alpha: Any, eigenvalues: Any = EIGENVALUES, eigenvectors: Any = EIGENVECTORS
) -> Array:
    """Shifted by `alpha`, three numbers, along the principal components of colour. Grey images stay as they are."""
    image = _as_colour_or_grey(image, "adjust_lighting")
    alpha = as_operand(image, alpha)
    if alpha.shape != (3,):
        raise ValueError(f"adjust_lighting: alpha must be three numbers, got shape {alpha.shape}")
    if image.shape[-1] == 1:
        return ops.copy(image)
    shift = ops.sum(as_operand(image, eigenvectors) * (as_operand(image, eigenvalues) * alpha), axis=1)
    return to_dtype_of(to_float_pixels(image) + shift, image)


def random_lighting(
    image: ArrayLike, alpha_std: float = 0.05, eigenvalues: Any = EIGENVALUES, eigenvectors: Any = EIGENVECTORS
) -> Array:
    """`adjust_lighting` by normally distributed numbers."""
    image = as_image(image, "random_lighting")
    alpha = random.normal(0.0, alpha_std, 3, float_dtype_for(image), device=image.device)
    return adjust_lighting(image, alpha, eigenvalues, eigenvectors)


def adjust_randomly(adjust: Adjustment, image: ArrayLike, low: float, high: float) -> Array:
    """`adjust` by an amount from `low` to `high`, which is the same for all images of a batch."""
    image = as_image(image, adjust.__name__)
    return adjust(image, uniform_like(image, low, high))


def jitter(
    image: ArrayLike, brightness: float = 0, contrast: float = 0, saturation: float = 0, hue: float = 0
) -> Array:
    """In random order, each by a random factor that is at most so far from 1; the hue by at most so many turns."""
    image = as_image(image, "jitter")
    if min(amounts := (brightness, contrast, saturation, hue)) < 0:
        raise ValueError(f"jitter: the amounts must not be negative, got {amounts}")
    changes: list[Callable[[Array], Array]] = [
        functools.partial(adjust, factor=uniform_like(image, max(0, 1 - spread), 1 + spread))
        for adjust, spread in zip((adjust_brightness, adjust_contrast, adjust_saturation), amounts, strict=False)
        if spread
    ]
    if hue:
        changes.append(functools.partial(adjust_hue, turns=uniform_like(image, -hue, hue)))
    if len(changes) < 2:
        return changes[0](image) if changes else ops.copy(image)
    for chosen in ops.argsort(uniform_like(image, 0, 1, len(changes))):
        for number, change in enumerate(changes):
            image = apply_if(chosen == number, change, image)
    return image
