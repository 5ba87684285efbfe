"""Image files, through Pillow."""

from __future__ import annotations

import io
import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, Any, NamedTuple

import numpy as np

from numbagrad import ops
from numbagrad.core.arrays import Array
from numbagrad.gluon.data.vision.images import depths
from numbagrad.io.errors import as_value_error
from numbagrad.io.files import PathLike
from numbagrad.ops.interchange import NumPyArray

_COLOUR, _GREY = 1, 0
_ORIENTATION = 0x0112  # EXIF's tag
# Pillow recognizes these, but they are films or data, or it needs another program to draw them.
_NOT_STILL_IMAGES = frozenset({"BUFR", "EPS", "FLI", "GRIB", "HDF5", "IPTC", "MPEG", "WMF"})


def _pillow() -> Any:
    try:
        from PIL import Image
    except ImportError:
        raise ImportError("reading images needs Pillow: pip install pillow") from None
    return Image


def image_suffixes() -> set[str]:
    """Of the still images that Pillow and its registered plugins read."""
    formats = _pillow().registered_extensions()
    readable = {*_pillow().OPEN, "MPO"} - _NOT_STILL_IMAGES  # JPEG's reader opens MPO
    return {suffix for suffix, name in formats.items() if name in readable}


@contextmanager
def opened(file: IO[bytes], source: str) -> Iterator[Any]:
    """Pillow's image. It decodes on demand, so what fails within the block is put down to the file too."""
    pillow = _pillow()
    with as_value_error(f"cannot decode {source} as an image"):
        try:
            image = pillow.open(file)
        except pillow.UnidentifiedImageError:
            raise ValueError("its format is unknown, or a variant that Pillow does not read") from None
        try:
            yield image
        except OSError:
            # Decoders that lack memory report a broken file. This raises MemoryError if their buffers would not fit.
            np.empty((image.height, image.width, 8), np.uint8)
            raise


def _upright(pixels: NumPyArray, image: Any) -> NumPyArray:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on many that cameras write."""
    if image.format == "TIFF":  # Pillow has turned it while loading
        return pixels
    try:
        orientation = image.getexif().get(_ORIENTATION)
    except (OSError, SyntaxError, TypeError, ValueError, Warning, struct.error):
        return pixels  # as viewers show it
    pixels = pixels.swapaxes(0, 1) if orientation in (5, 6, 7, 8) else pixels
    return pixels[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]


def has_alpha(image: Any) -> bool:
    return image.mode in ("LA", "PA", "RGBA") or "transparency" in image.info


def _converted(image: Any, mode: str) -> NumPyArray:
    if depths.is_deep(image):
        image = _pillow().fromarray(depths.as_bytes(image))
    elif image.mode in ("P", "LAB"):  # or Pillow warns of a palette's transparency, and has no way from LAB to grey
        image = image.convert("RGBA")
    return np.atleast_3d(image if image.mode == mode else image.convert(mode))


def _check_is_black(image: Any) -> None:
    """For an image that has come out black: raise if it held a picture."""
    if depths.is_deep(image):
        values = depths.samples(image)
        if values.any() and not depths.is_inverted(image):
            raise ValueError(
                f"its {values.dtype} values reach only {values.max()}, which is black in 8 bits; "
                "read it with Pillow and scale it, or save it in 8 bits"
            )
    elif has_alpha(image) and np.ptp(np.asarray(image.convert("RGBA"))[..., 3]):
        raise ValueError("it is all black but for its transparency, which is dropped; put it on a background first")


class Reader(NamedTuple):
    """The choices in which libraries differ."""

    applies_exif: bool = True
    refuses_black: bool = True

    def _pixels(self, file: IO[bytes], source: str, flag: int, to_rgb: bool) -> Array:
        if flag not in (_COLOUR, _GREY):
            raise ValueError(f"flag must be 1 for colour or 0 for grey, got {flag!r}")
        with opened(file, source) as image:
            if flag == _GREY:
                image.draft("L", None)  # a JPEG file holds its grey, which a detour through RGB would change
            image.load()
            pixels = _converted(image, "RGB" if flag == _COLOUR else "L")
            if self.refuses_black and not pixels.max():
                _check_is_black(image)
            pixels = _upright(pixels, image) if self.applies_exif else pixels
        return ops.asarray((pixels if to_rgb else pixels[..., ::-1]).copy())

    def read(self, path: PathLike, flag: int, to_rgb: bool = True) -> Array:
        with open(path, "rb") as file:
            return self._pixels(file, repr(os.fspath(path)), flag, to_rgb)

    def decode(self, data: Any, flag: int, to_rgb: bool = True) -> Array:
        if isinstance(data, Array):
            data = ops.on_host(data)
        if not isinstance(data, bytes | bytearray | memoryview | np.ndarray):
            raise ValueError(f"an encoded image must be bytes or an array of them, got {type(data).__name__}")
        encoded = bytes(data)
        return self._pixels(io.BytesIO(encoded), f"these {len(encoded)} bytes", flag, to_rgb)


def read(path: PathLike, flag: int = 1, to_rgb: bool = True) -> Array:
    """An image file as uint8 (height, width, channels): in RGB or BGR, or with `flag` 0 in one grey.

    It is turned as its EXIF data say, and transparency is dropped. Of 16 bits the upper 8 are kept. Floats must lie
    between 0 and 1, and signed or 32-bit integers between 0 and 255. A picture that would come out black is refused.
    """
    return Reader().read(path, flag, to_rgb)


def decode(data: Any, flag: int = 1, to_rgb: bool = True) -> Array:
    """`read` for a file's contents: bytes, or an array of them."""
    return Reader().decode(data, flag, to_rgb)
