"""Convolution as matrix products, with each window as a column (im2col). The product gathers those itself.

In all three functions `x` is what the windows lie on, `y` has an element per window, and `w` holds the weights.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator

from numbagrad.base.layout import runs_of
from numbagrad.core.operands import Ref
from numbagrad.core.targets import target_of
from numbagrad.ir.tasks import Expr, Loop, Matrices, Opcode, Product, Task, number
from numbagrad.ops.declaring.regions import contiguous, grouped, interior, moved, padded, part, reshaped
from numbagrad.ops.declaring.rows import SUM, reduction_loop
from numbagrad.ops.nn.windows import WindowAxes, margins, windows_of
from numbagrad.ops.products import MATMUL, factor_dtype
from numbagrad.ops.slicing import WHOLE, Key

_FEW_WINDOWS = 128  # of a sample: too few to repay reading the weights for
_LARGEST_PIECE = 1 << 23  # elements of columns, unless the target's smallest piece has more
_PIECES = 32  # between those sizes; each one adds to the time that planning takes
_LONG_WINDOW = 4  # taps that make a worthwhile inner loop


def _matrices(x: Ref, groups: int, columns: int) -> Ref:
    return reshaped(x, (groups, x.layout.spec.size // (groups * columns), columns))


def _product(out: Ref, left: Ref, right: Ref, summed: int, epilogue: tuple[Expr, ...] = ()) -> Product:
    """`right` has two batch axes, then the `summed` axes that its rows run through, then those of its columns."""
    sides = (slice(2, 2 + summed), slice(2 + summed, None))
    down, across = (tuple(runs_of(right.shape[side], right.layout.strides[side])) or ((1, 0),) for side in sides)
    is_plain = len(down) == len(across) == 1
    strides = (*right.layout.strides[:2], *((down[0][1], across[0][1]) if is_plain else (0, 0)))
    windows = Matrices(right.access(strides), right.dtype, None if is_plain else (down, across))
    weights, sums = (Matrices(each.access(), each.dtype) for each in (left, out))
    return Product(out.shape, left.shape[-1], weights, windows, sums, epilogue)


def forward(y: Ref, x: Ref, w: Ref, bias: Ref | None, window_axes: WindowAxes, groups: int) -> list[Task]:
    tasks: list[Task] = []
    dtype, summed, (batch, channels, *counts) = y.dtype.compute, 1 + len(window_axes), y.shape
    factors = factor_dtype(y, x, w)
    weights = _matrices(contiguous(w, factors, tasks), groups, math.prod(w.shape[1:]))
    windows = grouped(windows_of(padded(x, margins(window_axes), tasks, dtype=factors), window_axes), 1, groups)
    if batch > 1 and math.prod(counts) < _FEW_WINDOWS:  # then all samples share a product
        sums = y.scratch((channels, batch, *counts), dtype)
        out = part(_matrices(sums, groups, batch * math.prod(counts)), None)
        product = _product(out, weights, part(moved(windows, 0, 1 + summed), None), summed)
        value = moved(sums, 1, 0).load()
        return [*tasks, product, Loop(y.shape, (y.store(value if bias is None else value + bias.load().to(dtype)),))]
    results = reshaped(y, (batch, groups, channels // groups, math.prod(counts)))
    sums = results if y.dtype is (factors if bias is None else dtype) else y.scratch(results.shape, dtype)
    value = sums.load() if bias is None else sums.load() + reshaped(bias, (*results.shape[1:3], 1)).load().to(dtype)
    epilogue = () if sums is results and bias is None else (results.store(value),)
    return [*tasks, _product(sums, weights, windows, summed, epilogue)]


def weight_gradient(w: Ref, x: Ref, y: Ref, window_axes: WindowAxes, groups: int) -> list[Task]:
    """Windows are rows here. With channels last, each row has long runs of adjacent elements."""
    tasks: list[Task] = []
    dtype, rank, batch = w.dtype.compute, len(window_axes), x.shape[0]
    factors = factor_dtype(w, x, y)
    is_pointwise = all(axis.taps == axis.stride == 1 for axis in window_axes)  # then packing transposes it
    whole = padded(x, margins(window_axes), tasks, dtype=factors, channels_last=not is_pointwise)
    windows = grouped(windows_of(whole, window_axes), 1, groups)
    for _ in range(rank):
        windows = moved(windows, len(windows.shape) - 1, 2)
    windows = moved(windows, 2 + rank, len(windows.shape) - 1)  # (batch, groups, *counts, *taps, channels)
    if (
        batch * w.layout.spec.size > y.layout.spec.size
    ):  # a partial sum for each sample would cost more than a copy of y
        y, windows, batch, rank = part(moved(y, 0, 1), None), part(moved(windows, 0, 1), None), 1, rank + 1
    left = reshaped(contiguous(y, factors, tasks), (batch, groups, w.shape[0] // groups, math.prod(y.shape[2:])))
    partial_sums = w.scratch((batch, w.shape[0], *w.shape[2:], w.shape[1]), dtype)
    tasks.append(_product(reshaped(partial_sums, (*left.shape[:3], math.prod(w.shape[1:]))), left, windows, rank))
    if batch > 1:
        unsummed, partial_sums = partial_sums, w.scratch((1, *partial_sums.shape[1:]), dtype)
        tasks.append(reduction_loop(partial_sums, unsummed.load().fold(SUM), unsummed.shape, (0,)))
    return [*tasks, Loop(w.shape, (w.store(moved(part(partial_sums, 0), len(w.shape) - 1, 1).load()),))]


def _pieces(x: Ref, y: Ref, w: Ref, window_axes: WindowAxes) -> Iterator[tuple[Ref, Ref]]:
    """The windows of `x` as (channels, *taps, batch, *counts) and `y` as (channels, batch, *counts), in pieces.

    A piece is some samples, or some rows of one. It is large enough to repay reading the weights.
    """
    windows, y = moved(windows_of(x, window_axes), 0, 1 + len(window_axes)), moved(y, 0, 1)
    batch, rows = y.shape[1:3]
    total = max(windows.layout.spec.size, y.layout.spec.size)
    size = min(max(total // _PIECES, 4 * w.layout.spec.size), _LARGEST_PIECE)
    size = max(size, target_of(x.layout.spec.device).CONVOLUTION_PIECE)
    height = max(1, size * batch * rows // total)
    samples = max(1, height // rows)
    height = math.ceil(rows / math.ceil(rows / height))  # so that the last piece is not tiny
    for sample, row in itertools.product(range(0, batch, samples), range(0, rows, height)):
        key = (sample, sample + samples, None), (row, row + height, None)
        yield part(windows, *[WHOLE] * (1 + len(window_axes)), *key), part(y, WHOLE, *key)


def transposed(x: Ref, y: Ref, w: Ref, bias: Ref | None, window_axes: WindowAxes, groups: int) -> list[Task]:
    """Columns are added to their windows (col2im)."""
    dtype, factors = x.dtype.compute, factor_dtype(x, y, w)
    sums = x.scratch((*x.shape[:2], *[axis.size + sum(axis.margins) for axis in window_axes]), dtype)
    tasks: list[Task] = [Loop(sums.shape, (sums.store(number(0)),))]
    weights = moved(_matrices(contiguous(w, factors, tasks), groups, math.prod(w.shape[1:])), 1, 2)
    for windows, sources in _pieces(sums, y, w, window_axes):
        count, columns = math.prod(sources.shape[1:]), x.scratch(windows.shape, dtype)
        right = _matrices(contiguous(sources, factors, tasks), groups, count)
        tasks += MATMUL.lower(_matrices(columns, groups, count), (weights, right), ())
        tasks += _col2im(windows, columns, window_axes)
    value = interior(sums, margins(window_axes)).load()
    return [*tasks, Loop(x.shape, (x.store(value if bias is None else value + bias.load().to(dtype)),))]


def _col2im(windows: Ref, columns: Ref, window_axes: WindowAxes) -> Iterator[Task]:
    """Add columns to their windows, in loops that each touch an element at most once and so can use threads."""
    choices: list[list[Key]] = []  # per axis, the tap and the window that each loop fixes
    for axis, count in zip(window_axes, windows.shape[-len(window_axes) :], strict=True):
        if axis.taps >= _LONG_WINDOW and axis.extent <= axis.stride:
            choices.append([(WHOLE, WHOLE)])
        elif axis.taps <= max(count, _LONG_WINDOW):
            choices.append([((tap, tap + 1, None), WHOLE) for tap in range(axis.taps)])
        else:
            choices.append([(WHOLE, (window, window + 1, None)) for window in range(count)])
    for choice in itertools.product(*choices):
        key = (WHOLE, *[tap for tap, _ in choice], WHOLE, *[window for _, window in choice])
        target = part(windows, *key)
        yield Loop(target.shape, (target.store(part(columns, *key).load(), opcode=Opcode.ACCUMULATE),))
