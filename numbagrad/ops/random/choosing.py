"""Random choices among given candidates."""

from __future__ import annotations

import math
from collections.abc import MutableSequence
from typing import Any

import numpy as np

from numbagrad.base import dtypes
from numbagrad.base.layout import Shape
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import as_array
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype, stop_gradient
from numbagrad.ops.checks import checked
from numbagrad.ops.creation import arange, asarray, zeros
from numbagrad.ops.declaring.axes import as_shape, integer, one_axis
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.maths.exponential import log
from numbagrad.ops.random.parameters import Size
from numbagrad.ops.random.sampling import integers, uniform, with_gumbel_noise
from numbagrad.ops.scans import cumsum
from numbagrad.ops.scattering import scatter_add, take, take_along_axis
from numbagrad.ops.sets import RUN_STARTS
from numbagrad.ops.shaping import reshape, squeeze
from numbagrad.ops.sorting import argsort, searchsorted, sorted_part

_SPARSE, _SPARE_DRAWS = 16, 64  # a draw repeats an earlier one with a chance of at most 1 in `_SPARSE`
SUM_TOLERANCE = {dtypes.float16: 2e-3, dtypes.bfloat16: 2e-2, dtypes.float32: 4e-4}  # what rounding explains


def categorical(logits: ArrayLike, /, axis: int = -1) -> Array:
    """One index along `axis` for each row, drawn with the probabilities `softmax(logits, axis)`."""
    logits = stop_gradient(as_array(logits))
    axis = one_axis(axis, logits.ndim, "categorical")
    if logits._layout.dtype.kind == "complex":
        raise TypeError(f"categorical: the logits must be real, got {logits._layout}")
    if type(logits.shape[axis]) is int and logits.shape[axis] == 0:
        raise ValueError(f"categorical: axis {axis} of {logits._layout} has nothing to choose from")
    wide = astype(logits, dtypes.float64, copy=False)
    greatest = reductions.max(wide, axis, keepdims=True)
    chosen = reductions.argmax(with_gumbel_noise(wide - greatest), axis)  # a large offset would swallow the noise
    message = "categorical: a row of logits holds NaN or inf, or nothing but -inf"
    return checked(chosen, squeeze(abs(greatest) < math.inf, axis), message)


def _candidates(a: ArrayLike) -> Any:
    """An array of ours; or one of NumPy's, for what ours cannot hold, such as strings."""
    try:
        return as_array(a)
    except TypeError:
        return np.asarray(a)


def _taken(candidates: Any, indices: Array, axis: int) -> Any:
    return (
        take(candidates, indices, axis) if isinstance(candidates, Array) else candidates.take(indices.asnumpy(), axis)
    )


def _population(a: ArrayLike, axis: int, caller: str) -> tuple[Any, int]:
    """The candidates, or None if they are `range(count)`, and their count."""
    if not isinstance(a, int | np.integer) and (candidates := _candidates(a)).ndim:
        return candidates, candidates.shape[one_axis(axis, candidates.ndim, caller)]
    count = integer(a, caller, "a population without axes")
    if type(count) is int and count < 0:
        raise ValueError(f"{caller}: the population must not be negative, got {count}")
    return None, count


def _shuffled(size: Size, device: str | None, axis: int = -1) -> Array:
    return argsort(integers(-(2**63), 2**63, size, device=device), axis=axis)  # too many keys for ties to matter


def _distinct(count: int, wanted: int, device: str | None) -> Array:
    """`wanted` different integers below `count`, in random order."""
    if type(count) is not int or type(wanted) is not int or _SPARSE * (wanted + _SPARE_DRAWS) > count:
        return _shuffled(count, device)[:wanted]
    # The first different ones among independent draws. The chance that there are too few is below 2 ** -128.
    draws = integers(count, size=2 * wanted + _SPARE_DRAWS, device=device)
    order = argsort(draws)
    is_first = RUN_STARTS(take(draws, order, 0), parameters=(False,))
    return take(draws, sorted_part(where(is_first, order, draws.shape[0]), 0, (0, wanted, None)), 0)


