"""Questions about arrays and dtypes."""

from __future__ import annotations

from typing import Any

import numpy as np

from numbagrad import ops
from numbagrad.base.dtypes import DTypeLike
from numbagrad.core.arrays import Array, overlap
from numbagrad.mxnet.numpy.conventions import np_operator

__all__ = ["may_share_memory", "ndim", "promote_types", "real", "result_type", "shape", "shares_memory", "size"]

real = np_operator(lambda val: ops.copy(ops.real(val)), "real")
ndim, result_type, shape, size = ops.ndim, ops.result_type, ops.shape, ops.size


def promote_types(type1: DTypeLike, type2: DTypeLike) -> np.dtype[Any]:
    return ops.promote_types(type1, type2)


def shares_memory(a: Array, b: Array, max_work: int | None = None) -> bool:
    """Whether the ranges of memory meet, which takes no work worth limiting."""
    return overlap(a, b)


may_share_memory = shares_memory
