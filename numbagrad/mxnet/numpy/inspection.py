"""Questions about arrays and dtypes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, ArrayLike, overlap
from numbagrad.mxnet.numpy.conventions import np_operator

__all__ = ["may_share_memory", "ndim", "promote_types", "real", "result_type", "shape", "shares_memory", "size"]

real = np_operator(lambda val: ops.copy(ops.real(val)), "real")
result_type = ops.result_type


def shape(a: ArrayLike) -> tuple[int, ...]:
    return a.shape if isinstance(a, Array) else np.shape(a)


def ndim(a: ArrayLike) -> int:
    return len(shape(a))


def size(a: ArrayLike, axis: int | None = None) -> int:
    return math.prod(shape(a)) if axis is None else shape(a)[axis]


def promote_types(type1: DTypeLike, type2: DTypeLike) -> np.dtype[Any]:
    return ops.result_type(type1, type2)


def shares_memory(a: Array, b: Array, max_work: int | None = None) -> bool:
    """Whether the ranges of memory meet, which takes no work worth limiting."""
    return overlap(a, b)


may_share_memory = shares_memory
