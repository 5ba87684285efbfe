"""Encoded images to and from NumPy's arrays, with OpenCV's conventions."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.gluon.data.vision.images import depths
from numbagrad.gluon.data.vision.images.files import Reader, has_alpha, opened
from numbagrad.ops.interchange import NumPyArray

AS_STORED, GREY, COLOUR = -1, 0, 1
JPEG, PNG = b"\xff\xd8", b"\x89PNG"  # how their files start

READER = Reader(applies_exif=False, refuses_black=False)  # that of `mx.image`


def swap_red_and_blue(pixels: NumPyArray) -> NumPyArray:
    return np.take(pixels, [2, 1, 0, 3][: pixels.shape[-1]], axis=-1)


def decode(data: bytes, flag: int, turned: tuple[bytes, ...] = (JPEG,)) -> NumPyArray:
    """(height, width, channels), in grey or RGB. AS_STORED also keeps an alpha channel, and the dtype of grey.

    Unlike `mx.image`, MXNet's readers of records let OpenCV apply EXIF, except to AS_STORED. Which formats are
    `turned` depends on its version: the one that is built into MXNet 1.9.1 turns only JPEG.
    """
    if flag != AS_STORED:
        reader = Reader(applies_exif=bytes(data[:4]).startswith(turned), refuses_black=False)
        return ops.on_host(reader.decode(data, flag))
    with opened(io.BytesIO(data), f"these {len(data)} bytes") as image:
        if depths.is_deep(image):
            return depths.samples(image)[..., None]
        mode = "L" if image.mode in ("1", "L") else "RGBA" if has_alpha(image) else "RGB"
        return np.atleast_3d(np.array(image.convert(mode)))


def encode(image: Any, suffix: str, quality: int) -> bytes:
    """Of an image in grey, BGR or BGRA. Other numbers are rounded to bytes, except 16 bits of grey in a PNG."""
    from PIL import Image

    file_format, pixels = Image.registered_extensions().get(suffix.lower()), np.asarray(image)
    if file_format not in Image.SAVE:
        raise ValueError(f"img_fmt must be the suffix of an image file, such as '.jpg' or '.png', got {suffix!r}")
    if not pixels.size or pixels.ndim < 2 or pixels.shape[2:] not in ((), (1,), (3,), (4,)):
        raise ValueError(f"an image has a height, a width and 1, 3 or 4 channels, got shape {pixels.shape}")
    pixels = np.atleast_3d(pixels)
    is_grey, is_deep = pixels.shape[-1] == 1, pixels.dtype == np.uint16 and file_format == "PNG"
    if is_deep and not is_grey:
        raise ValueError("Pillow cannot write colours of 16 bits; convert the image to uint8")
    if pixels.dtype != np.uint8 and not is_deep:
        pixels = np.clip(np.rint(pixels), 0, 255).astype(np.uint8)
    pixels = pixels[..., 0] if is_grey else swap_red_and_blue(pixels[..., :3] if file_format == "JPEG" else pixels)
    options: dict[str, dict[str, Any]] = {
        "JPEG": {"quality": min(max(quality, 0), 100)},
        "PNG": {"compress_level": min(max(quality, 0), 9)},
        "WEBP": {"lossless": True},
    }
    Image.fromarray(pixels).save(file := io.BytesIO(), file_format, **options.get(file_format, {}))
    return file.getvalue()
