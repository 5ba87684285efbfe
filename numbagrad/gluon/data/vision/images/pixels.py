"""What the image functions share: checks, dtypes and random choices."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

from numbagrad import ops, random
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.dispatch import is_tracing

ImageSize = int | Sequence[int]  # (width, height), or one number for both
Interval = Sequence[float]  # (least, greatest)

ROWS, COLUMNS = -3, -2


def as_image(x: ArrayLike, name: str, axes: str = "height, width, channels") -> Array:
    image = x if type(x) is Array else ops.asarray(x)
    if image.ndim not in (3, 4):
        raise ValueError(f"{name}: expected an image of shape ({axes}) or a batch of them, got shape {image.shape}")
    return image


def size_of(image: Array) -> tuple[int, int]:
    return image.shape[COLUMNS], image.shape[ROWS]


def as_size(size: Any) -> tuple[int, int]:
    sides = tuple(map(operator.index, size if hasattr(size, "__len__") else (size,)))
    if len(sides) not in (1, 2) or min(sides) < 1:
        raise ValueError(f"a size must be a positive integer or (width, height), got {size!r}")
    return sides[0], sides[-1]


def float_dtype_for(image: Array) -> DType:
    return dtypes.float64 if image._layout.dtype is dtypes.float64 else dtypes.float32


def to_float_pixels(image: Array) -> Array:
    return ops.astype(image, float_dtype_for(image), copy=False)


def to_dtype_of(values: Array, image: Array, rounding: Callable[[Array], Array] | None = None) -> Array:
    """`values` in the dtype of `image`. Integers saturate, and are truncated unless `rounding` is given."""
    dtype = image._layout.dtype
    if dtype.is_integer:
        values = rounding(values) if rounding else values
        if dtype.numpy.itemsize <= 2:  # float32 cannot hold the limits of wider ones, and pixels do not reach them
            limits = ops.iinfo(dtype)
            values = ops.clip(values, float(limits.min), float(limits.max))
    return ops.astype(values, dtype, copy=False)


def as_operand(image: Array, values: Any) -> Array:
    """Numbers to compute with `image`."""
    return ops.asarray(values, float_dtype_for(image), image.device)


def uniform_like(image: Array, low: float, high: float, size: int | None = None) -> Array:
    """Uniform numbers as an array, so that a compiled function draws them anew at each call."""
    return random.uniform(low, high, size, float_dtype_for(image), device=image.device)


def uniform_on_host(count: int) -> list[float]:
    """Uniform numbers from 0 up to 1, for choices that decide shapes. No trace can hold them."""
    return random.uniform(size=count, dtype=dtypes.float64, device="cpu").tolist()


def check_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ValueError(f"a probability must be between 0 and 1, got {p}")
    return p


def apply_if(condition: Array, change: Callable[[Array], Array], image: Array) -> Array:
    """`change(image)` if `condition` holds, and else `image`. Only a trace has to compute both."""
    if is_tracing():
        return ops.where(condition, change(image), image)
    return change(image) if condition else image


def with_probability(p: float, change: Callable[[Array], Array], image: Array) -> Array:
    """A new array: `change(image)` with probability `p`."""
    result = apply_if(uniform_like(image, 0, 1) < check_probability(p), change, image)
    return ops.copy(image) if result is image else result
