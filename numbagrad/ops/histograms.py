"""Counting values in bins. A bin holds its left edge, and the last one its right edge too."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.deferred import differ, shapes_differ
from numbagrad.base.dtypes import DType
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array, operand
from numbagrad.ops import gathering, reductions
from numbagrad.ops.casting import astype, stop_gradient, widened
from numbagrad.ops.checks import checked, only_if
from numbagrad.ops.creation import arange, asarray
from numbagrad.ops.declaring.axes import integer
from numbagrad.ops.declaring.rules import common_dtype, floating, summed
from numbagrad.ops.interchange import on_host
from numbagrad.ops.manipulation import unstack
from numbagrad.ops.maths.comparisons import isfinite, where
from numbagrad.ops.promoting import as_arrays, require_real
from numbagrad.ops.scans import diff
from numbagrad.ops.shaping import flip, reshape
from numbagrad.ops.sorting import searchsorted

__all__ = ["digitize", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd"]

Range = Any  # the two ends, or None


def _as_values(data: ArrayLike, caller: str, *peers: Any) -> Array:
    """Python's floats keep all their digits unless they meet an array, so that they land where NumPy puts them."""
    values = as_arrays(data, *(x for x in peers if hasattr(x, "dtype")), floats=dtypes.float64)[0]
    require_real(values._layout.dtype, caller)
    return values


def _inexact(x: Array) -> Array:
    return x if x._layout.dtype.is_inexact else astype(x, dtypes.float64)


def _comparable(values: Array, edges: Array) -> list[Array]:
    """In float32, large integers would be rounded across an edge."""
    pair = [stop_gradient(x) for x in (values, edges)]
    return [*map(_inexact, pair)] if any(x._layout.dtype.is_inexact for x in pair) else pair


def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Array:
    """For each element, the `i` with `bins[i - 1] <= x < bins[i]`, or with `right`, `bins[i - 1] < x <= bins[i]`.

    Beyond the ends that is 0 or `len(bins)`. For decreasing `bins`, `i - 1` and `i` swap places.
    """
    x, bins = _comparable(_as_values(x, "digitize", bins), _as_values(bins, "digitize", x))
    if bins.ndim != 1:
        raise ValueError(f"digitize: bins must be a vector, got {bins._layout}")
    decreases = reductions.any(bins[:1] > bins[-1:])
    rising = where(decreases, flip(bins), bins)
    places = searchsorted(rising, x, "left" if right else "right")
    is_monotonic = ~reductions.any(rising[1:] < rising[:-1])
    return checked(where(decreases, bins.size - places, places), is_monotonic, "digitize: bins must be monotonic")


def _even_edges(values: Array, count: int, ends: Range, caller: str) -> Array:
    """In the precision of the ends, and by NumPy's very steps, so that they round alike."""
    if integer(count, caller, "the number of bins") < 1:
        raise ValueError(f"{caller}: the number of bins must be positive, got {count}")
    if ends is None:
        is_empty = type(values.size) is int and not values.size
        ends = (0, 1) if is_empty else (reductions.min(values), reductions.max(values))
    first, last = (asarray(_inexact(x), device=values.device) for x in as_arrays(*ends, floats=dtypes.float64))
    is_valid = isfinite(first) & isfinite(last) & (first <= last)
    first = only_if(is_valid, first, f"{caller}: the range must be finite, and must not decrease")
    first, last = where(first == last, first - 0.5, first), where(first == last, last + 0.5, last)
    positions = arange(count + 1, device=values.device)
    return where(positions == count, last, positions * ((last - first) / count) + first)


def _given_edges(values: Array, bins: ArrayLike, caller: str) -> Array:
    edges = _as_values(bins, caller, values)
    if edges.ndim != 1:
        raise ValueError(f"{caller}: the edges of the bins must be a vector, got {edges._layout}")
    return only_if(~reductions.any(edges[1:] < edges[:-1]), edges, f"{caller}: the edges must not decrease")


def _is_count(bins: Any) -> bool:
    return not isinstance(bins, list | tuple | range) and len(getattr(bins, "shape", ())) == 0


def _shown_dtype(data: ArrayLike, bins: Any, ends: Range) -> DType:
    """That of the edges in a result, where the default float stands in for the float64 that they were found in."""
    if not _is_count(bins):
        return as_array(bins, data)._layout.dtype
    return floating(*(operand(x, data)._layout for x in (data, *(() if ends is None else ends)))).result


def _edges(values: Array, bins: Any, ends: Range, weights: ArrayLike | None, caller: str) -> Array:
    if not _is_count(bins):
        return _given_edges(values, bins, caller)
    if isinstance(bins, str):  # the size of the result depends on the data
        if weights is not None:
            raise TypeError(f"{caller}: no number of bins can be estimated for data with weights")
        bins = len(np.histogram_bin_edges(on_host(widened(stop_gradient(values))), bins, ends)) - 1
    edges = _even_edges(values, bins, ends, caller)
    if values._layout.dtype.is_inexact:
        layouts = [operand(x)._layout for x in (values, *(() if ends is None else ends))]
        edges = astype(edges, common_dtype(*layouts), copy=False)
    message = f"{caller}: the range is too narrow for so many bins of {edges.dtype}"
    return only_if(reductions.all(edges[1:] > edges[:-1]), edges, message)


