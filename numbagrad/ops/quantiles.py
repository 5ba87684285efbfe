"""Medians and quantiles, from as much of the sorted rows as they need."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad.autograd.tape import is_differentiated
from numbagrad.base import dtypes
from numbagrad.base.dtypes import DType
from numbagrad.base.layout import ArraySpec, Layout, Shape
from numbagrad.base.replaceable import replaceable
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.dispatch import is_tracing
from numbagrad.core.operands import Operand, Ref, as_array, operand
from numbagrad.core.operators import MultiOperator
from numbagrad.ir.tasks import Body, Expr, Loop, Task, number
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
from numbagrad.ops.promoting import require_real
from numbagrad.ops.reductions import as_rows
from numbagrad.ops.scattering import along_axis
from numbagrad.ops.shaping import moveaxis, reshape
from numbagrad.ops.slicing import WHOLE
from numbagrad.ops.sorting import Window, sorted_part

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]


def _is_number(x: Scalar) -> Scalar:
    return x == x


@reduction(positional)
def _count_numbers(x: Expr, row: Row) -> Expr:
    return x.map(_is_number, dtype=dtypes.bool_).to(dtypes.int64).fold(SUM)


def _linear(count: Scalar, share: Scalar) -> Scalar:
    return (count - 1) * share


def _plotted(alpha: float, beta: float) -> Body:
    """Where the `k`th element has the share `(k - alpha) / (count + 1 - alpha - beta)` (Hyndman and Fan, 1996)."""
    return lambda count, share: count * share + (alpha + share * (1 - alpha - beta)) - 1


def _between_neighbours(rank: Scalar) -> Scalar:
    return (scalar.floor(rank) + scalar.ceil(rank)) * 0.5


# NumPy's methods, as the rank from 0 that each finds for a share of so many elements. These pick one of them:
_PICKING: dict[str, Body] = {
    "lower": lambda count, share: scalar.floor(_linear(count, share)),
    "higher": lambda count, share: scalar.ceil(_linear(count, share)),
    "nearest": lambda count, share: scalar.rint(_linear(count, share)),
    "inverted_cdf": lambda count, share: scalar.ceil(count * share - 1),
    "closest_observation": lambda count, share: scalar.rint(count * share) - 1,
}
_METHODS: dict[str, Body] = {
    "linear": _linear,
    "midpoint": lambda count, share: _between_neighbours(_linear(count, share)),
    "averaged_inverted_cdf": lambda count, share: (scalar.ceil(count * share - 1) + scalar.floor(count * share)) * 0.5,
    "interpolated_inverted_cdf": _plotted(0.0, 1.0),
    "hazen": _plotted(0.5, 0.5),
    "weibull": _plotted(0.0, 0.0),
    "median_unbiased": _plotted(1 / 3, 1 / 3),
    "normal_unbiased": _plotted(3 / 8, 3 / 8),
    **_PICKING,
}


def _within_row(rank: Scalar, count: Scalar, fewest: Scalar) -> Scalar:
    return scalar.select((count >= fewest) & (count > 0), scalar.minimum(scalar.maximum(rank, 0), count - 1), math.nan)


def _index(rank: Scalar, start: Scalar) -> Scalar:
    return scalar.select(rank == rank, rank - start, 0)


_RanksParameters = tuple[int, DType, str]


class _Ranks(MultiOperator[_RanksParameters]):
    """The indices, from `start`, of the elements below and above each quantile, and the weight of the one above.

    That is NaN for a row with no numbers, or with fewer than `fewest`.
    """

    def infer(self, device: str, operands: Sequence[Layout], parameters: _RanksParameters) -> Sequence[ArraySpec]:
        shape = broadcast(*(layout.shape for layout in operands))
        return [ArraySpec(shape, dtype, device) for dtype in (dtypes.int64, dtypes.int64, parameters[1])]

    def lower(self, results: Sequence[Ref], operands: Sequence[Ref], parameters: _RanksParameters) -> Sequence[Task]:
        count, fewest, shares = (ref.load().to(dtypes.float64) for ref in operands)
        rank = count.map(_METHODS[parameters[2]], shares).map(_within_row, count, fewest)
        start = number(float(parameters[0]), dtypes.float64)
        below, above = rank.map(scalar.floor), rank.map(scalar.ceil)
        values = (below.map(_index, start), above.map(_index, start), rank - below)
        return [Loop(results[0].shape, tuple(map(Ref.store, results, values)))]


_RANKS = _Ranks("ranks", ("count", "fewest", "shares"), ("start", "dtype", "method"), label="quantile")


@pointwise(
    floating,
    lambda g, weight: where(weight >= 0, g * (1 - weight), 0),
    lambda g, weight: where(weight > 0, g * weight, 0),
    None,
)
def _interpolate(low: Scalar, high: Scalar, weight: Scalar) -> Scalar:
    is_exact = (weight == 0) | ((low == high) & (weight > 0))
    return scalar.select(is_exact, low, (1 - weight) * low + weight * high)


def _shares(q: Any, whole: int, device: str, caller: str) -> tuple[Operand, Shape, list[float] | None]:
    """`q` as fractions in one axis or none, its shape, and the fractions in Python if they are fixed."""
    is_data = not is_differentiated(q) if isinstance(q, Array) else type(q) is np.ndarray and q.dtype.char in "fd"
    if is_tracing() and is_data:  # a compiled function reads it on each run
        return reshape(asarray(q, dtypes.float64, device), -1) / whole, q.shape, None
    fractions = np.asarray(watched(q), "float64") / whole
    listed = fractions.ravel().tolist()
    if not all(0 <= fraction <= 1 for fraction in listed):
        raise ValueError(f"{caller}: q must lie between 0 and {whole}, got {q}")
    return operand(listed[0]) if len(listed) == 1 else asarray(listed, dtypes.float64, device), fractions.shape, listed


@replaceable
def needed_ranks(length: int, shares: Sequence[float]) -> Window:
    """No method strays more than one rank from the linear one."""
    lowest, highest = math.floor((length - 1) * min(shares)) - 1, math.ceil((length - 1) * max(shares)) + 1
    return max(lowest, 0), min(highest + 1, length), None


def _quantile(x: ArrayLike, q: Any, axis: Axes, keepdims: bool, method: str, caller: str) -> Array:
    x, skips_nan, whole = as_array(x), caller.startswith("nan"), 100 if caller.endswith("percentile") else 1
    if method not in _METHODS:
        raise ValueError(f"{caller}: method must be one of {list(_METHODS)}, got {method!r}")
    shares, shape, listed = _shares(q, whole, x.device, caller)
    require_real(x._layout.dtype, caller)
    axes, dtype = some_axes(axis, x.ndim, caller), x._layout.dtype if method in _PICKING else floating(x._layout).result
    rows = astype(as_rows(x, axes), dtype.compute, copy=False)
    last, length = rows.ndim - 1, rows.shape[-1]
    count, has_elements = _count_numbers(rows, parameters=((last,), True, None)), type(length) is int and length > 0
    window: Window = WHOLE
    if listed is None:
        assert isinstance(shares, Array)
        count = checked(count, (shares >= 0) & (shares <= 1), f"{caller}: q must lie between 0 and {whole}")
    elif has_elements and listed and not skips_nan:
        window = needed_ranks(length, listed)
    if not has_elements:  # there must be something to gather
        rows = pad(rows, [(0, 0)] * last + [(0, 1)], constant_values=math.nan if dtype.is_inexact else dtype.bounds[1])
        count = count if dtype.is_inexact else checked(count, count > 0, f"{caller}: there is no element to pick")
    ordered, fewest = sorted_part(rows, last, window), operand(0 if skips_nan else length)
    below, above, weight = _RANKS(
        count, fewest, shares, parameters=(window[0] or 0, floating(x._layout).result.compute, method)
    )
    *outer, _ = along_axis(ordered, below, last)
    low, high = (gathering.gather(ordered, *outer, at, parameters=(0, (*range(last + 1),))) for at in (below, above))
    values = astype(_interpolate(low, high, weight), dtype, copy=False) if dtype.is_inexact else low
    values = moveaxis(values, -1, 0) if last and shape else values
    return reshape(values, (*shape, *reduced_shape(x.shape, axes, keepdims)))


def quantile(x: ArrayLike, /, q: Any, axis: Axes = None, *, keepdims: bool = False, method: str = "linear") -> Array:
    """The values below which the fractions `q` of the elements lie, over `axis`. `q`'s axes come first.

    Between two elements it interpolates linearly, or by another of NumPy's 13 `method`s. Those that pick an element
    keep the dtype: "lower", "higher", "nearest", "inverted_cdf" and "closest_observation". `q` has no gradient.
    """
    return _quantile(x, q, axis, keepdims, method, "quantile")


def percentile(a: ArrayLike, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False) -> Array:
    """`quantile`, with `q` in percent: from 0 to 100."""
    return _quantile(a, q, axis, keepdims, method, "percentile")


def median(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """The middle element over `axis`, or the mean of the middle two."""
    return _quantile(x, 0.5, axis, keepdims, "linear", "median")


def nanquantile(x: ArrayLike, /, q: Any, axis: Axes = None, *, keepdims: bool = False, method: str = "linear") -> Array:
    """`quantile` of the elements that are not NaN."""
    return _quantile(x, q, axis, keepdims, method, "nanquantile")


def nanpercentile(a: ArrayLike, q: Any, axis: Axes = None, *, method: str = "linear", keepdims: bool = False) -> Array:
    """`percentile` of the elements that are not NaN."""
    return _quantile(a, q, axis, keepdims, method, "nanpercentile")


def nanmedian(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Array:
    """`median` of the elements that are not NaN."""
    return _quantile(x, 0.5, axis, keepdims, "linear", "nanmedian")
