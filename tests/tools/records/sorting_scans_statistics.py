"""Sorting, sets, scans, statistics, grids and rearrangements."""

import numpy as np
import scipy.special
from support import kind

from records.kinds import Call, boolean, floating, index, magnitude, summed

ROWS = np.array([[2, 0, 0, -1], [1, 1, 4, 3], [0, -5, 2, 2]])


def real_floating(dtype):
    return magnitude(floating(dtype))


def with_nans(xp, x):
    """With some NaNs, if its dtype has them."""
    return xp.where(np.arange(x.size).reshape(x.shape) % 3 == 1, np.nan, x) if kind(x.dtype) in "fc" else x


def twice(xp, x):
    return xp.stack([x, x])


def added_at(x, values):
    result = x.astype(np.result_type(x, values))
    np.add.at(result, (slice(None), [1, -1, 1]), values)
    return result


CALLS = [
    Call("sort", [(3, 21)], lambda xp, x: xp.sort(x, axis=-1)),
    Call("argsort", [(21, 3)], lambda xp, x: xp.argsort(x, axis=0, stable=True), index),
    Call("topk", [(3, 9)], lambda xp, x: xp.topk(x, 4).values, reference=lambda x: np.sort(x)[:, :-5:-1]),
    Call("searchsorted", [(9,)], lambda xp, x: xp.searchsorted(xp.sort(x), twice(xp, x), side="right"), index),
    Call("unique", [(7, 5)], lambda xp, x: xp.unique(twice(xp, x))),
    Call("unique_values", [(7,)], lambda xp, x: xp.sort(xp.unique_values(twice(xp, x)))),
    Call("unique_counts", [(7,)], lambda xp, x: xp.unique_counts(twice(xp, x)).counts, index),
    Call("unique_inverse", [(7,)], lambda xp, x: xp.unique_inverse(twice(xp, x)).inverse_indices, index),
    Call("unique_all", [(7,)], lambda xp, x: xp.unique_all(twice(xp, x)).indices, index),
    Call("isin", [(3, 4)], lambda xp, x: xp.isin(x, x[1]), boolean),
    Call("cumsum", [(3, 4)], lambda xp, x: xp.cumsum(x), summed),
    Call("cumprod", [(4, 3)], lambda xp, x: xp.cumprod(x, axis=0), summed),
    Call("cumulative_sum", [(3, 4)], lambda xp, x: xp.cumulative_sum(x, axis=0, include_initial=True), summed),
    Call("cumulative_prod", [(3, 4)], lambda xp, x: xp.cumulative_prod(x, axis=1, include_initial=True), summed),
    Call("diff", [(3, 6)], lambda xp, x: xp.diff(x, n=2, prepend=x[:, -1:])),
    Call("prod", [(2, 3, 2)], lambda xp, x: xp.prod(x, axis=(0, 2)), summed),
    Call("count_nonzero", [(3, 4)], lambda xp, x: xp.count_nonzero(x, axis=0), index),
    Call(
        "logsumexp",
        [(3, 37)],
        lambda xp, x: xp.logsumexp(x, 1),
        floating,
        "c",
        lambda x: scipy.special.logsumexp(x * 1.0, 1),
    ),
    Call("var", [(5, 3, 4)], lambda xp, x: xp.var(x, axis=(0, 2), correction=1), real_floating),
    Call("std", [(3, 37)], lambda xp, x: xp.std(x, axis=1, keepdims=True), real_floating),
    Call(
        "median",
        [(4, 3, 2)],
        lambda xp, x: xp.median(x, axis=(0, 2)),
        floating,
        "c",
        lambda x: np.median(x * 1.0, (0, 2)),
    ),
    Call(
        "quantile",
        [(3, 8)],
        lambda xp, x: xp.quantile(x, [0, 0.3, 1], axis=1),
        floating,
        "c",
        lambda x: np.quantile(x * 1.0, [0, 0.3, 1], 1),
    ),
    Call(
        "nanmedian",
        [(3, 8)],
        lambda xp, x: xp.nanmedian(with_nans(xp, x)),
        floating,
        "c",
        lambda x: np.nanmedian(with_nans(np, x) * 1.0),
    ),
    Call(
        "nanquantile",
        [(3, 8)],
        lambda xp, x: xp.nanquantile(with_nans(xp, x), 0.3, 1),
        floating,
        "c",
        lambda x: np.nanquantile(with_nans(np, x) * 1.0, 0.3, 1),
    ),
    *(
        Call(name, [(3, 7)], lambda xp, x, name=name: getattr(xp, name)(with_nans(xp, x), axis=1), *result)
        for name, *result in [
            ("nansum", summed),
            ("nanprod", summed),
            ("nanmean", floating),
            ("nanvar", real_floating),
            ("nanstd", real_floating),
            ("nanmax",),
            ("nanmin",),
            ("nanargmax", index),
            ("nanargmin", index),
        ]
    ),
    Call("take_along_axis", [(3, 5)], lambda xp, x: xp.take_along_axis(x, ROWS, axis=1)),
    Call(
        "scatter_add",
        [(2, 4), (2, 3)],
        lambda xp, x, values: xp.scatter_add(x, [1, -1, 1], values, axis=1),
        reference=added_at,
    ),
    Call("bincount", [(4,)], lambda xp, w: xp.bincount([1, 4, 1, 0], xp.real(w), 6), real_floating),
    Call("broadcast_arrays", [(3, 1), (4,)], lambda xp, a, b: xp.stack(xp.broadcast_arrays(a, b))),
    Call("unstack", [(3, 4)], lambda xp, x: xp.unstack(x, axis=1)[-1]),
    Call("tile", [(2, 3)], lambda xp, x: xp.tile(x, (2, 1, 3))),
    Call("repeat", [(2, 3)], lambda xp, x: xp.repeat(x, 2, axis=0)),
    Call("repeat", [(2, 3)], lambda xp, x: xp.repeat(x, [2, 0, 3], axis=1)),
    Call("roll", [(3, 4)], lambda xp, x: xp.roll(xp.roll(x, (1, -6), axis=(0, 1)), 5)),
    Call("pad", [(3, 2)], lambda xp, x: xp.pad(x, ((1, 0), (2, 3)), constant_values=(0, 1))),
    *(
        Call("pad", [(3, 1)], lambda xp, x, mode=mode: xp.pad(x, ([(0, 0)] * 6 + [(2, 7)] * 2)[8 - x.ndim :], mode))
        for mode in ("edge", "wrap", "reflect", "symmetric")
    ),
    Call("tril", [(2, 3, 4)], lambda xp, x: xp.tril(x, k=1)),
    Call("triu", [(4, 3)], lambda xp, x: xp.triu(x, k=-1)),
    Call("meshgrid", [(3,), (4,)], lambda xp, a, b: xp.stack(xp.meshgrid(a, b))),
    Call("linspace", [(3,)], lambda xp, x: xp.linspace(x, 4, 6), floating),
    Call("interp", [(4,)], lambda xp, f: xp.interp(np.int8([-3, 0, 1, 5, 7, 9]), np.int8([0, 3, 4, 8]), f), floating),
]

TESTED_ELSEWHERE = ["can_cast", "finfo", "iinfo", "isdtype"]
