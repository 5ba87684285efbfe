"""Medians and quantiles, from as much of the sorted rows as they need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.dispatch import is_tracing
from numbagrad.core.operands import Operand, Ref, as_array, operand
from numbagrad.core.operators import MultiOperator
from numbagrad.ir.tasks import Expr, Loop, Task, number
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops import gathering
from numbagrad.ops.casting import astype
from numbagrad.ops.checks import checked
from numbagrad.ops.creation import asarray
from numbagrad.ops.declaring.axes import broadcast, some_axes
from numbagrad.ops.declaring.elementwise import pointwise
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.declaring.rows import SUM, Row, reduced_shape, reduction
from numbagrad.ops.declaring.rules import floating, positional
from numbagrad.ops.manipulation import pad
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.reductions import as_rows
from numbagrad.ops.scattering import along_axis
from numbagrad.ops.shaping import moveaxis, reshape
from numbagrad.ops.slicing import WHOLE
from numbagrad.ops.sorting import Window, sorted_part

__all__ = ["median", "nanmedian", "nanquantile", "quantile"]


def _is_number(x: Scalar) -> Scalar:
    return x == x


@reduction(positional)
def _count_numbers(x: Expr, row: Row) -> Expr:
    return x.map(_is_number, dtype=dtypes.bool_).to(dtypes.int64).fold(SUM)


def _rank(count: Scalar, fewest: Scalar, share: Scalar) -> Scalar:
    return scalar.select((count >= fewest) & (count > 0), (count - 1) * share, math.nan)


def _index(rank: Scalar, start: Scalar) -> Scalar:
    return scalar.select(rank == rank, rank - start, 0)


class _Ranks(MultiOperator[tuple[int, DType]]):
    """The indices, from `start`, of the elements below and above each quantile, and the weight of the one above.

    That is NaN for a row with no numbers, or with fewer than `fewest`.
    """

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[int, DType]) -> Sequence[ArraySpec]:
        shape = broadcast(*(layout.shape for layout in operands))
        return [ArraySpec(shape, dtype, device) for dtype in (dtypes.int64, dtypes.int64, parameters[1])]

    def lower(self, results: Sequence[Ref], operands: Sequence[Ref], parameters: tuple[int, DType]) -> Sequence[Task]:
        count, *others = (ref.load().to(dtypes.float64) for ref in operands)
        rank, start = count.map(_rank, *others), number(float(parameters[0]), dtypes.float64)
        below, above = rank.map(scalar.floor), rank.map(scalar.ceil)
        values = (below.map(_index, start), above.map(_index, start), rank - below)
        return [Loop(results[0].shape, tuple(map(Ref.store, results, values)))]


_RANKS = _Ranks("ranks", ("count", "fewest", "shares"), ("start", "dtype"), label="quantile")


@pointwise(
    floating,
    lambda g, weight: where(weight >= 0, g * (1 - weight), 0),
    lambda g, weight: where(weight > 0, g * weight, 0),
    None,
)
def _interpolate(low: Scalar, high: Scalar, weight: Scalar) -> Scalar:
    return scalar.select(weight == 0, low, (1 - weight) * low + weight * high)


def _quantile(x: ArrayLike, q: Any, axis: Axes, keepdims: bool, caller: str, *, skips_nan: bool) -> Array:
    x, fractions = as_array(x), np.asarray(q, "float64")
    listed = fractions.ravel().tolist()
    if not all(0 <= fraction <= 1 for fraction in listed):
        raise ValueError(f"{caller}: q must lie between 0 and 1, got {q}")
    if x._layout.dtype.kind == "complex":
        raise TypeError(f"{caller}: not defined for {x._layout.dtype}")
    axes, dtype = some_axes(axis, x.ndim, caller), floating(x._layout).result
    rows = astype(as_rows(x, axes), dtype.compute, copy=False)
    last, length = rows.ndim - 1, rows.shape[-1]
    count, has_elements = _count_numbers(rows, parameters=((last,), True, None)), type(length) is int and length > 0
    window: Window = WHOLE
    shares: Operand
    if is_tracing() and type(q) is np.ndarray and q.dtype.char in "fd":  # a compiled function reads it on each run
        shares = reshape(asarray(q, dtypes.float64, x.device), -1)
        count = checked(count, (shares >= 0) & (shares <= 1), f"{caller}: q must lie between 0 and 1")
    else:
        watched(q)
        shares = operand(listed[0]) if len(listed) == 1 else asarray(listed, dtypes.float64, x.device)
        if has_elements and listed and not skips_nan:
            window = (math.floor((length - 1) * min(listed)), math.ceil((length - 1) * max(listed)) + 1, None)
    if not has_elements:  # there must be something to gather
        rows = pad(rows, [(0, 0)] * last + [(0, 1)], constant_values=math.nan)
    ordered, fewest = sorted_part(rows, last, window), operand(0 if skips_nan else length)
    below, above, weight = _RANKS(count, fewest, shares, parameters=(window[0] or 0, dtype.compute))
    *outer, _ = along_axis(ordered, below, last)
    low, high = (gathering.gather(ordered, *outer, at, parameters=(0, (*range(last + 1),))) for at in (below, above))
    values = astype(_interpolate(low, high, weight), dtype, copy=False)
    values = moveaxis(values, -1, 0) if last and fractions.ndim else values
    return reshape(values, (*fractions.shape, *reduced_shape(x.shape, axes, keepdims)))


def quantile(x: ArrayLike, q: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The values below which the fractions `q` of the elements lie, interpolated linearly. `q`'s axes come first."""
    return _quantile(x, q, axis, keepdims, "quantile", skips_nan=False)


def median(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The middle element over `axis`, or the mean of the middle two."""
    return _quantile(x, 0.5, axis, keepdims, "median", skips_nan=False)


def nanquantile(x: ArrayLike, q: Any, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`quantile` of the elements that are not NaN."""
    return _quantile(x, q, axis, keepdims, "nanquantile", skips_nan=True)


def nanmedian(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`median` of the elements that are not NaN."""
    return _quantile(x, 0.5, axis, keepdims, "nanmedian", skips_nan=True)
