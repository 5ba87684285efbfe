"""Sizes that depend on data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.base.modes import modes
from numbagrad.core.arrays import Array
from numbagrad.core.dispatch import execute
from numbagrad.core.operands import Operand, Ref
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Task, number
from numbagrad.kernels import scalar
from numbagrad.ops.declaring.elementwise import is_not_negative
from numbagrad.ops.declaring.rows import MAX, reduction_loop
from numbagrad.ops.interchange import from_numpy


class _SizeFromCount(Operator[tuple[()]]):
    """An array without elements, whose length is the value of a 0-d array."""

    runs_on_host = True

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        return ArraySpec((Deferred(int), 0), dtypes.bool_, device)  # type: ignore[arg-type]

    def run_on_host(self, operands: Sequence[Operand], parameters: tuple[()]) -> Array:
        (count,) = cast("Sequence[Array]", operands)
        return from_numpy(np.empty((int(count), 0), bool), count.device)


_SIZE_FROM_COUNT = _SizeFromCount("size_from_count", ("count",), label="count")


def size_of(count: Array) -> int:
    """A 0-d array of integers as a size, which in a compiled function is found on each run."""
    if modes.run is execute and (size := int(count)) >= 0:  # with no interceptor to tell
        return size
    return _SIZE_FROM_COUNT(count).shape[0]


LONGEST = _SizeFromCount("longest", ("count",), label="count")  # under `vmap`, of the greatest of all examples


class _BinsNeeded(Operator[tuple[()]]):
    """One more than the greatest of a vector of integers, or `fewest` if that is more."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[()]) -> ArraySpec:
        return ArraySpec((), dtypes.int64, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[()]) -> Sequence[Task]:
        bins, fewest = (ref.load().to(dtypes.int64) for ref in operands)
        is_valid = bins.map(is_not_negative, dtype=dtypes.bool_)
        greatest = bins.require(is_valid, ValueError, "bincount: x must not be negative, got {}").fold(MAX)
        return [reduction_loop(out, (greatest + number(1)).map(scalar.maximum, fewest), operands[0].shape, (0,))]


BINS_NEEDED = _BinsNeeded("bins_needed", ("x", "fewest"), label="bincount")
