"""Grey images that are deeper than a byte, or signed. Pillow's `convert` would clip them, not scale them."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from numbagrad.ops.interchange import NumPyArray

# TIFF's tags, and some of their values
_BITS, _PHOTOMETRIC, _SAMPLE_FORMAT = 258, 262, 339
_WHITE_IS_ZERO, _KINDS = 0, {1: "u", 2: "i", 3: "f"}


def _tags(image: Any) -> Any:
    return getattr(image, "tag_v2", {})


def is_deep(image: Any) -> bool:
    return image.mode == "F" or image.mode.startswith("I") or _tags(image).get(_SAMPLE_FORMAT) == (2,)


def is_inverted(image: Any) -> bool:
    return _tags(image).get(_PHOTOMETRIC) == _WHITE_IS_ZERO


def samples(image: Any) -> NumPyArray:
    """In the dtype that the file has. Pillow's mode says only how it holds them."""
    values, tags = np.asarray(image), _tags(image)
    if image.format == "FITS":
        raise ValueError("Pillow ignores the sign and the scale of a FITS file that has more than 8 bits")
    if image.format == "TIFF":
        kind, size = _KINDS[tags.get(_SAMPLE_FORMAT, (1,))[0]], -(-tags[_BITS][0] // 8)
        if kind != "u" and size > 1 and image.use_load_libtiff and (tags.prefix == b"MM") != (sys.byteorder == "big"):
            raise ValueError("Pillow misreads floats and signed integers in this byte order; save it uncompressed")
        return values.astype(f"{kind}{size}")
    return values.astype(np.uint16 if image.format in ("PNG", "PPM") and image.mode == "I" else values.dtype.name)


def as_bytes(image: Any) -> NumPyArray:
    """Unsigned integers of up to 16 bits span their range. For the rest no file says what is white, so they are
    taken only within the customary one: floats from 0 to 1, and integers from 0 to 255.
    """
    values = samples(image)
    if values.dtype == np.uint16:
        values = values >> (_tags(image).get(_BITS, (16,))[0] - 8)
    else:
        white, least, most = 1 if values.dtype.kind == "f" else 255, values.min(), values.max()
        if not 0 <= least <= most <= white:
            raise ValueError(
                f"its {values.dtype} values run from {least} to {most}, and only those from 0 to {white} have a known "
                "brightness; read it with Pillow and scale it, or save it in 8 or 16 unsigned bits"
            )
        values = np.rint(values * 255) if white == 1 else values
    return (255 - values if is_inverted(image) else values).astype(np.uint8)
