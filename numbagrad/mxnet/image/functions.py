"""Reading, resizing and cropping single images."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon.data.vision import images
from numbagrad.gluon.data.vision.images import scale_down
from numbagrad.gluon.data.vision.images.pixels import ImageSize, Interval, as_operand
from numbagrad.io.files import PathLike
from numbagrad.mxnet import dialects
from numbagrad.mxnet.image_codecs import READER

__all__ = [
    "center_crop",
    "color_normalize",
    "copyMakeBorder",
    "fixed_crop",
    "imdecode",
    "imread",
    "imresize",
    "imrotate",
    "random_crop",
    "random_rotate",
    "random_size_crop",
    "resize_short",
    "scale_down",
]

_BORDERS = {0: "constant", 1: "edge", 2: "symmetric", 3: "wrap", 4: "reflect"}  # by OpenCV's codes

Cropped = tuple[Array, tuple[int, ...]]  # and its box: x, y, width, height


class _Current(dialects.Dialect):
    def wrap(self, value: Any) -> Any:
        return dialects.current().wrap(value)


operator = _Current(has_scalars=True).namespace("image")


@operator
def imread(filename: PathLike, flag: int = 1, to_rgb: bool = True) -> Array:
    """An image file as uint8 (height, width, channels): RGB or BGR, or with `flag` 0 one grey. EXIF is ignored."""
    try:
        return READER.read(filename, flag, to_rgb)
    except OSError as error:
        raise RuntimeError(f"imread: {error}") from error


@operator
def imdecode(buf: Any, flag: int = 1, to_rgb: bool = True) -> Array:
    """`imread` for a file's contents."""
    return READER.decode(buf, flag, to_rgb)


@operator
def imresize(src: Array, w: int, h: int, interp: int = 1) -> Array:
    return images.resize(src, (w, h), interp)


@operator
def resize_short(src: Array, size: int, interp: int = 2) -> Array:
    return images.resize_short(src, size, interp)


@operator
def fixed_crop(src: Array, x0: int, y0: int, w: int, h: int, size: ImageSize | None = None, interp: int = 2) -> Array:
    """Like a slice, the box ends where the image does."""
    rows, columns = src.shape[-3:-1]
    return images.crop(src, (x0, y0, min(w, columns - x0), min(h, rows - y0)), size, interp)


def _cropped(src: Array, box: images.Box, size: ImageSize, interp: int) -> Cropped:
    return images.crop(src, box, size, interp), tuple(box)


@operator
def center_crop(src: Array, size: ImageSize, interp: int = 2) -> Cropped:
    return _cropped(src, images.center_box(src, size), size, interp)


@operator
def random_crop(src: Array, size: ImageSize, interp: int = 2) -> Cropped:
    return _cropped(src, images.random_box(src, size), size, interp)


@operator
def random_size_crop(
    src: Array, size: ImageSize, area: float | Interval, ratio: Interval, interp: int = 2, min_area: float | None = None
) -> Cropped:
    return _cropped(
        src, images.random_sized_box(src, size, area if min_area is None else min_area, ratio), size, interp
    )


@operator
def color_normalize(src: Array, mean: Any, std: Any = None) -> Array:
    """`(src - mean) / std`, with the channels last. Either may be None."""
    src = ops.asarray(src)
    result = (src - as_operand(src, 0 if mean is None else mean)) / as_operand(src, 1 if std is None else std)
    return ops.astype(result, src.dtype, copy=False) if src._layout.dtype.kind == "float" else result


@operator
def copyMakeBorder(
    src: Array, top: int, bot: int, left: int, right: int, type: int = 0, value: float = 0, values: Sequence[float] = ()
) -> Array:
    """`type` is OpenCV's: 0 fills with `values` by channel or `value`, 1 repeats the edge, 2 and 4 mirror, 3 wraps."""
    if type not in _BORDERS:
        raise ValueError(f"copyMakeBorder: type must be from 0 to 4, got {type!r}")
    channels = src.shape[-1]
    fill = [*values, *[0] * channels][:channels] if len(values) else value
    return images.pad(src, (top, bot, left, right), _BORDERS[type], fill)


@operator
def imrotate(src: Array, rotation_degrees: Any, zoom_in: bool = False, zoom_out: bool = False) -> Array:
    """Floats of shape (channels, height, width), or a batch of them, rotated anticlockwise."""
    return images.rotate(src, rotation_degrees, zoom_in, zoom_out)


@operator
def random_rotate(src: Array, angle_limits: Interval, zoom_in: bool = False, zoom_out: bool = False) -> Array:
    return images.random_rotate(src, angle_limits, zoom_in, zoom_out)
