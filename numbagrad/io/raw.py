"""Arrays as the bytes of their elements, which is how every format here stores them."""

from __future__ import annotations

from typing import IO, Any

import numpy as np

from numbagrad.base.layout import Shape
from numbagrad.ops.interchange import NumPyArray

_CHUNK = 1 << 20  # a member of an archive is read through a copy, which should be small


def read(file: IO[bytes], shape: Shape, dtype: np.dtype[Any]) -> NumPyArray:
    """Straight into the memory of the result. The caller has checked that the file is long enough for it."""
    values = np.empty(shape, dtype)
    memory = values.reshape(-1).view(np.uint8)
    for start in range(0, len(memory), _CHUNK):
        chunk = memory[start : start + _CHUNK]
        if file.readinto(chunk) != len(chunk):  # type: ignore[attr-defined]
            raise ValueError("it is truncated: it ends within an array")
    return values


def bytes_of(values: NumPyArray) -> memoryview:
    """Its own memory if it is contiguous, and else a copy's."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8).data


def write(file: IO[bytes], values: NumPyArray) -> None:
    file.write(bytes_of(values))
