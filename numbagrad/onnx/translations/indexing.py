"""Gathers and scatters, whose integer arrays index adjacent axes from `first` on."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from numbagrad.base.dtypes import int64, uint64
from numbagrad.onnx.building import Tensor, op, reshaped, size, tensor, transposed, where
from numbagrad.onnx.programs import NoForm
from numbagrad.onnx.translations.elementwise import is_nan
from numbagrad.onnx.translations.shaping import cast, positions
from numbagrad.onnx.translations.table import TRANSLATIONS, translates


def _coordinates(indices: Sequence[Tensor]) -> Tensor:
    """The indices, broadcast, along a new last axis."""
    indices = [index.to(int64) for index in indices]
    shape = op("Shape", functools.reduce(operator.add, indices))
    return op("Concat", *(op("Unsqueeze", op("Expand", index, shape), [-1]) for index in indices), axis=-1)


def _exchanged(x: Tensor, rank: int, first: int, second: int) -> Tensor:
    """With its `first` axes behind the `second` that follow them."""
    return transposed(x, [*range(first, first + second), *range(first), *range(first + second, rank)])


@translates("index", "short_index")
def _gather(x: Tensor, *indices: Tensor, first: int, named_axes: Any) -> Tensor:
    if len(indices) == 1:
        return op("Gather", x, indices[0].to(int64), axis=first)
    rank = max(index.ndim for index in indices)
    picked = op("GatherND", _exchanged(x, x.ndim, first, len(indices)), _coordinates(indices))
    return _exchanged(picked, x.ndim - len(indices) + rank, rank, first)


def scattered(x: Tensor, values: Any, indices: Sequence[Tensor], first: int, reduction: str) -> Tensor:
    """By ScatterElements, which takes repeated indices in order, along one axis that stands for those picked."""
    sizes, end = [size(x, axis) for axis in range(x.ndim)], first + len(indices)
    before, picked, after = sizes[:first], sizes[first:end], sizes[end:]
    grid = positions(op("Expand", tensor(False, x.dtype), picked))
    places = op("GatherND", grid, _coordinates(indices))
    own = [size(places, axis) for axis in range(max(index.ndim for index in indices))]
    flat = [*before, op("Size", places), *after]
    values = reshaped(op("Expand", cast(values, x.dtype), [*before, *own, *after]), flat)
    places = op("Expand", reshaped(places, [op("Size", places), *[1] * len(after)]), flat)
    merged = reshaped(x, [*before, op("Size", grid), *after])
    return reshaped(op("ScatterElements", merged, places, values, axis=first, reduction=reduction), sizes)


@translates("scatter")
def _scatter(x: Tensor, values: Any, *indices: Tensor, first: int, named_axes: Any) -> Tensor:
    return scattered(x, values, indices, first, "none")


@translates("scatter_add", "short_scatter_add")
def _scatter_add(values: Tensor, *indices: Tensor, first: int, named_axes: Any, to_shape: tuple[Any, ...]) -> Tensor:
    zeros = op("Expand", tensor(0, values.dtype.compute), to_shape)
    return scattered(replace(zeros, shape=to_shape), values, indices, first, "add")


def _scatter_extreme(x: Tensor, values: Tensor, indices: Tensor, axis: int, reduction: str) -> Tensor:
    if x.dtype is uint64:
        raise NoForm("has no ONNX form for uint64")
    found = scattered(x, values, [indices], axis, reduction)
    if not x.dtype.is_inexact:
        return found
    nans = scattered(replace(is_nan(x).to(int64), shape=x.shape), is_nan(values), [indices], axis, "add")
    return where(nans > 0, math.nan, found)  # which runtimes may pass over


TRANSLATIONS.update({f"scatter_{each}": functools.partial(_scatter_extreme, reduction=each) for each in ("max", "min")})


@translates("nonzero")
def _nonzero(mask: Tensor) -> Tensor:
    return op("Squeeze", op("NonZero", mask), [0])
