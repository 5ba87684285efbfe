"""Sparse arrays in files, which come out dense."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from numbagrad.base.layout import Shape
from numbagrad.ops.interchange import NumPyArray

MAX_DENSE_BYTES = 1 << 34  # as the file's length does not bound the size of a sparse array


def to_dense(shape: Shape, values: NumPyArray, indices: Sequence[NumPyArray]) -> NumPyArray:
    """`indices` are the numbers of the stored rows; or, for CSR, the rows' offsets and the columns."""
    if any(each.dtype.kind not in "iu" or each.ndim != 1 for each in indices) or len(shape) < len(indices):
        raise ValueError("it is damaged: a sparse array's indices are no vectors of integers")
    if min(shape) < 0 or values.shape != (len(indices[-1]), *shape[len(indices) :]):
        raise ValueError(f"it is damaged: a sparse array of shape {shape} has values of shape {values.shape}")
    if math.prod(shape) * values.itemsize > MAX_DENSE_BYTES:
        raise ValueError(f"a sparse array of shape {shape} would take over {MAX_DENSE_BYTES >> 30} GiB when dense")
    places = [each.astype(np.int64) for each in indices]
    if len(places) == 2:
        offsets = places[0] if len(values) else np.zeros(1, np.int64)
        lengths = np.diff(offsets)
        if not len(offsets) or offsets[0] or offsets[-1] != len(values) or offsets.min() < 0 or (lengths < 0).any():
            raise ValueError("it is damaged: a sparse array's row offsets do not add up")
        places[0] = np.repeat(np.arange(len(lengths)), lengths)
    if any(((each < 0) | (each >= size)).any() for each, size in zip(places, shape, strict=False)):
        raise ValueError("it is damaged: a sparse array's indices are out of range")
    dense = np.zeros(shape, values.dtype)
    dense[tuple(places)] = values
    return dense