def _totals(columns: Sequence[Array], edges: Sequence[Array], weights: Array | None, density: bool) -> Array:
    """A bin before and one after each axis take what lies outside, and NaN."""
    places = []
    for values, table in map(_comparable, columns, edges):
        place = searchsorted(table, values, "right")
        places.append(where(values == table[-1], table.size - 1, place))
    shape, axes = tuple([table.size + 1 for table in edges]), tuple(range(len(edges)))
    amounts = operand(1) if weights is None else astype(weights, summed(weights._layout).result.compute, copy=False)
    totals = gathering.scatter_add(amounts, *places, parameters=(0, axes, shape))[(slice(1, -1),) * len(edges)]
    if not density:
        return totals
    widths = [
        reshape(diff(widened(_inexact(x))), (x.size - 1, *[1] * (len(edges) - 1 - k))) for k, x in enumerate(edges)
    ]
    return _inexact(totals) / math.prod(widths) / reductions.sum(totals)


def _flat_weights(weights: ArrayLike | None, values: Array, caller: str) -> Array | None:
    if weights is None:
        return None
    weights = as_array(weights, values)
    if shapes_differ(weights.shape, values.shape):
        raise ValueError(f"{caller}: the weights have shape {weights.shape}, but the data has {values.shape}")
    return reshape(weights, -1)


def histogram_bin_edges(a: ArrayLike, bins: Any = 10, range: Range = None, weights: ArrayLike | None = None) -> Array:
    """The edges of the bins that `histogram` uses for these arguments."""
    values = _as_values(a, "histogram_bin_edges", bins, weights)
    _flat_weights(weights, values, "histogram_bin_edges")
    return astype(_edges(values, bins, range, weights, "histogram_bin_edges"), _shown_dtype(a, bins, range))


def histogram(
    a: ArrayLike, bins: Any = 10, range: Range = None, density: bool | None = None, weights: ArrayLike | None = None
) -> tuple[Array, Array]:
    """How many elements of `a` fall in each bin, and the edges of the bins.

    `bins` is a vector of edges, or a number of equal bins over `range`, by default from the least element to the
    greatest. It may also name one of NumPy's estimates of that number, such as "auto", which does not compile.
    A bin holds its left edge, and the last one its right edge too.

    With `weights`, each element counts as much as its weight, and the totals have a gradient by those.
    With `density`, they are scaled so that their integral is 1.
    """
    values = _as_values(a, "histogram", bins, weights)
    edges, amounts = _edges(values, bins, range, weights, "histogram"), _flat_weights(weights, values, "histogram")
    totals = _totals([reshape(values, -1)], [edges], amounts, bool(density))
    edges = astype(edges, _shown_dtype(a, bins, range))
    amount = operand(1 if weights is None else weights, a)._layout
    return astype(totals, floating(edges._layout, amount).result if density else summed(amount).result), edges


def _per_coordinate(setting: Any, rank: int, caller: str, name: str) -> Sequence[Any]:
    if len(setting) != rank:
        raise ValueError(f"{caller}: {name} must have an entry for each of {rank} coordinates, got {len(setting)}")
    return list(setting)


def _histogram_of_points(
    data: Sequence[ArrayLike], bins: Any, ranges: Range, density: bool | None, weights: ArrayLike | None, caller: str
) -> tuple[Array, list[Array]]:
    bins = [bins] * len(data) if _is_count(bins) else _per_coordinate(bins, len(data), caller, "bins")
    ranges = [None] * len(data) if ranges is None else _per_coordinate(ranges, len(data), caller, "range")
    columns = [_as_values(x, caller, *data, weights) for x in data]
    if any(x.ndim != 1 or differ(x.size, columns[0].size) for x in columns):
        raise ValueError(f"{caller}: the coordinates must be vectors of one length, got {[x.shape for x in columns]}")
    edges = [
        _even_edges(x, each, ends, caller) if _is_count(each) else _given_edges(x, each, caller)
        for x, each, ends in zip(columns, bins, ranges, strict=True)
    ]
    totals = _totals(columns, edges, _flat_weights(weights, columns[0], caller), bool(density))
    dtype = floating(*(x._layout for x in as_arrays(*data, *([] if weights is None else [weights])))).result
    return astype(totals, dtype.compute), list(map(astype, edges, map(_shown_dtype, data, bins, ranges)))


def histogramdd(
    sample: ArrayLike,
    bins: Any = 10,
    range: Range = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, list[Array]]:
    """`histogram` of points with several coordinates: the totals as floats, and a list of the edges along each axis.

    `sample` is an array with a row for each point, or a list with a vector for each coordinate. `bins` is one number,
    or has a number or the edges for each coordinate. `range` has a pair, or None, for each.
    """
    if hasattr(sample, "ndim"):
        sample = unstack(sample, axis=1) if sample.ndim == 2 else [sample]
    data = [sample] if all(map(_is_count, sample)) else sample
    return _histogram_of_points(data, bins, range, density, weights, "histogramdd")


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Range = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Array, Array, Array]:
    """`histogramdd` of points in a plane: the totals, with `x` along their first axis, and the edges of `x` and `y`.

    `bins` may also be one vector of edges for both.
    """
    bins = bins if _is_count(bins) or len(bins) <= 2 else [bins, bins]
    totals, (x_edges, y_edges) = _histogram_of_points([x, y], bins, range, density, weights, "histogram2d")
    return totals, x_edges, y_edges