def permutation(x: ArrayLike, /, axis: int = 0) -> Array:
    """A copy of `x` in random order along `axis`; for an integer, `arange(x)` in random order."""
    candidates, count = _population(x, axis, "permutation")
    if candidates is None:
        return _shuffled(count, None)
    return _taken(candidates, _shuffled(count, candidates.device), axis)


def permuted(x: ArrayLike, axis: int | None = None) -> Array:
    """A copy of `x` in which each line along `axis` has a random order of its own. With None, all elements mix."""
    x = as_array(x)
    if axis is None:
        return reshape(permutation(reshape(x, (-1,))), x.shape)
    return take_along_axis(x, _shuffled(x.shape, x.device, one_axis(axis, x.ndim, "permuted")), axis)


def shuffle(x: Array | np.ndarray[Any, Any] | MutableSequence[Any], axis: int = 0) -> None:
    """Put an array, ours or NumPy's, in random order along `axis`, in place. It takes a list too."""
    if isinstance(x, Array | np.ndarray):
        order = _shuffled(x.shape[one_axis(axis, x.ndim, "shuffle")], x.device)
        x[...] = _taken(x, order, axis)
    elif isinstance(x, MutableSequence):
        items = list(x)
        for k, source in enumerate(_shuffled(len(x), "cpu", one_axis(axis, 1, "shuffle")).tolist()):
            x[k] = items[source]
    else:
        raise TypeError(f"shuffle: expected an array or a list, got {type(x).__name__}")


def _weighted(p: Array, count: int, shape: Shape, replace: bool) -> Array:
    if p._layout.dtype.kind == "complex":
        raise TypeError(f"choice: p must be real, got {p._layout}")
    if p.ndim != 1 or p.shape[0] != count:
        raise ValueError(f"choice: p must have shape ({count},), got {p.shape}")
    tolerance = SUM_TOLERANCE.get(p._layout.dtype, 2e-8)
    p = astype(p, dtypes.float64, copy=False)
    is_valid = reductions.all(p >= 0) & (abs(reductions.sum(p) - 1) <= tolerance)
    message = "choice: p must not be negative, and must sum to 1"
    if replace:
        bounds = cumsum(p)
        draws = uniform(size=math.prod(shape), dtype=dtypes.float64, device=p.device) * bounds[-1]
        return checked(searchsorted(bounds, draws, side="right"), is_valid, message)
    chosen = checked(argsort(-with_gumbel_noise(log(p)))[: math.prod(shape)], is_valid, message)
    return checked(chosen, take(p, chosen) > 0, "choice: too few entries of p are above zero")


def choice(
    a: ArrayLike, /, size: Size = None, replace: bool = True, p: ArrayLike | None = None, axis: int = 0
) -> Array:
    """Random entries of `a` along `axis`, or of `arange(a)`, equally likely or with the probabilities `p`.

    Strings and other objects, which our arrays cannot hold, come back as NumPy's would.
    """
    candidates, count = _population(a, axis, "choice")
    shape = () if size is None else as_shape(size, "choice")
    wanted, device = math.prod(shape), None if candidates is None else candidates.device
    if (wanted and not count) or (wanted > count and not replace):
        raise ValueError(f"choice: cannot take {wanted} of {count} entries{'' if replace else ' without replacement'}")
    if p is not None:
        chosen = _weighted(stop_gradient(asarray(p, device=device)), count, shape, replace)
    else:
        chosen = integers(count, size=wanted, device=device) if replace else _distinct(count, wanted, device)
    chosen = reshape(chosen, shape)
    return chosen if candidates is None else _taken(candidates, chosen, axis)


def multinomial(n: int, pvals: ArrayLike, size: Size = None) -> Array:
    """How often each outcome comes up in `n` trials with the probabilities `pvals`, along the last axis."""
    p, shape = as_array(pvals), () if size is None else as_shape(size, "multinomial")
    (trials,), rows = as_shape(n, "multinomial"), math.prod(shape)
    outcomes = choice(p.size, (rows, trials), p=p) + arange(rows, device=p.device)[:, None] * p.size
    counts = scatter_add(zeros(rows * p.size, dtypes.int64, device=p.device), outcomes, 1)
    return reshape(counts, (*shape, p.size))
