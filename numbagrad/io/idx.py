"""The IDX format of MNIST: a big-endian header with the sizes, and then bytes."""

from __future__ import annotations

import math
import struct

import numpy as np

from numbagrad.io.errors import as_value_error
from numbagrad.ops.interchange import NumPyArray


def read(path: str, rank: int) -> NumPyArray:
    """A name that ends in `.gz` is that of a compressed file."""
    import gzip

    with as_value_error(f"{path} is damaged"):
        with gzip.open(path) if path.endswith(".gz") else open(path, "rb") as file:
            contents = file.read()
        magic, *shape = struct.unpack_from(f">{1 + rank}I", contents)
    if magic != 0x800 + rank or len(contents) != 4 + 4 * rank + math.prod(shape):
        raise ValueError(f"{path} is damaged, or no IDX file of bytes with {rank} axes")
    return np.frombuffer(contents, np.uint8, offset=4 + 4 * rank).reshape(shape)
