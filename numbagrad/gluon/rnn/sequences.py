"""All that cells do to arrays between steps. They call these through `_compute`, so that a dialect can step in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numbagrad import nn, ops
from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Array
from numbagrad.gluon.functional import dropout, sequence_last, sequence_mask, sequence_reverse

__all__ = [
    "dropout",
    "join",
    "merge",
    "sequence_last",
    "sequence_mask",
    "sequence_reverse",
    "split",
    "variational_mask",
    "zero_state",
    "zeros",
    "zoneout",
]


def split(x: Array, axis: int) -> list[Array]:
    return list(ops.unstack(x, axis=axis))


def merge(steps: Sequence[Array], axis: int) -> Array:
    return ops.stack(steps, axis)


def join(left: Array, right: Array) -> Array:
    return ops.concat([left, right], 1)


def zeros(shape: Shape, dtype: Any = None, device: Any = None) -> Array:
    return ops.zeros(shape, dtype, device=device)


def zero_state(x: Array, shape: Shape) -> Array:
    """Zeros to go with the step `x`. A size of -1 is that of its batch."""
    sizes = [x.shape[0] if size == -1 else size for size in shape]
    return ops.zeros(sizes, x.dtype if x._layout.dtype.is_inexact else None, device=x.device)


def variational_mask(x: Array, rate: float) -> Array:
    return nn.dropout(ops.ones_like(x), rate)


def zoneout(new: Array, old: Array | None, rate: float) -> Array:
    return ops.where(variational_mask(new, rate) != 0, new, 0 if old is None else old)
