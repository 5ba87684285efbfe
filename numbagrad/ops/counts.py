"""Sizes that depend on data."""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.deferred import Deferred
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array
from numbagrad.core.operands import Operand
from numbagrad.core.operators import Operator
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
    return _SIZE_FROM_COUNT(count).shape[0]


LONGEST = _SizeFromCount("longest", ("count",), label="count")  # under `vmap`, of the greatest of all examples
