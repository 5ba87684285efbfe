"""Weighted means, covariances and correlations."""

from __future__ import annotations

import math

from numbagrad.base.deferred import differ, shapes_differ
from numbagrad.base.dtypes import DType, DTypeLike
from numbagrad.core.arrays import Array, ArrayLike, Axes
from numbagrad.core.operands import as_array, operand
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype
from numbagrad.ops.checks import only_if
from numbagrad.ops.complex_parts import imag, real
from numbagrad.ops.creation import asarray, full_like
from numbagrad.ops.declaring.axes import some_axes
from numbagrad.ops.declaring.hosted import rounded
from numbagrad.ops.declaring.numpy_values import watched
from numbagrad.ops.linalg.diagonals import diagonal
from numbagrad.ops.linalg.stacks import adjoint, is_complex, per_column, per_row
from numbagrad.ops.maths.arithmetic import maximum
from numbagrad.ops.maths.exponential import sqrt
from numbagrad.ops.maths.rounding import clip, rint
from numbagrad.ops.promoting import as_floats
from numbagrad.ops.shaping import broadcast_to, expand_dims, moveaxis, reshape, squeeze
from numbagrad.ops.slicing import concat

__all__ = ["average", "corrcoef", "cov"]


def weighted_sums(a: ArrayLike, axis: Axes, weights: ArrayLike, keepdims: bool) -> tuple[Array, Array, DType]:
    """The sums of `a * weights` and of the weights, and the dtype that their ratio is rounded to."""
    (a, weights), dtype = as_floats(a, weights)
    axes = some_axes(axis, a.ndim, "average")
    if shapes_differ(a.shape, weights.shape):
        if axis is None:
            raise TypeError(f"average: weights of shape {weights.shape} need an axis of shape {a.shape}")
        if shapes_differ([a.shape[each] for each in axes], weights.shape):
            raise ValueError(f"average: weights of shape {weights.shape} fit neither {a.shape} nor its axis {axis}")
        weights = moveaxis(expand_dims(weights, (*range(len(axes), a.ndim),)), range(len(axes)), axes)
    sums, totals = (reductions.sum(x, axes, keepdims=keepdims) for x in (a * weights, weights))
    return sums, broadcast_to(totals, sums.shape), dtype


def average(
    a: ArrayLike, axis: Axes = None, weights: ArrayLike | None = None, returned: bool = False, *, keepdims: bool = False
) -> Array | tuple[Array, Array]:
    """The mean of `a` over `axis`, in which each element counts as much as its weight.

    `weights` has the shape of `a`, or that of its axes `axis`. Weights that add up to 0 are a ZeroDivisionError.
    With `returned`, their sums are a second result.
    """
    if weights is None:
        mean = reductions.mean(a := as_array(a), axis, keepdims=keepdims)
        count = math.prod([a.shape[each] for each in some_axes(axis, a.ndim, "average")])
        return (mean, full_like(mean, count)) if returned else mean
    sums, totals, dtype = weighted_sums(a, axis, weights, keepdims)
    mean = rounded(sums / only_if(totals != 0, totals, "average: the weights add up to 0", ZeroDivisionError), dtype)
    return (mean, astype(totals, dtype)) if returned else mean


def _variables(m: ArrayLike, y: ArrayLike | None, rowvar: bool, dtype: DTypeLike, caller: str) -> tuple[Array, DType]:
    """A row for each variable of both, and the dtype of the result."""
    given = [m] if y is None else [m, y]
    given = given if dtype is None else [asarray(x, dtype) for x in given]
    has_integers = not all(operand(x)._layout.dtype.is_inexact for x in given)  # which may be large and close together
    tables, natural = as_floats(*given, in_double=has_integers)
    if any(x.ndim > 2 for x in tables):
        raise ValueError(f"{caller}: needs vectors or matrices, got {' and '.join(str(x._layout) for x in tables)}")
    rows = [reshape(x, (1, x.size)) if x.ndim < 2 else x if rowvar else x.T for x in tables]
    if y is None:
        return rows[0], natural
    is_one_row = tables[1].ndim == 2 and not differ(tables[1].shape[0], 1)  # NumPy takes that for one variable
    return concat([rows[0], tables[1] if is_one_row else rows[1]]), natural


def _observation_weights(weights: ArrayLike, rows: Array, name: str) -> Array:
    weights = astype(as_array(weights, rows), rows._layout.dtype.real, copy=False)
    if shapes_differ(weights.shape, rows.shape[1:]):
        raise RuntimeError(f"cov: {name} must be a vector with one for each observation, got {weights._layout}")
    return only_if(~(weights < 0), weights, f"cov: {name} must not be negative")


def _covariance(
    rows: Array, ddof: float, fweights: ArrayLike | None = None, aweights: ArrayLike | None = None
) -> Array:
    if fweights is None and aweights is None:
        centered = rows - reductions.mean(rows, 1, keepdims=True)
        freedom = asarray(rows.shape[1] - ddof, rows._layout.dtype.real, rows.device)
        return centered @ adjoint(centered) / maximum(freedom, 0)
    counts = 1 if fweights is None else _observation_weights(fweights, rows, "fweights")
    if isinstance(counts, Array):
        counts = only_if(counts == rint(counts), counts, "cov: fweights must be whole numbers", TypeError)
    importance = 1 if aweights is None else _observation_weights(aweights, rows, "aweights")
    weights = as_array(counts * importance)
    total = reductions.sum(weights)
    total = only_if(total != 0, total, "cov: the weights add up to 0", ZeroDivisionError)
    centered = rows - reductions.sum(rows * weights, 1, keepdims=True) / total
    freedom = total - ddof * (reductions.sum(weights * importance) / total)
    return centered @ adjoint(centered * weights) / maximum(freedom, 0)


def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike = None,
) -> Array:
    """The covariance matrix of the variables in the rows of `m`, or without `rowvar` in its columns, and of `y`.

    Sums are divided by the number of observations less `ddof`, which is 1, or with `bias` 0. `fweights` says how often
    each observation was made, and `aweights` how much it counts. The result has the precision of the data, where
    NumPy's is always double.
    """
    if ddof is not None and watched(ddof) != int(ddof):
        raise ValueError(f"cov: ddof must be an integer, got {ddof}")
    rows, natural = _variables(m, y, rowvar, dtype, "cov")
    return rounded(squeeze(_covariance(rows, int(not bias if ddof is None else ddof), fweights, aweights)), natural)


def corrcoef(x: ArrayLike, y: ArrayLike | None = None, rowvar: bool = True, *, dtype: DTypeLike = None) -> Array:
    """The matrix of Pearson's correlation coefficients, from -1 to 1, of variables that are given as to `cov`."""
    rows, natural = _variables(x, y, rowvar, dtype, "corrcoef")
    covariance = _covariance(rows, 1)
    spread = sqrt(real(diagonal(covariance)))
    ratios = covariance / per_row(spread) / per_column(spread)
    bounded = clip(real(ratios), -1, 1)  # rounding can overshoot
    return rounded(squeeze(bounded + 1j * clip(imag(ratios), -1, 1) if is_complex(ratios) else bounded), natural)
