"""Crops, borders, flips and rotation."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numbagrad import ops
from numbagrad.base import dtypes
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.gluon.data.vision.images.pixels import (
    COLUMNS,
    ROWS,
    ImageSize,
    Interval,
    as_image,
    as_operand,
    as_size,
    size_of,
    to_dtype_of,
    uniform_like,
    uniform_on_host,
    with_probability,
)
from numbagrad.gluon.data.vision.images.resizing import LINEAR, resize


class Box(NamedTuple):
    """A rectangle of pixels: `x` is its first column, and `y` its first row."""

    x: int
    y: int
    width: int
    height: int


def crop(image: ArrayLike, box: Sequence[int], size: ImageSize | None = None, interpolation: int = LINEAR) -> Array:
    """A copy of the `box`, (x, y, width, height), resized if `size` is given."""
    image, (x, y, width, height) = as_image(image, "crop"), box
    columns, rows = size_of(image)
    if not (0 <= x < x + width <= columns and 0 <= y < y + height <= rows):
        raise ValueError(f"crop: {Box(*box)} is empty or not within an image of width {columns} and height {rows}")
    part = image[..., y : y + height, x : x + width, :]
    return ops.copy(part) if size is None else resize(part, size, interpolation)


def scale_down(bounds: ImageSize, size: ImageSize) -> tuple[int, int]:
    """`size`, shrunk in proportion if it does not fit within `bounds`."""
    (columns, rows), (width, height) = as_size(bounds), as_size(size)
    if width <= columns and height <= rows:
        return width, height
    if width * rows <= height * columns:
        return max(1, width * rows // height), rows
    return columns, max(1, height * columns // width)


def _box_at(bounds: tuple[int, int], size: tuple[int, int], across: float, down: float) -> Box:
    """The fractions `across` and `down`, from 0 to 1, choose evenly among the places."""
    spare_x, spare_y = bounds[0] - size[0], bounds[1] - size[1]
    return Box(min(int(across * (spare_x + 1)), spare_x), min(int(down * (spare_y + 1)), spare_y), *size)


def center_box(image: ArrayLike, size: ImageSize) -> Box:
    """In the middle of `image`: of `size`, or as large as fits in those proportions."""
    columns, rows = bounds = size_of(as_image(image, "center_box"))
    width, height = scale_down(bounds, size)
    return Box((columns - width) // 2, (rows - height) // 2, width, height)


def random_box(image: ArrayLike, size: ImageSize) -> Box:
    """`center_box`, but anywhere."""
    bounds = size_of(as_image(image, "random_box"))
    return _box_at(bounds, scale_down(bounds, size), *uniform_on_host(2))


def random_sized_box(
    image: ArrayLike, size: ImageSize, area: float | Interval, ratio: Interval, attempts: int = 10
) -> Box:
    """A box that covers a fraction of the image within `area`, or at least that, with its aspect within `ratio`.

    If no attempt fits, it is `center_box(image, size)`.
    """
    columns, rows = bounds = size_of(as_image(image, "random_sized_box"))
    least, most = area if isinstance(area, Sequence) else (area, 1.0)
    if min(least, most) < 0 or min(ratio) <= 0:
        raise ValueError(f"the area and the ratio of a crop must be positive, got {area} and {ratio}")
    for _ in range(attempts):
        for_area, for_ratio, across, down = uniform_on_host(4)
        pixels = (least + (most - least) * for_area) * columns * rows
        aspect = ratio[0] * (ratio[1] / ratio[0]) ** for_ratio
        width, height = round(math.sqrt(pixels * aspect)), round(math.sqrt(pixels / aspect))
        if 0 < width <= columns and 0 < height <= rows:
            return _box_at(bounds, (width, height), across, down)
    return center_box(image, size)


def pad(image: ArrayLike, margins: int | Sequence[int], mode: Any = "constant", fill: Any = 0) -> Array:
    """`image` with `margins`, (top, bottom, left, right), in a mode of `numbagrad.pad`. `fill` may be a colour."""
    image = as_image(image, "pad")
    sides = tuple(margins) if isinstance(margins, Sequence) else (margins,) * 4
    if len(sides) != 4 or min(sides) < 0:
        raise ValueError(f"pad: expected one margin or (top, bottom, left, right), none negative, got {margins!r}")
    widths = [(0, 0)] * (image.ndim - 3) + [(sides[0], sides[1]), (sides[2], sides[3]), (0, 0)]
    padded = ops.pad(image, widths, mode)
    if mode != "constant" or (isinstance(fill, int | float) and fill == 0):
        return padded
    is_inside = ops.pad(ops.ones((*image.shape[:-1], 1), dtypes.bool_, device=image.device), widths)
    return ops.where(is_inside, padded, to_dtype_of(as_operand(image, fill), image, ops.rint))


def flip_left_right(image: ArrayLike) -> Array:
    """A copy with left and right swapped."""
    return ops.copy(ops.flip(as_image(image, "flip_left_right"), COLUMNS))


def flip_top_bottom(image: ArrayLike) -> Array:
    """A copy with top and bottom swapped."""
    return ops.copy(ops.flip(as_image(image, "flip_top_bottom"), ROWS))


def random_flip_left_right(image: ArrayLike, p: float = 0.5) -> Array:
    """`flip_left_right`, with probability `p`."""
    return with_probability(p, flip_left_right, as_image(image, "random_flip_left_right"))


def random_flip_top_bottom(image: ArrayLike, p: float = 0.5) -> Array:
    """`flip_top_bottom`, with probability `p`."""
    return with_probability(p, flip_top_bottom, as_image(image, "random_flip_top_bottom"))


def _as_tensor(tensor: ArrayLike, name: str) -> Array:
    tensor = as_image(tensor, name, "channels, height, width")
    if tensor._layout.dtype.kind != "float":
        raise TypeError(f"{name}: expected floats, as `to_tensor` gives them, got {tensor.dtype}")
    return tensor


def _adjacent_pixels(places: Array, length: int) -> list[tuple[Array, Array]]:
    """The two pixels around each place on an axis, with their weights, which are 0 beyond the ends."""
    low = ops.floor(places)
    found = []
    for pixel, weight in ((low, 1 - (places - low)), (low + 1, places - low)):
        within = ops.clip(pixel, 0, length - 1)
        found.append((ops.astype(within, dtypes.int64), weight * (within == pixel)))
    return found


def rotate(tensor: ArrayLike, degrees: ArrayLike, zoom_in: bool = False, zoom_out: bool = False) -> Array:
    """Floats of shape (channels, height, width), rotated anticlockwise. A batch may have an angle for each image.

    Corners that are left empty are 0. `zoom_in` enlarges until there are none; `zoom_out` shrinks until all is seen.
    """
    tensor = _as_tensor(tensor, "rotate")
    degrees, (height, width) = as_operand(tensor, degrees), tensor.shape[-2:]
    if zoom_in and zoom_out:
        raise ValueError("rotate: zoom_in and zoom_out exclude each other")
    if degrees.shape not in ((), tensor.shape[:-3]):
        raise ValueError(f"rotate: angles of shape {degrees.shape} do not match images of shape {tensor.shape}")
    radians = degrees[..., None, None] * (math.pi / 180)
    cos, sin = ops.cos(radians), ops.sin(radians)
    if zoom_in or zoom_out:
        extent = abs(cos) + abs(sin) * max(width / height, height / width)
        cos, sin = (each * extent if zoom_out else each / extent for each in (cos, sin))
    middle_x, middle_y = (width - 1) / 2, (height - 1) / 2
    x = ops.arange(width, dtype=degrees.dtype, device=tensor.device) - middle_x
    y = ops.arange(height, dtype=degrees.dtype, device=tensor.device)[:, None] - middle_y
    columns, rows = (
        _adjacent_pixels(x * cos - y * sin + middle_x, width),
        _adjacent_pixels(x * sin + y * cos + middle_y, height),
    )

    flat = ops.reshape(tensor, (*tensor.shape[:-2], height * width))
    per_channel = (*(degrees.shape or (1,) * (tensor.ndim - 3)), 1, height * width)
    first, *others = (
        ops.take_along_axis(flat, ops.reshape(row * width + column, per_channel))
        * ops.reshape(row_weight * column_weight, per_channel)
        for row, row_weight in rows
        for column, column_weight in columns
    )
    return ops.reshape(to_dtype_of(sum(others, first), tensor), tensor.shape)


def random_rotate(
    tensor: ArrayLike, angle_limits: Interval, zoom_in: bool = False, zoom_out: bool = False, p: float = 1.0
) -> Array:
    """With probability `p`, `rotate` by a random angle, which is another for each image of a batch."""
    tensor, (least, most) = _as_tensor(tensor, "random_rotate"), angle_limits
    degrees = uniform_like(tensor, least, most, len(tensor) if tensor.ndim == 4 else None)
    return with_probability(p, lambda x: rotate(x, degrees, zoom_in, zoom_out), tensor)
