"""Image files, through Pillow."""

from __future__ import annotations

import io
import os
from typing import IO, Any

import numpy as np

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.io.files import PathLike

_COLOUR, _GREY = 1, 0


def _pixels(file: IO[bytes], source: str, flag: int, to_rgb: bool) -> Array:
    try:
        from PIL import Image, UnidentifiedImageError
    except ImportError:
        raise ImportError("reading images needs Pillow: pip install 'numbagrad[images]'") from None
    if flag not in (_COLOUR, _GREY):
        raise ValueError(f"flag must be 1 for colour or 0 for grey, got {flag!r}")
    try:
        image: Any = Image.open(file)
        if flag == _GREY:
            image.draft("L", None)  # a JPEG file holds its grey, which a detour through RGB would change
        image.load()
    except (OSError, SyntaxError) as error:
        cause = "its format is unknown" if isinstance(error, UnidentifiedImageError) else error
        raise ValueError(f"cannot decode {source} as an image: {cause}") from None
    if image.mode.startswith("I"):  # 16 bits, which `convert` would clip, not scale
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif image.mode == "P":  # or Pillow warns of a palette's transparency
        image = image.convert("RGBA")
    pixels = np.atleast_3d(image.convert("RGB" if flag == _COLOUR else "L"))
    return ops.asarray((pixels if to_rgb else pixels[..., ::-1]).copy())


def read(path: PathLike, flag: int = 1, to_rgb: bool = True) -> Array:
    """An image file as uint8 (height, width, channels): in RGB or BGR, or with `flag` 0 in one grey."""
    with open(path, "rb") as file:
        return _pixels(file, repr(os.fspath(path)), flag, to_rgb)


def decode(data: Any, flag: int = 1, to_rgb: bool = True) -> Array:
    """`read` for a file's contents: bytes, or an array of them."""
    if isinstance(data, Array):
        data = ops.on_host(data)
    if not isinstance(data, bytes | bytearray | memoryview | np.ndarray):
        raise ValueError(f"an encoded image must be bytes or an array of them, got {type(data).__name__}")
    encoded = bytes(data)
    return _pixels(io.BytesIO(encoded), f"these {len(encoded)} bytes", flag, to_rgb)
