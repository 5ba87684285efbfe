"""Pooling."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from numbagrad.base import dtypes
from numbagrad.base.layout import ArraySpec, Layout, Shape, dense_strides
from numbagrad.base.replaceable import replaceable
from numbagrad.core.arrays import Array, ArrayLike
from numbagrad.core.operands import Ref
from numbagrad.core.operators import Operator
from numbagrad.ir.tasks import Access, Expr, Fold, Loop, Task, number, position, rewrite
from numbagrad.kernels import scalar
from numbagrad.kernels.scalar import Scalar
from numbagrad.ops import reductions
from numbagrad.ops.casting import astype
from numbagrad.ops.creation import arange, ones
from numbagrad.ops.declaring.axes import per_axis
from numbagrad.ops.declaring.regions import padded, part
from numbagrad.ops.declaring.rows import MAX, MIN, reduction_loop
from numbagrad.ops.declaring.rules import floating, ordered
from numbagrad.ops.gathering import scatter_add, short_scatter_add
from numbagrad.ops.maths.arithmetic import maximum, minimum
from numbagrad.ops.maths.comparisons import where
from numbagrad.ops.nn.convolution import CONV
from numbagrad.ops.nn.windows import (
    WindowAxes,
    WindowAxis,
    counts,
    fit_windows,
    margins,
    spatial,
    taps,
    window_strides,
    windows_of,
)
from numbagrad.ops.reductions import position_if_chosen
from numbagrad.ops.scatter_sums import SHORT_SUM
from numbagrad.ops.scattering import take
from numbagrad.ops.shaping import broadcast_to, reshape
from numbagrad.ops.slicing import WHOLE

__all__ = ["adaptive_avg_pool", "adaptive_max_pool", "avg_pool", "max_pool"]

_MAX_UNROLLED_TAPS = 9


def _per_window(out: Ref, value: Expr, fold: Fold, window_axes: WindowAxes) -> Loop:
    """Fold `value`, which is over (batch, channels, *taps, *counts), along the taps."""
    shape, axes = (*out.shape[:2], *taps(window_axes), *counts(window_axes)), tuple(range(2, len(out.shape)))
    if math.prod(taps(window_axes)) > _MAX_UNROLLED_TAPS:
        return reduction_loop(out, value.fold(fold), shape, axes)

    def at(tap: tuple[int, ...], node: Expr) -> Expr:
        if not isinstance(node.detail, Access) or not node.detail.strides:
            return node
        strides = node.detail.over(len(shape))
        offset = node.detail.offset + sum(index * strides[axis] for axis, index in zip(axes, tap, strict=True))
        kept = tuple([stride for axis, stride in enumerate(strides) if axis not in axes])
        return Expr(node.opcode, node.dtype, (), Access(node.detail.buffer, offset, kept))

    terms = [
        rewrite([value], functools.partial(at, tap))[0] for tap in itertools.product(*map(range, taps(window_axes)))
    ]
    return Loop(out.shape, (out.store(functools.reduce(lambda a, b: a.map(fold.combine, b), terms)),))


def _candidates(x: Ref, window_axes: WindowAxes, tasks: list[Task]) -> Expr:
    """The elements of all windows, where padding is the least value that there is."""
    dtype = x.dtype.compute
    return windows_of(padded(x, margins(window_axes), tasks, MAX.identity(dtype)), window_axes).load().to(dtype)


class _MaxPool(Operator[tuple[WindowAxes]]):
    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[WindowAxes]) -> ArraySpec:
        (x,) = operands
        (window_axes,) = parameters
        return ArraySpec((*x.shape[:2], *counts(window_axes)), ordered(x).result, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[WindowAxes]) -> Sequence[Task]:
        (x,) = operands
        (window_axes,) = parameters
        tasks: list[Task] = []
        value = _candidates(x, window_axes, tasks)
        return [*tasks, _per_window(out, value, MAX, window_axes)]


def _first_if_all_negative_infinity(found: Scalar, greatest: Scalar, first: Scalar) -> Scalar:
    return scalar.select(greatest == -math.inf, first, found)


class _FirstMaxima(Operator[tuple[WindowAxes]]):
    """Where in the flattened `x` each window first has its maximum."""

    def infer(self, device: str, operands: Sequence[Layout], parameters: tuple[WindowAxes]) -> ArraySpec:
        _, maxima = operands
        return ArraySpec(maxima.shape, dtypes.int64, device)

    def lower(self, out: Ref, operands: Sequence[Ref], parameters: tuple[WindowAxes]) -> Sequence[Task]:
        x, maxima = operands
        (window_axes,) = parameters
        tasks: list[Task] = []
        value, steps = _candidates(x, window_axes, tasks), dense_strides(x.shape, 1)
        greatest = part(maxima, WHOLE, WHOLE, *[None] * len(window_axes)).load().to(value.dtype)
        corner = -sum(step * window_axis.padding for step, window_axis in zip(steps[2:], window_axes, strict=True))
        found = value.map(
            position_if_chosen, greatest, position(window_strides(steps, window_axes), corner), dtype=dtypes.int64
        )
        if any(map(any, margins(window_axes))):  # in a window of -inf the padding ties, and must not be chosen
            found = found.map(_first_if_all_negative_infinity, greatest, _first_elements(steps, window_axes))
        return [*tasks, _per_window(out, found, MIN, window_axes)]


def _first_elements(steps: tuple[int, ...], window_axes: WindowAxes) -> Expr:
    """The position of each window's first element that is not padding."""
    first = position((*steps[:2], *[0] * (2 * len(window_axes))))
    for axis, (step, window_axis) in enumerate(zip(steps[2:], window_axes, strict=True)):
        start = position((window_axis.stride * step, *[0] * (len(window_axes) - 1 - axis)), -window_axis.padding * step)
        first += start.map(scalar.maximum, number(0))
    return first


def _max_pool_vjp(g: Array, x: Array, out: Array, window_axes: WindowAxes) -> Array:
    chosen = _FIRST_MAXIMA(x, out, parameters=(window_axes,))
    windows = math.prod(-(-each.extent // each.stride) for each in window_axes)  # that an element can be in
    add = short_scatter_add if windows <= SHORT_SUM else scatter_add
    return reshape(add(g, chosen, parameters=(0, (0,), (math.prod(x.shape),))), x.shape)


_MAX_POOL = _MaxPool("max_pool", ("x",), ("window_axes",), (_max_pool_vjp,))
_FIRST_MAXIMA = _FirstMaxima("first_maxima", ("x", "maxima"), ("window_axes",))


def _pooling_windows(x: Array, kernel: Any, stride: Any, padding: Any, ceil_mode: bool, caller: str) -> WindowAxes:
    kernel, padding = (
        per_axis(kernel, x.ndim - 2, caller, "kernel", least=1),
        per_axis(padding, x.ndim - 2, caller, "padding", least=0),
    )
    if any(2 * margin > size for margin, size in zip(padding, kernel, strict=True)):
        raise ValueError(f"{caller}: padding must be at most half of the kernel {kernel}, got {padding}")
    stride = kernel if stride is None else per_axis(stride, x.ndim - 2, caller, "stride", least=1)
    return fit_windows(x, caller, kernel, stride, padding, ceil_mode=ceil_mode)


@replaceable
def max_pool(
    x: ArrayLike,
    kernel: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    *,
    ceil_mode: bool = False,
) -> Array:
    """The greatest element, or NaN if there is one, of each window on `x`, (batch, channels, *spatial).

    The first such element gets the gradient. `stride` is `kernel` by default, and padding never wins.
    `ceil_mode` keeps a last window that overhangs the end.
    """
    x = spatial(x, "max_pool")
    return _MAX_POOL(x, parameters=(_pooling_windows(x, kernel, stride, padding, ceil_mode, "max_pool"),))


@replaceable
def avg_pool(
    x: ArrayLike,
    kernel: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    *,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window on `x`, (batch, channels, *spatial). Integers and bools give the default float.

    `stride` is `kernel` by default. Padding counts as zeros, or without `count_include_pad` not at all.
    `ceil_mode` keeps a last window that overhangs the end; what lies beyond the padding never counts.
    """
    x = spatial(x, "avg_pool")
    window_axes = _pooling_windows(x, kernel, stride, padding, ceil_mode, "avg_pool")
    if all(each.windows == 1 and each.taps == each.size and not each.padding for each in window_axes):
        return reductions.mean(x, tuple(range(2, x.ndim)), keepdims=True)
    (wide,), result = floating(x._layout)
    weights = broadcast_to(ones((), wide, device=x.device), (x.shape[1], 1, *taps(window_axes)))
    sums = CONV(x, weights, parameters=(window_axes, x.shape[1]))
    divisor = math.prod(
        _along_axis(_elements_per_window(window_axis, count_include_pad, x.device), axis, x)
        for axis, window_axis in enumerate(window_axes, 2)
    )
    return astype(sums / divisor, result, copy=False)


def _elements_per_window(window_axis: WindowAxis, includes_padding: bool, device: str) -> Array | int:
    """How many elements of each window count along one axis."""
    counted_padding = window_axis.padding if includes_padding else 0
    if max(window_axis.margins) <= counted_padding:
        return window_axis.taps
    starts = arange(window_axis.windows, device=device) * window_axis.stride - window_axis.padding
    return minimum(starts + window_axis.taps, window_axis.size + counted_padding) - maximum(starts, -counted_padding)


def _along_axis(values: Array | int, axis: int, x: Array) -> Array | int:
    """Shaped so that, broadcast against `x`, it runs along `axis`."""
    return values if isinstance(values, int) else reshape(values, (*values.shape, *[1] * (x.ndim - 1 - axis)))


def _even_kernel(x: Array, sizes: Shape) -> Shape | None:
    """The kernel of the plain pooling that gives these sizes, if they divide those of `x`."""
    kernel, rests = zip(*map(divmod, x.shape[2:], sizes), strict=True)
    return None if any(rests) else kernel


def _bins(size: int, count: int, device: str) -> tuple[Array, Array]:
    """A row of indices per bin, as long as the longest bin, and a column of the indices at which bins stop."""
    bins = reshape(arange(count, device=device), (count, 1))
    longest = (size - math.gcd(size, count) + count - 1) // count + 1
    return bins * size // count + arange(longest, device=device), ((bins + 1) * size + count - 1) // count


@replaceable
def adaptive_avg_pool(x: ArrayLike, output_size: int | Sequence[int]) -> Array:
    """The means of as many bins as `output_size` asks for along the spatial axes of `x`, (batch, channels, *spatial).

    Of `m` bins over `n` elements, bin `i` runs from `floor(i * n / m)` to before `ceil((i + 1) * n / m)`.
    """
    x = spatial(x, "adaptive_avg_pool")
    sizes = per_axis(output_size, x.ndim - 2, "adaptive_avg_pool", "output_size", least=1)
    if kernel := _even_kernel(x, sizes):
        return avg_pool(x, kernel)
    (wide,), result = floating(x._layout)
    x = astype(x, wide, copy=False)
    for axis, count in enumerate(sizes, 2):
        indices, stops = _bins(x.shape[axis], count, x.device)
        members = take(x, minimum(indices, stops - 1), axis)
        sums = reductions.sum(where(_along_axis(indices < stops, axis, x), members, 0), axis + 1)
        x = sums / _along_axis(stops[:, 0] - indices[:, 0], axis, x)
    return astype(x, result, copy=False)


@replaceable
def adaptive_max_pool(x: ArrayLike, output_size: int | Sequence[int]) -> Array:
    """The maxima of the bins that `adaptive_avg_pool` averages. The first maximum of each gets the gradient."""
    x = spatial(x, "adaptive_max_pool")
    sizes = per_axis(output_size, x.ndim - 2, "adaptive_max_pool", "output_size", least=1)
    for axis, count in enumerate(sizes, 2):
        if x.shape[axis] % count:  # lay the bins side by side; repeating its last element lengthens a short one
            indices, stops = _bins(x.shape[axis], count, x.device)
            x = take(x, reshape(minimum(indices, stops - 1), -1), axis)
    return max_pool(x, [size // count for size, count in zip(x.shape[2:], sizes, strict=True)])
